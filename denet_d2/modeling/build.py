"""Building any Detectron2 detector, ours or stock, the way it runs fastest."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import ResNet, RetinaNet, build_model
from detectron2.modeling.proposal_generator import StandardRPNHead
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from torch import Tensor, nn

from ..devices import check_device


def build_detector(cfg: CfgNode) -> Any:
    check_device(cfg.MODEL.DEVICE)
    model = build_model(cfg).to(memory_format=torch.channels_last)
    heads = [m for m in model.modules() if isinstance(m, StandardRPNHead | FastRCNNOutputLayers)]
    # Under autocast, the stock NMS rejects half-precision scores on a CPU.
    for head in [*heads, model.head] if isinstance(model, RetinaNet) else heads:
        head.register_forward_hook(_outputs_in_float32)
    return model


def _outputs_in_float32(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    if isinstance(outputs, Tensor):
        return outputs.float().contiguous()
    return type(outputs)(_outputs_in_float32(module, inputs, part) for part in outputs)


def find_resnet(model: nn.Module) -> tuple[str, ResNet | None]:
    """The model's ResNet and the prefix of its tensors' names."""
    for name, module in model.named_modules():
        if isinstance(module, ResNet):
            return f"{name}." if name else "", module
    return "", None
