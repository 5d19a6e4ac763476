"""The layers that a CPU's detector hands to OpenVINO give PyTorch's results."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from small import SLIM, assert_same_detections, lively_model, sample, small_config

from denet_d2.inference import compiled
from denet_d2.inference.compiled import CompiledPart
from denet_d2.inference.detectors import CpuDetector
from denet_d2.inference.folding import fold


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr(compiled, "CALLS_BEFORE", 2)


def root_logger_state():
    return logging.root.level, [*logging.root.handlers], [*logging.root.filters]


def graphs_of(model):
    parts = (module for module in model.modules() if isinstance(module, CompiledPart))
    return [graph for part in parts for graph in part._graphs.values()]


@pytest.mark.parametrize(
    ("config", "graphs"),
    [
        (("denet18_plus_fine",), 3),
        (("denet34_skip", *SLIM), 3),
        (("denet_nano",), 3),
        (("denet_vit",), 3),
        (("faster_rcnn_r18", *SLIM), 1),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
@torch.no_grad()
def test_a_frequent_shape_is_compiled_and_finds_the_same(config, graphs):
    model = lively_model(small_config(*config))
    detector, before = CpuDetector(fold(model), torch.float32, True), root_logger_state()
    detector([sample(64, 90)])
    assert not graphs_of(detector._inner.model)
    images = [sample(64, 90, seed=seed) for seed in range(1, 5)]
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(detector, ([image] for image in images)))
    assert [*map(bool, graphs_of(detector._inner.model))] == [True] * graphs
    assert not graphs_of(detector.model) and root_logger_state() == before
    for (fast,), image in zip(outputs, images, strict=True):
        assert_same_detections(fast["instances"][:10], model([image])[0]["instances"][:10], 0.05)


@torch.no_grad()
def test_a_model_in_bfloat16_is_compiled_too():
    model = fold(lively_model(small_config("denet18_plus", *SLIM)))
    detector = CpuDetector(model, torch.bfloat16, True)
    first, *_, last = (detector([sample(64, 64)])[0]["instances"] for _ in range(3))
    assert [*map(bool, graphs_of(detector._inner.model))] == [True] * 3
    torch.testing.assert_close(last.scores[:5], first.scores[:5], atol=0, rtol=0.1)


class Untraceable(torch.nn.Module):
    def forward(self, x):
        return x + (1 if torch.jit.is_tracing() else 2)


class Unconvertible(torch.nn.Module):
    def forward(self, x):
        return torch.special.bessel_j0(x)


@pytest.mark.parametrize("layer", [Untraceable(), Unconvertible()], ids=lambda x: type(x).__name__)
def test_a_layer_without_a_true_graph_stays_in_pytorch(layer):
    part, x = CompiledPart(layer, "float32"), torch.ones(2, 3)
    before = root_logger_state()
    assert all(part(x).equal(layer(x)) for _ in range(3))
    assert graphs_of(part) == [None] and root_logger_state() == before


def test_only_a_few_shapes_get_a_graph():
    part = CompiledPart(torch.nn.ReLU(), "float32")
    for length in [*range(1, 9)] * 2:
        assert part(-torch.ones(length)).equal(torch.zeros(length))
    assert len(graphs_of(part)) == compiled.MAX_SHAPES


def test_large_shapes_get_fewer_graphs():
    part = CompiledPart(torch.nn.ReLU(), "float32")
    for length in [2_000_000, 1_000_000, 5] * 2:
        part(torch.ones(length))
    assert [shapes[0].numel() for shapes in part._graphs] == [2_000_000, 5]
