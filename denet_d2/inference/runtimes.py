"""Loading and setting up ONNX Runtime and OpenVINO."""

import os
import sys
from functools import cache
from importlib import import_module
from typing import Any

import torch

from ..errors import UserError


def import_extra(name: str) -> Any:
    # Unless told not to, ONNX Runtime reports its use to Microsoft, and OpenVINO to Intel.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return import_module(name)
    except ImportError as error:
        raise UserError(
            f"This needs {name}. In denet_d2's source folder, run "
            "`pip install --no-build-isolation '.[export]'`."
        ) from error


@cache
def openvino_core() -> Any:
    """Never freed: each core sets a signal stack, and freeing two makes the next Ctrl-C crash."""
    return import_extra("openvino").Core()


def convert_to_openvino(traced: torch.nn.Module, example: tuple[torch.Tensor, ...]) -> Any:
    """For the shapes of `example`."""
    convert, log = import_extra("openvino").convert_model, import_extra("openvino.tools.ovc.logger")
    state = log.get_logger_state()
    try:
        return convert(traced, input=[list(x.shape) for x in example], example_input=example)
    finally:
        log.restore_logger_state(state)  # a failure would leave the root logger muted


def compile_for_cpu(model: Any, **settings: str) -> Any:
    """An OpenVINO model's inference request, on as many threads as PyTorch has."""
    # Pinned, the threads of several processes would all sit on the first cores.
    threads = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_CPU_PINNING": False}
    return openvino_core().compile_model(model, "CPU", threads | settings).create_infer_request()


def winograd_pays() -> bool:
    """AMX multiplies too fast to repay the mixing of rows."""
    return not torch.cpu._is_amx_tile_supported()
