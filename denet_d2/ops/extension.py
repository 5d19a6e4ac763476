"""Loads the compiled kernels, and decides whether a call goes to them or to the tensor versions."""

import re
import sys
import warnings
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import torch

_BUILD_STAMP = re.compile(rb"denet_d2 built for torch (\S+) on ([a-z+]+);")
_INSTALL = "pip install --no-build-isolation --no-cache-dir ."


@dataclass(frozen=True)
class Extension:
    """The device types that have a compiled kernel, or the reason that none has."""

    devices: tuple[str, ...] = ()
    problem: str = ""


def find_library() -> Path | None:
    # After `pip install .`, a script in the checkout still imports the checkout, which holds no
    # library. The installed copy's serves it.
    packages = [Path(__file__).parents[1], *(Path(entry, "denet_d2") for entry in sys.path)]
    paths = (package / f"_C{suffix}" for package in packages for suffix in EXTENSION_SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def load_library(path: Path | None) -> Extension:
    if path is None:
        return Extension(problem="are not built for this Python")
    stamp = _BUILD_STAMP.search(path.read_bytes())
    if stamp is None:
        return Extension(problem=f"in {path} are damaged")
    version, devices = (group.decode() for group in stamp.groups())
    if version != torch.__version__:
        return Extension(
            problem=f"in {path} are built for torch {version}, not {torch.__version__}"
        )
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        return Extension(problem=f"in {path} do not load ({error.__cause__ or error})")
    return Extension(devices=tuple(devices.split("+")))


EXTENSION = load_library(find_library())


def is_exporting() -> bool:
    """Whether a graph is being recorded for a runtime that does not have our kernels."""
    if torch.compiler.is_dynamo_compiling():
        # Some releases answer is_exporting() with True under torch.compile. The flag is reliable.
        return torch.compiler._is_exporting_flag
    return torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.onnx.is_in_onnx_export()


def has_kernel(device_type: str) -> bool:
    """Whether the compiled op serves this device. Says what to do where it should but cannot."""
    if device_type not in ("cpu", "cuda"):
        return False
    if EXTENSION.problem:
        raise RuntimeError(
            f"denet_d2's native ops {EXTENSION.problem}. "
            f"In denet_d2's source folder, run `{_INSTALL}` (or `make env`)."
        )
    if device_type not in EXTENSION.devices and not torch.compiler.is_compiling():
        warnings.warn(
            "denet_d2's native ops are built without CUDA, so much slower tensor versions run. "
            f"Install the CUDA toolkit that matches torch and run `FORCE_CUDA=1 {_INSTALL}` in "
            "denet_d2's source folder.",
            stacklevel=1,
        )
    return device_type in EXTENSION.devices
