"""`denet train`: from a dataset to a model file and its report."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import JSONWriter

from ..checkpoint import MODEL_FILE, CheckpointStore, read_info
from ..checkpoint.store import CONFIG_FILE
from ..data import Dataset, load_dataset
from ..data.datasets import register_split, summarize
from ..data.fingerprints import fingerprint
from ..data.splits import training_and_validation
from ..engine import SaveCheckpoints, StopOnSignal, TimeLimit, Trainer, WriteMetrics
from ..errors import UserError
from ..evaluation.scoring import Scores
from ..inference import Predictor
from ..reports.history import METRICS_FILE, read_history
from ..reports.page import REPORT_FILE, write_report
from .options import RUN_FILE, TrainingOptions
from .plan import plan, settle
from .validation import KeepBestModel

logger = logging.getLogger(__name__)

TRAINING_SPLIT = "denet_train_command"


def _protect_other_files(data: Path, out: Path) -> None:
    if out.resolve() == (data if data.is_dir() else data.parent).resolve():
        raise UserError(f"--out {out} is the dataset's own folder. Give another one.")
    taken = [name for name in (CONFIG_FILE, METRICS_FILE, REPORT_FILE) if (out / name).exists()]
    if taken and not (out / RUN_FILE).exists():
        raise UserError(f"Training would replace {out / taken[0]}. Give another --out.")


def _load_in_turn(data: Path) -> Dataset:
    """One process on each machine checks the images, and the others find them checked."""
    first = load_dataset(data) if comm.get_local_rank() == 0 else None
    comm.synchronize()
    return first or load_dataset(data)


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
    dataset = dataset or _load_in_turn(data)
    store = CheckpointStore(out)
    with store.claim(resume, "--out"):
        continuing = resume and store.has_checkpoints()
        options = options.continuing(out) if continuing else options
        training, validation = training_and_validation(
            dataset, options.train_split, options.val_split
        )
        trained_on = frozenset(map(fingerprint, training))
        if continuing and (out / MODEL_FILE).exists() and read_info(out).trained_on != trained_on:
            raise UserError(
                f"The run in {out} trained on other images. Give another --out; to start from "
                f"its weights, add --model {out}."
            )
        options = settle(options, training)
        began_with = store.recorded_config() if continuing else None
        cfg = plan(options, training, len(dataset.classes), out, began_with)
        size = max(cfg.INPUT.MIN_SIZE_TRAIN)
        for warning in summarize(dataset, size)["warnings"]:
            logger.warning(warning)
        register_split(TRAINING_SPLIT, training, dataset.classes)
        cfg.DATASETS.TRAIN = (TRAINING_SPLIT,)

        limit = TimeLimit(60 * options.minutes, started) if options.minutes else None
        trainer = Trainer(cfg, limit)
        trainer.resume_or_load(resume)
        validator = KeepBestModel(validation, trained_on)
        saver = SaveCheckpoints(cfg.SOLVER.CHECKPOINT_PERIOD)
        trainer.register_hooks([StopOnSignal(), saver, validator])
        if not comm.is_main_process():
            trainer.train()
            return None
        options.save(out)
        store.record_config(cfg)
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
    return validator.best
