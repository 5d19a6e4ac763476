"""Box arithmetic that broadcasts over leading dimensions. Boxes are x0, y0, x1, y1."""

import torch
from torch import Tensor

EPSILON = 1e-6


def extent(boxes: Tensor) -> Tensor:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def center(boxes: Tensor) -> Tensor:
    """x and y of the middle."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: Tensor) -> Tensor:
    """0 for a box whose edges have crossed."""
    width, height = extent(boxes).clamp(min=0).unbind(-1)
    return width * height


def on_edges(pairs: Tensor) -> Tensor:
    """x, y as x, y, x, y."""
    return torch.cat([pairs, pairs], -1)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip B×N×4 boxes to images of B×2 width and height."""
    return torch.minimum(boxes.clamp(min=0), on_edges(sizes)[:, None])


def _intersection_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    near, far = torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:])
    intersection = area(torch.cat([near, far], -1))
    return intersection, (area(a) + area(b) - intersection).clamp(min=EPSILON)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Of each pair of boxes that broadcasting lines up, and 0 if both are empty."""
    intersection, union = _intersection_and_union(a, b)
    return intersection / union


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """Unlike fvcore's, this neither asserts on its input, which synchronises, nor needs x1 ≥ x0."""
    intersection, union = _intersection_and_union(a, b)
    near, far = torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:])
    hull = area(torch.cat([near, far], -1)).clamp(min=EPSILON)
    return intersection / union - (hull - union) / hull
