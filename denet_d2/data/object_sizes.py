"""What the sizes and the numbers of a dataset's objects ask of a model. Sizes are in pixels."""

import math
from collections.abc import Sequence

import numpy as np

from .labels import Record, boxes_and_classes

# Whole images will not do if the typical object is smaller than this in them.
TOO_SMALL = 16
# The scale gives nine objects in ten at least this width and height, which survives the zoom of
# the crops.
WANTED_SIDE, SMALL_PERCENT = 24, 10
# Enlarging adds no detail and costs time, so it goes only as far as the three cells of the fine
# corner map that a box needs.
MIN_SIDE, MAX_SCALE = 12, 1.5
# A scale that shows less than this many times the input's detail is not worth its tiles.
MIN_GAIN = 1.5


def _boxes(record: Record) -> np.ndarray:
    return boxes_and_classes([a for a in record.get("annotations", []) if not a.get("iscrowd")])[0]


def choose_scale(records: Sequence[Record], input_size: int) -> float:
    """The factor to resize images by, or 0 if shrinking them to `input_size` will do."""
    boxes = list(map(_boxes, records))
    extents = np.concatenate([own[:, 2:] - own[:, :2] for own in boxes])
    long_sides = np.repeat([max(r["width"], r["height"]) for r in records], [*map(len, boxes)])
    if (
        not len(extents)
        or np.median(np.sqrt(extents.prod(1)) / long_sides) * input_size >= TOO_SMALL
    ):
        return 0
    small = np.percentile(extents.min(1), SMALL_PERCENT)
    scale = min(WANTED_SIDE / small, np.clip(MIN_SIDE / small, 1, MAX_SCALE))
    return float(f"{scale:.2g}") if scale * np.median(long_sides) >= MIN_GAIN * input_size else 0


def longest_object(records: Sequence[Record], scale: float) -> int:
    """At that scale."""
    sides = (np.max(own[:, 2:] - own[:, :2], initial=0) for own in map(_boxes, records))
    return math.ceil(scale * max(sides))


def densest_input(records: Sequence[Record], tile: float = math.inf) -> int:
    """The most objects in an image, or about the most in a square of `tile` of its pixels."""
    if tile == math.inf:
        return max(len(record.get("annotations", [])) for record in records)
    counts = [0]
    for boxes in filter(len, map(_boxes, records)):
        for shift in np.array([[0, 0], [0, 0.5], [0.5, 0], [0.5, 0.5]]):
            cells = np.floor((boxes[:, :2] + boxes[:, 2:]) / (2 * tile) + shift)
            counts.append(int(np.unique(cells, axis=0, return_counts=True)[1].max()))
    return max(counts)
