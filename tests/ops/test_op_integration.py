"""The ops under the dispatcher, the compiler, export, and CUDA's streams and graphs."""

import math

import pytest
import torch

from denet_d2.ops import batched_nms, search_corners


class SearchThenSuppress(torch.nn.Module):
    def forward(self, maps):
        log_probs, log_sizes = maps.split([4, 8], dim=1)
        cells, scores, counts = search_corners(log_probs, 30, 8, 0, True, log_sizes)
        return cells, scores, counts, *batched_nms(cells.float(), scores, cells[..., 0] % 2, 0.3, 5)


def random_maps(seed, batch_size=2):
    return torch.randn(batch_size, 12, 10, 14, generator=torch.Generator().manual_seed(seed))


def assert_matches_eager(results, maps):
    expected = SearchThenSuppress()(maps.cpu())
    assert (expected[2] > 5).all()
    torch.testing.assert_close(tuple(results), expected, check_device=False)


@pytest.mark.parametrize("with_sizes", [False, True])
def test_opcheck_search(device, with_sizes):
    log_probs, log_sizes = random_maps(0).to(device).split([4, 8], dim=1)
    arguments = (log_probs, 30, 8, -math.inf, True, log_sizes if with_sizes else None, 2)
    torch.library.opcheck(torch.ops.denet_d2.search_corners.default, arguments)


def test_opcheck_nms(device):
    boxes = random_maps(0)[:, 0, :, :4].sort().values.to(device)
    arguments = (boxes, boxes.new_ones(2, 10), boxes.new_ones(2, 10).long(), 0.5, 12)
    torch.library.opcheck(torch.ops.denet_d2.batched_nms.default, arguments)


def test_direct_calls_are_checked_too(device):
    maps = torch.zeros(1, 4, 5, 5, device=device)
    with pytest.raises(RuntimeError, match="log_sizes must be"):
        torch.ops.denet_d2.search_corners(maps, 5, 5, 0.0, False, maps, 2)
    with pytest.raises(RuntimeError, match="max_boxes must be"):
        torch.ops.denet_d2.search_corners(maps, 0, 5, 0.0, False, None, 2)
    with pytest.raises(RuntimeError, match="boxes must be"):
        torch.ops.denet_d2.batched_nms(maps[0], maps[0, 0], maps[0, 0].long(), 0.5, 5)


def test_compile_keeps_the_kernels_in_one_graph(device):
    targets = []

    def backend(graph, example_inputs):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    maps = random_maps(0).to(device)
    compiled = torch.compile(SearchThenSuppress(), backend=backend, fullgraph=True)
    assert_matches_eager(compiled(maps), maps)
    assert {"denet_d2.search_corners", "denet_d2.batched_nms"} <= set(targets)


def test_export_records_only_standard_operators_for_any_batch_size():
    any_batch = ({0: torch.export.Dim("batch", max=64)},)
    program = torch.export.export(
        SearchThenSuppress(), (random_maps(0),), dynamic_shapes=any_batch, strict=False
    )
    assert not any("denet_d2" in str(node.target) for node in program.graph.nodes)
    maps = random_maps(1, batch_size=3)
    assert_matches_eager(program.module()(maps), maps)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_tracing_records_only_standard_operators():
    traced = torch.jit.trace(SearchThenSuppress(), random_maps(0), check_trace=False)
    assert "denet_d2::" not in str(traced.graph)
    assert_matches_eager(traced(random_maps(1)), random_maps(1))


def test_a_device_without_kernels_gets_the_same_static_shapes():
    maps = random_maps(0)
    expected = [(result.shape, result.dtype) for result in SearchThenSuppress()(maps)]
    on_meta = SearchThenSuppress()(maps.to("meta"))
    assert [(result.shape, result.dtype) for result in on_meta] == expected


def test_cuda_graph_replays_on_new_input(cuda):
    # Capture runs on a side stream, and fails on any host synchronisation.
    maps, graph = random_maps(0).to(cuda), torch.cuda.CUDAGraph()
    SearchThenSuppress()(maps)
    with torch.cuda.graph(graph):
        results = SearchThenSuppress()(maps)
    for seed in (1, 2):
        maps.copy_(random_maps(seed))
        graph.replay()
        assert_matches_eager(results, maps)


def test_cuda_device_other_than_the_current_one(cuda):
    if torch.cuda.device_count() < 2:
        pytest.skip("only one CUDA device")
    maps = random_maps(0).to("cuda:1")
    assert_matches_eager(SearchThenSuppress()(maps), maps)
