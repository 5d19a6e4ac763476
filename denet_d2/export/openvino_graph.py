"""An ONNX graph as an OpenVINO model, in bfloat16 or int8 where that is harmless."""

import contextlib
import logging
import sys
import warnings
from typing import Any

import numpy as np

from ..inference.exported import import_extra

WEIGHTED = {"Convolution", "ConvolutionBackpropData", "MatMul"}
# What may lie between two weighted layers and be as coarse as they are.
COARSE = {"Add", "Relu", "MaxPool", "ReduceMax", "Reshape", "Transpose", "Concat", "Pad"}
COARSE |= {"Slice", "StridedSlice", "Split", "VariadicSplit", "Gather", "FakeQuantize", "Convert"}


def _exact_nodes(model: Any) -> list[Any]:
    """All but the network's layers: bfloat16 cannot count cells, nor place a box to a pixel."""
    nodes = [node for node in model.get_ordered_ops() if node.get_type_name() != "Constant"]

    def reached(order: list[Any], neighbours: Any) -> set[str]:
        names: set[str] = set()
        for node in order:
            kind = node.get_type_name()
            linked = any(other.get_name() in names for other in neighbours(node))
            if kind in WEIGHTED or (kind in COARSE and linked):
                names.add(node.get_name())
        return names

    after = reached(nodes, lambda node: [value.get_node() for value in node.input_values()])
    before = reached(
        nodes[::-1],
        lambda node: [use.get_node() for out in node.outputs() for use in out.get_target_inputs()],
    )
    return [node for node in nodes if node.get_name() not in after & before]


def to_openvino(onnx_model: Any, calibration: list[dict[str, np.ndarray]]) -> Any:
    """With `calibration` inputs, the layers are quantised to int8."""
    model = import_extra("openvino").Core().read_model(onnx_model.SerializeToString())
    if calibration:
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*IgnoredScope")  # see pyproject.toml
            nncf = import_extra("nncf")
            nncf.set_log_level(logging.ERROR)
            names = [node.get_friendly_name() for node in _exact_nodes(model)]
            model = nncf.quantize(
                model,
                nncf.Dataset(calibration),
                subset_size=len(calibration),
                ignored_scope=nncf.IgnoredScope(names, validate=False),
            )
    for node in _exact_nodes(model):
        node.get_rt_info()["precise_0"] = ""
    return model
