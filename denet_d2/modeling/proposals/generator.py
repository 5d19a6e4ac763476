"""The proposal generator: corner maps, then the search for the boxes that they agree on."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ...config.limits import Limits
from ...errors import UserError
from ...ops import search_corners
from ..boxes import clip
from ..layers import feature_with_stride
from ..parts import CORNER_HEAD_REGISTRY, CORNER_LOSS_REGISTRY, build_part
from ..structures import RoIs, Targets, size_tensor
from .cells import cell_edges, corner_points, read_at
from .heads import CornerMaps

MAX_OFFSET = 0.9
# The probability from which a peak is taken for an object's corner.
LIKELY = 0.2


@dataclass(frozen=True)
class CornerSearch:
    """The arguments of `denet_d2.ops.search_corners`."""

    max_boxes: int
    max_corners: int
    threshold: float
    peaks_only: bool
    min_cells: int

    def __post_init__(self) -> None:
        if min(self.max_boxes, self.max_corners, self.min_cells) < 1 or not 0 <= self.threshold < 1:
            raise UserError(
                f"MODEL.DENET.SEARCH needs counts from 1 and a threshold in [0, 1): {self}"
            )


@PROPOSAL_GENERATOR_REGISTRY.register()
class CornerProposalGenerator(nn.Module):
    """Replaces the RPN. `propose` works on padded batches, and `forward` is Detectron2's.

    Args:
        in_feature: The backbone's output that `head` reads, whose cells are `stride` pixels wide.
        head: From B×C×H×W features to `CornerMaps`.
        loss: From those maps, B×G×4 boxes in cells and which of them are real, to named losses.
    """

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        stride: int,
        head: nn.Module,
        loss: nn.Module,
        search: CornerSearch,
    ) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.stride = stride
        self.head = head
        self.loss = loss
        self.search = search

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        denet = cfg.MODEL.DENET
        in_feature = feature_with_stride(input_shape, denet.STRIDE)
        return {
            "in_feature": in_feature,
            "stride": denet.STRIDE,
            "head": build_part(
                CORNER_HEAD_REGISTRY, cfg, channels=input_shape[in_feature].channels
            ),
            "loss": build_part(CORNER_LOSS_REGISTRY, cfg, weight=denet.CORNERS.LOSS_WEIGHT),
            "search": CornerSearch(**{key.lower(): value for key, value in denet.SEARCH.items()}),
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        gt_instances: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        device = images.tensor.device
        targets = None
        if self.training:
            assert gt_instances is not None, "Training needs ground truth"
            targets = Targets.from_instances(gt_instances, device)
        rois, losses = self.propose(features, size_tensor(images.image_sizes, device), targets)
        return rois.to_instances(images.image_sizes), losses

    def propose(
        self,
        features: dict[str, Tensor],
        sizes: Tensor,
        targets: Targets | None = None,
        objects: int = 0,
    ) -> tuple[RoIs, dict[str, Tensor]]:
        """RoIs, and the losses if there are targets. The arguments are as `find_rois`'."""
        maps = self.head(features[self.in_feature])
        rois = self.find_rois(maps, sizes, objects)
        if targets is None:
            return rois, {}
        return rois, self.loss(maps, targets.boxes / self.stride, targets.valid)

    def count_objects(self, maps: CornerMaps) -> list[int]:
        """For each image, about how many objects it has, or 0 if the usual limits serve them."""
        likely, counts = maps.logits > math.log(LIKELY / (1 - LIKELY)), [0] * len(maps.logits)
        room = min(self.search.max_corners // 2, self.search.max_boxes // 5)
        if likely.sum((2, 3)).max() > room:  # most images are spared the pooling
            peaks = likely & (maps.logits >= F.max_pool2d(maps.logits, 3, 1, 1))
            counts = peaks.sum((2, 3)).amax(1).tolist()
        return [count if count > room else 0 for count in counts]

    @torch.no_grad()
    def find_rois(self, maps: CornerMaps, sizes: Tensor, objects: int = 0) -> RoIs:
        """The best boxes, in pixels.

        Args:
            sizes: B×2 width and height of the images without their padding, in pixels.
            objects: The search's limits are raised to serve this many in an image.
        """
        search, limits = self.search, Limits.for_objects(objects)
        search = replace(
            search,
            max_boxes=max(search.max_boxes, limits.rois),
            max_corners=max(search.max_corners, limits.corners),
        )
        height, width = maps.logits.shape[2:]
        past_x, past_y = (
            torch.arange(cells, device=sizes.device) * self.stride >= sizes[:, axis, None]
            for axis, cells in enumerate((width, height))
        )
        padding = past_y[:, None, :, None] | past_x[:, None, None, :]
        log_probs = F.logsigmoid(maps.logits).masked_fill(padding, -torch.inf)
        cells, scores, _ = search_corners(log_probs, log_sizes=maps.log_sizes, **asdict(search))
        boxes = cell_edges(cells)
        if maps.offsets is not None:
            boxes = boxes + _edge_offsets(maps.offsets, cells)
            # Opposite edges of a one-cell box can cross.
            boxes = torch.cat([boxes[..., :2], boxes[..., 2:].maximum(boxes[..., :2] + 0.1)], -1)
        return RoIs(clip(boxes * self.stride, sizes), scores / 4)


def _edge_offsets(offsets: Tensor, cells: Tensor) -> Tensor:
    """B×K×4: for each edge, the mean offset of its two corners."""
    corners = read_at(offsets, corner_points(cells))
    top_left, top_right, bottom_left, bottom_right = corners.unbind(1)
    sums = [
        top_left[..., 0] + bottom_left[..., 0],
        top_left[..., 1] + top_right[..., 1],
        top_right[..., 0] + bottom_right[..., 0],
        bottom_left[..., 1] + bottom_right[..., 1],
    ]
    return (torch.stack(sums, -1) / 2).clamp(-MAX_OFFSET, MAX_OFFSET)
