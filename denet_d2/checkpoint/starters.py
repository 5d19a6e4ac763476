"""The detectors that come with the package. Their files lack the backbone if that was frozen."""

import atexit
import filecmp
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import UserError
from ..files import cache_folder, sha256
from .model_file import MODEL_FILE, read_description, read_tensors, write_model_file
from .pretrained import download, in_detectron2_names

FOLDER = Path(__file__).parents[1] / "starters"
# Each one's model.
STARTERS = {
    "starter": "denet_vit",
    "starter_nano": "denet_nano",
    "starter_r18": "denet18_plus_fine",
}


def shipped_file(name: str) -> Path:
    return FOLDER / f"{name}.safetensors"


def starter_name(source: str | Path) -> str | None:
    """Of a name, a shipped file or a copy of one. A user's own file or run keeps such a name."""
    if (path := Path(source)).is_file():
        return next((name for name in STARTERS if filecmp.cmp(path, shipped_file(name))), None)
    return str(source) if str(source) in STARTERS and not (path / MODEL_FILE).is_file() else None


def model_of(source: str) -> str:
    """A shipped detector's model, which starts from it and has a recipe for any data."""
    return STARTERS[name] if (name := starter_name(source)) else source


def starter_description(name: str) -> dict[str, Any]:
    """As `read_description` gives it. It needs no download."""
    return read_description(shipped_file(name)) or {}


def starter_file(name: str) -> Path:
    """A whole model file. The first call joins the shipped tensors and the backbone in a cache."""
    shipped, description = shipped_file(name), starter_description(name)
    if not (frozen := description.pop("frozen", None)):
        return shipped
    whole = _writable(cache_folder() / "starters") / f"{name}-{sha256(shipped)[:12]}.safetensors"
    if not whole.is_file():
        tensors = frozen_tensors(frozen) | read_tensors(shipped)["model"]
        write_model_file(whole, tensors, description)
    return whole


@cache
def _writable(folder: Path) -> Path:
    """The folder, or a temporary one: a read-only home costs only time."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    atexit.register(shutil.rmtree, temporary := Path(tempfile.mkdtemp()), ignore_errors=True)
    return temporary


def frozen_tensors(frozen: dict[str, str]) -> dict[str, Tensor]:
    """Those of the hub's "repository", whose file has the hash "sha256", under the "prefix"."""
    path = download(frozen["repository"])
    if sha256(path) != frozen["sha256"]:
        raise UserError(
            f"{path} is not the {frozen['repository']} that the detector was trained on: its "
            f"SHA-256 must be {frozen['sha256']}. Delete it, and download it again."
        )
    tensors = read_tensors(path)["model"]
    tensors = in_detectron2_names(tensors) if "layer1.0.conv1.weight" in tensors else tensors
    return {frozen["prefix"] + name: tensor for name, tensor in tensors.items()}
