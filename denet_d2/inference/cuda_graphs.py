"""`DeNet.detect` as one CUDA graph for each shape of batch, from uint8 pixels to final boxes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from ..modeling.structures import Detections

Detect = Callable[[Tensor, Tensor], Detections]
WARM_UP_CALLS = 2


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    sizes: Tensor
    detections: Detections


@contextmanager
def _tuning_cudnn() -> Iterator[None]:
    """Search for the fastest kernels. `cudnn.flags` would reset the user's other settings."""
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark
    cudnn.benchmark = before or not cudnn.deterministic  # the winner varies from run to run
    try:
        yield
    finally:
        cudnn.benchmark = before


class CudaGraphs:
    """Records `detect` for each shape of batch, and replays it. Threads may share `start`.

    Args:
        detect: From a batch of uint8 pixels and B×2 widths and heights to detections. It must have
            static shapes and never wait for the device.
        device: A CUDA device.
    """

    def __init__(self, detect: Detect, device: torch.device) -> None:
        self.detect, self.device = detect, device
        self._uploads, self._recorder = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._lock = threading.Lock()  # every caller goes through the same buffers
        # The graphs can share memory, because results are copied out before the next replay.
        self._pool = torch.cuda.graph_pool_handle()
        self._recordings: dict[torch.Size, _Recording] = {}

    # Buffers made in inference mode could be written to only in that mode.
    @torch.inference_mode(False)
    @torch.no_grad()
    def _record(self, pixels: Tensor, sizes: Tensor) -> _Recording:
        pixels, sizes = pixels.clone(), sizes.clone()
        # Libraries choose their kernels and allocate in the first calls, which a graph forbids.
        self._recorder.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._recorder):
            for _ in range(WARM_UP_CALLS):
                self.detect(pixels, sizes)
        # Recording begins by waiting for the device.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._recorder, capture_error_mode="thread_local"):
            detections = self.detect(pixels, sizes)
        return _Recording(graph, pixels, sizes, detections)

    def replay(self, pixels: Tensor, sizes: Tensor) -> Detections:
        """From the device to the device. The next replay overwrites the result."""
        if pixels.shape not in self._recordings:
            with torch.cuda.device(self.device), _tuning_cudnn():
                self._recordings[pixels.shape] = self._record(pixels, sizes)
        recording = self._recordings[pixels.shape]
        recording.pixels.copy_(pixels)
        recording.sizes.copy_(sizes)
        recording.graph.replay()
        return recording.detections

    def start(self, pixels: Tensor, sizes: Tensor) -> Callable[[], Detections]:
        """Queue a batch from the host, and return the function that waits for it on the host."""
        with self._lock, torch.cuda.device(self.device):
            stream = torch.cuda.current_stream()
            # On a stream of its own, the upload overlaps the batch before.
            with torch.cuda.stream(self._uploads):
                inputs = [tensor.to(self.device, non_blocking=True) for tensor in (pixels, sizes)]
            stream.wait_stream(self._uploads)
            for tensor in inputs:
                tensor.record_stream(stream)
            results = self.replay(*inputs)
            detections = Detections(*(part.to("cpu", non_blocking=True) for part in results))
            done = stream.record_event()

        def wait() -> Detections:
            done.synchronize()
            return detections

        return wait
