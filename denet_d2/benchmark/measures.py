"""Time, memory and arithmetic of a call."""

import re
import time
import warnings
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

Call = Callable[[], Any]
LEAST_CALLS, MOST_CALLS = 3, 500
_LAYERS = re.compile(r"conv|linear|mm$")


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


def _profile(call: Call, memory: bool) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with torch.autograd.profiler.profile(use_kineto=True, profile_memory=memory) as profile:
            call()
    return profile


def peak_megabytes(call: Call, device: torch.device) -> float:
    """The most that the call's tensors take at once, beyond what was there before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    events = [e for e in _profile(call, True).kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events), default=0) / 1e6


def percent_outside_layers(call: Call) -> float:
    """The share of a call on the CPU that is spent outside convolutions and FC layers."""

    def labelled() -> None:
        with torch.autograd.profiler.record_function("whole"):
            call()

    shares = []
    for _ in range(LEAST_CALLS):
        events = _profile(labelled, False).key_averages()
        inside = sum(event.self_cpu_time_total for event in events if _LAYERS.search(event.key))
        shares.append(1 - inside / sum(event.self_cpu_time_total for event in events))
    return 100 * float(np.median(shares))


def gigaflops(call: Call) -> float:
    """Of convolutions and FC layers, with a multiply-add counted as two."""
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops() / 1e9
