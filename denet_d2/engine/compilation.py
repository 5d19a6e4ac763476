"""Compiling the parts of a model whose shapes never change in training."""

from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from ..config import choose
from ..modeling.proposals import PooledCornerHead
from ..modeling.roi_heads import FCHead

# Compiling takes a minute or two, which a shorter run does not win back.
MIN_STEPS, MIN_SECONDS = 5000, 300


def should_compile(setting: str, device: torch.device, steps: int, seconds: float) -> bool:
    is_long = steps >= MIN_STEPS or seconds >= MIN_SECONDS
    pays = is_long and device.type == "cuda" and find_spec("triton") is not None
    return choose({"auto": pays, "always": True, "never": False}, setting, "SOLVER.COMPILE")


def static_parts(model: Any) -> list[nn.Module]:
    """The losses are left out: their shapes follow the number of boxes."""
    return [
        model.backbone,
        *(m for m in model.modules() if isinstance(m, PooledCornerHead | FCHead)),
    ]


def compile_static_parts(model: Any) -> None:
    # Where the compiler or its toolchain fails, training goes on without it.
    torch._dynamo.config.suppress_errors = True
    for part in static_parts(model):
        part.compile(dynamic=False)
