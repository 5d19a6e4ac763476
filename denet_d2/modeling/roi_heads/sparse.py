"""The ROI heads: the paper's sparse layer and classifier."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.matcher import Matcher
from detectron2.structures import ImageList, Instances
from fvcore.nn.weight_init import c2_msra_fill
from torch import Tensor, nn

from ...config import choose
from ...errors import UserError
from ..boxes import area, clip
from ..layers import feature_with_stride
from ..structures import Detections, RoIs, Targets, size_tensor
from .fc_head import FCHead
from .grids import BoxGrid, ContextGrid, Grid, OffsetGrid, sample
from .level_sum import LevelSum
from .predictors import (
    FOREGROUND_IOU,
    FocalPredictor,
    Predictions,
    QualityPredictor,
    SoftmaxPredictor,
)
from .samplers import ROI_SAMPLERS
from .selection import DetectionSelector

LEAST_VALUES = {"GRID_SIZE": 3, "ROIS_PER_IMAGE": 2, "NMS_CANDIDATES": 1, "SVD_RANK": 0}


@ROI_HEADS_REGISTRY.register()
class SparseROIHeads(StandardROIHeads):
    """Classifies each RoI from a grid of nearest-neighbour samples, in place of ROIAlign.

    `losses` and `detect` are the batched cores, and `forward` is Detectron2's interface.
    `projection` turns the backbone's outputs into the sampling map. `stock` are the arguments of
    `StandardROIHeads` for its mask and keypoint heads, and for the choice of their training RoIs.
    """

    @configurable
    def __init__(
        self,
        *,
        projection: nn.Module,
        roi_sampler: nn.Module,
        grid: Grid,
        fc_head: FCHead,
        predictor: SoftmaxPredictor | QualityPredictor,
        selector: DetectionSelector,
        **stock: Any,
    ) -> None:
        defaults = {
            "num_classes": predictor.num_classes,
            "batch_size_per_image": 512,
            "positive_fraction": 0.25,
            "proposal_matcher": Matcher([FOREGROUND_IOU], [0, 1]),
        }
        super().__init__(
            box_in_features=[],
            box_pooler=None,
            box_head=None,
            box_predictor=None,
            **defaults | stock,
        )
        self.projection = projection
        self.roi_sampler = roi_sampler
        self.grid = grid
        self.fc_head = fc_head
        self.predictor = predictor
        self.selector = selector

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        head, stride, stock = cfg.MODEL.DENET.HEAD, cfg.MODEL.DENET.STRIDE, cfg.MODEL.ROI_HEADS
        for key, least in LEAST_VALUES.items():
            if head[key] < least:
                raise UserError(f"MODEL.DENET.HEAD.{key} must be at least {least}.")
        if not head.FC_DIMS:
            raise UserError("MODEL.DENET.HEAD.FC_DIMS must name at least one layer.")
        if (cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON) and {*stock.IN_FEATURES} - {*input_shape}:
            raise UserError(
                "Masks and keypoints are pooled from MODEL.ROI_HEADS.IN_FEATURES, which must be "
                f"among {list(input_shape)}."
            )
        names = [feature_with_stride(input_shape, s) for s in (stride, *head.CONTEXT_STRIDES)]
        channels = {name: input_shape[name].channels for name in names}
        projection = LevelSum(channels, head.FEATURES)
        for level in projection.levels:
            c2_msra_fill(level)
        grids = {
            "BoxGrid": lambda: BoxGrid(head.GRID_SIZE, stride, max(cfg.INPUT.MIN_SIZE_TRAIN)),
            "ContextGrid": lambda: ContextGrid(head.GRID_SIZE, stride),
            "OffsetGrid": lambda: OffsetGrid(head.GRID_SIZE, stride),
        }
        grid = choose(grids, head.GRID, "MODEL.DENET.HEAD.GRID")()
        common = head.FC_DIMS[-1], stock.NUM_CLASSES, head.CLASS_LOSS_WEIGHT, head.BOX_LOSS_WEIGHT
        predictors = {
            "SoftmaxPredictor": lambda: SoftmaxPredictor(*common),
            "FocalPredictor": lambda: FocalPredictor(*common),
            "QualityPredictor": lambda: QualityPredictor(*common, channels, stride, head.SCENE),
        }
        roi_sampler = choose(ROI_SAMPLERS, head.ROI_SAMPLER, "MODEL.DENET.HEAD.ROI_SAMPLER")
        return {
            **super().from_config(cfg, input_shape),
            "projection": projection,
            "roi_sampler": roi_sampler(head.ROIS_PER_IMAGE),
            "grid": grid,
            "fc_head": FCHead(
                head.GRID_SIZE**2 * head.FEATURES, head.FC_DIMS, head.SVD_RANK, grid.size_features
            ),
            "predictor": choose(predictors, head.PREDICTOR, "MODEL.DENET.HEAD.PREDICTOR")(),
            "selector": DetectionSelector(
                stock.SCORE_THRESH_TEST,
                head.NMS_CANDIDATES,
                stock.NMS_THRESH_TEST,
                cfg.TEST.DETECTIONS_PER_IMAGE,
            ),
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        device = images.tensor.device
        rois = RoIs.from_instances(proposals, device)
        sizes = size_tensor(images.image_sizes, device)
        if not self.training:
            found = self.detect(features, rois, sizes).to_instances(images.image_sizes)
            return self.forward_with_given_boxes(features, found), {}
        assert targets is not None, "Training needs ground truth"
        losses = self.losses(features, rois, sizes, Targets.from_instances(targets, device))
        if not self.boxes_only:
            proposals = self.label_and_sample_proposals(proposals, targets)
            losses |= self._forward_mask(features, proposals)
            losses |= self._forward_keypoint(features, proposals)
        return proposals, losses

    @property
    def boxes_only(self) -> bool:
        return not (self.mask_on or self.keypoint_on)

    def losses(
        self, features: dict[str, Tensor], rois: RoIs, sizes: Tensor, targets: Targets
    ) -> dict[str, Tensor]:
        # Detections end at the image's border, so the head learns the visible part of a box.
        targets = targets._replace(boxes=clip(targets.boxes, sizes))
        boxes = self.roi_sampler(rois, targets, sizes)
        return self.predictor.losses(self.predict(features, boxes), targets)

    def detect(self, features: dict[str, Tensor], rois: RoIs, sizes: Tensor) -> Detections:
        return self.select(self.predict(features, rois.boxes), rois, sizes)

    def select(self, predictions: Predictions, rois: RoIs, sizes: Tensor) -> Detections:
        boxes = clip(predictions.boxes, sizes)
        scores = self.predictor.scores(predictions, rois.log_scores)
        return self.selector(boxes, scores, rois.valid & (area(boxes) > 0))

    def predict(self, features: dict[str, Tensor], boxes: Tensor) -> Predictions:
        sampling_map = self.projection(features)
        cells = self.grid(boxes, *sampling_map.shape[2:])
        samples = sample(sampling_map, cells).flatten(2)
        hidden = self.fc_head(samples, self.grid.encode_size(boxes))
        return self.predictor(hidden, boxes, features, cells)
