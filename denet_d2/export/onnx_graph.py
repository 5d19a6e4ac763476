"""DeNet as one ONNX graph of standard operators."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..inference.exported import INPUTS, OUTPUTS
from ..inference.folding import fold
from ..inference.runtimes import import_extra
from ..modeling import DeNet
from .onnx_nms import standard_nms
from .stages import run_stages

OPSET = 18


class _OneImage(nn.Module):
    def __init__(self, model: DeNet) -> None:
        super().__init__()
        self.model = fold(model).to(memory_format=torch.contiguous_format)
        heads = self.model.roi_heads
        nms = partial(standard_nms, num_classes=heads.num_classes)
        heads.selector = replace(heads.selector, nms=nms)

    def forward(self, image: Tensor, size: Tensor) -> tuple[Tensor, ...]:
        return tuple(run_stages(self.model, image, size).values())


def to_onnx(model: DeNet, side: int, step: int) -> Any:
    """The ModelProto for one H×W×3 uint8 image, whose sides are multiples of `step` to `side`."""
    import_extra("onnxscript")
    example = torch.zeros(side, side, 3, dtype=torch.uint8), torch.full((2,), float(side))
    free = {
        axis: step * torch.export.Dim(name, min=1, max=side // step)
        for axis, name in enumerate(("rows", "columns"))
        if step < side
    }
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter warns of its own internals
        program: Any = torch.onnx.export(
            _OneImage(model).eval(),
            example,
            input_names=INPUTS,
            output_names=list(run_stages(model, *example)),
            opset_version=OPSET,
            dynamic_shapes=(free, {}),
            dynamo=True,
            verbose=False,
        )
    proto = program.model_proto
    graph = proto.graph
    del graph.output[len(OUTPUTS) :]  # the stages' results keep only their names
    # The exporter notes the stack trace of every node, with the user's paths.
    for entry in (graph, *graph.node, *graph.value_info, *graph.initializer):
        del entry.metadata_props[:]
    return proto
