"""Makes Detectron2's own trainer and checkpointer heed the plugin's keys and weights.

Neither has a hook for that, so two of their methods are wrapped. For a config without AdamW or a
ResNet rate, and weights that are no safetensors file, they do what they did.
"""

from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer

from ..checkpoint.model_file import is_safetensors, read_tensors
from ..checkpoint.pretrained import for_backbone, is_classifier
from .optimizer import build_optimizer, clip_gradients

_stock_optimizer = DefaultTrainer.build_optimizer
_stock_load = DetectionCheckpointer._load_file


def _build_optimizer(cls: type, cfg: CfgNode, model: torch.nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    if (solver.get("OPTIMIZER", "SGD"), solver.get("RESNET_LR_FACTOR", 1)) == ("SGD", 1):
        return _stock_optimizer(cfg, model)
    # Not fused: AMPTrainer would then leave the gradients scaled while they are clipped.
    optimizer = build_optimizer(solver, model, fused=False)

    def clip(*_: object) -> None:
        clip_gradients(solver, list(model.parameters()))

    optimizer.register_step_pre_hook(clip)
    return optimizer


def _load_file(self: DetectionCheckpointer, filename: str) -> Any:
    if not is_safetensors(filename):
        return _stock_load(self, filename)
    tensors = read_tensors(filename)["model"]
    return {
        "model": for_backbone(self.model, tensors, filename) if is_classifier(tensors) else tensors
    }


DefaultTrainer.build_optimizer = classmethod(_build_optimizer)
DetectionCheckpointer._load_file = _load_file
