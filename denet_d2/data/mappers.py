"""From a dataset dict to the model's input."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, BoxMode, Instances
from PIL import Image

from ..config import choose
from ..errors import UserError
from .images import read_reduced
from .photo_cache import PhotoCache
from .pixels import change_colors, resize, shrink_towards, warp
from .windows import WINDOWS, Window, draw_window, visible_share

Record = dict[str, Any]


def boxes_and_classes(annotations: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """N×4 boxes as x0, y0, x1, y1, and their N classes."""
    boxes = [BoxMode.convert(a["bbox"], a["bbox_mode"], BoxMode.XYXY_ABS) for a in annotations]
    classes = [annotation["category_id"] for annotation in annotations]
    return np.array(boxes, dtype=float).reshape(-1, 4), np.array(classes, dtype=np.int64)


def training_input(image: torch.Tensor, boxes: np.ndarray, classes: np.ndarray) -> Record:
    gt_boxes, gt_classes = Boxes(torch.from_numpy(boxes)), torch.from_numpy(classes)
    instances = Instances(tuple(image.shape[1:]), gt_boxes=gt_boxes, gt_classes=gt_classes)
    return {"image": image, "instances": instances}


def _to_tensor(rgb: np.ndarray, image_format: str) -> torch.Tensor:
    image = torch.from_numpy(rgb).permute(2, 0, 1)
    return image.flip(0) if image_format == "BGR" else image


def _check_size(record: Record, size: tuple[int, int]) -> None:
    listed = record.get("height", size[0]), record.get("width", size[1])
    if listed != size:
        raise UserError(
            f"{record['file_name']} is {size[1]}×{size[0]} pixels, but its labels are for "
            f"{listed[1]}×{listed[0]}."
        )


@dataclass(frozen=True)
class TrainingMapper:
    """Warps a random window of the image onto a square. The fields are those of INPUT.AUGMENT."""

    size: int
    window: Window
    color: float
    mirror: bool
    min_visible: float
    clip_boxes: bool
    use_difficult: bool
    image_format: str

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "TrainingMapper":
        augment = cfg.INPUT.AUGMENT
        return cls(
            size=max(cfg.INPUT.MIN_SIZE_TRAIN),
            window=choose(WINDOWS, augment.WINDOW, "INPUT.AUGMENT.WINDOW"),
            color=augment.COLOR,
            mirror=choose(
                {"horizontal": True, "none": False}, cfg.INPUT.RANDOM_FLIP, "INPUT.RANDOM_FLIP"
            ),
            min_visible=augment.MIN_VISIBLE,
            clip_boxes=augment.CLIP_BOXES,
            use_difficult=cfg.INPUT.USE_DIFFICULT,
            image_format=cfg.INPUT.FORMAT,
        )

    @cached_property
    def photos(self) -> PhotoCache:
        return PhotoCache(2 * self.size)  # enough for ZoomWindow's closest window

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        # Detectron2's loaders seed numpy's global generator, and pass none.
        rng = rng or np.random.default_rng(np.random.randint(2**31))
        boxes, classes = boxes_and_classes(
            [
                annotation
                for annotation in record.get("annotations", [])
                if not annotation.get("iscrowd")
                and (self.use_difficult or not annotation.get("difficult"))
            ]
        )
        full_size = np.array([record["width"], record["height"]])
        window = draw_window(self.window, record["width"], record["height"], boxes, rng)
        scale = self.size / (window[2:] - window[:2])
        shift = -window[:2] * scale
        long_side = math.ceil(full_size.max() * scale.max())
        if self.mirror and rng.random() < 0.5:
            scale[0], shift[0] = -scale[0], self.size - shift[0]

        if long_side <= self.photos.long_side <= full_size.max() / 2:
            image, size = self.photos.read(record["file_name"])
        else:
            image, size = read_reduced(record["file_name"], long_side)
        _check_size(record, size)
        image = change_colors(shrink_towards(image, long_side), self.color, rng)
        image = warp(image, scale * full_size / image.shape[1::-1], shift, self.size)

        share = visible_share(boxes, window)
        kept = (share >= self.min_visible) & (share > 0)
        boxes = np.sort(boxes[kept].reshape(-1, 2, 2) * scale + shift, axis=1).reshape(-1, 4)
        boxes = boxes.clip(0, self.size) if self.clip_boxes else boxes
        return training_input(_to_tensor(image, self.image_format), boxes, classes[kept])


@dataclass(frozen=True)
class InferenceMapper:
    """Resizes as Detectron2's ResizeShortestEdge does. Padding is left to the model."""

    min_size: int
    max_size: int
    image_format: str

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "InferenceMapper":
        return cls(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, cfg.INPUT.FORMAT)

    def __call__(self, record: Record) -> Record:
        inputs = self.prepare(record["file_name"])
        _check_size(record, (inputs["height"], inputs["width"]))
        return {key: value for key, value in record.items() if key != "annotations"} | inputs

    def prepare(self, source: str | Path | Image.Image | np.ndarray) -> Record:
        """The model's input for a file, a PIL image or an RGB array."""
        if isinstance(source, np.ndarray):
            image, (height, width) = source, source.shape[:2]
        else:
            image, (height, width) = read_reduced(source, self.max_size)
        # Detectron2 turns resizing off with a size of 0.
        scale = min(self.min_size / min(height, width), self.max_size / max(height, width)) or 1
        image = resize(image, *(max(int(side * scale + 0.5), 1) for side in (height, width)))
        return {"image": _to_tensor(image, self.image_format), "height": height, "width": width}
