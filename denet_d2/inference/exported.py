"""Running the files of `denet export`, which hold one image's path from pixels to boxes."""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..checkpoint import ModelInfo
from ..checkpoint.model_file import METADATA_KEY, parse_description, to_info
from ..data.labels import Record
from ..errors import UserError
from ..inputs import InputSpec
from ..modeling.structures import Detections
from .detectors import Detector, Outputs
from .runtimes import compile_for_cpu, import_extra, openvino_core

INPUTS, OUTPUTS = ("image", "size"), ("boxes", "scores", "classes", "count")
# Compiling for a shape takes as long as it saves on about 100 images, and a copy of the weights.
FIRST_SHAPES, FREQUENT, MAX_COMPILED = 2, 100, 6
Session = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def _open_onnx(path: Path) -> tuple[Session, str | None, str]:
    runtime = import_extra("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    description = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    return lambda inputs: session.run(OUTPUTS, inputs), description, "float32"


class OpenvinoSession:
    """The first shapes and the frequent ones get their own graph. The rest share a slower one."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._requests: dict[tuple[int, ...] | None, Any] = {}
        self._seen: Counter[tuple[int, ...]] = Counter()
        self._lock = threading.Lock()  # threads would get each other's results from a request

    def _request_for(self, shape: tuple[int, ...]) -> Any:
        self._seen[shape] += 1
        pays = len(self._seen) <= FIRST_SHAPES or self._seen[shape] >= FREQUENT
        has_room = len(self._requests) < MAX_COMPILED
        key = shape if shape in self._requests or (pays and has_room) else None
        if key not in self._requests:
            model = self.model.clone()
            if key:
                model.reshape({INPUTS[0]: list(key)})
            self._requests[key] = compile_for_cpu(model)
        return self._requests[key]

    def __call__(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        with self._lock:
            request = self._request_for(inputs[INPUTS[0]].shape)
            return list(request.infer(inputs, share_inputs=True).to_tuple())


def _open_openvino(path: Path) -> tuple[Session, str | None, str]:
    core = openvino_core()
    model = core.read_model(path)
    description = (
        model.get_rt_info(METADATA_KEY).astype(str) if model.has_rt_info(METADATA_KEY) else None
    )
    precision = core.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    is_quantised = any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())
    precision = "int8" if is_quantised else precision.replace("f", "float")
    return OpenvinoSession(model), description, precision


RUNTIMES = {".onnx": _open_onnx, ".xml": _open_openvino}


def to_inputs(image: Tensor, spec: InputSpec) -> dict[str, np.ndarray]:
    """The graph's inputs for one resized 3×H×W image."""
    # In numpy: after a copy, PyTorch's threads would spin on the cores that the runtime needs.
    pixels = image.permute(1, 2, 0).numpy()
    height, width, channels = pixels.shape
    padded = np.zeros((*spec.padded([(height, width)]), channels), pixels.dtype)
    padded[:height, :width] = pixels
    return dict(zip(INPUTS, (padded, np.array([width, height], np.float32)), strict=True))


class ExportedDetector(Detector):
    def __init__(self, session: Session, spec: InputSpec, precision: str) -> None:
        super().__init__(None)
        self.session, self.input_spec, self.precision = session, spec, precision

    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        images = [self.session(to_inputs(inputs["image"], self.input_spec)) for inputs in batch]
        found = Detections(*(torch.from_numpy(np.stack(p)) for p in zip(*images, strict=True)))
        sizes = [tuple(inputs["image"].shape[1:]) for inputs in batch]
        return lambda: found.to_outputs(batch, sizes)


def load_exported(path: Path) -> tuple[ExportedDetector, ModelInfo]:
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

    description = parse_description(text, path)
    side = description["input_size"]
    # A graph without a step takes only its one square.
    spec = InputSpec(side, side, step=description.get("input_step", side))
    return ExportedDetector(session, spec, precision), to_info(description)
