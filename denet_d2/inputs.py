"""How an image becomes a model's input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from detectron2.config import CfgNode
from torch import Tensor

from .config import training_size

ImageSizes = Sequence[tuple[int, int]]
# Larger objects are left to a pass at this many times less resolution.
MAX_OVERLAP, LEVEL_RATIO = 160, 3


@dataclass(frozen=True)
class InputSpec:
    """The size, colours and padding of an input. Sizes are (height, width), in pixels.

    Attributes:
        min_size: The short side, as in Detectron2's ResizeShortestEdge. 0 keeps the image's size.
        max_size: The limit of the long side.
        image_format: The order of the channels, "RGB" or "BGR".
        value_range: Black and white in an image of more than 8 bits, as INPUT.VALUE_RANGE.
        pad_to_square: Whether the black border, at the right and bottom, reaches to `side`.
        step: The padded sides are multiples of it.
        scale: Above 0, it resizes the image, which is then cut into tiles of up to `side`.
        max_object_size: The longest side of an object at that scale, or 0 for any.
    """

    min_size: int
    max_size: int
    image_format: str = "RGB"
    value_range: tuple[float, ...] = ()
    pad_to_square: bool = False
    step: int = 1
    scale: float = 0
    max_object_size: int = 0

    @classmethod
    def from_config(cls, cfg: CfgNode, training: bool = False) -> Self:
        """All but the `step`, which is the backbone's. A training input is a square."""
        given = cfg.INPUT
        sizes = [training_size(cfg)] * 2 if training else [given.MIN_SIZE_TEST, given.MAX_SIZE_TEST]
        plain = cls(sizes[0], sizes[1], given.FORMAT, (*given.VALUE_RANGE,), cfg.TEST.PAD_TO_SQUARE)
        return replace(plain, scale=given.SCALE, max_object_size=given.MAX_OBJECT_SIZE)

    @property
    def side(self) -> int:
        """That of a square image's input."""
        return min(self.min_size, self.max_size)

    @property
    def overlap(self) -> int:
        """Of neighbouring tiles. An object up to that size is whole in the tile of its centre."""
        needed = self.max_object_size + 16 if self.max_object_size else MAX_OVERLAP
        return min(needed, self.side // 4, MAX_OVERLAP)

    def resized(self, height: int, width: int) -> tuple[int, int]:
        fitting = min(self.min_size / min(height, width), self.max_size / max(height, width))
        scale = min(self.scale, 1) or fitting or 1  # only tiles are enlarged
        return max(int(height * scale + 0.5), 1), max(int(width * scale + 0.5), 1)

    def padded(self, image_sizes: ImageSizes) -> tuple[int, int]:
        """The size of a batch of resized images."""
        height, width = (
            math.ceil(max(self.side * self.pad_to_square, *sides) / self.step) * self.step
            for sides in zip(*image_sizes, strict=True)
        )
        return height, width

    def batch(self, images: list[Tensor], pin: bool = False) -> tuple[Tensor, ImageSizes]:
        """Resized 3×H×W images as one padded, channels-last batch, and the size of each."""
        image_sizes, first = [(image.shape[1], image.shape[2]) for image in images], images[0]
        shape = len(images), *self.padded(image_sizes), len(first)
        batch = first.new_zeros(shape, pin_memory=pin and first.is_cpu).permute(0, 3, 1, 2)
        for slot, image in zip(batch, images, strict=True):
            slot[:, : image.shape[1], : image.shape[2]] = image
        return batch, image_sizes

    def describe(self) -> dict[str, Any]:
        """For an exported file's metadata."""
        tiles = {
            "scale": self.scale,
            "overlap": self.overlap,
            "max_object_size": self.max_object_size,
        }
        resizing = (
            "by scale, cut tiles of input_size" if self.scale else "the long side to input_size"
        )
        return (
            {
                "input_size": self.side,
                "input_step": self.step,
                "channel_order": self.image_format,
                "preprocessing": f"Resize {resizing}; add black at the right and bottom, up to "
                "multiples of input_step.",
            }
            | (tiles if self.scale else {})
            | ({"value_range": self.value_range} if self.value_range else {})
        )
