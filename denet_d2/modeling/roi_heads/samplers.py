"""The choice of training RoIs. A sampler gives B×K×4 boxes in pixels, with no padding among them.

It is called with the proposals, the targets, and the images' B×2 width and height.
"""

import math

import torch
from torch import Tensor, nn

from ..boxes import clip, extent, on_edges
from ..parts import ROI_SAMPLER_REGISTRY
from ..structures import RoIs, Targets

MIN_RANDOM_PIXELS = 8
# Matching RoIs to objects takes their product, so the RoIs follow a crowd only so far.
MAX_GROWTH = 8


def _fill_at_random(boxes: Tensor, valid: Tensor, slots: int, total: int, sizes: Tensor) -> Tensor:
    """`total` boxes per image: the first `slots` of the valid ones, and random ones."""
    room = (sizes - MIN_RANDOM_PIXELS).clamp(min=0)[:, None]
    first, second = torch.rand(2, len(sizes), total, 2, device=sizes.device) * room
    filled = torch.cat([first.minimum(second), first.maximum(second) + MIN_RANDOM_PIXELS], -1)
    order = (~valid).byte().argsort(dim=1, stable=True)[:, :slots, None]
    taken = filled[:, : order.shape[1]]
    real = valid[..., None].take_along_dim(order, 1)
    taken.copy_(torch.where(real, boxes.take_along_dim(order, 1), taken))
    return filled


@ROI_SAMPLER_REGISTRY.register()
class GroundTruthRoISampler(nn.Module):
    """The paper's: the ground truth, the best proposals, and 10% random boxes."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, rois: RoIs, targets: Targets, sizes: Tensor) -> Tensor:
        boxes = torch.cat([targets.boxes, rois.boxes], 1)
        valid = torch.cat([targets.valid, rois.valid], 1)
        return _fill_at_random(boxes, valid, self.count - self.count // 10, self.count, sizes)


@ROI_SAMPLER_REGISTRY.register()
class JitteredRoISampler(nn.Module):
    """DeNet+'s: a quarter jittered ground truth, the best proposals, and 10% random boxes.

    An image of more than `count` objects gives its batch a multiple of `count` RoIs.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, rois: RoIs, targets: Targets, sizes: Tensor) -> Tensor:
        count = self.count * min(math.ceil(targets.boxes.shape[1] / self.count), MAX_GROWTH)
        jittered, slots = count // 4, count - count // 10
        objects = targets.valid.sum(1, keepdim=True)
        draw, spread = torch.rand(2, len(sizes), jittered, device=sizes.device)
        truth = targets.boxes.take_along_dim((draw * objects).long()[..., None], 1)
        noise = torch.randn_like(truth) * (0.02 + 0.18 * spread[..., None])
        moved = truth + noise.clamp(-0.4, 0.4) * on_edges(extent(truth))
        searched = slice(slots - jittered)
        boxes = torch.cat([clip(moved, sizes), rois.boxes[:, searched]], 1)
        valid = torch.cat([(objects > 0).expand(-1, jittered), rois.valid[:, searched]], 1)
        return _fill_at_random(boxes, valid, slots, count, sizes)
