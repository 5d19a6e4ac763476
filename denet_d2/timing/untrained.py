"""Random weights that give a model as much work as trained ones do."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling.backbone.resnet import BasicBlock, BottleneckBlock
from torch import Tensor, nn

from ..data.labels import Record
from ..modeling.build import build_detector

# At this logit, half of a map lies above the paper's threshold of 0.01.
MIN_BIAS = -4.6


def _spread_outputs(layer: Any, inputs: tuple[Tensor]) -> None:
    """Give an output layer, which starts at zero, logits with a deviation of about 1."""
    layer.weight.normal_()
    flat = layer.weight.flatten(1)
    layer.weight -= flat.mean(1).view(-1, *[1] * (layer.weight.dim() - 1))
    layer.weight /= inputs[0].std() * flat.shape[1] ** 0.5
    layer.bias.clamp_(min=MIN_BIAS)


@torch.no_grad()
def busy_model(cfg: CfgNode, example: Record) -> Any:
    """An untrained DeNet would find no corners, and so spend no time on its search and NMS."""
    torch.manual_seed(0)
    model, hooks = build_detector(cfg).eval(), []
    for module in model.modules():
        if isinstance(module, BasicBlock | BottleneckBlock):
            # Without real statistics, the features would grow with every block and overflow.
            getattr(module, "conv3", module.conv2).norm.weight.fill_(0.2)
        elif isinstance(module, nn.BatchNorm2d | FrozenBatchNorm2d):
            module.bias.normal_(0, 0.02)  # a compiler drops zeros, and then builds another graph
        elif isinstance(module, nn.Conv2d | nn.Linear) and not module.weight.any():
            hooks.append(module.register_forward_pre_hook(_spread_outputs))
    if hooks:
        model([example])
    for hook in hooks:
        hook.remove()
    return model
