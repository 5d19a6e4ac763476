"""From a dataset dict to the model's input."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.detection_utils import create_keypoint_hflip_indices
from PIL import Image

from ..config import choose
from ..errors import UserError
from ..inputs import InputSpec
from .colors import draw_color_jitter
from .images import MAX_PIXELS, read_reduced
from .labels import (
    Labels,
    Placement,
    Record,
    Sample,
    boxes_and_classes,
    to_proposals,
    training_input,
)
from .photo_cache import PhotoCache
from .pixels import resize, shrink_towards, warp
from .windows import Crop, build_crop, stay_visible


def _to_tensor(pixels: np.ndarray, image_format: str, given: str = "RGB") -> torch.Tensor:
    if (image_format == "BGR") != (given == "BGR"):
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return torch.from_numpy(pixels).permute(2, 0, 1)


def _check_size(record: Record, size: tuple[int, int]) -> None:
    listed = record.get("height", size[0]), record.get("width", size[1])
    if listed != size:
        raise UserError(
            f"{record['file_name']} is {size[1]}×{size[0]} pixels, but its labels are for "
            f"{listed[1]}×{listed[0]}."
        )


def _part(image: np.ndarray, crop: np.ndarray, full_size: np.ndarray) -> tuple[np.ndarray, ...]:
    """The pixels of a resized image around a crop, and their x, y and extent at its `full_size`."""
    size = np.array(image.shape[1::-1])
    ratio = full_size / size
    start = (crop[:2] / ratio - 2).clip(0, size - 1).astype(int)
    end = (crop[2:] / ratio + 3).clip(start + 1, size).astype(int)
    return image[start[1] : end[1], start[0] : end[0]], start * ratio, (end - start) * ratio


def _mirrored_keypoints(cfg: CfgNode) -> tuple[int, ...]:
    try:
        return tuple(create_keypoint_hflip_indices(cfg.DATASETS.TRAIN))
    except AttributeError:
        raise UserError(
            "MODEL.KEYPOINT_ON needs a registered dataset with keypoint_names and "
            "keypoint_flip_map in its metadata, such as keypoints_coco_2017_train."
        ) from None


@dataclass(frozen=True)
class TrainingMapper:
    """Warps a random crop of the image onto a square. The keys under INPUT explain the fields.

    Masks, keypoints and stored `proposals` follow the pixels if their fields ask for them.
    """

    size: int
    window: Crop
    color: float
    mirror: bool
    min_visible: float
    clip_boxes: bool
    use_difficult: bool
    image_format: str
    masks: bool = False
    mirrored_keypoints: tuple[int, ...] = ()
    proposals: int = 0
    value_range: tuple[float, ...] = ()
    scale: float = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "TrainingMapper":
        augment, spec = cfg.INPUT.AUGMENT, InputSpec.from_config(cfg, training=True)
        return cls(
            size=spec.side,
            window=build_crop(cfg),
            color=augment.COLOR,
            mirror=choose(
                {"horizontal": True, "none": False}, cfg.INPUT.RANDOM_FLIP, "INPUT.RANDOM_FLIP"
            ),
            min_visible=augment.MIN_VISIBLE,
            clip_boxes=augment.CLIP_BOXES,
            use_difficult=cfg.INPUT.USE_DIFFICULT,
            image_format=spec.image_format,
            masks=cfg.MODEL.MASK_ON,
            mirrored_keypoints=_mirrored_keypoints(cfg) if cfg.MODEL.KEYPOINT_ON else (),
            proposals=cfg.MODEL.LOAD_PROPOSALS * cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN,
            value_range=spec.value_range,
            scale=spec.scale,
        )

    @cached_property
    def photos(self) -> PhotoCache:
        # Twice the input is enough for ZoomWindow's closest crop.
        return PhotoCache(2 * self.size, self.value_range, self.scale)

    def __call__(self, record: Record, rng: np.random.Generator | None = None) -> Record:
        # Detectron2's loaders seed numpy's global generator, and pass none.
        rng = rng or np.random.default_rng(np.random.randint(2**31))
        return training_input(*self.draw(record, rng))

    def draw(self, record: Record, rng: np.random.Generator) -> Sample:
        objects = [
            annotation
            for annotation in record.get("annotations", [])
            if not annotation.get("iscrowd")
            and (self.use_difficult or not annotation.get("difficult"))
        ]
        boxes, classes = boxes_and_classes(objects)
        full_size = np.array([record["width"], record["height"]])
        crop = self.window(record["width"], record["height"], boxes, rng)
        scale = self.size / (crop[2:] - crop[:2])
        shift = -crop[:2] * scale
        long_side = math.ceil(full_size.max() * scale.max())
        if self.mirror and rng.random() < 0.5:
            scale[0], shift[0] = -scale[0], self.size - shift[0]

        if self.scale or long_side <= self.photos.long_side <= full_size.max() / 2:
            image, size = self.photos.read(record["file_name"])
        else:
            image, size = read_reduced(record["file_name"], long_side, self.value_range)
        _check_size(record, size)
        start, extent = np.zeros(2), full_size
        if self.scale:  # the crop is a small part of the image, so only that part is worked on
            image, start, extent = _part(image, crop, full_size)
            long_side = math.ceil(extent.max() * abs(scale).max())
        image = shrink_towards(image, long_side)
        image = cv2.transform(image, draw_color_jitter(image, self.color, rng))
        image = warp(image, scale * extent / image.shape[1::-1], shift + start * scale, self.size)

        kept = stay_visible(boxes, crop, self.min_visible)
        objects, place = list(compress(objects, kept)), Placement(scale, shift, (self.size,) * 2)
        boxes, mirrored = place.boxes(boxes[kept]), self.mirrored_keypoints
        return _to_tensor(image, self.image_format), Labels(
            place.clip(boxes) if self.clip_boxes else boxes,
            classes[kept],
            place.masks(objects, *size) if self.masks else None,
            place.keypoints(objects, mirrored) if mirrored else None,
            place.proposals(record, self.proposals) if self.proposals else None,
        )


@dataclass(frozen=True)
class InferenceMapper(InputSpec):
    """Reads and resizes an image as its fields say. Padding is left to the model.

    Attributes:
        proposals: How many of a dataset dict's stored proposals go into the input.
    """

    proposals: int = 0

    @classmethod
    def from_config(cls, cfg: CfgNode, training: bool = False) -> Self:
        proposals = cfg.MODEL.LOAD_PROPOSALS * cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST
        return replace(super().from_config(cfg, training), proposals=proposals)

    def __call__(self, record: Record) -> Record:
        inputs = self.prepare(record["file_name"])
        _check_size(record, (inputs["height"], inputs["width"]))
        if self.proposals:
            _, height, width = inputs["image"].shape
            scale = np.array([width / inputs["width"], height / inputs["height"]])
            rows = Placement(scale, np.zeros(2), (width, height)).proposals(record, self.proposals)
            inputs["proposals"] = to_proposals(rows, inputs["image"])
        return {key: value for key, value in record.items() if key != "annotations"} | inputs

    def prepare(
        self, source: str | Path | Image.Image | np.ndarray, array_format: str = "RGB"
    ) -> Record:
        """The model's input for a file, a PIL image or an array in RGB or BGR."""
        if isinstance(source, np.ndarray):
            image, (height, width), given = source, source.shape[:2], array_format
        else:
            needed = MAX_PIXELS if self.scale or not self.min_size else self.max_size
            image, (height, width) = read_reduced(source, needed, self.value_range)
            given = "RGB"
        if math.prod(size := self.resized(height, width)) > MAX_PIXELS:
            raise UserError(f"At this scale, the image is over the limit of {MAX_PIXELS:,} pixels.")
        if size != image.shape[:2] or not self.scale:
            image = resize(image, *size)
        image = np.require(image, requirements=["C", "W"])
        tensor = _to_tensor(image, self.image_format, given)
        return {"image": tensor, "height": height, "width": width}
