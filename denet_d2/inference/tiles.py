"""Finding objects in an image that is larger than the model's input.

Each tile answers for the objects whose centre is nearer to it than to its neighbours. Objects
larger than the tiles' overlap come from coarser passes. Boxes are x0, y0, x1, y1 in pixels.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, Instances

from ..config import Family
from ..data.labels import Record
from ..data.pixels import resize, warp
from ..inputs import LEVEL_RATIO, InputSpec
from .detectors import Detector, Outputs

# How far two tiles may disagree on a centre, and how near to a cut a piece ends.
CENTRE_SLACK, EDGE_SLACK = 6, 4
# Two passes both report the objects within this share of the size at which one hands over.
SIZE_SLACK = 0.3
DUPLICATE_IOU = 0.5


class Span(NamedTuple):
    """A tile along one axis, and the part that it answers for, which is endless at the border."""

    start: int
    end: int
    own_start: float
    own_end: float


def spans(length: int, tile: int, overlap: int) -> list[Span]:
    """As few tiles as cover `length`, all of the same and least size."""
    count = max(math.ceil((length - overlap) / (tile - overlap)), 1)
    side = min(math.ceil((length + (count - 1) * overlap) / count / 32) * 32, tile, length)
    starts = np.linspace(0, length - side, count).round().astype(int)
    cuts = [-math.inf, *((starts[1:] + starts[:-1] + side) / 2).tolist(), math.inf]
    return [Span(at, at + side, *cuts[n : n + 2]) for n, at in enumerate(starts.tolist())]


class TiledDetector(Detector):
    """Runs `inner` on tiles of inputs that `spec` has resized, `batch_size` at a time."""

    def __init__(self, inner: Detector, spec: InputSpec, batch_size: int) -> None:
        super().__init__(inner.model)
        self.inner, self.spec, self.batch_size = inner, spec, batch_size
        self.input_spec, self.precision = inner.input_spec, inner.precision

    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        outputs = list(map(self._detect, batch))
        return lambda: outputs

    def _detect(self, inputs: Record) -> Record:
        spec, pixels = self.spec, inputs["image"].permute(1, 2, 0).numpy()
        parts, at_limit = [], False
        size = shape = tuple(round(side * max(spec.scale, 1)) for side in pixels.shape[:2])
        smallest = 0.0
        while True:
            ratio = max(size) / max(shape)
            is_last = min(spec.max_object_size, max(size)) <= spec.overlap * ratio
            is_last = is_last if spec.max_object_size else max(shape) <= spec.side
            found, reached = self._detect_tiles(pixels, shape, size)
            longest = (found.pred_boxes.tensor[:, 2:] - found.pred_boxes.tensor[:, :2]).amax(1)
            largest = math.inf if is_last else (1 + SIZE_SLACK) * spec.overlap * ratio
            found.contested |= longest > (1 - 2 * SIZE_SLACK) * spec.overlap
            parts.append(found[(smallest <= longest) & (longest <= largest)])
            smallest, at_limit = (1 - SIZE_SLACK) * spec.overlap * ratio, at_limit or reached
            if is_last:
                break
            shape = tuple(max(round(side / LEVEL_RATIO), 1) for side in shape)
            pixels = resize(pixels, *shape)
        joined = _without_duplicates(Instances.cat(parts))
        wanted = inputs.get("height", size[0]), inputs.get("width", size[1])
        return {"instances": detector_postprocess(joined, *wanted), "at_limit": at_limit}

    def _detect_tiles(
        self, pixels: np.ndarray, shape: tuple[int, ...], size: tuple[int, ...]
    ) -> tuple[Instances, bool]:
        """A pass at `shape`: its boxes at `size`, and whether a tile reached the model's limits."""
        axes = (spans(length, self.spec.side, self.spec.overlap) for length in shape)
        tiles, parts, at_limit = list(product(*axes)), [], False
        for first in range(0, len(tiles), self.batch_size):
            group = tiles[first : first + self.batch_size]
            batch = [{"image": _cut(pixels, shape, x, y)} for y, x in group]
            for (y, x), output in zip(group, self.inner(batch), strict=True):
                parts.append(_own_part(output["instances"].to("cpu"), x, y, size))
                at_limit |= output.get("at_limit", False)
        found = Instances.cat(parts)
        found.pred_boxes.scale(size[1] / shape[1], size[0] / shape[0])
        return found, at_limit


def _cut(pixels: np.ndarray, shape: tuple[int, ...], x: Span, y: Span) -> torch.Tensor:
    """A tile of the image enlarged to `shape`. Enlarging all of it would take much memory."""
    start, end = np.array([x[:2], y[:2]]).T
    zoom = np.divide(shape, pixels.shape[:2])[::-1]
    near, far = (start / zoom - 1).clip(0).astype(int), (end / zoom + 2).astype(int)
    part, (width, height) = pixels[near[1] : far[1], near[0] : far[0]], end - start
    tile = warp(part, zoom, near * zoom - start, max(width, height))[:height, :width]
    return torch.from_numpy(tile).permute(2, 0, 1)


def _own_part(found: Instances, x: Span, y: Span, size: tuple[int, ...]) -> Instances:
    """A tile's whole objects in its own part. Those that another may report too are `contested`."""
    start, end, own_start, own_end = torch.tensor([x, y]).T
    near, far = (found.pred_boxes.tensor + start.repeat(2)).split(2, 1)
    is_cut = (near < start + EDGE_SLACK) & own_start.isfinite()
    is_cut |= (far > end - EDGE_SLACK) & own_end.isfinite()
    depth = torch.minimum((near + far) / 2 - own_start, own_end - (near + far) / 2).amin(1)
    placed = Instances(size, **found.get_fields(), contested=depth < 2 * CENTRE_SLACK)
    placed.pred_boxes = Boxes(torch.cat([near, far], 1))
    return placed[(depth > -CENTRE_SLACK) & ~is_cut.any(1)]


def _without_duplicates(found: Instances) -> Instances:
    """Best first. NMS takes the square of its boxes, so it sees only the contested ones."""
    contested = found.get_fields().pop("contested")
    rivals = found[contested]
    kept = batched_nms(rivals.pred_boxes.tensor, rivals.scores, rivals.pred_classes, DUPLICATE_IOU)
    found = Instances.cat([found[~contested], rivals[kept]])
    return found[found.scores.argsort(descending=True, stable=True)]


def with_tiles(detector: Detector, cfg: CfgNode) -> Detector:
    """`detector`, on tiles if the config has a scale. A CPU gains nothing from a batch of them."""
    spec, batched = InputSpec.from_config(cfg), Family(cfg).batched and cfg.MODEL.DEVICE != "cpu"
    size = max(cfg.TEST.IMS_PER_BATCH, 1) if batched else 1
    return TiledDetector(detector, spec, size) if spec.scale else detector
