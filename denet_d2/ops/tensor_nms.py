"""Non-maximum suppression in plain tensor operations of static shape, for export and other devices.

B: images. N: boxes in each.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou


def suppress_stepwise(
    boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float, max_kept: int
) -> tuple[Tensor, Tensor]:
    """See `batched_nms`. Each step keeps one box, so an exported graph grows with `max_kept`."""
    box_count = int(boxes.shape[1])
    if box_count == 0:
        return classes.new_zeros(boxes.shape[0], max_kept), classes.new_zeros(boxes.shape[0])
    order = torch.arange(box_count, device=boxes.device)
    overlaps = box_iou(boxes, boxes) > _float32_below(iou_threshold)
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


def _float32_below(value: float) -> float:
    """Rounds down to float32, so that `>` in float32 decides as the kernels' does in float64."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(math.floor(mantissa * 2**24), exponent - 24)
