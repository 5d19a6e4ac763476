"""Strict loading of MODEL.WEIGHTS. Detectron2 only warns, and then runs a half-random model."""

import logging
import re
from typing import Any
from urllib.parse import urlparse

from detectron2.checkpoint import DetectionCheckpointer
from fvcore.common.checkpoint import Checkpointer
from torch import nn

from ..config import stored_config
from ..errors import UserError
from ..modeling.build import build_detector, find_resnet
from ..modeling.roi_heads.fc_head import LowRankLinear
from .design import design_of, differences
from .imagenet import check_imagenet_settings, is_imagenet, to_detectron2_names
from .model_file import ModelInfo
from .reading import locate, read_weights

logger = logging.getLogger(__name__)

# Ours, then those of the stock Faster R-CNN, RetinaNet and mask head.
CLASS_LAYERS = re.compile(
    r"\.(class_(logits|map|scene)|cls_score|box_predictor\.bbox_pred|mask_head\.predictor)\."
)


def load_weights(
    model: nn.Module, source: str, classes: list[str], *, for_training: bool = False
) -> dict[str, Any]:
    """Load a hub name, a file or a Detectron2 URL into a model that predicts `classes`.

    Every tensor must fit. Only `for_training` may the source be an ImageNet ResNet, or a
    detector of other classes, whose class layers then start afresh. Returns what the file
    holds besides the weights.
    """
    if not source:
        if not for_training:
            raise UserError("Add `MODEL.WEIGHTS path/to/model.safetensors`: a trained model.")
        logger.warning("MODEL.WEIGHTS is empty, so training starts from random weights.")
        return {}
    # Detectron2's own `load` would parse the path as a URL, on its main branch.
    loader = _StrictLoader(model, source, classes, for_training)
    loader._parsed_url_during_load = urlparse("")
    return Checkpointer.load(loader, locate(source), checkpointables=[])


def load_detector(info: ModelInfo, source: str | None = None) -> Any:
    """The model of a config, with the trained weights of `source` or else MODEL.WEIGHTS."""
    model, source = build_detector(info.cfg), source or info.cfg.MODEL.WEIGHTS
    stored = load_weights(model, source, info.classes)
    is_model_file = "format_version" in stored and "config" in stored
    trained = design_of(stored_config(stored["config"])) if is_model_file else stored.get("design")
    if not info.cfg.INPUT.VALUE_RANGE:  # training chooses it, so no YAML file has it
        info.cfg.INPUT["VALUE_RANGE"] = tuple((trained or {}).get("INPUT.VALUE_RANGE", ()))
    if settings := differences(trained or {}, info.cfg):
        raise UserError(f"{source} was trained with other settings. Add: {settings}")
    return model


class _StrictLoader(DetectionCheckpointer):
    def __init__(
        self, model: nn.Module, source: str, classes: list[str], for_training: bool
    ) -> None:
        super().__init__(model)
        self.source, self.classes, self.for_training = source, classes, for_training

    def _load_file(self, filename: str) -> dict[str, Any]:
        return read_weights(filename)

    def _load_model(self, checkpoint: dict[str, Any]) -> None:
        own = self.model.state_dict()
        required = {name for name in own if not name.endswith("num_batches_tracked")}
        matched_loosely = checkpoint.get("matching_heuristics", False)
        if is_imagenet(checkpoint["model"]) or matched_loosely:
            prefix = self._resnet_prefix(torchvision=not matched_loosely)
            required = {name for name in required if name.startswith(prefix)}
            if not matched_loosely:
                checkpoint["model"] = to_detectron2_names(checkpoint["model"], prefix)
        else:
            self._restart_class_layers(checkpoint, own)
            self._truncate(checkpoint["model"])

        given = set(checkpoint["model"])
        report = super()._load_model(checkpoint)
        misshapen = {name for name, *_ in report.incorrect_shapes}
        # Frozen batch norm invents its statistics rather than report them missing.
        absent = set(report.missing_keys) if matched_loosely else required - given
        unused = [] if matched_loosely else report.unexpected_keys
        faults = {
            "missing": sorted(absent & required - misshapen),
            "of another shape": sorted(misshapen),
            "unused": [name for name in unused if not name.endswith("num_batches_tracked")],
        }
        if any(faults.values()):
            listed = [f"{len(n)} {kind}, such as {n[0]}" for kind, n in faults.items() if n]
            raise UserError(
                f"The tensors of {self.source} do not fit the model: {'; '.join(listed)}. "
                "Use the config that they were trained with; `denet train --model FILE` does."
            )

    def _truncate(self, tensors: dict[str, Any]) -> None:
        """Factorise the full layers that the model has in low rank."""
        for name, layer in self.model.named_modules():
            if isinstance(layer, LowRankLinear) and f"{name}.weight" in tensors:
                factors = layer.factors_of(tensors.pop(f"{name}.weight"))
                tensors.update({f"{name}.{key}": factor for key, factor in factors.items()})

    def _resnet_prefix(self, torchvision: bool) -> str:
        if not self.for_training:
            raise UserError(
                f"{self.source} is an ImageNet ResNet, not a trained detector. "
                "Add `MODEL.WEIGHTS path/to/model.safetensors`."
            )
        prefix, resnet = find_resnet(self.model)
        if resnet is None and torchvision:
            raise UserError(f"{self.source} is a ResNet, but the model's backbone is not.")
        if resnet is None:
            return "backbone."
        if torchvision:
            check_imagenet_settings(self.model, self.source)
        return prefix

    def _restart_class_layers(self, checkpoint: dict[str, Any], own: dict[str, Any]) -> None:
        tensors = checkpoint["model"]
        layers = [name for name in own if CLASS_LAYERS.search(name) and name in tensors]
        same_names = checkpoint.get("classes", self.classes) == self.classes
        if same_names and all(tuple(tensors[name].shape) == own[name].shape for name in layers):
            return
        if not self.for_training:
            raise UserError(
                f"{self.source} was trained on other classes than the data has, or in another "
                "order. `denet eval` matches classes by name."
            )
        logger.warning(f"{self.source} has other classes, so its class layers start afresh.")
        tensors.update({name: own[name] for name in layers})
