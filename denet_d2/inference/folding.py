"""An equivalent model for inference, with batch norm folded into the layer before it."""

import copy
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ..modeling.backbone import DecoderStage


def _fold(weight: torch.Tensor, bias: Any, norm: Any, transpose: bool = False) -> Any:
    return fuse_conv_bn_weights(
        weight,
        bias,
        norm.running_mean,
        norm.running_var,
        norm.eps,
        norm.weight,
        norm.bias,
        transpose,
    )


@torch.no_grad()
def fold(model: nn.Module) -> nn.Module:
    """A copy in evaluation mode. It cannot be trained or saved."""
    model = copy.deepcopy(model).eval()
    for module in list(model.modules()):
        if isinstance(module, Conv2d) and isinstance(
            module.norm, nn.BatchNorm2d | FrozenBatchNorm2d
        ):
            module.weight, module.bias = _fold(module.weight, module.bias, module.norm)
            module.norm = None
        elif isinstance(module, DecoderStage):
            source = module.conv
            conv = nn.ConvTranspose2d(
                source.in_channels, source.out_channels, 4, 2, 1, device="meta"
            )
            conv.weight, conv.bias = _fold(source.transposed_kernel(), None, module.norm, True)
            module.add_module("conv", conv)
            module.add_module("norm", nn.Identity())
    return model.requires_grad_(False)
