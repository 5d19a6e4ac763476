"""Times the corner search and NMS.

    python benchmarks/search_op.py [corner_maps.npz]

CPU times are per image at batch 1, also as a share of ResNet-34 on one 512×512 image in the same
run. CUDA times are per batch of 8, replayed from a CUDA graph. Each is the mean over the inputs of
the median over repeats.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from denet_d2.ops import batched_nms, search_corners
from denet_d2.ops.tensor_nms import suppress_stepwise
from denet_d2.ops.tensor_search import search_all_pairs

IMAGES = 16
CUDA_BATCH = 8
CALLS_PER_GRAPH = 10


@dataclass(frozen=True)
class Mode:
    name: str
    max_boxes: int = 576
    max_corners: int = 1024
    threshold: float = 0.01
    peaks_only: bool = False
    min_cells: int = 2

    def search(self, maps: Tensor, sizes: Tensor | None = None) -> object:
        options = (self.max_boxes, self.max_corners, self.threshold, self.peaks_only)
        return search_corners(maps, *options, sizes, self.min_cells)

    def all_pairs(self, maps: Tensor, sizes: Tensor | None = None) -> object:
        log_threshold = math.log(self.threshold) if self.threshold else -math.inf
        options = (self.max_boxes, self.max_corners, log_threshold, self.peaks_only)
        return search_all_pairs(maps, *options, sizes, self.min_cells)


PAPER = Mode("paper")
WIDE = replace(PAPER, name="wide", max_boxes=2304)
PLUS = Mode("DeNet+", max_boxes=256, max_corners=64, threshold=0, peaks_only=True, min_cells=1)


@dataclass(frozen=True)
class Case:
    name: str
    op: Callable[..., object]
    tensor_version: Callable[..., object]
    inputs: tuple[Tensor, ...]


def search_case(mode: Mode, name: str, probabilities: Tensor) -> Case:
    count, _, height, width = probabilities.shape
    sizes = [2 + torch.randn(count, 8, height, width)] if mode is PLUS else []
    label = f"{mode.name}, {name}, {height}×{width}"
    return Case(label, mode.search, mode.all_pairs, (probabilities.log(), *sizes))


def nms_case(box_count: int) -> Case:
    # Clusters of near copies, as a detector gives.
    objects = (torch.rand(IMAGES, 20, 2, 2) * 512).sort(dim=2).values.flatten(2)
    owners = torch.randint(20, (box_count,))
    boxes = objects[:, owners] + 4 * torch.randn(IMAGES, box_count, 4)
    scores = torch.linspace(1, 0, box_count).repeat(IMAGES, 1)
    return Case(
        f"NMS, {box_count} boxes",
        partial(batched_nms, iou_threshold=0.5, max_kept=100),
        partial(suppress_stepwise, iou_threshold=0.5, max_kept=100),
        (boxes, scores, (owners % 3).repeat(IMAGES, 1)),
    )


def enlarged(maps: Tensor, size: int) -> Tensor:
    return F.interpolate(maps, size, mode="bilinear")


def cases(maps_path: Path | None) -> Iterator[Case]:
    torch.manual_seed(0)
    if maps_path is not None:
        with np.load(maps_path) as arrays:
            real = {name: torch.from_numpy(array).float() for name, array in arrays.items()}
        for name in ("sparse", "dense", "crowded"):
            yield search_case(PAPER, name, real[name])
        for name in ("sparse", "dense"):
            yield search_case(WIDE, f"{name} enlarged", enlarged(real[name], 128))
        yield search_case(PLUS, "dense", real["dense"])
    for mode, size in [(PAPER, 64), (WIDE, 128), (PLUS, 64)]:
        yield search_case(mode, "noise", torch.rand(IMAGES, 4, size, size))
        yield search_case(mode, "blobs", enlarged(torch.rand(IMAGES, 4, 12, 12), size) ** 8)
        yield search_case(mode, "saturated", torch.ones(IMAGES, 4, size, size))
    yield search_case(PAPER, "noise", torch.rand(CUDA_BATCH, 4, 512, 512))
    yield search_case(PAPER, "saturated", torch.ones(CUDA_BATCH, 4, 512, 512))
    yield nms_case(1000)
    yield nms_case(300)


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def batches(inputs: tuple[Tensor, ...], size: int) -> list[tuple[Tensor, ...]]:
    return list(zip(*(tensor.split(size) for tensor in inputs), strict=True))


def cpu_seconds(op: Callable[..., object], inputs: list[tuple[Tensor, ...]], repeats: int) -> float:
    return statistics.mean(median_seconds(partial(op, *batch), repeats) for batch in inputs)


def cuda_seconds(op: Callable[..., object], inputs: tuple[Tensor, ...]) -> float:
    """A graph of several calls keeps Python and the launches out of the time."""
    inputs = tuple(tensor.cuda() for tensor in inputs)
    op(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            op(*inputs)

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return median_seconds(replay, repeats=20) / CALLS_PER_GRAPH


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description="Times the corner search and NMS.")
    parser.add_argument("maps", nargs="?", type=Path, help="corner_maps.npz, for the real maps")
    maps_path = parser.parse_args().maps
    if maps_path is not None and not maps_path.is_file():
        parser.error(f"{maps_path} is not a file")

    resnet = torchvision.models.resnet34().eval()
    resnet_seconds = median_seconds(partial(resnet, torch.rand(1, 3, 512, 512)), repeats=9)
    print(f"ResNet-34 at 512×512 on {torch.get_num_threads()} threads: {resnet_seconds:.4f} s\n")

    header = ["Case", "CPU, ms", "Of ResNet-34", "CPU tensor version, ms"]
    if torch.cuda.is_available():
        header += [f"{torch.cuda.get_device_name()}, µs", "CUDA tensor version, µs"]
    print_row(*header)
    print_row("---", *["---:"] * (len(header) - 1))
    for case in cases(maps_path):
        images = batches(case.inputs, 1)
        seconds = cpu_seconds(case.op, images, repeats=7)
        tensor_seconds = cpu_seconds(case.tensor_version, images[:1], repeats=3)
        row = [f"{seconds * 1e3:.3f}", f"{seconds / resnet_seconds:.3%}"]
        row.append(f"{tensor_seconds * 1e3:.1f}")
        for op in (case.op, case.tensor_version) if torch.cuda.is_available() else ():
            times = [cuda_seconds(op, batch) for batch in batches(case.inputs, CUDA_BATCH)]
            row.append(f"{statistics.mean(times) * 1e6:.0f}")
        print_row(case.name, *row)


if __name__ == "__main__":
    main()
