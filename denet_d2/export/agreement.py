"""Whether an exported model finds what the original does."""

from collections.abc import Sequence

import torch
from detectron2.structures import Instances, pairwise_iou

# The tail of a result is a crowd of near ties, which any rounding reorders.
COMPARED = 10


def agreement(
    original: Sequence[Instances], exported: Sequence[Instances], iou: float, score: float
) -> torch.Tensor:
    """For each side's best detections, whether the other has them too, within the tolerances."""
    shared = []
    for pair in zip(original, exported, strict=True):
        for ours, theirs in (pair, pair[::-1]):
            best = ours[:COMPARED]
            alike = pairwise_iou(best.pred_boxes, theirs.pred_boxes) >= iou
            alike &= best.pred_classes[:, None] == theirs.pred_classes
            alike &= (best.scores[:, None] - theirs.scores).abs() <= score
            # One detection cannot vouch for several copies of itself.
            shared.append((alike & (alike.cumsum(0) == 1)).any(1))
    return torch.cat(shared)
