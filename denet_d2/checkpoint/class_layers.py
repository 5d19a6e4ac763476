"""Carrying what a detector knows of each class over to another list of classes."""

import re

import torch
from torch import Tensor

# Ours, then those of the stock Faster R-CNN, RetinaNet and mask head.
CLASS_LAYERS = re.compile(
    r"\.(class_(logits|map|scene)|cls_score|box_predictor\.(\d+\.)?bbox_pred|mask_head\.predictor)\."
)


def carry_over(name: str, known: Tensor, fresh: Tensor, sources: list[int], count: int) -> Tensor:
    """A class layer's weight or bias for the new classes.

    Args:
        name: The tensor's, which tells how its rows are laid out.
        known: The trained tensor, for `count` classes.
        fresh: The untrained one, for the new classes.
        sources: For each new class, its index among the trained ones, or -1.
    """
    # RetinaNet has every class for each anchor, and R-CNN four deltas for each class.
    anchors = len(known) // count if name.startswith("head.") else 1
    width = 4 if "bbox_pred" in name else 1
    old_rows, new_rows = anchors * count * width, anchors * len(sources) * width
    if len(known) - old_rows != len(fresh) - new_rows or len(known) < old_rows:
        return known  # it serves all classes alike, or the caller finds that it does not fit
    by_class = known[:old_rows].unflatten(0, (anchors, count, width))
    # The mean of all classes already tells an object from the background.
    with_mean = torch.cat([by_class, by_class.mean(1, keepdim=True)], 1)
    # A softmax keeps its background row.
    return torch.cat([with_mean[:, sources].flatten(0, 2), known[old_rows:]])
