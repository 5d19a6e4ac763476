"""The report's pictures: the worst images, and what the corner head sees."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageColor

from ..data.images import read_reduced
from ..data.pixels import resize
from ..evaluation.matching import Matches
from ..inference import Predictor
from ..modeling import CornerProposalGenerator
from ..modeling.structures import size_tensor
from .drawing import class_color, draw_boxes

SIDE = 560
RIGHT, WRONG, MISSED = "#4ade80", "#f87171", "#facc15"
CORNER_COLORS = {
    "top left": "#ff4d4d",
    "top right": "#4dff88",
    "bottom left": "#4da6ff",
    "bottom right": "#ffe14d",
}
MOST_PROPOSALS = 25


@dataclass(frozen=True)
class Pair:
    name: str
    caption: str
    pictures: tuple[Image.Image, Image.Image]


def _thumbnail(image: Matches) -> tuple[np.ndarray, float]:
    """The pixels, and their scale."""
    pixels, (height, width) = read_reduced(image.record["file_name"], SIDE)
    scale = SIDE / max(height, width)
    return resize(pixels, max(round(height * scale), 1), max(round(width * scale), 1)), scale


def mistakes(image: Matches, threshold: float) -> tuple[int, int]:
    """How many objects are missed, and how many detections are false."""
    found = image.found[image.scores >= threshold]
    return len(image.object_classes) - int((found >= 0).sum()), int((found < 0).sum())


def truth_and_detections(image: Matches, classes: list[str], threshold: float) -> Pair:
    pixels, scale = _thumbnail(image)
    truth = image.object_classes.tolist()
    left = draw_boxes(
        pixels, image.object_boxes * scale, [*map(class_color, truth)], [classes[i] for i in truth]
    )
    kept = np.flatnonzero(image.scores >= threshold)
    missed = np.setdiff1d(np.arange(len(truth)), image.found[kept])
    right = draw_boxes(
        pixels,
        np.vstack([image.boxes[kept], image.object_boxes[missed]]) * scale,
        [RIGHT if image.found[i] >= 0 else WRONG for i in kept] + [MISSED] * len(missed),
        [f"{classes[image.classes[i]]} {image.scores[i]:.2f}" for i in kept] + [""] * len(missed),
    )
    caption = "{} missed, {} false".format(*mistakes(image, threshold))
    return Pair(Path(image.record["file_name"]).name, caption, (left, right))


def has_corners(predictor: Predictor) -> bool:
    return isinstance(getattr(predictor.model, "proposal_generator", None), CornerProposalGenerator)


@torch.no_grad()
def corners_and_proposals(image: Matches, predictor: Predictor) -> Pair:
    model, generator = predictor.model, predictor.model.proposal_generator
    inputs = model.preprocess_image([predictor.mapper.prepare(image.record["file_name"])])
    maps = generator.head(model.backbone(inputs.tensor)[generator.in_feature])
    rois = generator.find_rois(maps, size_tensor(inputs.image_sizes, model.device))
    pixels, _ = _thumbnail(image)
    scale = SIDE / max(inputs.image_sizes[0])

    probs = maps.logits[0].sigmoid().permute(1, 2, 0).cpu().numpy()
    colors = np.array([ImageColor.getrgb(color) for color in CORNER_COLORS.values()], np.float32)
    zoom = scale * generator.stride
    # Early in training the maps are high everywhere, so only what stands out glows.
    rise = (probs - np.median(probs)).clip(0)
    light = ((rise / max(rise.max(), 1e-12))[..., None] ** 2 * colors).max(2)
    light = np.pad(light, ((0, 1), (0, 1), (0, 0)), "edge")  # the input's sides were rounded
    glow = cv2.resize(light, None, None, zoom, zoom, cv2.INTER_CUBIC)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
    heat = (0.4 * grey + 1.5 * glow[: len(pixels), : pixels.shape[1]]).clip(0, 255)

    count = min(max(2 * len(image.object_classes), 5), MOST_PROPOSALS)
    boxes = rois.boxes[0, rois.valid[0]][:count].cpu().numpy() * scale
    proposals = draw_boxes(pixels, boxes, ["#38bdf8"] * len(boxes), [""] * len(boxes))
    pictures = Image.fromarray(heat.astype(np.uint8)), proposals
    return Pair(Path(image.record["file_name"]).name, f"best {len(boxes)} proposals", pictures)
