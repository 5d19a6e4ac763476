"""The fast forms of a model. Each takes and gives what a Detectron2 model does in evaluation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..data.labels import Record
from ..modeling import DeNet
from ..modeling.meta_arch import runs_on_cores
from ..modeling.structures import size_tensor
from .cuda_graphs import GraphedCore
from .folding import fold
from .fusion import CudnnConv, OnednnConv, fuse

Outputs = list[dict[str, Any]]


def to_half(model: DeNet, dtype: torch.dtype) -> None:
    """The weights only: normalisation, the search and all box arithmetic stay in float32."""
    for part in model.children():
        part.to(dtype)
    model.compute_dtype = dtype


def fits_half(model: DeNet) -> bool:
    """Whether a folded model's values on a noisy image stay well inside float16's range."""
    peaks: list[Tensor] = []
    layers = [module for module in model.modules() if hasattr(module, "weight")]
    hooks = [
        m.register_forward_hook(lambda _, __, out: peaks.append(out.abs().max())) for m in layers
    ]
    noise = torch.randint(256, (3, 128, 128), generator=torch.Generator().manual_seed(0))
    model([{"image": noise}])
    for hook in hooks:
        hook.remove()
    return bool(torch.stack(peaks).max() < torch.finfo(torch.float16).max / 8)


@torch.no_grad()
def accelerate(model: Any) -> Any:
    """A folded and fused copy for inference. On a GPU, a DeNet's copy is in float16 if it fits."""
    model = fold(model)
    if model.device.type == "cuda":
        if runs_on_cores(model) and fits_half(model):
            to_half(model, torch.float16)
        return fuse(model, CudnnConv) if torch.backends.cudnn.is_available() else model
    has_onednn = model.device.type == "cpu" and torch.backends.mkldnn.is_available()
    return fuse(model, OnednnConv) if has_onednn else model


class Detector:
    """Runs any model on the spot. `model` is the PyTorch model, if there is one."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.padding: Any = getattr(model, "padding", None)
        self.precision = str(getattr(model, "compute_dtype", torch.float32)).removeprefix("torch.")

    def __call__(self, batch: list[Record]) -> Outputs:
        return self.start(batch)()

    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        """Begin a batch, and return the function that gives its outputs."""
        # Faster, but Detectron2's evaluator writes to keypoints, which that mode would forbid.
        with torch.inference_mode(runs_on_cores(self.model)), torch.no_grad():
            outputs = self.model(batch)
        return lambda: outputs


class GraphDetector(Detector):
    """Runs DeNet's core as CUDA graphs."""

    def __init__(self, core: GraphedCore, model: DeNet) -> None:
        super().__init__(model)
        self.core = core

    @torch.no_grad()
    def start(self, batch: list[Record]) -> Callable[[], Outputs]:
        images: list[Tensor] = [inputs["image"] for inputs in batch]
        pixels, image_sizes = self.padding.batch(images, pin=self.core.device.type == "cuda")
        wait = self.core.start(pixels, size_tensor(image_sizes, torch.device("cpu")))
        return lambda: wait().to_outputs(batch, image_sizes)


def fast_detector(model: Any) -> Detector:
    """The fastest form of a PyTorch model on its device."""
    model = accelerate(model)
    if model.device.type == "cuda" and runs_on_cores(model):
        return GraphDetector(GraphedCore(model.detect, model.device), model)
    return Detector(model)
