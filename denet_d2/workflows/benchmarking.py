"""`denet bench`: our models and Detectron2's, timed in one run."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checkpoint import ModelInfo, load_detector, read_info
from ..config import Family, default_config
from ..devices import check_device
from ..errors import UserError
from ..inference import Predictor
from ..inference.exported import RUNTIMES
from ..timing import peers, subjects
from ..timing.measures import peak_megabytes, times_in_turns
from .plan import base_config, is_model_file

logger = logging.getLogger(__name__)

DEFAULT_MODELS = ("denet34_plus", "denet34_skip")
DEFAULT_BATCHES = (1, 8, 32)
# A default batch is left out if one call would take longer, as a CPU's do on the stock models.
MAX_CALL_SECONDS = 4
Row = dict[str, Any]


def _our_subjects(name: str, device: str, seconds: float) -> Iterable[subjects.Subject]:
    if Path(name).suffix.lower() in RUNTIMES:
        return subjects.ours(name, Predictor(name, scale=0), None, seconds)
    trained = is_model_file(name)
    info = read_info(name) if trained else ModelInfo(base_config(name), [])
    info.cfg.MODEL.DEVICE, info.cfg.INPUT.SCALE = device, 0  # a model of tiles is timed on one
    model = load_detector(info).eval() if trained else subjects.untrained(info)
    if not Family(info.cfg).standalone:
        return [subjects.on_stored_proposals(name, info.cfg, model)]
    return subjects.ours(name, Predictor.from_model(model, info), model, seconds)


def _row(subject: subjects.Subject, batch: int, times: np.ndarray) -> Row:
    low, median, high = np.percentile(times, [25, 50, 75])
    # A CUDA graph and an exported model hold their memory where PyTorch does not count it.
    counted = subject.counted_call_for
    return {
        "model": subject.name,
        "input": "{}×{}".format(*subject.size),
        "precision": subject.precision,
        "batch": batch,
        "median_ms": median,
        "spread_ms": high - low,
        "images_per_s": 1000 * batch / median,
        "peak_mb": peak_megabytes(counted(batch), subject.device) if counted else None,
        **subject.facts,
    }


def _fits_gpu(subject: subjects.Subject, batch: int) -> bool:
    try:
        subject.call_for(batch)()
    except torch.cuda.OutOfMemoryError:
        logger.warning(f"{subject.name} is left out: the GPU has no room for a batch of {batch}.")
        return False
    return True


def _time(
    timed: list[subjects.Subject], batches: Sequence[int], device: torch.device, seconds: float
) -> list[list[Row]]:
    """Each subject's rows."""
    tables: list[list[Row]] = [[] for _ in timed]
    for batch in batches or DEFAULT_BATCHES:
        logger.info(f"Timing batches of {batch}.")
        chosen = [
            (subject, rows)
            for subject, rows in zip(timed, tables, strict=True)
            if batches or not rows or batch / rows[-1]["images_per_s"] <= MAX_CALL_SECONDS
            if subject.device.type != "cuda" or _fits_gpu(subject, batch)
        ]
        calls = [subject.call_for(batch) for subject, _ in chosen]
        measured = times_in_turns(calls, device, seconds)
        for (subject, rows), times in zip(chosen, measured, strict=True):
            rows.append(_row(subject, batch, times))
    return tables


@torch.no_grad()
def benchmark(
    models: Sequence[str] = (),
    batches: Sequence[int] = (),
    device: str | None = None,
    seconds: float = 2,
    with_peers: bool = True,
) -> list[Row]:
    """Time models, and return a row for each model, input size and batch size.

    Args:
        models: Names of configs, or paths of configs, model files or exports.
        batches: The batch sizes. By default, those of 1, 8 and 32 that are quick enough.
        device: By default, a GPU if there is one.
        seconds: About how long to time each row.
        with_peers: Whether to time Detectron2's models too, and give each row its `speedup` over
            Faster R-CNN at its usual size.
    """
    if min(batches, default=1) < 1:
        raise UserError("--batch must be at least 1.")
    device = device or default_config().MODEL.DEVICE
    place = check_device(device)
    torch.backends.cudnn.benchmark = True
    logger.info("Preparing the models.")
    timed = [s for name in models or DEFAULT_MODELS for s in _our_subjects(name, device, seconds)]
    reference = len(timed)
    if with_peers:
        sizes = dict.fromkeys([subjects.USUAL_SIZE, *(subject.size for subject in timed)])
        timed += [peers.tuned(name, size, device) for name in peers.NAMES for size in sizes]
    tables = _time(timed, batches, place, seconds)
    rows = [row for table in tables for row in table]
    if with_peers:
        rates = {row["batch"]: row["images_per_s"] for row in tables[reference]}
        for row in rows:
            rate = rates.get(row["batch"])
            row["speedup"] = rate and row["images_per_s"] / rate
    return rows
