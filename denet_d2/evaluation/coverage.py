"""The paper's Table 7: the share of objects that the best proposals cover."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import detector_postprocess
from detectron2.structures import Boxes, ImageList, pairwise_iou
from detectron2.utils import comm
from torch import Tensor, nn

from ..data.labels import Record, boxes_and_classes
from .matching import scored_objects

IOU_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)


class CoverageEvaluator(DatasetEvaluator):
    """Works with any model that has a `backbone` and a `proposal_generator`, RPN included.

    Detectors do not return their proposals, so it reruns the generator on the model's features.
    """

    def __init__(self, model: Any, records: Sequence[Record], max_rois: int) -> None:
        self.model = model
        self.max_rois = max_rois
        self.objects = {record["image_id"]: scored_objects(record) for record in records}

    def reset(self) -> None:
        self._best_ious: list[float] = []
        self._passes: list[tuple[Tensor, Any]] = []
        self._hook = self.model.backbone.register_forward_hook(self._remember)

    def _remember(self, module: nn.Module, inputs: tuple[Tensor], features: Any) -> None:
        self._passes.append((inputs[0], features))

    def process(self, inputs: list[Record], outputs: list[Record]) -> None:
        sizes, proposals = (tuple(x["image"].shape[1:]) for x in inputs), []
        for pixels, features in self._passes:  # a batch of several shapes takes several
            images = ImageList(pixels, list(islice(sizes, len(pixels))))
            proposals += self.model.proposal_generator(images, features)[0]
        self._passes.clear()
        for record, rois in zip(inputs, proposals, strict=True):
            rois = rois[rois.objectness_logits.argsort(descending=True)[: self.max_rois]].to("cpu")
            rois = detector_postprocess(rois, record["height"], record["width"])
            truth = torch.from_numpy(boxes_and_classes(self.objects[record["image_id"]])[0])
            overlaps = pairwise_iou(Boxes(truth), rois.proposal_boxes)
            self._best_ious += nn.functional.pad(overlaps, (0, 1)).amax(1).tolist()

    def evaluate(self) -> dict[str, dict[str, float]]:
        self._hook.remove()
        best = torch.tensor([iou for part in comm.all_gather(self._best_ious) for iou in part])
        shares = {f"IoU{t}": 100 * (best > t).float().mean().item() for t in IOU_THRESHOLDS}
        return {f"coverage{self.max_rois}": shares}
