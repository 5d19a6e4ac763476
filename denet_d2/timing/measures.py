"""Time, memory and arithmetic of a call."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

Call = Callable[[], Any]
ROUNDS, MAX_CALLS_PER_ROUND = 5, 100


def _repeat(call: Call, device: torch.device, seconds: float) -> list[float]:
    times: list[float] = []
    while not times or (sum(times) < seconds and len(times) < MAX_CALLS_PER_ROUND):
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    # At first, the threads of the runtime that ran before may still spin on the cores.
    return times[len(times) // 2 :]


def times_in_turns(
    calls: Sequence[Call], device: torch.device, seconds: float, rounds: int = ROUNDS
) -> list[np.ndarray]:
    """Each call's times in ms after a first one, for about `seconds`.

    They take turns, so that a machine's changing load falls on all alike.
    """
    for call in calls:
        _repeat(call, device, 0)
    turns = [[_repeat(call, device, seconds / rounds) for call in calls] for _ in range(rounds)]
    return [1000 * np.concatenate(times) for times in zip(*turns, strict=True)]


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
    shares = []

    def timed(forward: Callable[..., Any], *inputs: Any) -> Any:
        marks.append(time.perf_counter())
        output = forward(*inputs)
        marks.append(time.perf_counter())
        return output

    def measured() -> None:
        marks.clear()
        start = time.perf_counter()
        call()
        shares.append(1 - np.diff(marks)[::2].sum() / (time.perf_counter() - start))

    # Hooks would slow every call of a layer, and so add to what is measured.
    for layer in layers:
        vars(layer)["forward"] = partial(timed, layer.forward)
    times_in_turns([measured], torch.device("cpu"), seconds)
    for layer in layers:
        del layer.forward
    return 100 * float(np.median(shares))


def gigaflops(call: Call) -> float:
    """Of convolutions and FC layers, with a multiply-add counted as two."""
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops() / 1e9
