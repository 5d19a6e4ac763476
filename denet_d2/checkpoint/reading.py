"""Finding and reading a file of weights, without running any code that it holds."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.utils.file_io import PathManager
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from ..errors import UserError
from ..pickles import load_arrays
from .model_file import is_safetensors, read_tensors
from .pretrained import download, hub_name
from .starters import starter_description, starter_file, starter_name


def locate(source: str) -> str:
    """The local file of a path, a shipped detector, a hub name or a Detectron2 URL."""
    if name := starter_name(source):
        return str(starter_file(name))
    if repository := hub_name(source):
        return str(download(repository))
    try:
        path = PathManager.get_local_path(source)
    except OSError as error:
        raise UserError(f"Cannot download MODEL.WEIGHTS {source}: {error}") from error
    if not Path(path).is_file():
        raise UserError(
            f"There are no weights at {Path(path).absolute()}. Put the file there, or set "
            "MODEL.WEIGHTS to another file or a hub name such as hf://timm/resnet34.tv_in1k."
        )
    return path


def read_weights(path: str) -> dict[str, Any]:
    """A file's tensors, under "model" as Detectron2's checkpointer has them, and all else in it."""
    if is_safetensors(path):
        return read_tensors(path)
    content = unpickle(path)
    content = content if isinstance(content, dict) else {"model": content}
    if path.endswith(".pkl") and "__author__" not in content:
        blobs = {k: v for k, v in content.get("blobs", content).items() if "_momentum" not in k}
        content = {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}
    elif "model_state" in content:
        content = {"model": content["model_state"], "matching_heuristics": True}  # from pycls
    content = content if "model" in content else {"model": content}
    tensors = content["model"]
    if isinstance(tensors, dict):  # timm, MMDetection and Lightning keep the tensors one further in
        tensors = content["model"] = tensors.get("state_dict", tensors)
    values = tensors.values() if isinstance(tensors, dict) else [None]
    if not all(isinstance(value, torch.Tensor | np.ndarray) for value in values):
        raise UserError(f"{path} holds neither a state dict nor a checkpoint that we know.")
    consume_prefix_in_state_dict_if_present(tensors, "module.")
    return content


def unpickle(path: str, mmap: bool = False) -> Any:
    """The content of a .pkl or .pth file, if it is sound and holds only arrays and plain values."""
    try:
        if path.endswith(".pkl"):
            with Path(path).open("rb") as file:
                return load_arrays(file)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch.load does not look at the checksums
                    raise zipfile.BadZipFile
        return torch.load(path, "cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # what unpickling raises depends on the damage
        if not isinstance(error, pickle.UnpicklingError | RuntimeError) or not any(
            sign in str(error) for sign in ("plain values", "GLOBAL", "TorchScript")
        ):
            raise UserError(f"{path} is damaged, or is no file of weights.") from error
        raise UserError(
            f"{path} holds Python objects, such as a whole model of another library, and loading "
            "them could run code. Save only its state dict."
        ) from error


def training_images_of(source: str) -> frozenset[str]:
    """The fingerprints of what MODEL.WEIGHTS was trained on, if it is a local file that tells."""
    if name := starter_name(source):
        return frozenset(starter_description(name)["trained_on"])
    return frozenset(read_weights(source).get("trained_on", ()) if Path(source).is_file() else ())
