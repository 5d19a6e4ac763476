"""Boxes and their corners on the grid of the corner map. Points are x, y in cells."""

import torch
from torch import Tensor


def box_cells(boxes: Tensor) -> Tensor:
    """The first and last cell of each box, as whole numbers in floating point."""
    rounded = (boxes + 0.5).floor()
    near = rounded[..., :2]
    return torch.cat([near, torch.maximum(near, rounded[..., 2:] - 1)], -1)


def cell_edges(cells: Tensor) -> Tensor:
    """The box that spans its first and last cell."""
    return torch.cat([cells[..., :2], cells[..., 2:] + 1], -1).float()


def corner_points(boxes: Tensor) -> Tensor:
    """B×4×N×2 points of each corner type, from B×N×4 boxes."""
    x0, y0, x1, y1 = boxes.unbind(-1)
    return torch.stack([torch.stack([x0, x1, x0, x1], 1), torch.stack([y0, y0, y1, y1], 1)], -1)


def clamp_into(points: Tensor, height: int, width: int) -> Tensor:
    """Move …×2 points to the nearest cell of a map."""
    x, y = points.unbind(-1)
    return torch.stack([x.clamp(0, width - 1), y.clamp(0, height - 1)], -1)


def flat_index(points: Tensor, width: int) -> Tensor:
    """The int64 indices into H·W of …×2 points, which are whole numbers."""
    return (points[..., 1] * width + points[..., 0]).long()


def read_at(maps: Tensor, points: Tensor) -> Tensor:
    """B×4×N×2 values of B×8×H×W maps, two for each corner type, at B×4×N×2 points."""
    index = flat_index(points, maps.shape[3])[:, :, None]
    return maps.flatten(2).unflatten(1, (4, 2)).take_along_dim(index, 3).transpose(2, 3)
