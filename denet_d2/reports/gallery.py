"""The report's pictures: label errors, the worst images, and what the corner head sees.

Pictures with text are drawn at the size at which the page shows them, to keep the text legible.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image, ImageColor

from ..data.depth import ValueRange
from ..data.images import read_reduced
from ..data.pixels import resize
from ..evaluation.matching import Matches
from ..inference import Predictor
from ..inference.drawing import class_color, draw_boxes
from ..modeling import CornerProposalGenerator
from ..modeling.structures import size_tensor
from .label_errors import LabelError

SIDE, CROP_SIDE = 580, 260  # pixels
CROP_CONTEXT = 1.8  # a crop's side, over that of the boxes in it
RIGHT, WRONG, MISSED = "#4ade80", "#f87171", "#facc15"
ERROR_COLORS = {"label": "#ffd400", "model": "#0a84ff"}
CORNER_COLORS = {
    "top left": "#ff4d4d",
    "top right": "#4dff88",
    "bottom left": "#4da6ff",
    "bottom right": "#ffe14d",
}
MAX_PROPOSALS = 25
MAX_NAMED_DETECTIONS = 15  # more text would hide a crowded image


@dataclass(frozen=True)
class Pair:
    """Two pictures of the image file `name`, to show side by side."""

    name: str
    caption: str
    pictures: tuple[Image.Image, Image.Image]


def _thumbnail(image: Matches, value_range: ValueRange) -> tuple[np.ndarray, float]:
    """The pixels, and their scale."""
    pixels, (height, width) = read_reduced(image.record["file_name"], SIDE, value_range)
    scale = SIDE / max(height, width)
    return resize(pixels, max(round(height * scale), 1), max(round(width * scale), 1)), scale


def error_crop(error: LabelError, value_range: ValueRange) -> Image.Image:
    """The error's surroundings, CROP_SIDE pixels long, with its boxes in ERROR_COLORS."""
    image = error.image
    boxes = {"model": image.boxes[error.detection]}
    if error.label is not None:
        boxes["label"] = image.object_boxes[error.label]
    corners = np.reshape([*boxes.values()], (-1, 2))
    size = np.array([image.record["width"], image.record["height"]])
    extent = np.minimum(max(CROP_CONTEXT * np.ptp(corners, axis=0).max(), CROP_SIDE / 4), size)
    start = ((corners.min(0) + corners.max(0) - extent) / 2).clip(0, size - extent)
    scale = CROP_SIDE / extent.max()
    pixels, _ = read_reduced(image.record["file_name"], round(scale * size.max()), value_range)
    window = np.array([start, start + extent]) * pixels.shape[1::-1] / size
    shape = (extent * scale).round().clip(1).astype(int)
    crop = Image.fromarray(pixels).resize(tuple(shape), box=tuple(window.ravel()))
    shown = ((corners - start) * scale).reshape(-1, 4)
    shown = np.vstack([shown, shown + np.array([-1, -1, 1, 1])])  # two pixels thick
    colors = 2 * [ERROR_COLORS[name] for name in boxes]
    return draw_boxes(np.asarray(crop), shown, colors, [""] * len(shown))


def mistakes(image: Matches, threshold: float) -> tuple[int, int]:
    """How many objects are missed at the score `threshold`, and how many detections are false."""
    found = image.found[image.scores >= threshold]
    return len(image.object_classes) - int((found >= 0).sum()), int((found < 0).sum())


def truth_and_detections(
    image: Matches, classes: list[str], threshold: float, value_range: ValueRange
) -> Pair:
    """The image with its labels, and with its detections and missed objects.

    Args:
        image: What to draw.
        classes: The dataset's class names.
        threshold: The minimum score of a detection.
        value_range: The black and white of a deep image, as in `read_image`.
    """
    pixels, scale = _thumbnail(image, value_range)
    truth = image.object_classes.tolist()
    left = draw_boxes(
        pixels, image.object_boxes * scale, [*map(class_color, truth)], [classes[i] for i in truth]
    )
    kept = np.flatnonzero(image.scores >= threshold)
    missed = np.setdiff1d(np.arange(len(truth)), image.found[kept])
    named = sorted(kept, key=lambda i: image.found[i] >= 0)[:MAX_NAMED_DETECTIONS]  # false first
    texts = {i: f"{classes[image.classes[i]]} {image.scores[i]:.2f}" for i in named}
    right = draw_boxes(
        pixels,
        np.vstack([image.boxes[kept], image.object_boxes[missed]]) * scale,
        [RIGHT if image.found[i] >= 0 else WRONG for i in kept] + [MISSED] * len(missed),
        [texts.get(i, "") for i in kept] + [""] * len(missed),
    )
    caption = "{} missed, {} false".format(*mistakes(image, threshold))
    return Pair(Path(image.record["file_name"]).name, caption, (left, right))


def has_corners(predictor: Predictor) -> bool:
    """Whether the model has a corner head to show. An exported model has none."""
    return isinstance(getattr(predictor.model, "proposal_generator", None), CornerProposalGenerator)


@torch.no_grad()
def corners_and_proposals(image: Matches, predictor: Predictor) -> Pair:
    """The image under its corner maps, and with its best proposals. It needs `has_corners`."""
    model, generator = predictor.model, predictor.model.proposal_generator
    spec, whole = predictor.mapper, predictor.mapper.prepare(image.record["file_name"])["image"]
    if spec.scale:  # one tile, around the first object
        side = round(SIDE / (zoom := max(spec.scale, 1)))
        x, y = (image.object_boxes[0, :2] * spec.scale / zoom - side / 2).clip(0).astype(int)
        tile = whole[None, :, y : y + side, x : x + side]
        whole = torch.nn.functional.interpolate(tile, scale_factor=zoom, mode="bilinear")[0]
    inputs = model.preprocess_image([{"image": whole}])
    maps = generator.head(model.backbone(inputs.tensor)[generator.in_feature])
    rois = generator.find_rois(maps, size_tensor(inputs.image_sizes, model.device))
    pixels, scale = whole.permute(1, 2, 0).numpy(), SIDE / max(whole.shape[1:])
    if spec.scale:
        pixels = resize(pixels, *(max(round(side * scale), 1) for side in pixels.shape[:2]))
    else:
        pixels, _ = _thumbnail(image, spec.value_range)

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

    count = min(max(2 * len(image.object_classes), 5), MAX_PROPOSALS)
    boxes = rois.boxes[0, rois.valid[0]][:count].cpu().numpy() * scale
    proposals = draw_boxes(pixels, boxes, ["#38bdf8"] * len(boxes), [""] * len(boxes))
    pictures = Image.fromarray(heat.astype(np.uint8)), proposals
    return Pair(Path(image.record["file_name"]).name, f"best {len(boxes)} proposals", pictures)
