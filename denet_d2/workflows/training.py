"""`denet train`: from a dataset to a model file and its report."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter

from ..checkpoint import MODEL_FILE, CheckpointStore, read_info
from ..checkpoint.store import CONFIG_FILE
from ..config import training_size
from ..data import Dataset, load_dataset
from ..data.datasets import register_split, summarize
from ..data.fingerprints import were_trained_on
from ..engine import SaveCheckpoints, StopOnSignal, TimeLimit, Trainer, WriteMetrics
from ..errors import UserError
from ..evaluation.scoring import Scores
from ..files import OutputFolder
from ..inference import Predictor
from ..reports.history import METRICS_FILE, read_history
from ..reports.page import REPORT_FILE, write_report
from .options import TrainingOptions
from .plan import plan
from .run_record import RUN_FILE, RunRecord
from .validation import KeepBestModel

logger = logging.getLogger(__name__)

TRAINING_SPLIT = "denet_train_command"


def _protect_other_files(data: Path, out: Path) -> None:
    if out.resolve() == (data if data.is_dir() else data.parent).resolve():
        raise UserError(f"--out {out} is the dataset's own folder. Give another one.")
    is_a_run = RunRecord.load(out) is not None
    files = OutputFolder(out, "train", recognise=lambda _: is_a_run)
    files.check(RUN_FILE, CONFIG_FILE, METRICS_FILE, REPORT_FILE)


def _load_in_turn(data: Path, legacy: bool) -> Dataset:
    """One process on each machine checks the images, and the others find them checked."""
    first = load_dataset(data, legacy=legacy) if comm.get_local_rank() == 0 else None
    comm.synchronize()
    return first or load_dataset(data, legacy=legacy)


def train(
    data: Path,
    out: Path,
    options: TrainingOptions,
    resume: bool = False,
    started: float | None = None,
    hooks: Sequence[HookBase] = (),
    dataset: Dataset | None = None,
) -> Scores | None:
    """Train into `out`. The first process returns the best model's validation scores.

    `options.minutes` count from `started`, a `time.time()`, or else from now. `dataset` is `data`,
    if it is already loaded.
    """
    started = started or time.time()
    _protect_other_files(data, out)
    store = CheckpointStore(out)
    store.check(resume, "--out")
    began_with = None
    if continuing := resume and store.has_checkpoints():
        record, recorded = RunRecord.load(out), store.recorded_config()
        if record is None or recorded is None:
            raise UserError(f"`denet train` did not start the run in {out}. Give another --out.")
        began_with = recorded, record.options
        record = replace(record, options=options.continuing(record.options, out))
        # A run that release 0.4 began keeps the images and classes that it read.
        legacy = record.digest is None
        dataset = dataset if dataset and not legacy else _load_in_turn(data, legacy)
        training, validation = record.splits(dataset)
        known = read_info(out).trained_on if legacy and (out / MODEL_FILE).exists() else None
        if known and (len(known) > len(training) or not all(were_trained_on(training, known))):
            raise UserError(f"The run in {out} trained on other images. Give another --out.")
    else:
        dataset = dataset or _load_in_turn(data, False)
        record, (training, validation) = RunRecord.begin(options, dataset)
    options = record.options
    cfg = plan(options, training, dataset.classes, out, began_with)
    size = training_size(cfg)
    for warning in summarize(dataset, size)["warnings"]:
        logger.warning(warning)
    register_split(TRAINING_SPLIT, training, dataset.classes)
    cfg.DATASETS.TRAIN = (TRAINING_SPLIT,)

    limit = TimeLimit(60 * options.minutes, started) if options.minutes else None
    trainer = Trainer(cfg, limit)
    trainer.resume_or_load(resume)
    with store.claim(resume, "--out"):
        validator = KeepBestModel(validation)
        saver = SaveCheckpoints(cfg.SOLVER.CHECKPOINT_PERIOD)
        trainer.register_hooks([StopOnSignal(), saver, validator])
        if not comm.is_main_process():
            trainer.train()
            return None
        record.save(out)
        store.record_config(trainer.cfg)
        if not continuing:
            (out / METRICS_FILE).unlink(missing_ok=True)
        trainer.register_hooks([WriteMetrics([JSONWriter(str(out / METRICS_FILE))]), *hooks])
        trainer.train()
        if validator.best is None:
            raise UserError(
                f"--minutes {options.minutes:g} leaves no time to train: getting ready took "
                f"{time.time() - started:.0f} s, and finishing takes some more."
            )
        facts = {
            "Model": Path(str(options.model)).name,
            "Input": f"{size} px",
            "Training images": f"{len(training):,}",
            "Validation images": f"{len(validator.records):,}",
            "Epochs": f"{trainer.epoch:.1f}",
            "Time": f"{trainer.seconds / 60:.1f} min on {trainer.model.device.type.upper()}",
        }
        predictor = Predictor(out / MODEL_FILE, cfg.MODEL.DEVICE)
        title = data.resolve().name
        write_report(out / REPORT_FILE, title, facts, predictor, validator.best, read_history(out))
        store.prune(0)
    return validator.best
