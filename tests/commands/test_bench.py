"""What `denet bench` reports, apart from the times themselves."""

import json
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from denet_d2.config import CONFIGS
from denet_d2.timing import measures, peers, subjects
from denet_d2.workflows import benchmarking


def test_bench_gives_untrained_models_full_work_and_times_the_peers(
    denet, run, tmp_path, monkeypatch
):
    monkeypatch.setattr(subjects, "USUAL_SIZE", (64, 96))
    monkeypatch.setattr(peers, "NAMES", ("retinanet_r18",))
    config = tmp_path / "small.yaml"
    config.write_text(f"_BASE_: {CONFIGS}/denet34_skip_coco.yaml\nINPUT: {{MAX_SIZE_TEST: 96}}")
    status, output, _ = denet(
        "bench", config, run, "--batch", 1, "--batch", 2, "--seconds", 0, "--json"
    )
    rows = [row for row in json.loads(output) if "on the device" not in row["model"]]
    rows = [row for row in rows if (row["model"], row["input"]) != (str(run), "64×96")]
    assert status == 0
    assert [row["input"] for row in rows] == ["96×96"] * 4 + ["64×96"] * 2 + ["96×96"] * 2
    assert [row["batch"] for row in rows] == [1, 2] * 4 and rows[4]["speedup"] == 1
    assert rows[0]["rois"] == 576 and len(rows[0]["stages_ms"]) == 4
    assert rows[0]["parameters_m"] == pytest.approx(33, abs=0.6)
    assert "estimate corners" in denet("bench", run, "--batch", 1, "--seconds", 0, "--no-peers")[1]


def test_bench_also_times_the_peers_photo_where_that_saves_work(denet, tmp_path):
    config = tmp_path / "small.yaml"
    config.write_text(f"_BASE_: {CONFIGS}/denet18_plus_coco.yaml\nINPUT: {{MAX_SIZE_TEST: 128}}")
    options = "--batch", 1, "--seconds", 0, "--no-peers", "--device", "cpu", "--json"
    square, photo = json.loads(denet("bench", config, *options)[1])
    assert (square["input"], photo["input"]) == ("128×128", "96×128")
    assert photo["gflops"] < square["gflops"]


def test_calls_take_turns_after_an_untimed_first_one():
    order = []
    calls = [lambda: order.append("a"), lambda: order.append("b")]
    times = measures.times_in_turns(calls, torch.device("cpu"), 0, rounds=3)
    assert "".join(order) == "abababab" and [*map(len, times)] == [3, 3]


def test_a_batch_that_does_not_fit_loses_only_its_row(monkeypatch):
    def run(batch):
        if batch > 8:
            raise torch.cuda.OutOfMemoryError

    small = subjects.Subject("small", (1, 1), "", torch.device("cuda"), partial(partial, run))
    monkeypatch.setattr(benchmarking, "_our_subjects", lambda *_: [small])
    rows = benchmarking.benchmark(["small"], [1, 32, 8], seconds=0, with_peers=False)
    assert [row["batch"] for row in rows] == [1, 8]


def test_memory_and_arithmetic_are_counted():
    left, right = torch.ones(1000, 10), torch.ones(10, 1000)
    assert measures.gigaflops(lambda: left @ right) == 0.02
    peak = measures.peak_megabytes(lambda: [(left @ right).sum() for _ in range(3)], left.device)
    assert peak == pytest.approx(4, abs=0.1)


def test_bench_times_the_models_on_stored_proposals(denet, tmp_path):
    configs = [tmp_path / f"{name}_r18_coco.yaml" for name in ("rcnn", "fast_rcnn")]
    for config in configs:
        small = "INPUT: {MAX_SIZE_TEST: 64}\nDATASETS: {PRECOMPUTED_PROPOSAL_TOPK_TEST: 4}"
        config.write_text(f"_BASE_: {CONFIGS}/baselines/{config.name}\n{small}")
    output = denet("bench", *configs, "--batch", 1, "--seconds", 0, "--no-peers", "--json")[1]
    rcnn, fast = json.loads(output)
    # ResNet-18 takes 1.81 G multiply-adds at 224 pixels.
    assert rcnn["gflops"] == pytest.approx(4 * 2 * 1.81 * (128 / 224) ** 2, rel=0.01)
    assert 0 < fast["gflops"] < rcnn["gflops"] / 4


def test_the_share_outside_the_layers(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(measures, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    class Takes(torch.nn.Linear):
        def forward(self, x):
            clock[0] += self.in_features

    layers = [Takes(3, 1), Takes(4, 1)]
    model = torch.nn.Sequential(Takes(1, 1), layers[0], Takes(2, 1), layers[1])
    assert measures.percent_outside_layers(lambda: model(0), layers, 0) == pytest.approx(30)
    assert not any("forward" in vars(layer) for layer in layers)
