"""Which of an image's detections the user wants."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from detectron2.layers import nms
from detectron2.structures import Instances

from ..errors import UserError


@dataclass(frozen=True)
class Selection:
    """NMS across classes at `iou`, then a filter on `indices` of classes. None skips either."""

    indices: tuple[int, ...] | None = None
    iou: float | None = None

    @classmethod
    def by_names(
        cls, classes: list[str], wanted: Sequence[str] | None, iou: float | None
    ) -> "Selection":
        """Keep the `wanted` ones of a model's `classes`."""
        if iou is not None and not 0 <= iou < 1:
            raise UserError(f"NMS across classes needs an IoU under 1, such as 0.5, not {iou}.")
        if wanted is None:
            return cls(None, iou)
        wanted = [wanted] if isinstance(wanted, str) else wanted
        if unknown := [name for name in wanted if name not in classes]:
            raise UserError(f"The model has no class {unknown[0]!r}. It has: {', '.join(classes)}.")
        return cls(tuple(index for index, name in enumerate(classes) if name in wanted), iou)

    def __call__(self, found: Instances) -> Instances:
        # NMS comes first, so that a truck's weaker box as a car is not counted among the cars.
        if self.iou is not None:
            found = found[nms(found.pred_boxes.tensor, found.scores, self.iou)]
        if self.indices is not None:
            found = found[torch.isin(found.pred_classes, torch.tensor(self.indices))]
        return found
