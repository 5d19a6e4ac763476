"""`batched_nms` as ONNX's NonMaxSuppression, in place of hundreds of unrolled steps."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Classes are moved apart on a grid: along one line, float32 would blur the boxes of the last ones.
CLASSES_PER_ROW = 32


def standard_nms(
    boxes: Tensor, scores: Tensor, classes: Tensor, iou_threshold: float, max_kept: int
) -> tuple[Tensor, Tensor]:
    """For one image, whose boxes have no negative coordinate."""
    is_real = scores > -torch.inf
    places = torch.stack([classes % CLASSES_PER_ROW, classes // CLASSES_PER_ROW] * 2, 2)
    # OpenVINO suppresses at the threshold too, and ONNX allows none above 1.
    limit = torch.tensor([min(iou_threshold + 1e-6, 1.0)])
    boxes = torch.where(is_real[..., None], boxes, 0) * (iou_threshold < 1)
    boxes = boxes + places * (boxes.amax((1, 2)) + 1)
    # Boxes without area overlap nothing, so with these at the end, `max_kept` are always kept.
    boxes = F.pad(boxes, (0, 0, 0, max_kept))
    priority = torch.arange(boxes.shape[1], 0, -1).float().view(1, 1, -1)
    picks = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        (boxes, priority, torch.tensor([max_kept]), limit),
        dtype=torch.int64,
        shape=(max_kept, 3),
    )
    # OpenVINO cannot know how many there are, and would leave the outputs' shapes open.
    picks = picks.index_select(0, torch.arange(max_kept))[None, :, 2]
    is_kept = picks < is_real.sum(1)
    return picks * is_kept, is_kept.sum(1)
