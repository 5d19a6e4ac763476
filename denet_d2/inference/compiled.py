"""A model's dense layers in OpenVINO, for the input shapes that keep coming."""

import copy
import logging
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..modeling.meta_arch import has_static_shapes
from .runtimes import compile_for_cpu, convert_to_openvino, winograd_pays

logger = logging.getLogger(__name__)

# Each shape costs a pause of a few seconds, and a copy of the weights.
CALLS_BEFORE, MAX_SHAPES = 16, 4
# A graph also keeps its maps, for a tile hundreds of megabytes. It bounds all of a part's inputs.
MAX_VALUES = 2.5e6
# OpenVINO's name of each precision, and by what share of its largest value an output may be off.
PRECISIONS = {"float32": ("f32", 1e-3), "bfloat16": ("bf16", 0.1)}


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1) if x.dim() == 4 else x


def _channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2) if x.dim() == 4 else x


class _Flattened(nn.Module):
    """A part on plain tensors in the order of their memory, so that neither side copies a map."""

    def __init__(self, part: nn.Module) -> None:
        super().__init__()
        self.part = part

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        leaves, _ = tree_flatten(self.part(*map(_channels_first, inputs)))
        return tuple(_channels_last(leaf) for leaf in leaves if leaf is not None)


class CompiledPart(nn.Module):
    """Runs `part`, or for a frequent shape its graph, if that agrees with it."""

    def __init__(self, part: nn.Module, precision: str) -> None:
        super().__init__()
        self.part, self.precision = part, precision
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], Callable[..., Any] | None] = {}
        self._lock = threading.Lock()  # threads would get each other's results from a request

    def __getattr__(self, name: str) -> Any:
        part = super().__getattr__("part")
        return part if name == "part" else getattr(part, name)

    def forward(self, *inputs: Tensor) -> Any:
        shapes = tuple(x.shape for x in inputs)
        with self._lock:
            self._calls[shapes] += 1
            if self._calls[shapes] == CALLS_BEFORE and self._has_room_for(shapes):
                try:
                    self._graphs[shapes] = self._compile(inputs)
                except Exception as error:  # a user's own layers may do what no graph can
                    logger.debug(f"{type(self.part).__name__} stays in PyTorch: {error}")
                    self._graphs[shapes] = None
            if graph := self._graphs.get(shapes):
                return graph(*inputs)
        return self.part(*inputs)

    def _has_room_for(self, shapes: tuple[torch.Size, ...]) -> bool:
        values = sum(known[0].numel() for known in (*self._graphs, shapes))
        return len(self._graphs) < MAX_SHAPES and values <= MAX_VALUES

    def _compile(self, inputs: tuple[Tensor, ...]) -> Callable[..., Any]:
        expected, layout = tree_flatten(self.part(*inputs))
        name, tolerance = PRECISIONS[self.precision]
        request = compile_for_cpu(_convert(self.part, inputs), INFERENCE_PRECISION_HINT=name)
        dtypes = [None if leaf is None else leaf.dtype for leaf in expected]

        def graph(*inputs: Tensor) -> Any:
            arrays = [_channels_last(x).float().contiguous().numpy() for x in inputs]
            results = map(torch.from_numpy, request.infer(arrays, share_inputs=True).to_tuple())
            leaves = [dtype and _channels_first(next(results)).to(dtype) for dtype in dtypes]
            return tree_unflatten(leaves, layout)

        for ours, theirs in zip(expected, tree_flatten(graph(*inputs))[0], strict=True):
            if ours is not None and not (ours - theirs).abs().max() <= tolerance * ours.abs().max():
                raise ValueError("its graph gives other results")
        return graph


@torch.inference_mode(False)
@torch.autocast("cpu", enabled=False)
@torch.no_grad()
def _convert(part: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
    from .row_phases import apply_winograd  # it imports OpenVINO

    example = tuple(_channels_last(x).float().clone() for x in inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of sizes that become constants, as they are meant to
        traced = torch.jit.trace(
            _Flattened(copy.deepcopy(part).float()), example, check_trace=False
        )
        model = convert_to_openvino(traced, example)
    if winograd_pays():
        apply_winograd(model, 64)
    return model


def _with_part(module: nn.Module, path: str, precision: str) -> nn.Module:
    """A shallow copy, in which the part of this dotted name is compiled."""
    name, _, rest = path.partition(".")
    child, module = getattr(module, name), copy.copy(module)
    part = _with_part(child, rest, precision) if rest else CompiledPart(child, precision)
    module._modules = module._modules | {name: part}
    return module


def with_compiled_parts(model: Any, precision: str) -> Any:
    """A folded model that shares its weights with `model`. The search and NMS stay our own ops."""
    heads = ["proposal_generator.head", "roi_heads.fc_head"] if has_static_shapes(model) else []
    for path in ["backbone", *heads]:
        model = _with_part(model, path, precision)
    return model
