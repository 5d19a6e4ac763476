"""The ROI heads: the paper's sparse layer and classifier."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.matcher import Matcher
from detectron2.structures import ImageList, Instances
from fvcore.nn.weight_init import c2_msra_fill
from torch import Tensor, nn

from ...errors import UserError
from ...inputs import InputSpec
from ..boxes import area, clip
from ..layers import feature_with_stride
from ..parts import GRID_REGISTRY, PREDICTOR_REGISTRY, ROI_SAMPLER_REGISTRY, build_part
from ..structures import Detections, RoIs, Targets, size_tensor
from .fc_head import FCHead
from .grids import Grid, sample
from .level_sum import LevelSum
from .predictors import FOREGROUND_IOU, Predictions
from .selection import DetectionSelector

MIN_VALUES = {"GRID_SIZE": 3, "ROIS_PER_IMAGE": 2, "NMS_CANDIDATES": 1, "SVD_RANK": 0}


@ROI_HEADS_REGISTRY.register()
class SparseROIHeads(StandardROIHeads):
    """Classifies each RoI from a grid of nearest-neighbour samples, in place of ROIAlign.

    `losses` and `detect` work on padded batches, and `forward` is Detectron2's interface.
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
        predictor: Any,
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
        for key, minimum in MIN_VALUES.items():
            if head[key] < minimum:
                raise UserError(f"MODEL.DENET.HEAD.{key} must be at least {minimum}.")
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
        side = InputSpec.from_config(cfg, training=True).side
        grid = build_part(GRID_REGISTRY, cfg, size=head.GRID_SIZE, stride=stride, input_size=side)
        sizes = {"hidden": head.FC_DIMS[-1], "num_classes": stock.NUM_CLASSES}
        weights = {"class_weight": head.CLASS_LOSS_WEIGHT, "box_weight": head.BOX_LOSS_WEIGHT}
        maps = {"channels": channels, "stride": stride, "scene": head.SCENE}
        return {
            **super().from_config(cfg, input_shape),
            "projection": projection,
            "roi_sampler": build_part(ROI_SAMPLER_REGISTRY, cfg, count=head.ROIS_PER_IMAGE),
            "grid": grid,
            "fc_head": FCHead(
                head.GRID_SIZE**2 * head.FEATURES, head.FC_DIMS, head.SVD_RANK, grid.size_features
            ),
            "predictor": build_part(PREDICTOR_REGISTRY, cfg, **sizes, **weights, **maps),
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
        """The predictor's losses on sampled RoIs, in images of B×2 width and height."""
        # Detections end at the image's border, so the head learns the visible part of a box.
        targets = targets._replace(boxes=clip(targets.boxes, sizes))
        boxes = self.roi_sampler(rois, targets, sizes)
        return self.predictor.losses(self.predict(features, boxes), targets)

    def detect(
        self, features: dict[str, Tensor], rois: RoIs, sizes: Tensor, objects: int = 0
    ) -> Detections:
        """Classify and refine the RoIs of images of B×2 width and height, then `select`."""
        return self.select(self.predict(features, rois.boxes), rois, sizes, objects)

    def select(
        self, predictions: Predictions, rois: RoIs, sizes: Tensor, objects: int = 0
    ) -> Detections:
        """NMS, with the selector's limits raised to serve so many `objects` in an image."""
        boxes = clip(predictions.boxes, sizes)
        scores = self.predictor.scores(predictions, rois.log_scores)
        return self.selector(boxes, scores, rois.valid & (area(boxes) > 0), objects)

    def predict(self, features: dict[str, Tensor], boxes: Tensor) -> Predictions:
        """The head's outputs for B×K×4 boxes in pixels."""
        sampling_map = self.projection(features)
        cells = self.grid(boxes, *sampling_map.shape[2:])
        samples = sample(sampling_map, cells).flatten(2)
        hidden = self.fc_head(samples, self.grid.encode_size(boxes))
        return self.predictor(hidden, boxes, features, cells)
