"""Corner targets and losses. Boxes here are in cells, not pixels.

B: images. G: ground-truth boxes in each, padding included. H, W: a map's height and width.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..boxes import extent
from ..heatmaps import draw_gaussians
from ..parts import CORNER_LOSS_REGISTRY
from .cells import box_cells, cell_edges, clamp_into, corner_points, flat_index, read_at
from .heads import CornerMaps


class CornerLoss(nn.Module):
    """The interface of the parts in `CORNER_LOSS_REGISTRY`.

    Args:
        weight: MODEL.DENET.CORNERS.LOSS_WEIGHT, the factor of the loss on the logits.
    """

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, maps: CornerMaps, boxes: Tensor, valid: Tensor) -> dict[str, Tensor]:
        """Compute the losses of a batch.

        Args:
            maps: The corner head's output.
            boxes: B×G×4 x0, y0, x1, y1 of the objects, in cells. They may reach outside the map.
            valid: B×G bool, False for padding. An image may have no object.

        Returns:
            Weighted scalars by name. Training logs each, and minimises their sum.
        """
        raise NotImplementedError


@CORNER_LOSS_REGISTRY.register()
class CrossEntropyCornerLoss(CornerLoss):
    """The first term of the paper's Equation 2: "loss_corner", the mean cross-entropy in bits.

    Corners outside the map are discarded.
    """

    def forward(self, maps: CornerMaps, boxes: Tensor, valid: Tensor) -> dict[str, Tensor]:
        logits = maps.logits.flatten(2)
        height, width = maps.logits.shape[2:]
        points = corner_points(box_cells(boxes))
        inside = clamp_into(points, height, width)
        present = (inside == points).all(-1) & valid[:, None]
        targets = torch.zeros_like(logits)
        targets.scatter_reduce_(2, flat_index(inside, width), present.float(), "amax")
        loss = F.binary_cross_entropy_with_logits(logits, targets)
        return {"loss_corner": loss * (self.weight / math.log(2))}


@CORNER_LOSS_REGISTRY.register()
class FocalCornerLoss(CornerLoss):
    """CornerNet's focal loss against Gaussian targets, as "loss_corner".

    If the head gives offsets and sizes, "loss_corner_offset" and "loss_corner_size" are their L1
    errors around the true cells. Each is a mean over corners. Corners are clamped into the map.
    """

    def forward(self, maps: CornerMaps, boxes: Tensor, valid: Tensor) -> dict[str, Tensor]:
        logits = maps.logits
        height, width = logits.shape[2:]
        cells = clamp_into(box_cells(boxes).unflatten(-1, (2, 2)), height, width).flatten(-2)
        points = corner_points(cells)
        corners = (4 * valid.sum()).clamp(min=1)

        types = torch.arange(4, device=boxes.device)[:, None].expand(points.shape[:3])
        sigmas = 0.06 * extent(boxes) + 0.4
        heat = draw_gaussians(
            points.flatten(1, 2),
            sigmas.repeat(1, 4, 1),
            types.flatten(1),
            valid.repeat(1, 4),
            logits.shape,
        )
        probs = logits.sigmoid()
        missed = (1 - probs).square() * F.logsigmoid(logits)
        invented = (1 - heat).square().square() * probs.square() * F.logsigmoid(-logits)
        focal = -torch.where(heat == 1, missed, invented).sum() / corners
        losses = {"loss_corner": self.weight * focal}
        if maps.offsets is None or maps.log_sizes is None:
            return losses

        near, weights = _neighbours(points, sigmas, heat)
        weights = weights * valid[:, None, :, None]

        def mean_error(predictions: Tensor, targets: Tensor) -> Tensor:
            errors = read_at(predictions, near.flatten(2, 3)).view_as(near) - targets
            return (errors.abs().mean(-1) * weights).sum() / corners

        # A far edge is measured from the far side of its cell.
        offsets = corner_points(boxes - cell_edges(cells) + cells)[:, :, :, None] - near
        log_sizes = extent(boxes).clamp(min=0.5).log()[:, None, :, None]
        losses["loss_corner_offset"] = mean_error(maps.offsets, offsets)
        losses["loss_corner_size"] = mean_error(maps.log_sizes, log_sizes)
        return losses


def _neighbours(points: Tensor, sigmas: Tensor, heat: Tensor) -> tuple[Tensor, Tensor]:
    """The 3×3 cells around B×4×G×2 corners, and their weights, which sum to 1 for a corner.

    A peak often lies one cell off, so these learn offsets and sizes too, unless another object's
    corner is hotter there.
    """
    height, width = heat.shape[2:]
    around = torch.arange(9, device=points.device)
    points = points[:, :, :, None]
    near = clamp_into(points + torch.stack([around % 3, around // 3], -1) - 1, height, width)
    own = (-0.5 * ((near - points) / sigmas[:, None, :, None]).square().sum(-1)).exp()
    hottest = heat.flatten(2).gather(2, flat_index(near, width).flatten(2)).view_as(own)
    weights = own.sqrt() * (own >= 0.99 * hottest)
    return near, weights / weights.sum(-1, keepdim=True).clamp(min=1)
