"""Padded, batched tensors that the stages exchange, and their conversion to `Instances`.

B: images. G: ground-truth boxes. K: RoIs. D: detections. Boxes are x0, y0, x1, y1 in pixels of
the network's input. In every structure, the real entries of an image come first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..inputs import ImageSizes
from .boxes import clip, on_edges


def size_tensor(image_sizes: ImageSizes, device: torch.device) -> Tensor:
    """B×2 width and height, from Detectron2's (height, width) pairs."""
    sizes = torch.tensor([(width, height) for height, width in image_sizes], dtype=torch.float32)
    return sizes.to(device, non_blocking=True)


def _pad(rows: list[Tensor], value: float, device: torch.device) -> Tensor:
    # The extra row keeps the padded length above 0, which reductions need.
    filler = rows[0].new_zeros(1, *rows[0].shape[1:])
    padded = pad_sequence([*rows, filler], batch_first=True, padding_value=value)
    return padded[:-1].to(device, non_blocking=True)


class Targets(NamedTuple):
    """A batch's ground truth. G is at least 1."""

    boxes: Tensor  # B×G×4
    classes: Tensor  # B×G, -1 for padding

    @property
    def valid(self) -> Tensor:
        return self.classes >= 0

    @classmethod
    def from_instances(cls, instances: list[Instances], device: torch.device) -> "Targets":
        """From each image's `gt_boxes` and `gt_classes`."""
        return cls(
            _pad([image.gt_boxes.tensor for image in instances], 0, device),
            _pad([image.gt_classes for image in instances], -1, device),
        )


class RoIs(NamedTuple):
    """A batch's proposals."""

    boxes: Tensor  # B×K×4, best first
    log_scores: Tensor  # B×K, the log of the corner score, -inf for padding

    @property
    def valid(self) -> Tensor:
        return self.log_scores > -torch.inf

    @classmethod
    def from_instances(cls, proposals: list[Instances], device: torch.device) -> "RoIs":
        """From each image's `proposal_boxes` and `objectness_logits`, in any order."""
        boxes = _pad([image.proposal_boxes.tensor for image in proposals], 0, device)
        logits = _pad([image.objectness_logits.float() for image in proposals], -torch.inf, device)
        logits, order = logits.sort(descending=True, stable=True)
        return cls(boxes.take_along_dim(order[..., None], 1), F.logsigmoid(logits))

    def to_instances(self, image_sizes: ImageSizes) -> list[Instances]:
        """Each image's `proposal_boxes` and `objectness_logits`, without the padding."""
        log_scores = self.log_scores.clamp(max=-1e-7)  # a score of 1 has no finite logit
        logits = log_scores - (-log_scores.expm1()).log()
        counts = self.valid.sum(1).tolist()
        return [
            Instances(size, proposal_boxes=Boxes(boxes[:count]), objectness_logits=logit[:count])
            for size, boxes, logit, count in zip(
                image_sizes, self.boxes, logits, counts, strict=True
            )
        ]


class Detections(NamedTuple):
    """A batch's results. Only the first `counts[b]` rows of an image are real."""

    boxes: Tensor  # B×D×4, best first
    scores: Tensor  # B×D
    classes: Tensor  # B×D
    counts: Tensor  # B

    def to_instances(self, image_sizes: ImageSizes) -> list[Instances]:
        """Each image's `pred_boxes`, `scores` and `pred_classes`, without the padding."""
        # Detectron2 rescales the boxes in place, which autograd forbids on the rows of a batch.
        rows = zip(
            image_sizes,
            self.boxes,
            self.scores,
            self.classes,
            self.counts.tolist(),
            strict=True,
        )
        return [
            Instances(
                size,
                pred_boxes=Boxes(boxes[:n].detach()),
                scores=scores[:n],
                pred_classes=classes[:n],
            )
            for size, boxes, scores, classes, n in rows
        ]

    def to_outputs(
        self, batch: Sequence[dict[str, Any]], image_sizes: ImageSizes
    ) -> list[dict[str, Any]]:
        """A model's outputs, at each input's `height` and `width`.

        Detectron2's own postprocessing takes dozens of calls for each image.
        """
        wanted = [
            (inputs.get("height", height), inputs.get("width", width))
            for inputs, (height, width) in zip(batch, image_sizes, strict=True)
        ]
        before, after = (size_tensor(sizes, self.boxes.device) for sizes in (image_sizes, wanted))
        boxes = clip(self.boxes * on_edges(after / before)[:, None], after)
        return [{"instances": found} for found in self._replace(boxes=boxes).to_instances(wanted)]
