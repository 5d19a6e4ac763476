"""`batched_nms` as ONNX's NonMaxSuppression, in place of hundreds of unrolled steps."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def standard_nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor,
    iou_threshold: float,
    max_kept: int,
    num_classes: int,
) -> tuple[Tensor, Tensor]:
    """For one image. See `batched_nms`."""
    is_real, count = scores > -torch.inf, scores.shape[1]
    priority = torch.arange(count, 0, -1).float() * is_real
    # The operator's own class axis: boxes moved apart by class would blur in half precision.
    by_class = priority[:, None] * (classes[:, None] == torch.arange(num_classes)[:, None])
    # OpenVINO suppresses at the threshold too, and ONNX allows none above 1.
    limit = torch.tensor([min(iou_threshold + 1e-6, 1.0)])
    boxes = torch.where(is_real[..., None], boxes, 0) * (iou_threshold < 1)
    unknown: Any = is_real.sum().item()  # stands for a length that is known only at run time
    picks = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        (boxes, by_class, torch.tensor([max_kept]), limit, torch.tensor([0.5])),
        dtype=torch.int64,
        shape=(unknown, 3),
    )[:, 2]
    kept = torch.zeros(count).scatter(0, picks, priority[0].gather(0, picks))
    kept, order = F.pad(kept, (0, max_kept))[None].topk(max_kept)
    return order * (kept > 0), (kept > 0).sum(1)
