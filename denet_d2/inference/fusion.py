"""Layers that add and apply ReLU inside the convolution's own kernel: cuDNN's or oneDNN's."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn

onednn = torch.ops.mkldnn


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


class OnednnConv(nn.Module):
    """Like `CudnnConv`. The weights are kept in oneDNN's layout, which saves a copy per call."""

    def __init__(self, conv: Any, relu: bool) -> None:
        super().__init__()
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self.bias, self.activation = conv.bias, "relu" if relu else "none"
        self._weight = conv.weight.detach()
        self._packed_for: torch.Size | None = None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self._packed_for is None:
            # The best layout depends on the input. Another size still works, with a copy.
            self._packed_for = x.shape
            self._weight = onednn._reorder_convolution_weight(self._weight, *self.geometry, x.shape)
        arguments = self._weight, self.bias, *self.geometry
        if residual is None:
            return onednn._convolution_pointwise(x, *arguments, self.activation, [], None)
        # In place, since nothing reads a block's input or shortcut after this.
        return onednn._convolution_pointwise_.binary(
            residual, x, *arguments, "add", None, "relu", [], None
        )


class OnednnLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight, self.bias = onednn._reorder_linear_weight(linear.weight, 256), linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return onednn._linear_pointwise(x, self._weight, self.bias, "none", [], None)


class FusedBlock(nn.Module):
    """A folded basic or bottleneck block of Detectron2's ResNet."""

    def __init__(self, block: Any, layer: type[CudnnConv | OnednnConv]) -> None:
        super().__init__()
        *inner, last = (m for name, m in block.named_children() if name.startswith("conv"))
        self.inner = nn.Sequential(*(layer(conv, relu=True) for conv in inner))
        self.last = layer(last, relu=True)
        self.shortcut = layer(block.shortcut, relu=False) if block.shortcut else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.inner(x), self.shortcut(x))


def fuse(module: nn.Module, layer: type[CudnnConv | OnednnConv]) -> nn.Module:
    """Replace the layers of a folded model that `layer` can serve, in place."""
    kind: Any = type(module)
    if kind in (BasicBlock, BottleneckBlock, BasicStem):
        if any(conv.norm is not None for conv in module.children()):
            return module  # such as group norm, which cannot be folded
        if kind is BasicStem:
            return nn.Sequential(layer(module.conv1, relu=True), nn.MaxPool2d(3, 2, 1))
        return FusedBlock(module, layer)
    if kind is Conv2d and module.norm is None and module.activation is F.relu_:
        return layer(module, relu=True)
    if kind is nn.Linear and layer is OnednnConv and isinstance(module, nn.Linear):
        return OnednnLinear(module)
    for name, child in module.named_children():
        module.add_module(name, fuse(child, layer))
    return module
