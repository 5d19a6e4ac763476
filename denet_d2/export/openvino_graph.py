"""An ONNX graph as an OpenVINO model, in bfloat16 or int8 where that is harmless."""

import contextlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..inference.runtimes import import_extra, openvino_core

WEIGHTED = {"Convolution", "ConvolutionBackpropData", "GroupConvolution", "MatMul"}
# What may lie between two weighted layers after the search, and be as coarse as they are.
COARSE = {"Add", "Relu", "MaxPool", "ReduceMax", "Reshape", "Transpose", "Concat", "Pad"}
COARSE |= {"Slice", "StridedSlice", "Split", "VariadicSplit", "Gather", "FakeQuantize", "Convert"}


def _inputs(node: Any) -> list[Any]:
    return [value.get_node() for value in node.input_values()]


def _users(node: Any) -> list[Any]:
    return [use.get_node() for output in node.outputs() for use in output.get_target_inputs()]


def _spread(
    order: list[Any], links: Callable[[Any], list[Any]], seeds: set[str], allowed: set[str]
) -> set[str]:
    """The names of `seeds`, and of the nodes that link to one through `allowed` nodes alone."""
    names = set(seeds)
    for node in order:
        if node.get_friendly_name() in allowed and names & _names(links(node)):
            names.add(node.get_friendly_name())
    return names


def _exact_names(model: Any) -> set[str]:
    """All but the network's layers: bfloat16 cannot count cells, nor place a box to a pixel.

    Before the search, whatever lies between two weighted layers is a layer too, so that any
    backbone's activations and normalisation are. After it, boxes are computed there as well.
    """
    nodes = [node for node in model.get_ordered_ops() if node.get_type_name() != "Constant"]

    def of_type(*kinds: str) -> set[str]:
        return _names([node for node in nodes if node.get_type_name() in kinds])

    everything, weighted, coarse = _names(nodes), of_type(*WEIGHTED), of_type(*COARSE)
    dense = everything - _spread(nodes, _inputs, of_type("TopK"), everything) - of_type("ShapeOf")
    after = _spread(nodes, _inputs, weighted, coarse | dense)
    before = _spread(nodes[::-1], _users, weighted, coarse | (dense & after))
    # The pixels are rounded before they are laid out for the first layer, which spares two copies.
    return everything - (before & (after | of_type("Reshape", "Transpose")))


def _names(nodes: list[Any]) -> set[str]:
    return {node.get_friendly_name() for node in nodes}


def _with_winograd(model: Any, min_channels: int) -> set[str]:
    """Returns the names of the nodes that mix rows."""
    from ..inference.row_phases import apply_winograd  # it imports OpenVINO

    before = _names(model.get_ops())
    apply_winograd(model, min_channels)
    return _names([n for n in model.get_ops() if n.get_type_name() in ("Add", "Multiply")]) - before


def _quantize(model: Any, calibration: list[dict[str, np.ndarray]], ignored: set[str]) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        nncf = import_extra("nncf")
        logging.getLogger("nncf").setLevel(logging.ERROR)  # its own call mutes shared handlers too
        return nncf.quantize(
            model,
            nncf.Dataset(calibration),
            subset_size=len(calibration),
            ignored_scope=nncf.Scope(sorted(ignored), validate=False),
        )


def _keep_exact(path: Path, names: set[str]) -> None:
    """Mark layers in the saved file: OpenVINO has no Python call for this attribute."""
    tree = ElementTree.parse(path)
    for layer in tree.iterfind("layers/layer"):
        if layer.get("name") in names:
            if (notes := layer.find("rt_info")) is None:
                notes = ElementTree.SubElement(layer, "rt_info")
            # The CPU plugin takes the mark for float16 to mean bfloat16 too.
            mark = {"name": "DisablePrecisionConversion", "version": "0", "value": "dynamic:f16"}
            ElementTree.SubElement(notes, "attribute", mark)
    tree.write(path, "utf-8", xml_declaration=True)


def save_openvino(
    path: Path, onnx_model: Any, calibration: list[dict[str, np.ndarray]], winograd: bool
) -> None:
    """Write the .xml file at `path`, and the weights beside it as a .bin file.

    Args:
        onnx_model: A ModelProto. Its metadata is kept.
        calibration: The graph's inputs. If there are any, the layers are quantised to int8.
        winograd: Whether to rewrite the wide 3×3 convolutions by Winograd's method.
    """
    model = openvino_core().read_model(onnx_model.SerializeToString())
    exact = _exact_names(model)
    # Int8 convolutions of few channels are too quick to repay the mixing.
    mixing = _with_winograd(model, 128 if calibration else 64) if winograd else set()
    if calibration:
        model = _quantize(model, calibration, exact | mixing)
    for entry in onnx_model.metadata_props:
        model.set_rt_info(entry.value, entry.key)
    import_extra("openvino").save_model(model, path, compress_to_fp16=False)
    _keep_exact(path, exact)
