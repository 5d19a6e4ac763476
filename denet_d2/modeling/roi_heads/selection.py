"""From scored boxes to final detections."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...ops import batched_nms
from ..structures import Detections


@dataclass(frozen=True)
class DetectionSelector:
    """Class-wise NMS over the best `candidates` (RoI, class) pairs above `score_threshold`."""

    score_threshold: float
    candidates: int
    nms_threshold: float
    max_detections: int
    nms: Callable[[Tensor, Tensor, Tensor, float, int], tuple[Tensor, Tensor]] = batched_nms

    def __call__(self, boxes: Tensor, scores: Tensor, valid: Tensor) -> Detections:
        """Select from B×K×4 boxes with B×K×C scores, of which B×K are `valid`."""
        num_classes = scores.shape[2]
        eligible = valid[..., None] & (scores > self.score_threshold)
        scores = scores.masked_fill(~eligible, -torch.inf).flatten(1)
        scores, pairs = scores.topk(min(self.candidates, scores.shape[1]))
        boxes = boxes.take_along_dim((pairs // num_classes)[..., None], 1)
        classes = pairs % num_classes
        kept, counts = self.nms(boxes, scores, classes, self.nms_threshold, self.max_detections)
        boxes = boxes.take_along_dim(kept[..., None], 1)
        return Detections(boxes, scores.gather(1, kept), classes.gather(1, kept), counts)
