"""Detectron2's own models, which ours are timed against."""

import copy
import multiprocessing
import os
import signal
import threading
import warnings
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from functools import cache, partial
from typing import Any

import torch

from ..config import load_config, named_configs
from ..data.labels import Record
from ..errors import UserError
from .measures import times_in_turns
from .subjects import Subject, record_of, size_of
from .untrained import busy_model

NAMES = ("faster_rcnn_r50_800", "retinanet_r50_800")
LAYOUTS = {"": torch.contiguous_format, ", channels last": torch.channels_last}


def _build(name: str, size: tuple[int, int], device: str) -> tuple[Any, Record]:
    record = record_of(size)
    return busy_model(load_config(named_configs()[name], ["MODEL.DEVICE", device]), record), record


def tuned(name: str, size: tuple[int, int], device: str) -> Subject:
    """In whichever memory format and precision is fastest at batch 1."""
    model, record = _build(name, size, device)

    def run(variant: Any, half: bool, batch: int) -> Any:
        with torch.autocast(variant.device.type, enabled=half):
            return variant([record] * batch)

    settings = {
        ("float16" if half else "float32") + label: partial(
            run, copy.deepcopy(model).to(memory_format=layout), half
        )
        for half in {False, model.device.type == "cuda"}
        for label, layout in LAYOUTS.items()
    }
    times = times_in_turns([partial(call, 1) for call in settings.values()], model.device, 0, 2)
    _, best = min(zip(map(min, times), settings, strict=True))
    facts = size_of(model, partial(model, [record]))
    call_for = partial(partial, settings[best])
    return Subject(name.removesuffix("_800"), size, best, model.device, call_for, facts, call_for)


@cache
def _untouched(name: str, size: tuple[int, int], layout: str) -> tuple[Any, Record]:
    model, record = _build(name, size, "cpu")
    return model.to(memory_format=LAYOUTS[layout]), record


@torch.no_grad()
def _run_untouched(name: str, size: tuple[int, int], layout: str, batch: int) -> None:
    model, record = _untouched(name, size, layout)
    model([record] * batch)


def _start_child() -> None:
    def exit_with_parent() -> None:
        parent: Any = multiprocessing.parent_process()
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    warnings.simplefilter("ignore")  # the parent shows the same ones


def fresh_process() -> Executor:
    """Without the command's setting of the allocator, which cannot be undone."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_child)


def as_installed(name: str, size: tuple[int, int], process: Executor) -> list[Subject]:
    """On the CPU in a `fresh_process`: as Detectron2 alone runs it, and then in channels last."""

    def run(layout: str, batch: int) -> None:
        try:
            process.submit(_run_untouched, name, size, layout, batch).result()
        except BrokenExecutor:
            raise UserError(
                f"The process of {name} was killed, perhaps for lack of memory. Try a smaller "
                "--batch, or --no-peers."
            ) from None

    label = f"{name.removesuffix('_800')}, as installed"
    return [
        Subject(label, size, f"float32{layout}", torch.device("cpu"), partial(partial, run, layout))
        for layout in LAYOUTS
    ]
