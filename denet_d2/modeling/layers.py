"""Building blocks that the decoder and the heads share."""

from typing import Any

import torch.nn.functional as F
from detectron2.layers import Conv2d, ShapeSpec
from fvcore.nn.weight_init import c2_msra_fill
from torch import nn

from ..errors import UserError


def conv_bn_relu(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> Conv2d:
    """A convolution that only its stride shrinks, with batch norm and ReLU."""
    layer = Conv2d(
        in_channels,
        out_channels,
        kernel,
        stride,
        padding=kernel // 2,
        bias=False,
        norm=nn.BatchNorm2d(out_channels),
        activation=F.relu_,
    )
    c2_msra_fill(layer)
    return layer


def start_at(layer: Any, bias: float) -> nn.Module:
    """Make an output layer give `bias` for every input until it has learnt."""
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, bias)
    return layer


def feature_with_stride(shapes: dict[str, ShapeSpec], stride: int) -> str:
    """The name of the backbone's last output of the given stride."""
    names = [name for name, shape in shapes.items() if shape.stride == stride]
    if not names:
        strides = {name: shape.stride for name, shape in shapes.items()}
        raise UserError(
            f"MODEL.DENET.STRIDE or CONTEXT_STRIDES is {stride}, but the backbone has {strides}. "
            "For stride 4, take a config such as denet18_plus_fine."
        )
    return names[-1]
