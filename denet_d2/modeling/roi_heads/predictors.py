"""Box predictors: from a RoI's hidden vector to class scores and a refined box, with their losses.

A predictor is a module in `PREDICTOR_REGISTRY` with the `forward`, `losses` and `scores` that
`SoftmaxPredictor` describes. It names the layers that depend on the classes `class_*`, by which
fine-tuning finds them.

B: images. K: RoIs in each. C: classes. S: the grid's side. Boxes are x0, y0, x1, y1 in pixels.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from fvcore.nn import sigmoid_focal_loss
from torch import Tensor, nn

from ..boxes import center, extent, generalized_iou, iou, on_edges
from ..heatmaps import draw_gaussians
from ..layers import start_at
from ..parts import PREDICTOR_REGISTRY
from ..structures import Targets
from .grids import sample
from .level_sum import LevelSum

FOREGROUND_IOU = 0.5


class Predictions(NamedTuple):
    """A predictor's output, in float32. Only the predictor itself interprets the logits."""

    rois: Tensor  # B×K×4
    logits: Tensor  # B×K×C, or C + 1 with the background last
    deltas: Tensor  # B×K×4
    boxes: Tensor  # B×K×4, the refined RoIs
    class_map: Tensor | None = None  # B×C×H×W logits


def match(rois: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
    """The B×K IoU, B×K×4 box and B×K class of the object that each RoI overlaps most.

    In an image without objects, the IoU is 0 and the class is -1.
    """
    overlaps = iou(rois[:, :, None], targets.boxes[:, None]) * targets.valid[:, None]
    best, index = overlaps.max(2)
    return best, targets.boxes.take_along_dim(index[..., None], 1), targets.classes.gather(1, index)


def _sides(boxes: Tensor) -> Tensor:
    return extent(boxes).clamp(min=1)


@PREDICTOR_REGISTRY.register()
class SoftmaxPredictor(nn.Module):
    """The paper's: a softmax with a background class, and R-CNN's class-agnostic box deltas.

    Args:
        hidden: The width of the FC head's last layer.
        num_classes: C, without the background.
        class_weight, box_weight: The factors of "loss_cls" and "loss_box_reg".
    """

    MAX_LOG_GROWTH = math.log(1000 / 16)

    def __init__(
        self, hidden: int, num_classes: int, class_weight: float, box_weight: float
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.loss_weights = class_weight, box_weight
        self.class_logits = start_at(nn.Linear(hidden, num_classes + 1), 0)
        self.box_deltas = start_at(nn.Linear(hidden, 4), 0)

    def forward(
        self, hidden: Tensor, rois: Tensor, features: dict[str, Tensor], cells: Tensor
    ) -> Predictions:
        """Classify and refine each RoI.

        Args:
            hidden: B×K×`hidden`, the FC head's output, which may be in half precision.
            rois: B×K×4 boxes, padding included.
            features: The backbone's outputs by name.
            cells: B×K×S×S, the grid's indices into the sampled map, for `grids.sample`.
        """
        deltas = self.box_deltas(hidden).float()
        middle = center(rois) + deltas[..., :2] * _sides(rois)
        half = deltas[..., 2:].clamp(max=self.MAX_LOG_GROWTH).exp() * _sides(rois) / 2
        boxes = torch.cat([middle - half, middle + half], -1)
        return Predictions(rois, self.class_logits(hidden).float(), deltas, boxes)

    def losses(self, predictions: Predictions, targets: Targets) -> dict[str, Tensor]:
        """The last two terms of the paper's Equation 2, as weighted scalars by name.

        Args:
            predictions: For the RoI sampler's boxes.
            targets: The objects, clipped to their images.
        """
        rois = predictions.rois
        overlap, truth, classes = match(rois, targets)
        foreground = overlap > FOREGROUND_IOU
        labels = torch.where(foreground, classes, self.num_classes)
        class_loss = self._class_loss(predictions.logits.flatten(0, 1), labels.flatten())
        shift, growth = (center(truth) - center(rois)) / _sides(rois), _sides(truth) / _sides(rois)
        wanted = torch.cat([shift, growth.log()], -1)
        errors = F.smooth_l1_loss(predictions.deltas, wanted, reduction="none").sum(-1)
        class_weight, box_weight = self.loss_weights
        return {
            "loss_cls": class_weight * class_loss,
            "loss_box_reg": box_weight * (errors * foreground).mean(),
        }

    def _class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels) / math.log(self.num_classes + 1)

    def scores(self, predictions: Predictions, log_corner_scores: Tensor) -> Tensor:
        """B×K×C scores from 0 to 1, for NMS and the threshold.

        Args:
            predictions: For the proposals.
            log_corner_scores: B×K, the log of each proposal's score, and -inf for padding.
        """
        return predictions.logits.softmax(-1)[..., :-1]


@PREDICTOR_REGISTRY.register()
class FocalPredictor(SoftmaxPredictor):
    """The paper's, with RetinaNet's sigmoids and focal loss in place of the softmax."""

    def __init__(
        self, hidden: int, num_classes: int, class_weight: float, box_weight: float
    ) -> None:
        super().__init__(hidden, num_classes, class_weight, box_weight)
        self.class_logits = start_at(nn.Linear(hidden, num_classes), -4.6)

    def _class_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        wanted = (labels[:, None] == torch.arange(self.num_classes, device=labels.device)).float()
        return sigmoid_focal_loss(logits, wanted, 0.25, 2, "sum") / wanted.sum().clamp(min=1)

    def scores(self, predictions: Predictions, log_corner_scores: Tensor) -> Tensor:
        return predictions.logits.sigmoid()


@PREDICTOR_REGISTRY.register()
class QualityPredictor(nn.Module):
    """DeNet+'s: a class's score estimates the refined box's IoU, helped by a dense class map.

    Args:
        hidden, num_classes, class_weight, box_weight: See `SoftmaxPredictor`.
        channels: Those of each output of the backbone that the class map reads, finest first.
        stride: Of the first of these outputs, and so of the class map, in pixels.
        scene: Whether each feature's maximum over the last of them adds to the whole map.
    """

    def __init__(
        self,
        hidden: int,
        num_classes: int,
        class_weight: float,
        box_weight: float,
        channels: dict[str, int],
        stride: int,
        scene: bool = False,
    ) -> None:
        super().__init__()
        self.num_classes, self.stride = num_classes, stride
        self.loss_weights = class_weight, box_weight
        self.class_logits = start_at(nn.Linear(hidden, num_classes), -4.6)
        self.class_map = LevelSum(channels, num_classes)
        for level in self.class_map.levels:
            start_at(level, -4 / len(channels))
        self.box_deltas = start_at(nn.Linear(hidden, 4), 0)
        *_, coarsest = channels.values()
        self.class_scene = start_at(nn.Linear(coarsest, num_classes), 0) if scene else None

    def forward(
        self, hidden: Tensor, rois: Tensor, features: dict[str, Tensor], cells: Tensor
    ) -> Predictions:
        """See `SoftmaxPredictor`. The class map's mean at the middle 3×3 cells joins the logits."""
        class_map = self.class_map(features).float()
        if self.class_scene is not None:
            peaks = features[self.class_map.in_features[-1]].amax((2, 3))
            # Maxima are several times larger than the features that the other layers see.
            class_map = class_map + self.class_scene(peaks).float()[..., None, None] / 4
        middle = slice(cells.shape[-1] // 2 - 1, cells.shape[-1] // 2 + 2)
        evidence = sample(class_map, cells[..., middle, middle]).mean((2, 3))
        logits = self.class_logits(hidden).float() + evidence + 3
        deltas = self.box_deltas(hidden).float()
        boxes = rois + 0.1 * on_edges(_sides(rois)) * deltas
        return Predictions(rois, logits, deltas, boxes, class_map)

    def losses(self, predictions: Predictions, targets: Targets) -> dict[str, Tensor]:
        """The varifocal loss, the GIoU loss, and a focal loss on the class map."""
        overlap, truth, classes = match(predictions.rois, targets)
        foreground = overlap >= FOREGROUND_IOU
        count = foreground.sum().clamp(min=1)
        logits = predictions.logits
        quality = iou(predictions.boxes.detach(), truth) * foreground
        wanted = torch.zeros_like(logits)
        wanted.scatter_(2, classes.clamp(min=0)[..., None], quality[..., None])
        # The varifocal loss.
        weights = torch.where(wanted > 0, wanted, 0.75 * logits.detach().sigmoid().square())
        class_loss = F.binary_cross_entropy_with_logits(logits, wanted, weights, reduction="sum")
        box_loss = ((1 - generalized_iou(predictions.boxes, truth)) * foreground).sum()
        assert predictions.class_map is not None
        class_weight, box_weight = self.loss_weights
        return {
            "loss_cls": class_weight * class_loss / count,
            "loss_box_reg": box_weight * box_loss / count,
            "loss_class_map": 2 * self._class_map_loss(predictions.class_map, targets),
        }

    def _class_map_loss(self, logits: Tensor, targets: Targets) -> Tensor:
        boxes = targets.boxes / self.stride
        sigmas = 0.2 * extent(boxes) + 0.3
        heat = draw_gaussians(
            center(boxes) - 0.5, sigmas, targets.classes, targets.valid, logits.shape
        )
        errors = F.binary_cross_entropy_with_logits(logits, heat, reduction="none")
        return (errors * (logits.sigmoid() - heat).square()).sum() / heat.sum().clamp(min=1)

    def scores(self, predictions: Predictions, log_corner_scores: Tensor) -> Tensor:
        """B×K×C: a weighted geometric mean of the class score and the corner score."""
        return (0.7 * F.logsigmoid(predictions.logits) + 0.3 * log_corner_scores[..., None]).exp()
