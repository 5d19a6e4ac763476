"""`model.safetensors`: weights, config and class names in one file that runs no code."""

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ..config import class_count_node, stored_config
from ..errors import UserError
from ..files import write_atomically

MODEL_FILE = "model.safetensors"
FORMAT_VERSION = 2
DEFAULT_THRESHOLD = 0.5
METADATA_KEY = "denet_d2"
# These describe one run on one machine, not the model, and may hold private paths.
_LOCAL_KEYS = {"OUTPUT_DIR", "DATASETS", "MODEL.WEIGHTS", "MODEL.DEVICE"}


@dataclass(frozen=True)
class ModelInfo:
    """What a model file says besides its weights.

    `threshold` is the default least score, and `trained_on` the training images' fingerprints.
    """

    cfg: CfgNode
    classes: list[str]
    threshold: float = DEFAULT_THRESHOLD
    trained_on: frozenset[str] = frozenset()


def _changes(cfg: CfgNode, stock: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Our keys, and the stock keys that were changed: Detectron2's versions differ in the rest."""
    changes = {}
    for key, value in cfg.items():
        if prefix + key in _LOCAL_KEYS:
            continue
        if isinstance(value, CfgNode):
            if below := _changes(value, stock.get(key, {}), f"{prefix}{key}."):
                changes[key] = below
        elif key not in stock or value != stock[key]:
            changes[key] = value
    return changes


def describe(info: ModelInfo) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "classes": info.classes,
        "threshold": info.threshold,
        "trained_on": sorted(info.trained_on),
        "config": _changes(info.cfg, get_cfg()),
    }


def parse_description(text: str, path: str | Path) -> dict[str, Any]:
    """The checked JSON of a model file or an export."""
    try:
        description = json.loads(text)
        if (version := description["format_version"]) <= FORMAT_VERSION:
            classes = to_info(description).classes
            if not (isinstance(classes, list) and {*map(type, classes)} == {str}):
                raise ValueError("its classes are no list of names")
            if not 0 <= description["threshold"] <= 1:
                raise ValueError("its threshold is not from 0 to 1")
            return description
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        AssertionError,
        RecursionError,
    ) as error:
        raise UserError(f"The description in {path} is damaged: {error!r}") from error
    raise UserError(
        f"{path} has format version {version}, and this denet_d2 reads up to {FORMAT_VERSION}. "
        "Upgrade denet_d2."
    )


def to_info(description: dict[str, Any]) -> ModelInfo:
    cfg = stored_config(description["config"])
    class_count_node(cfg).NUM_CLASSES = len(description["classes"])
    trained_on = frozenset(description["trained_on"])
    return ModelInfo(cfg, description["classes"], description["threshold"], trained_on)


def save_model(path: Path, model: nn.Module, info: ModelInfo) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    write_model_file(path, tensors, describe(info))


def write_model_file(path: Path, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    description = description | {"crc32": _checksum(tensors)}
    write_atomically(path, save(tensors, {METADATA_KEY: json.dumps(description)}))


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for _, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def read_tensors(path: str | Path) -> dict[str, Any]:
    """A safetensors file's checked tensors, under "model", beside its description if it has one."""
    description, tensors = read_description(path) or {}, load_file(path)
    if "crc32" in description:
        sound = description["crc32"] == _checksum(tensors)
    else:
        # Version 1 has no checksum, but in a sound file these tensors are never all zeros.
        names = [name for name in tensors if re.search(r"running_var$|conv\d\.weight$", name)]
        sound = not description or all(tensors[name].any() for name in names)
    if not sound:
        raise UserError(f"The tensors in {path} are damaged. Copy the file again.")
    return description | {"model": tensors}


def is_safetensors(path: str | Path) -> bool:
    """Whatever its name: such a file starts with a length of 8 bytes and a JSON object."""
    with Path(path).open("rb") as file:
        return file.read(10)[8:] == b'{"'


def read_description(path: str | Path) -> dict[str, Any] | None:
    """The description in a safetensors file, or None if someone else wrote the file."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is damaged, or is no {MODEL_FILE} file: {error}") from error
    return parse_description(text, path) if text else None
