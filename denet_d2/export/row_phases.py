"""Winograd's method for the 3×3 convolutions of an OpenVINO graph.

A map is held as four phases: phase p has its rows p, p + 4, p + 8 and so on. Mixing rows is then
elementwise, which OpenVINO fuses with the residual and the ReLU, and a whole stage of a ResNet runs
without moving a row. The last row of a phase may lie past the map's end.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from ..inference import winograd
from ..inference.exported import import_extra

op = import_extra("openvino.opset13")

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
        shape = [op.constant([1, -1]), _size(self.maps[0], COLUMNS), op.constant([channels])]
        rows = op.slice(op.reshape(rows, op.concat(shape, 0), False), [0], self.height, [1], [1])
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


def _is_biased_3x3(node: Any, least_channels: int) -> bool:
    conv = node.input_value(0).get_node() if node.get_type_name() == "Add" else node
    return (
        conv is not node
        and conv.get_type_name() == "Convolution"
        and node.input_value(1).get_node().get_type_name() == "Constant"
        and list(conv.get_input_shape(1))[2:] == [3, 3]
        and conv.get_input_shape(1)[1] >= least_channels
        and conv.get_strides() == conv.get_dilations() == conv.get_pads_begin() == [1, 1]
    )


def apply_winograd(model: Any, least_channels: int) -> None:
    """Rewrite a model whose constants are folded, in place."""
    made: dict[Any, Phases] = {}
    split: dict[Any, Phases] = {}

    def phases_of(value: Any) -> Phases:
        if value not in split:
            split[value] = made.get(value) or Phases.of(value)
        return split[value]

    for node in model.get_ordered_ops():
        inputs = node.input_values()
        elementwise = {"Add": op.add, "Relu": op.relu}.get(node.get_type_name())
        if _is_biased_3x3(node, least_channels):
            source, weight = inputs[0].get_node().input_values()
            constants = weight.get_node().data, inputs[1].get_node().data
            made[node.output(0)] = phases_of(source).convolve(*constants)
        elif elementwise and any(value in made for value in inputs):
            operands = list(map(phases_of, inputs))
            maps = list(map(elementwise, *(operand.maps for operand in operands)))
            made[node.output(0)] = replace(operands[0], maps=maps)
    for value, phases in made.items():
        value.replace(phases.whole.output(0))  # dropped unless a plain layer reads it
    model.validate_nodes_and_infer_types()
