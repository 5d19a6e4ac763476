"""Strict loading of MODEL.WEIGHTS. Detectron2 only warns, and then runs a half-random model."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..config import stored_config
from ..data.datasets.class_names import class_positions
from ..errors import UserError
from ..modeling.backbone import find_pretrained
from ..modeling.build import build_detector
from ..modeling.roi_heads.fc_head import LowRankLinear
from .architecture import ADAPTABLE, FROM_DATA, architecture_of, differences
from .class_layers import CLASS_LAYERS, carry_over
from .model_file import ModelInfo
from .pretrained import for_backbone, is_classifier
from .reading import locate, read_weights
from .store import CheckpointStore

logger = logging.getLogger(__name__)

# Counters, and what older Detectron2 models stored of their config.
_OPTIONAL = re.compile(r"num_batches_tracked$|cell_anchors|^pixel_(mean|std)$")


def load_weights(
    model: nn.Module,
    source: str,
    classes: list[str],
    cfg: CfgNode | None = None,
    *,
    for_training: bool = False,
) -> dict[str, Any]:
    """Load weights into a model, all of them or none. Returns all that their file holds.

    Args:
        source: A hub name, a file or a Detectron2 URL.
        classes: The names that the model predicts.
        cfg: The model's config, which must have the architecture that the file was trained with.
        for_training: Whether the source may be empty, an ImageNet classifier, or a detector of
            other classes.
    """
    if not source and for_training:
        logger.warning("MODEL.WEIGHTS is empty, so training starts from random weights.")
        return {}
    advice = "Add `MODEL.WEIGHTS path/to/model.safetensors`: a trained model."
    if not source:
        raise UserError(advice)
    stored, own, prefix = read_weights(path := locate(source)), model.state_dict(), ""
    tensors = {name: torch.as_tensor(value) for name, value in stored["model"].items()}
    if (loose := stored.get("matching_heuristics")) or is_classifier(tensors):
        if not for_training:
            raise UserError(f"{source} is an ImageNet classifier, not a trained detector. {advice}")
        prefix = find_pretrained(model)[0] or "backbone."
        if loose:
            tensors = align_and_update_state_dicts(
                own, tensors, stored.get("__author__") == "Caffe2"
            )
            # Caffe's batch norm has no statistics, for which frozen batch norm has defaults.
            tensors = {n: tensors.get(n, own[n]) for n in own if n in tensors or ".running_" in n}
        else:
            tensors = for_backbone(model, tensors, source)
    else:
        if cfg:
            _check_architecture(trained_architecture(stored, path), cfg, source, for_training)
        if stored.get("classes", classes) != classes or any(
            map(CLASS_LAYERS.search, _misshapen(tensors, own))
        ):
            if not for_training:
                raise UserError(
                    f"{source} was trained on other classes than the data has, or in another "
                    "order. `denet eval` matches classes by name."
                )
            tensors |= _class_layers(tensors, own, stored.get("classes"), classes)
        for name, layer in model.named_modules():
            if isinstance(layer, LowRankLinear) and f"{name}.weight" in tensors:
                factors = layer.factors_of(tensors.pop(f"{name}.weight"))
                tensors |= {f"{name}.{key}": factor for key, factor in factors.items()}
    _check_fit(tensors, own, prefix, source)
    model.load_state_dict(tensors, strict=False)
    return stored


def _class_layers(
    tensors: dict[str, Tensor], own: dict[str, Tensor], known: list[str] | None, classes: list[str]
) -> dict[str, Tensor]:
    """Those for `classes`, from the `tensors` of the `known` classes."""
    names = [name for name in tensors.keys() & own if CLASS_LAYERS.search(name)]
    if not known:
        logger.warning("The weights do not name their classes, so the class layers start afresh.")
        return {name: own[name] for name in names}
    sources = class_positions(classes, known)
    if kept := [name for name, source in zip(classes, sources, strict=True) if source >= 0]:
        logger.info(f"What the model knows of these classes is kept: {', '.join(kept)}.")
    return {name: carry_over(name, tensors[name], own[name], sources, len(known)) for name in names}


def load_detector(info: ModelInfo, source: str | None = None) -> Any:
    """The model of a config, with the trained weights of `source` or else MODEL.WEIGHTS."""
    with torch.random.fork_rng([]):  # the caller's random numbers do not go into unused weights
        model = build_detector(info.cfg)
    load_weights(model, source or info.cfg.MODEL.WEIGHTS, info.classes, info.cfg)
    return model


def trained_architecture(stored: dict[str, Any], path: str | Path) -> dict[str, Any]:
    """As far as a model file or a checkpoint tells. Older checkpoints leave some to their run."""
    if "format_version" not in stored:
        return {}
    if "config" in stored:
        return architecture_of(stored_config(stored["config"]))
    run = CheckpointStore(Path(path).parent)
    recorded = run.recorded_config() if Path(path) in run.checkpoints() else None
    return (architecture_of(recorded) if recorded else {}) | stored.get("design", {})


def with_data_settings(cfg: CfgNode, source: str, given: Collection[str] = ()) -> CfgNode:
    """A copy of `cfg` with what the weights' training took from its data, but for `given` keys."""
    cfg, path = cfg.clone(), source and locate(source)
    trained = trained_architecture(read_weights(path), path) if path else {}
    for key in (trained.keys() & FROM_DATA) - {*given}:
        node, name = key.split(".")
        cfg[node][name] = cfg[node][name] or type(cfg[node][name])(trained[key])
    return cfg


def _check_architecture(trained: dict[str, Any], cfg: CfgNode, source: str, tuning: bool) -> None:
    if settings := differences(trained, cfg, (*FROM_DATA, *ADAPTABLE) if tuning else FROM_DATA[1:]):
        raise UserError(f"{source} was trained with other settings. Add: {settings}")


def _misshapen(tensors: dict[str, Tensor], own: dict[str, Tensor]) -> list[str]:
    return [name for name in own if tensors.get(name, own[name]).shape != own[name].shape]


def _check_fit(tensors: dict[str, Any], own: dict[str, Any], prefix: str, source: str) -> None:
    """`tensors` must hold all of the model's `own` whose names have the prefix, and no others."""
    faults = {
        "missing": [name for name in own if name.startswith(prefix) and name not in tensors],
        "of another shape": _misshapen(tensors, own),
        "unused": [name for name in tensors if name not in own],
    }
    faults = {kind: [n for n in names if not _OPTIONAL.search(n)] for kind, names in faults.items()}
    if listed := [f"{len(n)} {kind}, such as {n[0]}" for kind, n in faults.items() if n]:
        raise UserError(
            f"The tensors of {source} do not fit the model: {'; '.join(listed)}. "
            "Use the config that they were trained with; `denet train --model FILE` does."
        )
