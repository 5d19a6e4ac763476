"""Greedy, class-wise non-maximum suppression with static shapes.

B: images. N: boxes in each, padding included. K: `max_kept`.
"""

import torch
from torch import Tensor

from .checks import check_companion, check_count, check_floating, check_fraction
from .extension import EXTENSION, has_kernel, is_exporting
from .tensor_nms import suppress_stepwise

# csrc/nms.h has the same limit.
MAX_BOXES = 2**16


def batched_nms(
    boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float, max_kept: int
) -> tuple[Tensor, Tensor]:
    """Keeps each box, in order, unless a kept box of its class overlaps it too much.

    Args:
        boxes: B×N×4 x0, y0, x1, y1. IoU is computed in float32.
        scores: B×N, already sorted best first. −inf and NaN mark padding, which is never kept.
        classes: B×N int64.
        iou_threshold: A box is suppressed by an IoU strictly above this, as in torchvision.
        max_kept: The most boxes to keep for an image. It may exceed N.

    Returns:
        indices: B×K int64 into N, ascending; 0 after `counts[b]`.
        counts: B int64.
    """
    if not torch.jit.is_tracing():  # The tracer warns of every comparison of sizes.
        _check_detections(boxes, scores, classes)
    check_fraction("iou_threshold", iou_threshold)
    check_count("max_kept", max_kept)
    arguments = (boxes.detach().float(), scores.detach().float(), classes, iou_threshold, max_kept)
    if not is_exporting() and has_kernel(boxes.device.type):
        return torch.ops.denet_d2.batched_nms(*arguments)
    return suppress_stepwise(*arguments)


def _check_detections(boxes: Tensor, scores: Tensor, classes: Tensor) -> None:
    check_floating("boxes", boxes)
    check_floating("scores", scores)
    if boxes.dim() != 3 or boxes.shape[2] != 4:
        raise ValueError(f"boxes must be B×N×4, got {tuple(boxes.shape)}")
    if boxes.shape[1] > MAX_BOXES:
        raise ValueError(f"boxes must number at most {MAX_BOXES} an image, got {boxes.shape[1]}")
    if classes.dtype != torch.int64:
        raise TypeError(f"classes must be int64, got {classes.dtype}")
    check_companion("scores", scores, boxes.shape[:2], boxes)
    check_companion("classes", classes, boxes.shape[:2], boxes)


def _empty_results(
    boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float, max_kept: int
) -> tuple[Tensor, Tensor]:
    batch_size = boxes.shape[0]
    return classes.new_empty((batch_size, max_kept)), classes.new_empty((batch_size,))


if not EXTENSION.problem:
    torch.library.register_fake("denet_d2::batched_nms", _empty_results)
