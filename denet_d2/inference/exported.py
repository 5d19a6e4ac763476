"""Running the files of `denet export`, which hold one image's path from pixels to boxes."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..checkpoint import ModelInfo
from ..checkpoint.model_file import METADATA_KEY, parse_description, to_info
from ..errors import UserError
from ..modeling.structures import Detections
from .detectors import StaticDetector

INPUTS, OUTPUTS = ("image", "size"), ("boxes", "scores", "classes", "count")
Session = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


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


def _open_onnx(path: Path) -> tuple[Session, str | None, str]:
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    description = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    return lambda inputs: session.run(OUTPUTS, inputs), description, "float32"


def _open_openvino(path: Path) -> tuple[Session, str | None, str]:
    core = import_extra("openvino").Core()
    model = core.read_model(path)
    description = (
        model.get_rt_info(METADATA_KEY).astype(str) if model.has_rt_info(METADATA_KEY) else None
    )
    compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()})
    precision = (
        compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name().replace("f", "float")
    )
    if any(node.get_type_name() == "FakeQuantize" for node in model.get_ops()):
        precision = "int8"
    # A request for each call: threads that shared one would get each other's results.
    return (
        lambda inputs: list(compiled.create_infer_request().infer(inputs).to_tuple()),
        description,
        precision,
    )


RUNTIMES = {".onnx": _open_onnx, ".xml": _open_openvino}


def to_inputs(pixels: Tensor, size: Tensor) -> dict[str, np.ndarray]:
    """The graph's inputs for one padded 3×H×W image, and its content's width and height."""
    return dict(zip(INPUTS, (pixels.permute(1, 2, 0).numpy(), size.numpy()), strict=True))


def load_exported(path: Path) -> tuple[StaticDetector, ModelInfo]:
    if not path.is_file():
        raise UserError(f"There is no model file at {path}.")
    try:
        session, text, precision = RUNTIMES[path.suffix.lower()](path)
    except UserError:
        raise
    except Exception as error:  # the runtimes' errors share no base
        raise UserError(
            f"{path} is damaged, or is no model: {str(error).strip()[-200:]}"
        ) from error
    if text is None:
        raise UserError(f"{path} was not written by `denet export`.")

    def core(pixels: Tensor, sizes: Tensor) -> Detections:
        images = [session(to_inputs(*image)) for image in zip(pixels, sizes, strict=True)]
        return Detections(*(torch.from_numpy(np.stack(part)) for part in zip(*images, strict=True)))

    description = parse_description(text, path)
    detector = StaticDetector(core, description["input_size"], 1)
    detector.precision = precision
    return detector, to_info(description)
