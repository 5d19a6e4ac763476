"""Non-maximum suppression in plain tensor operations of static shape, for export and other devices.

B: images. N: boxes in each.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def suppress_stepwise(
    boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float, max_kept: int
) -> tuple[Tensor, Tensor]:
    """See `batched_nms`. Each step keeps one box, so an exported graph grows with `max_kept`."""
    box_count = int(boxes.shape[1])
    if box_count == 0:
        return classes.new_zeros(boxes.shape[0], max_kept), classes.new_zeros(boxes.shape[0])
    order = torch.arange(box_count, device=boxes.device)
    overlaps = _pairwise_iou(boxes) > _float32_below(iou_threshold)
    removes = (overlaps & (classes[:, :, None] == classes[:, None, :])) | (order[:, None] == order)
    survives = (~removes).float()

    # Positive while a box is open, and larger for earlier boxes.
    priority = (scores > -math.inf).float() * (box_count - order)
    picks, priorities = [], []
    for _ in range(min(max_kept, box_count)):
        best, pick = priority.max(1, keepdim=True)
        picks.append(pick)
        priorities.append(best)
        priority = priority * survives.gather(1, pick[:, :, None].expand(-1, 1, box_count))[:, 0]

    is_kept = torch.cat(priorities, 1) > 0
    indices = torch.cat(picks, 1).masked_fill(~is_kept, 0)
    return F.pad(indices, (0, max_kept - len(picks))), is_kept.sum(1)


def _pairwise_iou(boxes: Tensor) -> Tensor:
    """B×N×4 → B×N×N."""
    a, b = boxes[:, :, None], boxes[:, None, :]
    overlap = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    overlap = overlap.clamp(min=0)
    shared = overlap[..., 0] * overlap[..., 1]
    areas = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return shared / (areas[:, :, None] + areas[:, None, :] - shared)


def _float32_below(value: float) -> float:
    """Rounds down to float32, so that `>` in float32 decides as the kernels' does in float64."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(math.floor(mantissa * 2**24), exponent - 24)
