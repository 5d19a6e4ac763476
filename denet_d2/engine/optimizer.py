"""The optimiser and gradient clipping of a config."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain

import torch
from detectron2.config import CfgNode
from torch import nn

from ..config import choose
from ..modeling.backbone import find_pretrained
from .schedule import base_rate


def build_optimizer(solver: CfgNode, model: nn.Module, fused: bool = True) -> torch.optim.Optimizer:
    """SGD or AdamW, with the rates and decays of the node SOLVER.

    A `fused` one is faster, and can skip a step without waiting for the GPU.
    """
    _, backbone = find_pretrained(model)
    pretrained = set(backbone.modules()) if backbone is not None else set()
    groups = defaultdict(list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            decay = solver.WEIGHT_DECAY
            if isinstance(module, nn.modules.batchnorm._BatchNorm | nn.GroupNorm | nn.LayerNorm):
                decay = solver.WEIGHT_DECAY_NORM
            elif name == "bias" and solver.WEIGHT_DECAY_BIAS is not None:
                decay = solver.WEIGHT_DECAY_BIAS
            if parameter.requires_grad:
                rate = base_rate(solver) * (solver.RESNET_LR_FACTOR if module in pretrained else 1)
                # Whatever the rates, the groups stay the same, so that a run can change them.
                is_apart = name == "bias" and solver.BIAS_LR_FACTOR != 1
                rate *= solver.BIAS_LR_FACTOR if is_apart else 1
                groups[module in pretrained, is_apart, decay, rate].append(parameter)
    optimizers: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "SGD": partial(torch.optim.SGD, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV),
        "AdamW": torch.optim.AdamW,
    }
    optimizer = choose(optimizers, solver.OPTIMIZER, "SOLVER.OPTIMIZER")(
        [
            {"params": params, "weight_decay": decay, "lr": rate}
            for (*_, decay, rate), params in groups.items()
        ],
        fused=fused,
    )
    if solver.OPTIMIZER == "SGD" and solver.MOMENTUM:
        # Fused SGD leaves its momentum uninitialised if float16 overflows in the first step.
        for parameter in chain(*groups.values()):
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def clip_gradients(solver: CfgNode, parameters: list[nn.Parameter]) -> torch.Tensor:
    """Returns the norm of all gradients together, which is what "norm" bounds here."""
    clip = solver.CLIP_GRADIENTS
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = nn.utils.get_total_norm(gradients, clip.NORM_TYPE, foreach=True)
    if clip.ENABLED and clip.CLIP_TYPE == "value":
        nn.utils.clip_grad_value_(parameters, clip.CLIP_VALUE)
    # Looking at the norm saves a CPU a pass over the gradients, but would stall a GPU.
    elif clip.ENABLED and (not norm.is_cpu or norm > clip.CLIP_VALUE):
        nn.utils.clip_grads_with_norm_(parameters, clip.CLIP_VALUE, norm, foreach=True)
    return norm
