"""From scored boxes to final detections."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...config.limits import Limits, raised_detections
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

    def __call__(
        self, boxes: Tensor, scores: Tensor, valid: Tensor, objects: int = 0
    ) -> Detections:
        """Select from B×K×4 boxes with B×K×C scores, of which B×K are `valid`.

        The limits are raised to serve so many `objects` in an image.
        """
        num_classes, limits = scores.shape[2], Limits.for_objects(objects)
        max_kept = raised_detections(self.max_detections, limits)
        eligible = valid[..., None] & (scores > self.score_threshold)
        scores = scores.masked_fill(~eligible, -torch.inf).flatten(1)
        scores, pairs = scores.topk(min(max(self.candidates, limits.candidates), scores.shape[1]))
        boxes = boxes.take_along_dim((pairs // num_classes)[..., None], 1)
        classes = pairs % num_classes
        kept, counts = self.nms(boxes, scores, classes, self.nms_threshold, max_kept)
        boxes = boxes.take_along_dim(kept[..., None], 1)
        return Detections(boxes, scores.gather(1, kept), classes.gather(1, kept), counts)
