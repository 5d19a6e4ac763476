"""Corner heads: from features to corner maps.

A head is a module in `CORNER_HEAD_REGISTRY` whose `forward` takes the backbone's B×`channels`×H×W
output of stride MODEL.DENET.STRIDE, and returns `CornerMaps` of the same H and W.

B: images. H, W: the map's height and width, in cells. Corner types are in the order top-left,
top-right, bottom-left, bottom-right.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import conv_bn_relu, start_at
from ..parts import CORNER_HEAD_REGISTRY


class CornerMaps(NamedTuple):
    """A head's output, in float32. The last two are given together or not at all."""

    logits: Tensor  # B×4×H×W
    offsets: Tensor | None = None  # B×8×H×W: per type, x and y from the cell's corner, in cells
    log_sizes: Tensor | None = None  # B×8×H×W: per type, the box's log width and height in cells


@CORNER_HEAD_REGISTRY.register()
class LinearCornerHead(nn.Module):
    """The paper's head: a 1×1 convolution, in which one logit stands for a two-way softmax.

    Args:
        channels: Of the input features.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.logits = start_at(nn.Conv2d(channels, 4, 1), -10)

    def forward(self, features: Tensor) -> CornerMaps:
        """From B×`channels`×H×W features to logits alone."""
        return CornerMaps(self.logits(features).float())


@CORNER_HEAD_REGISTRY.register()
class PooledCornerHead(nn.Module):
    """DeNet+'s head. A corner often lies off its object, so each cell sees its row and column.

    Args:
        channels: Of the input features.
        pooled_channels: Half are max-pooled along each column, and half along each row.
    """

    def __init__(self, channels: int, pooled_channels: int = 64) -> None:
        super().__init__()
        hidden = min(channels, 128)  # a wider 3×3 convolution would take a tenth of all the time
        self.reduce = conv_bn_relu(channels, pooled_channels, 1)
        self.expand = conv_bn_relu(pooled_channels, channels, 1)
        self.mix = conv_bn_relu(channels, hidden, 3)
        self.outputs = start_at(nn.Conv2d(hidden, 20, 1), 0)
        with torch.no_grad():
            self.outputs.get_parameter("bias").copy_(torch.tensor([-4.6] * 4 + [0] * 8 + [2] * 8))

    def forward(self, features: Tensor) -> CornerMaps:
        """From B×`channels`×H×W features to logits, offsets and sizes."""
        columns, rows = (half.permute(0, 2, 3, 1) for half in self.reduce(features).chunk(2, 1))
        # A sum of padded strips is their concatenation, in half the time.
        columns = F.pad(columns.amax(1, keepdim=True), (0, rows.shape[3]))
        rows = F.pad(rows.amax(2, keepdim=True), (columns.shape[3] - rows.shape[3], 0))
        context = self.expand(columns.permute(0, 3, 1, 2) + rows.permute(0, 3, 1, 2))
        outputs = self.outputs(self.mix(features + context))
        return CornerMaps(*outputs.float().split([4, 8, 8], dim=1))
