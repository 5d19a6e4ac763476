"""Layers that add and apply ReLU inside the convolution's own kernel: cuDNN's or oneDNN's."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn

from ..modeling.backbone import DecoderStage
from ..modeling.roi_heads.fc_head import FCHead, LowRankLinear
from ..modeling.timm_backbone import TimmBackbone
from . import winograd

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


class _PackedConv:
    """The weights are kept in oneDNN's layout, which saves a copy per call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, geometry: Any, relu: bool) -> None:
        self.weight, self.bias, self.geometry = weight, bias, geometry
        self.activation = "relu" if relu else "none"

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not (weight := self.weight).is_mkldnn:
            # The best layout depends on the input. Another size still works, with a copy.
            self.weight = onednn._reorder_convolution_weight(weight, *self.geometry, x.shape)
        arguments = self.weight, self.bias, *self.geometry
        if residual is None:
            return onednn._convolution_pointwise(x, *arguments, self.activation, [], None)
        return onednn._convolution_pointwise_.binary(
            residual, x, *arguments, "add", None, "relu", [], None
        )


class OnednnConv(nn.Module):
    """Like `CudnnConv`, but it writes over the residual, which nothing reads afterwards."""

    def __init__(self, conv: Any, relu: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.relu = conv.weight.detach(), conv.bias, relu
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self._direct = _PackedConv(self.weight, self.bias, self.geometry, relu)
        is_plain = self.geometry == ((1, 1), (1, 1), (1, 1), 1)
        self._has_winograd = relu and is_plain and conv.kernel_size == (3, 3)

    @cached_property
    def _row_convs(self) -> list[_PackedConv]:
        geometry = (0, 1), *self.geometry[1:]
        kernels = winograd.row_kernels(self.weight).contiguous()
        return [
            _PackedConv(kernel, None if self.bias is None else share * self.bias, geometry, False)
            for kernel, share in zip(kernels, winograd.BIAS_SHARES, strict=True)
        ]

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not (self._has_winograd and winograd.pays(x.shape)):
            return self._direct(x, residual)
        if residual is None:
            out = x.new_empty(len(x), *x.shape[2:], len(self.weight)).permute(0, 3, 1, 2)
        else:
            out = residual.contiguous(memory_format=torch.channels_last)
        return winograd.convolve(x, self._row_convs, out, add=residual is not None).relu_()


class OnednnUpsampling(nn.Module):
    def __init__(self, conv: nn.ConvTranspose2d) -> None:
        super().__init__()
        self.geometry = conv.padding, conv.output_padding, conv.stride, conv.dilation, conv.groups
        self.weight, self.bias = conv.weight.detach(), conv.bias

    def forward(self, x: Tensor) -> Tensor:
        if not (weight := self.weight).is_mkldnn:
            pack = onednn._reorder_convolution_transpose_weight
            self.weight = pack(weight, *self.geometry, x.shape)
        convolve = onednn._convolution_transpose_pointwise
        return convolve(x, self.weight, self.bias, *self.geometry, "none", [], None)


class OnednnLinear(nn.Module):
    """`linear`, and either the ReLU of it or its sum with a residual."""

    def __init__(self, linear: nn.Linear, relu: bool = False) -> None:
        super().__init__()
        self.activation = "relu" if relu else "none"
        self.weight, self.bias = onednn._reorder_linear_weight(linear.weight, 256), linear.bias

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return onednn._linear_pointwise(x, self.weight, self.bias, self.activation, [], None)
        return onednn._linear_pointwise.binary(x, residual, self.weight, self.bias, "add")


class OnednnFCHead(nn.Module):
    """A folded `FCHead` of full rank."""

    def __init__(self, head: Any) -> None:
        super().__init__()
        self.from_samples, self.from_size = map(OnednnLinear, (head.from_samples, head.from_size))
        linears = (layer for layer in head.layers if isinstance(layer, nn.Linear))
        self.layers = nn.Sequential(*(OnednnLinear(layer, relu=True) for layer in linears))

    def forward(self, samples: Tensor, size: Tensor) -> Tensor:
        return self.layers(self.from_samples(samples, self.from_size(size)).relu_())


class StridedMaxPool(nn.Module):
    """The stem's 3×3 pooling of stride 2, which writes over its input.

    On a CPU, PyTorch's also computes unused indices.
    """

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:
            return F.max_pool2d(x, 3, 2, 1)
        rows = x[:, :, ::2].clamp_(min=x[:, :, 1::2])
        rows[:, :, 1:].clamp_(min=x[:, :, 1:-1:2])
        pooled = torch.maximum(rows[..., ::2], rows[..., 1::2])
        pooled[..., 1:].clamp_(min=rows[..., 1:-1:2])
        return pooled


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


class FusedStage(nn.Module):
    """A folded decoder stage whose skip is a projection."""

    def __init__(self, stage: Any, layer: type[CudnnConv | OnednnConv]) -> None:
        super().__init__()
        self.conv, self.skip = fuse(stage.conv, layer), layer(stage.skip, relu=True)

    def forward(self, coarse: Tensor, lateral: Tensor) -> Tensor:
        return self.skip(lateral, self.conv(coarse))


def fuse(module: nn.Module, layer: type[CudnnConv | OnednnConv]) -> nn.Module:
    """Replace the layers of a folded model that `layer` can serve, in place."""
    kind: Any = type(module)
    if kind is TimmBackbone:
        return module  # its layers may read each other's weights
    if "stem" in getattr(module, "_out_features", ()):
        return module  # the first block would write over that output
    if kind in (BasicBlock, BottleneckBlock, BasicStem):
        if any(conv.norm is not None for conv in module.children()):
            return module  # such as group norm, which cannot be folded
        if kind is BasicStem:
            pool = StridedMaxPool() if layer is OnednnConv else nn.MaxPool2d(3, 2, 1)
            return nn.Sequential(layer(module.conv1, relu=True), pool)
        return FusedBlock(module, layer)
    if kind is Conv2d and module.norm is None and module.activation is F.relu_:
        return layer(module, relu=True)
    if kind is DecoderStage and isinstance(module.skip, nn.Conv2d):
        return FusedStage(module, layer)
    if layer is OnednnConv and isinstance(module, nn.ConvTranspose2d):
        return OnednnUpsampling(module)
    if layer is OnednnConv and kind is FCHead and LowRankLinear not in map(type, module.modules()):
        return OnednnFCHead(module)
    if layer is OnednnConv and isinstance(module, nn.Linear):
        return OnednnLinear(module)
    for name, child in module.named_children():
        module.add_module(name, fuse(child, layer))
    return module
