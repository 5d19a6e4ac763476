"""`denet bench`: our models and Detectron2's, timed in one run."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..benchmark import subjects
from ..benchmark.measures import peak_megabytes, times_ms
from ..checkpoint import ModelInfo, load_detector, read_info
from ..config import default_config, finds_objects_alone
from ..errors import UserError
from ..inference import Predictor
from ..inference.exported import RUNTIMES
from .plan import base_config, is_model_file

logger = logging.getLogger(__name__)

DEFAULT_MODELS = ("denet34_plus", "denet34_skip")
DEFAULT_BATCHES = (1, 8, 32)
# A default batch is left out if one call would take longer, as a CPU's do on the stock models.
LONGEST_CALL_MS = 4000


def _our_subjects(name: str, device: str, seconds: float) -> Iterable[subjects.Subject]:
    if Path(name).suffix.lower() in RUNTIMES:
        return subjects.ours(name, Predictor(name), None, seconds)
    trained = is_model_file(name)
    info = read_info(name) if trained else ModelInfo(base_config(name), [])
    info.cfg.MODEL.DEVICE = device
    model = load_detector(info).eval() if trained else subjects.untrained(info)
    if not finds_objects_alone(info.cfg):
        return [subjects.on_stored_proposals(name, info.cfg, model)]
    return subjects.ours(name, Predictor.from_model(model, info), model, seconds)


def _rows(
    subject: subjects.Subject, batches: Sequence[int], seconds: float
) -> Iterator[dict[str, Any]]:
    logger.info(f"Timing {subject.name} at {subject.size[0]}×{subject.size[1]}.")
    per_image = 0.0
    for batch in batches or DEFAULT_BATCHES:
        if not batches and batch * per_image > LONGEST_CALL_MS:
            continue
        call = subject.call_for(batch)
        low, median, high = np.percentile(times_ms(call, subject.device, seconds), [25, 50, 75])
        # A CUDA graph and an exported model hold their memory where PyTorch does not count it.
        peak = (
            peak_megabytes(subject.counted_call_for(batch), subject.device)
            if subject.counted_call_for
            else None
        )
        per_image = median / batch
        yield {
            "model": subject.name,
            "input": "{}×{}".format(*subject.size),
            "precision": subject.precision,
            "batch": batch,
            "median_ms": median,
            "spread_ms": high - low,
            "images_per_s": 1000 / per_image,
            "peak_mb": peak,
            **subject.facts,
        }


@torch.no_grad()
def benchmark(
    models: Sequence[str] = (),
    batches: Sequence[int] = (),
    device: str | None = None,
    seconds: float = 2,
    peers: bool = True,
) -> list[dict[str, Any]]:
    """A row for each model and batch. `speedup` is against Faster R-CNN at its usual size."""
    if min(batches, default=1) < 1:
        raise UserError("--batch must be at least 1.")
    device = device or default_config().MODEL.DEVICE
    torch.backends.cudnn.benchmark = True
    rows: list[dict[str, Any]] = []
    sizes = [subjects.USUAL_SIZE]
    for name in models or DEFAULT_MODELS:
        for subject in _our_subjects(name, device, seconds):
            rows += _rows(subject, batches, seconds)
            sizes.append(subject.size)
    first_peer = len(rows)
    for name in subjects.PEERS if peers else ():
        for size in dict.fromkeys(sizes):
            rows += _rows(subjects.peer(name, size, device), batches, seconds)
    if peers:
        reference = rows[first_peer]
        rates = {
            row["batch"]: row["images_per_s"]
            for row in rows[first_peer:]
            if (row["model"], row["input"]) == (reference["model"], reference["input"])
        }
        for row in rows:
            row["speedup"] = (
                row["images_per_s"] / rates[row["batch"]] if row["batch"] in rates else None
            )
    return rows
