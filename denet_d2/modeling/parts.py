"""The registries of DeNet's parts, which a config chooses by name."""

import inspect
from operator import attrgetter
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.registry import Registry

from ..config import choose

CORNER_HEAD_REGISTRY = Registry("CORNERS.HEAD")
CORNER_LOSS_REGISTRY = Registry("CORNERS.LOSS")
ROI_SAMPLER_REGISTRY = Registry("HEAD.ROI_SAMPLER")
GRID_REGISTRY = Registry("HEAD.GRID")
PREDICTOR_REGISTRY = Registry("HEAD.PREDICTOR")


def build_part(registry: Registry, cfg: CfgNode, **offered: Any) -> Any:
    """Build the part that `cfg` names, from those of `offered` and `cfg` that it has names for."""
    key = f"MODEL.DENET.{registry._name}"
    part = choose(dict(registry), attrgetter(key)(cfg), key)
    wanted = inspect.signature(part).parameters
    return part(**{name: x for name, x in (offered | {"cfg": cfg}).items() if name in wanted})
