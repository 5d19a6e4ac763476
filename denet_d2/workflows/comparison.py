"""`denet compare`: several models trained alike, then scored and timed."""

import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..config.queries import require_standalone
from ..data import Dataset, load_dataset, read_image
from ..data.splits import split_to_score, training_and_validation
from ..errors import UserError
from ..inference import Predictor
from ..reports.history import read_history, series
from ..reports.page import REPORT_FILE
from ..reports.plots import line_chart
from ..reports.results import Results, results_folder
from .evaluation import evaluate
from .options import TrainingOptions
from .plan import base_config, complete_options
from .results import UniqueStems
from .run_record import RunRecord

TIMED_IMAGES = 30
COLUMNS = ("model", "minutes", "epochs", "AP", "AP50", "AP75", "ms per image")


def _entry(spec: str, shared: TrainingOptions) -> TrainingOptions:
    """The options for NAME, or NAME:MINUTES."""
    model, _, minutes = spec.partition(":")
    require_standalone(base_config(model))  # a mistake must not wait for the models before it
    if not minutes and shared.epochs:
        return replace(shared, model=model)
    try:
        length = float(minutes)
    except ValueError:
        raise UserError(f"Write {spec} as NAME:MINUTES, or give --epochs.") from None
    return replace(shared, model=model, minutes=length, epochs=None)


def complete_for_all(
    shared: TrainingOptions, dataset: Dataset, split: str | None
) -> TrainingOptions:
    """The options of several runs that will be scored on `split`. All start from ImageNet."""
    split_to_score(dataset, split)  # a wrong name must not wait for the training
    training, _ = training_and_validation(dataset, shared.train_split, shared.val_split)
    return complete_options(replace(shared, cold=True), training)


def check_reusable(folder: Path, options: TrainingOptions, dataset: Dataset) -> None:
    """Refuse a folder whose run is not the one that these options would start now."""
    if (saved := RunRecord.load(folder)) is None:
        return
    if not saved.options.is_like(options):
        raise UserError(f"{folder} holds a run with other options. Give another --out.")
    if saved.digest != RunRecord.begin(options, dataset)[0].digest:
        raise UserError(
            f"{folder} holds a run from before the data, the labels or the config changed. "
            "Delete it, or give another --out."
        )


def train_apart(data: Path, folder: Path, options: TrainingOptions) -> None:
    """In a process of its own, so that each model pays for its start as it would alone."""
    if not (RunRecord.load(folder) and (folder / REPORT_FILE).is_file()):
        command = "-m", "denet_d2", "train", data, "--out", folder, "--resume", *options.arguments()
        if subprocess.run([sys.executable, *map(str, command)], stdout=2).returncode:
            raise UserError(f"Training {options.model} failed. The same command continues.")


def measure(predictor: Predictor, dataset: Dataset, split: str | None) -> dict[str, Any]:
    """The scores, and the median time on one decoded image."""
    scores, times = evaluate(predictor, dataset, split), []
    records = split_to_score(dataset, split)[1][:TIMED_IMAGES]
    for record in [records[0], *records]:
        bgr = read_image(record["file_name"])[..., ::-1].copy()
        start = time.perf_counter()
        predictor(bgr)
        times.append(time.perf_counter() - start)
    return scores | {"ms per image": 1000 * statistics.median(times[1:])}


def compare(
    data: Path, out: Path, specs: Sequence[str], shared: TrainingOptions, split: str | None
) -> Results:
    """A row for each model. Finished runs in `out` are reused."""
    files = results_folder(out, "compare", "comparison", "inference_time.svg", "training_time.svg")
    dataset = load_dataset(data)
    # One size for all, and one scale for all that take one.
    shared = replace(complete_for_all(shared, dataset, split), scale=shared.scale)
    training, _ = training_and_validation(dataset, shared.train_split, shared.val_split)
    entries = {spec: complete_options(_entry(spec, shared), training) for spec in specs}
    unique = UniqueStems()
    folders = {spec: out / unique(Path(spec).name.replace(":", "-")) for spec in entries}
    for spec, options in entries.items():
        check_reusable(folders[spec], options, dataset)
    rows, curves = [], {}
    for spec, options in entries.items():
        train_apart(data, folder := folders[spec], options)
        history = read_history(folder)
        seconds, aps = series(history, "AP", "seconds")
        curves[spec] = [second / 60 for second in seconds], aps
        row = {"model": spec, "minutes": seconds[-1] / 60, "epochs": history[-1]["epoch"]}
        rows.append(row | measure(Predictor(folder, threshold=0), dataset, split))
    results = Results(rows, COLUMNS)
    results.write_table(files, "comparison")
    results.write_plot(files, "inference_time.svg", "ms per image", "AP")
    files.write("training_time.svg", line_chart(curves, "minutes", "validation AP"))
    return results
