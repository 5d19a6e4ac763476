"""Layers that add and apply ReLU inside cuDNN's own kernel of the convolution."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn

from ..modeling.backbone import DecoderStage
from ..modeling.timm_backbone import TimmBackbone


class CudnnConv(nn.Module):
    """`conv`, and with `relu` the ReLU of it plus an optional residual."""

    def __init__(self, conv: Any, relu: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.relu = conv.weight, conv.bias, relu
        self.geometry = conv.stride, conv.padding, conv.dilation, conv.groups

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is not None:
            return torch.cudnn_convolution_add_relu(
                x, self.weight, residual, 1, self.bias, *self.geometry
            )
        convolve: Any = torch.cudnn_convolution_relu if self.relu else F.conv2d
        return convolve(x, self.weight, self.bias, *self.geometry)


class FusedBlock(nn.Module):
    """A folded basic or bottleneck block of Detectron2's ResNet."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        *inner, last = (m for name, m in block.named_children() if name.startswith("conv"))
        self.inner = nn.Sequential(*(CudnnConv(conv, relu=True) for conv in inner))
        self.last = CudnnConv(last, relu=True)
        self.shortcut = CudnnConv(block.shortcut, relu=False) if block.shortcut else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.inner(x), self.shortcut(x))


class FusedStage(nn.Module):
    """A folded decoder stage whose skip is a projection."""

    def __init__(self, stage: Any) -> None:
        super().__init__()
        self.conv, self.skip = stage.conv, CudnnConv(stage.skip, relu=True)

    def forward(self, coarse: Tensor, lateral: Tensor) -> Tensor:
        return self.skip(lateral, self.conv(coarse))


def fuse(module: nn.Module) -> nn.Module:
    """Replace the layers of a folded model that cuDNN can serve, in place."""
    kind: Any = type(module)
    if kind is TimmBackbone:
        return module  # its layers may read each other's weights
    if kind in (BasicBlock, BottleneckBlock, BasicStem):
        if any(conv.norm is not None for conv in module.children()):
            return module  # such as group norm, which cannot be folded
        if kind is BasicStem:
            return nn.Sequential(CudnnConv(module.conv1, relu=True), nn.MaxPool2d(3, 2, 1))
        return FusedBlock(module)
    if kind is Conv2d and module.norm is None and module.activation is F.relu_:
        return CudnnConv(module, relu=True)
    if kind is DecoderStage and isinstance(module.skip, nn.Conv2d):
        return FusedStage(module)
    for name, child in module.named_children():
        module.add_module(name, fuse(child))
    return module
