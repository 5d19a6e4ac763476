"""Time, memory and arithmetic of a call."""

import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

Call = Callable[[], Any]
LEAST_CALLS, MOST_CALLS = 3, 500


def times_ms(call: Call, device: torch.device, seconds: float) -> np.ndarray:
    """The times of calls after a first one, for about `seconds`."""
    times: list[float] = []
    while len(times) <= LEAST_CALLS or (sum(times[1:]) < seconds and len(times) < MOST_CALLS):
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return 1000 * np.array(times[1:])


def peak_megabytes(call: Call, device: torch.device) -> float:
    """The most that the call's tensors take at once, beyond what was there before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    with torch.autograd.profiler.profile(use_kineto=True, profile_memory=True) as profile:
        call()
    assert profile and profile.kineto_results
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events), default=0) / 1e6


def percent_outside_layers(call: Call, layers: list[torch.nn.Module], seconds: float) -> float:
    """The share of a call on the CPU that is spent outside these layers."""
    marks: list[float] = []
    hooks = [
        register(lambda *_: marks.append(time.perf_counter()))
        for layer in layers
        for register in (layer.register_forward_pre_hook, layer.register_forward_hook)
    ]
    shares = []

    def measured() -> None:
        marks.clear()
        start = time.perf_counter()
        call()
        shares.append(1 - np.diff(marks)[::2].sum() / (time.perf_counter() - start))

    times_ms(measured, torch.device("cpu"), seconds)
    for hook in hooks:
        hook.remove()
    return 100 * float(np.median(shares))


def gigaflops(call: Call) -> float:
    """Of convolutions and FC layers, with a multiply-add counted as two."""
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops() / 1e9
