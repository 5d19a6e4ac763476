"""An equivalent model for inference, with batch norm folded into the layer before it."""

import copy
from itertools import pairwise
from typing import Any, cast

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..modeling.backbone import DecoderStage
from ..modeling.roi_heads.fc_head import FCHead, LowRankLinear

# timm's modules in which only a batch norm, with its activation, reads a convolution.
TIMM_PAIRS = {
    "ConvNormAct": ("conv", "bn"),
    "ConvBnAct": ("conv", "bn1"),
    "MobileNetV3": ("conv_stem", "bn1"),
}


def _fold(weight: Tensor, bias: Any, norm: Any, transpose: bool = False) -> Any:
    statistics = norm.running_mean, norm.running_var, norm.eps
    return fuse_conv_bn_weights(weight, bias, *statistics, norm.weight, norm.bias, transpose)


def _fold_decoder_stage(stage: DecoderStage) -> None:
    source = stage.conv
    conv = nn.ConvTranspose2d(source.in_channels, source.out_channels, 4, 2, 1, device="meta")
    conv.weight, conv.bias = _fold(source.transposed_kernel(), None, stage.norm, transpose=True)
    stage.add_module("conv", conv)
    stage.add_module("norm", nn.Identity())


def _fold_fc_head(head: FCHead) -> None:
    head.from_size.weight, _ = _fold(head.from_size.weight, None, head.layers[0])
    for index, (before, layer) in enumerate(pairwise([head.from_samples, *head.layers])):
        if isinstance(layer, nn.BatchNorm1d):
            linear: Any = before.up if isinstance(before, LowRankLinear) else before
            linear.weight, linear.bias = _fold(linear.weight, None, layer)
            head.layers[index] = nn.Identity()


def _fold_timm_layer(layer: nn.Module, conv_name: str, norm_name: str) -> None:
    conv, norm = getattr(layer, conv_name, None), getattr(layer, norm_name, None)
    if type(conv) is nn.Conv2d and type(norm).__name__ == "BatchNormAct2d":
        conv.weight, conv.bias = _fold(conv.weight, conv.bias, norm)
        setattr(layer, norm_name, cast(Any, norm).act)


@torch.no_grad()
def fold(model: nn.Module) -> Any:
    """A copy in evaluation mode. It cannot be trained or saved."""
    model = copy.deepcopy(model).eval()
    for module in list(model.modules()):
        if isinstance(module, DecoderStage):
            _fold_decoder_stage(module)
        elif isinstance(module, FCHead):
            _fold_fc_head(module)
        elif isinstance(module, Conv2d) and isinstance(
            module.norm, nn.BatchNorm2d | nn.SyncBatchNorm | FrozenBatchNorm2d
        ):
            module.weight, module.bias = _fold(module.weight, module.bias, module.norm)
            module.norm = None
        elif names := TIMM_PAIRS.get(type(module).__name__):
            _fold_timm_layer(module, *names)
    return model.requires_grad_(False)
