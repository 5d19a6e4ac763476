"""Winograd's method for the 3×3 convolutions of an OpenVINO graph.

A map is held as four phases: phase p has its rows p, p + 4, p + 8 and so on. Mixing rows is then
elementwise, which OpenVINO fuses with the residual and the ReLU, and a whole stage of a ResNet runs
without moving a row. The last row of a phase may lie past the map's end.
"""

from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np
import torch

from . import winograd
from .runtimes import import_extra

op, passes = import_extra("openvino.opset13"), import_extra("openvino.passes")

PHASES = len(winograd.OUTPUT_MIX)
ROWS, COLUMNS = 2, 3  # the axes


def _mix(factors: torch.Tensor, maps: list[Any]) -> Any:
    terms = [
        x if factor == 1 else op.multiply(x, np.float32(factor))
        for factor, x in zip(factors.tolist(), maps, strict=True)
        if factor
    ]
    return reduce(op.add, terms)


def _pad_rows(x: Any, above: int, below: int) -> Any:
    return op.pad(x, [0, 0, above, 0], [0, 0, below, 0], "constant")


def _size(x: Any, axis: int) -> Any:
    return op.gather(op.shape_of(x), [axis], 0)


@dataclass(frozen=True)
class Phases:
    maps: list[Any]
    height: Any  # of the whole map
    inside: list[Any]  # for each phase, 1 in the map's rows and 0 past them

    @classmethod
    def of(cls, whole: Any) -> "Phases":
        def split(x: Any) -> list[Any]:
            padded = op.pad(x, [0] * 4, missing, "constant")
            return [op.slice(padded, [p], [2**31 - 1], [PHASES], [ROWS]) for p in range(PHASES)]

        height = _size(whole, ROWS)
        missing = op.multiply(op.floor_mod(op.negative(height), [PHASES]), [0, 0, 1, 0])
        ones = op.broadcast(np.float32(1), op.maximum(op.multiply(height, [0, 0, 1, 0]), 1))
        return cls(split(whole), height, split(ones))

    @property
    def whole(self) -> Any:
        # The maps are stored channels last, so only the concatenation moves anything.
        rows = op.transpose(op.concat(self.maps, COLUMNS), [0, 2, 3, 1])
        channels = self.maps[0].get_output_partial_shape(0)[1].get_length()
        shape = [op.constant([0, -1]), _size(self.maps[0], COLUMNS), op.constant([channels])]
        rows = op.slice(op.reshape(rows, op.concat(shape, 0), True), [0], self.height, [1], [1])
        return op.transpose(rows, [0, 3, 1, 2])

    def convolve(self, weight: np.ndarray, bias: np.ndarray) -> "Phases":
        first, *others = self.maps
        others = list(map(op.multiply, others, self.inside[1:]))
        rows = [_pad_rows(others[-1], 1, -1), first, *others, _pad_rows(first, -1, 1)]
        kernels = winograd.row_kernels(torch.tensor(weight)).contiguous().numpy()
        parts = [
            op.convolution(_mix(factors, rows), kernel, [1, 1], [0, 1], [0, 1], [1, 1])
            for factors, kernel in zip(winograd.INPUT_MIX, kernels, strict=True)
        ]
        parts = [
            op.add(part, share * bias) if share else part
            for part, share in zip(parts, winograd.BIAS_SHARES, strict=True)
        ]
        return replace(self, maps=[_mix(factors, parts) for factors in winograd.OUTPUT_MIX])


def _is_biased_3x3(node: Any, min_channels: int) -> bool:
    if node.get_type_name() != "Add":
        return False
    conv, bias = (value.get_node() for value in node.input_values())
    if (conv.get_type_name(), bias.get_type_name()) != ("Convolution", "Constant"):
        return False
    outputs, inputs, *kernel = conv.get_input_shape(1)
    geometry = conv.get_strides(), conv.get_dilations(), conv.get_pads_begin(), conv.get_pads_end()
    return (
        kernel == [3, 3]
        and geometry == ([1, 1],) * 4
        and inputs >= min_channels
        and list(bias.shape) == [1, outputs, 1, 1]
    )


def _is_whole_map(value: Any) -> bool:
    """Not a row, a column or a single value that an addition would broadcast."""
    shape = value.get_partial_shape()
    return len(shape) == 4 and shape[ROWS] != 1 and shape[COLUMNS] != 1


def apply_winograd(model: Any, min_channels: int) -> None:
    """Rewrite the convolutions of so many input channels or more, in place."""
    manager = passes.Manager()
    manager.register_pass(passes.ConstantFolding())
    manager.run_passes(model)
    made: dict[Any, Phases] = {}
    split = cache(Phases.of)

    def phases_of(value: Any) -> Phases:
        return made.get(value) or split(value)

    for node in model.get_ordered_ops():
        inputs = node.input_values()
        elementwise = {"Add": op.add, "Relu": op.relu}.get(node.get_type_name())
        if _is_biased_3x3(node, min_channels):
            source, weight = inputs[0].get_node().input_values()
            constants = weight.get_node().data, inputs[1].get_node().data
            made[node.output(0)] = phases_of(source).convolve(*constants)
        elif elementwise and any(map(made.get, inputs)) and all(map(_is_whole_map, inputs)):
            operands = list(map(phases_of, inputs))
            maps = list(map(elementwise, *(operand.maps for operand in operands)))
            made[node.output(0)] = replace(operands[0], maps=maps)
    for value, phases in made.items():
        value.replace(phases.whole.output(0))  # dropped unless a plain layer reads it
    model.validate_nodes_and_infer_types()
