"""`denet compare`: several models trained alike, then scored and timed."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..data import load_dataset, read_image
from ..data.splits import split_to_score, training_and_validation
from ..errors import UserError
from ..files import write_atomically
from ..inference import Predictor
from ..reports.history import read_history, series
from ..reports.page import REPORT_FILE
from ..reports.plots import line_chart
from .evaluation import evaluate
from .options import TrainingOptions
from .plan import base_config, settle

TIMED_IMAGES = 30
COLUMNS = ("model", "minutes", "epochs", "AP", "AP50", "AP75", "ms per image")


def _entry(spec: str, shared: TrainingOptions) -> TrainingOptions:
    """The options for NAME, or NAME:MINUTES."""
    model, _, minutes = spec.partition(":")
    base_config(model)  # a typing mistake must not wait for the models before it
    if not minutes and shared.epochs:
        return replace(shared, model=model)
    try:
        length = float(minutes)
    except ValueError:
        raise UserError(f"Write {spec} as NAME:MINUTES, or give --epochs.") from None
    return replace(shared, model=model, minutes=length, epochs=None)


def _train(data: Path, folder: Path, options: TrainingOptions) -> None:
    """In a process of its own, so that each model pays for its start as it would alone."""
    if TrainingOptions.load(folder) not in (None, options):
        raise UserError(f"{folder} holds a run with other options. Give another --out.")
    if not (folder / REPORT_FILE).is_file():
        command = "-m", "denet_d2", "train", data, "--out", folder, "--resume", *options.arguments()
        if subprocess.run([sys.executable, *map(str, command)], stdout=2).returncode:
            raise UserError(f"Training {options.model} failed. The same command continues.")


def _milliseconds_per_image(folder: Path, files: list[str]) -> float:
    """The median time of `Predictor` on one decoded image."""
    predictor, times = Predictor(folder), []
    for file in [files[0], *files]:
        bgr = read_image(file)[..., ::-1].copy()
        start = time.perf_counter()
        predictor(bgr)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def compare(
    data: Path, out: Path, specs: Sequence[str], shared: TrainingOptions, split: str | None
) -> list[dict[str, Any]]:
    """A row of `COLUMNS` for each model. Finished runs in `out` are reused."""
    dataset = load_dataset(data)
    files = [record["file_name"] for record in split_to_score(dataset, split)[1][:TIMED_IMAGES]]
    training, _ = training_and_validation(dataset, shared.train_split, shared.val_split)
    entries = {spec: _entry(spec, settle(shared, training)) for spec in specs}
    rows, curves = [], {}
    for spec, options in entries.items():
        folder = out / Path(spec).name.replace(":", "-")
        _train(data, folder, options)
        history = read_history(folder)
        seconds, aps = series(history, "AP", "seconds")
        curves[spec] = [second / 60 for second in seconds], aps
        rows.append(
            {"model": spec, "minutes": seconds[-1] / 60, "epochs": history[-1]["epoch"]}
            | evaluate(folder, data, split)
            | {"ms per image": _milliseconds_per_image(folder, files)}
        )
    _write(out, rows, curves)
    return rows


def _write(out: Path, rows: list[dict[str, Any]], curves: dict[str, Any]) -> None:
    write_atomically(out / "comparison.json", json.dumps(rows, indent=2))
    cells = [[row[column] for column in COLUMNS] for row in rows]
    write_atomically(out / "comparison.md", tabulate(cells, COLUMNS, "pipe", floatfmt=".1f") + "\n")
    write_atomically(out / "training_time.svg", line_chart(curves, "minutes", "validation AP"))
    points = {row["model"]: ([row["ms per image"]], [row["AP"]]) for row in rows}
    chart = line_chart(points, "ms per image", f"AP on {rows[0]['split']}")
    write_atomically(out / "inference_time.svg", chart)
