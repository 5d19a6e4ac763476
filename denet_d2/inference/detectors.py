"""The fast forms of a model. Each takes and gives what a Detectron2 model does in evaluation."""

import copy
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..data.labels import Record
from ..devices import fast_dtype
from ..modeling import DeNet
from ..modeling.meta_arch import has_static_shapes
from ..modeling.structures import Detections, size_tensor
from .compiled import with_compiled_parts
from .cuda_graphs import CudaGraphs
from .folding import fold
from .fusion import fuse

logger = logging.getLogger(__name__)

Outputs = list[dict[str, Any]]
OVERFLOW = -1  # in place of a count of detections


def to_half(model: DeNet, dtype: torch.dtype) -> None:
    """The weights only: normalisation, the search and all box arithmetic stay in float32."""
    for part in model.children():
        part.to(dtype)
    model.compute_dtype = dtype


def _detect_or_overflow(model: DeNet, pixels: Tensor, sizes: Tensor) -> Detections:
    """`model.detect`, with counts of OVERFLOW if a layer's output was not finite.

    The results alone would not show it: a fused ReLU and the search both swallow NaN.
    """
    peaks: list[Tensor] = []
    hooks = [
        layer.register_forward_hook(
            lambda _, __, out: peaks.append(torch.linalg.vector_norm(out, math.inf))
        )
        for layer in model.modules()
        if hasattr(layer, "weight")
    ]
    try:
        found = model.detect(pixels, sizes)
    finally:
        for hook in hooks:
            hook.remove()
    return found._replace(counts=found.counts.where(torch.stack(peaks).isfinite().all(), OVERFLOW))


@torch.no_grad()
def accelerate(model: Any) -> Any:
    """A folded copy for inference, which on a GPU is fused too."""
    model, cudnn = fold(model), torch.backends.cudnn
    has_cudnn = model.device.type == "cuda" and cudnn.is_available() and cudnn.enabled
    return fuse(model) if has_cudnn else model


class Detector:
    """Runs any model on the spot. `model` is the PyTorch model, if there is one."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.input_spec: Any = getattr(model, "input_spec", None)
        self.precision = "float32"

    def __call__(self, batch: list[Record]) -> Outputs:
        return self.start(batch)()

    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        """Begin a batch, and return the function that gives its outputs."""
        # Faster, but Detectron2's evaluator writes to keypoints, which that mode would forbid.
        with torch.inference_mode(has_static_shapes(self.model)), torch.no_grad():
            outputs = self.model(batch)
        return lambda: outputs


class CpuDetector(Detector):
    """Runs a folded model of boxes in `dtype`, and if it `compiles`, partly in OpenVINO.

    bfloat16 has float32's range, so it cannot overflow.
    """

    def __init__(self, model: Any, dtype: torch.dtype, compiles: bool) -> None:
        super().__init__(model)
        self.precision, is_ours = str(dtype).removeprefix("torch."), has_static_shapes(model)
        self._autocasts = dtype != torch.float32 and not is_ours
        if is_ours:
            to_half(model, dtype)
        self._inner = Detector(with_compiled_parts(model, self.precision) if compiles else model)

    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        with torch.autocast("cpu", enabled=self._autocasts):
            # One at a time is as fast, and needs no graph for each size of batch.
            outputs = [self._inner([inputs])[0] for inputs in batch]
        return lambda: outputs


class GraphDetector(Detector):
    """Runs a folded DeNet as CUDA graphs: in float16, and in float32 once that has overflowed."""

    def __init__(self, model: DeNet, exact: bool = False) -> None:
        super().__init__(model)
        self._full = model, CudaGraphs(model.detect, model.device)
        self.graphs = self._full[1]
        if exact:
            return
        half = copy.deepcopy(model)
        to_half(half, torch.float16)
        if all(weights.isfinite().all() for weights in half.parameters()):
            self.model, self.precision = half, "float16"
            self.graphs = CudaGraphs(partial(_detect_or_overflow, half), model.device)

    @torch.no_grad()
    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        images: list[Tensor] = [inputs["image"] for inputs in batch]
        pixels, image_sizes = self.input_spec.batch(images, pin=self.graphs.device.type == "cuda")
        sizes = size_tensor(image_sizes, torch.device("cpu"))
        wait = self.graphs.start(pixels, sizes)

        def outputs() -> Outputs:
            found = wait()
            if found.counts[0] == OVERFLOW:
                logger.info("The model's values are too large for float16, so it runs in float32.")
                (self.model, self.graphs), self.precision = self._full, "float32"
                found = self.graphs.start(pixels, sizes)()
            return found.to_outputs(batch, image_sizes)

        return outputs


class LimitWatch(Detector):
    """Sets "at_limit" in an output that has `capacity` detections of at least `threshold`."""

    def __init__(self, inner: Detector, capacity: int, threshold: float) -> None:
        super().__init__(inner.model)
        self.inner, self.capacity, self.threshold, self._told = inner, capacity, threshold, False
        self.input_spec, self.precision = inner.input_spec, inner.precision

    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        wait = self.inner.start(batch)
        return lambda: list(map(self._mark, wait()))

    def _mark(self, output: Record) -> Record:
        scores = output["instances"].scores if "instances" in output else torch.empty(0)
        if len(scores) < self.capacity or (scores >= self.threshold).sum() < self.capacity:
            return output
        if not self._told:
            self._told = True
            logger.warning(
                f"An input has {self.capacity} objects or more, so some may be missed. Raise the "
                "limits with --max-objects or TEST.MAX_OBJECTS; an export takes them at export."
            )
        return output | {"at_limit": True}


def fast_detector(model: Any, exact: bool = False, compiles: bool = True) -> Detector:
    """The fastest form of a PyTorch model on its device.

    Args:
        exact: Whether to keep to PyTorch's own layers in float32.
        compiles: On a CPU, whether enough images may come to repay a compilation.
    """
    model = accelerate(model)
    if model.device.type == "cuda":
        return GraphDetector(model, exact) if has_static_shapes(model) else Detector(model)
    # Masks and keypoints are placed more finely than bfloat16 counts.
    heads = getattr(model, "roi_heads", None)
    if exact or getattr(heads, "mask_on", False) or getattr(heads, "keypoint_on", False):
        return Detector(model)
    return CpuDetector(model, fast_dtype(model.device), compiles)
