"""Nearest-neighbour sampling: which cells describe a RoI, and how its size is encoded.

B: images. K: RoIs in each. S: the grid's side. Boxes are B×K×4 x0, y0, x1, y1 in pixels.
"""

import torch
from torch import Tensor, nn

from ..boxes import extent
from ..parts import GRID_REGISTRY


def sample(maps: Tensor, cells: Tensor) -> Tensor:
    """The C values of B×C×H×W maps at each of a grid's cells: `cells.shape` + (C,)."""
    rows = maps.permute(0, 2, 3, 1).flatten(0, 2)
    if rows.requires_grad:
        rows = rows.float()  # a cell sums the gradients of hundreds of samples
    return rows.index_select(0, cells.flatten()).view(*cells.shape, -1)


class Grid(nn.Module):
    """S×S points, which reach past each edge of the box by `margin` times its size.

    The base of the parts in `GRID_REGISTRY`. A subclass sets `margin` and `rounding`, and defines
    `encode_size`, whose `size_features` values join the samples in the FC head. It may override
    `points` to place the rows and columns otherwise.

    Args:
        size: S, which is MODEL.DENET.HEAD.GRID_SIZE.
        stride: The pixels in a cell of the sampled map.
    """

    margin: float
    # Added to a point, in cells, before it is rounded down.
    rounding: float
    size_features = 2

    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size = size
        self.stride = stride

    def points(self, boxes: Tensor) -> Tensor:
        """B×K×2×S: the x of each column and the y of each row, in cells."""
        steps = torch.arange(self.size, device=boxes.device)
        boxes = boxes[..., None] / self.stride
        sides = boxes[:, :, 2:] - boxes[:, :, :2]
        # Dividing last keeps the points that lie exactly between two cells exact.
        along = steps * sides * (1 + 2 * self.margin) / (self.size - 1) - self.margin * sides
        return boxes[:, :, :2] + along

    def forward(self, boxes: Tensor, height: int, width: int) -> Tensor:
        """B×K×S×S int64 indices, row by row, into the B·H·W cells of maps of this size."""
        x, y = (self.points(boxes) + self.rounding).floor().long().unbind(2)
        first_row = torch.arange(boxes.shape[0], device=boxes.device)[:, None, None] * height
        rows = first_row + y.clamp(0, height - 1)
        return rows[..., None] * width + x.clamp(0, width - 1)[..., None, :]

    def encode_size(self, boxes: Tensor) -> Tensor:
        """B×K×`size_features`, from the boxes' width and height."""
        raise NotImplementedError


@GRID_REGISTRY.register()
class BoxGrid(Grid):
    """The paper's grid: from edge to edge, with the size as a share of the network's input.

    Args:
        size, stride: See `Grid`.
        input_size: The side of the network's input, in pixels.
    """

    margin, rounding = 0.0, 0.5

    def __init__(self, size: int, stride: int, input_size: int) -> None:
        super().__init__(size, stride)
        self.input_size = input_size

    def encode_size(self, boxes: Tensor) -> Tensor:
        return extent(boxes) / self.input_size


@GRID_REGISTRY.register()
class ContextGrid(Grid):
    """DeNet+'s grid: an eighth wider on each side, so that the head sees where the object ends.

    The size is encoded as the log of the width and height over 64 pixels.
    """

    margin, rounding = 0.125, 0.0

    def encode_size(self, boxes: Tensor) -> Tensor:
        return (extent(boxes).clamp(min=1) / 64).log()


@GRID_REGISTRY.register()
class OffsetGrid(ContextGrid):
    """Also tells the head how far each sample's cell lies from its point.

    A small box can shift by much of its size and keep its cells, which the head cannot see.
    """

    def __init__(self, size: int, stride: int) -> None:
        super().__init__(size, stride)
        self.size_features = 2 + 2 * size

    def encode_size(self, boxes: Tensor) -> Tensor:
        points = self.points(boxes)
        shares = (
            (points.floor() + 0.5 - points) * self.stride / extent(boxes).clamp(min=1)[..., None]
        )
        # Scaled to be heard among thousands of samples.
        offsets = (30 * shares).clamp(-10, 10).flatten(2)
        return torch.cat([super().encode_size(boxes), offsets], 2)
