"""Detectron2's own models, which ours are timed against."""

import copy
from functools import partial
from typing import Any

import torch

from ..config import load_config, named_configs
from ..devices import fast_dtype
from .measures import times_in_turns
from .subjects import Subject, record_of, size_of
from .untrained import busy_model

NAMES = ("faster_rcnn_r50_800", "retinanet_r50_800")
LAYOUTS = {"": torch.contiguous_format, ", channels last": torch.channels_last}


def tuned(name: str, size: tuple[int, int], device: str) -> Subject:
    """In whichever memory format and precision is fastest at batch 1."""
    record = record_of(size)
    model = busy_model(load_config(named_configs()[name], ["MODEL.DEVICE", device]), record)

    def run(variant: Any, half: bool, batch: int) -> Any:
        with torch.autocast(variant.device.type, enabled=half):
            return variant([record] * batch)

    narrow = torch.float16 if model.device.type == "cuda" else fast_dtype(model.device)
    settings = {
        str(dtype).removeprefix("torch.") + label: partial(
            run, copy.deepcopy(model).to(memory_format=layout), dtype != torch.float32
        )
        for dtype in {torch.float32, narrow}
        for label, layout in LAYOUTS.items()
    }
    times = times_in_turns([partial(call, 1) for call in settings.values()], model.device, 0, 2)
    _, best = min(zip(map(min, times), settings, strict=True))
    facts = size_of(model, partial(model, [record]))
    call_for = partial(partial, settings[best])
    return Subject(name.removesuffix("_800"), size, best, model.device, call_for, facts, call_for)
