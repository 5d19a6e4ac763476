"""`denet train`: from a dataset to a model file and its report."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from detectron2.engine import HookBase
from detectron2.utils import comm
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter

from ..checkpoint import MODEL_FILE, CheckpointStore, read_info
from ..config import training_size
from ..data import Dataset, load_dataset
from ..data.datasets import register_split, summarize
from ..data.fingerprints import were_trained_on
from ..engine import Trainer
from ..engine.hooks import Evaluate
from ..engine.schedule import TimeLimit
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


def _protect_other_files(data: Sequence[Path], out: Path) -> None:
    if out.resolve() in {(path if path.is_dir() else path.parent).resolve() for path in data}:
        raise UserError(f"--out {out} is the dataset's own folder. Give another one.")
    is_a_run = RunRecord.load(out) is not None
    files = OutputFolder(out, "train", recognise=lambda _: is_a_run)
    files.check(RUN_FILE, METRICS_FILE, REPORT_FILE)


def _load_in_turn(data: Sequence[Path], options: TrainingOptions, legacy: bool = False) -> Dataset:
    """One process on each machine checks the images, and the others find them checked."""
    load = partial(load_dataset, data, skip_broken=options.skip_broken, legacy=legacy)
    first = load() if comm.get_local_rank() == 0 else None
    comm.synchronize()
    return first or load()


class _Report(HookBase):
    """Writes the report, and deletes the checkpoints that a finished run does not need."""

    def __init__(self, record: RunRecord, validator: KeepBestModel, title: str) -> None:
        self.record, self.validator, self.title = record, validator, title

    def after_train(self) -> None:
        trainer, out, options = self.trainer, self.trainer.store.folder, self.record.options
        if self.validator.best is None:
            raise UserError(
                f"--minutes {options.minutes:g} leaves no time to train: getting ready took "
                f"{trainer.seconds:.0f} s, and finishing takes some more."
            )
        facts = {
            "Model": Path(str(options.model)).name,
            "Input": f"{training_size(trainer.cfg)} px",
            "Training images": f"{trainer.epoch_images:,}",
            "Validation images": f"{len(self.validator.records):,}",
            "Epochs": f"{trainer.epoch:.1f}",
            "Time": f"{trainer.seconds / 60:.1f} min on {trainer.model.device.type.upper()}",
        }
        predictor, best = Predictor(out, trainer.cfg.MODEL.DEVICE), self.validator.best
        write_report(out / REPORT_FILE, self.title, facts, predictor, best, read_history(out))
        trainer.store.prune(0)


def train(
    data: Path | Sequence[Path],
    out: Path,
    options: TrainingOptions,
    resume: bool = False,
    started: float | None = None,
    hooks: Sequence[HookBase] = (),
) -> Scores | None:
    """Train into `out`. The first process returns the best model's validation scores.

    Args:
        started: The `time.time()` from which `options.minutes` count; by default, now.
        hooks: More hooks for the first process.
    """
    started, store, began_with = started or time.time(), CheckpointStore(out), None
    _protect_other_files(data := [data] if isinstance(data, Path) else data, out)
    store.check(resume)
    if store.checkpoints():
        record, recorded = RunRecord.load(out), store.recorded_config()
        if record is None or recorded is None:
            raise UserError(f"`denet train` did not start the run in {out}. Give another --out.")
        began_with = recorded, record.options
        record = replace(record, options=options.continuing(record.options, out))
        # A run that release 0.4 began keeps the images and classes that it read.
        dataset = _load_in_turn(data, record.options, legacy := record.digest is None)
        training, validation = record.splits(dataset)
        known = read_info(out).trained_on if legacy and (out / MODEL_FILE).exists() else None
        if known and (len(known) > len(training) or not all(were_trained_on(training, known))):
            raise UserError(f"The run in {out} trained on other images. Give another --out.")
    else:
        record, (training, validation) = RunRecord.begin(
            options, dataset := _load_in_turn(data, options)
        )
    cfg = plan(record.options, training, dataset.classes, out, began_with)
    for warning in summarize(dataset, training_size(cfg), cfg.INPUT.SCALE)["warnings"]:
        logger.warning(warning)
    register_split(TRAINING_SPLIT, training, dataset.classes)
    cfg.DATASETS.TRAIN = (TRAINING_SPLIT,)
    validator = KeepBestModel(validation)
    report = _Report(record, validator, ", ".join(path.resolve().name for path in data))

    class ValidatingTrainer(Trainer):
        def build_hooks(self) -> list[HookBase]:
            shared = [validator if type(h) is Evaluate else h for h in super().build_hooks()]
            return shared + ([*hooks, report] if comm.is_main_process() else [])

        def build_writers(self) -> list[EventWriter]:
            report.record.save(out)  # first, as it shows whose the other files are
            if not self.steps_done:
                (out / METRICS_FILE).unlink(missing_ok=True)
            return [JSONWriter(str(out / METRICS_FILE)), TensorboardXWriter(str(out))]

    minutes = record.options.minutes
    trainer = ValidatingTrainer(cfg, TimeLimit(60 * minutes, started) if minutes else None)
    trainer.resume_or_load(resume)
    trainer.train()
    return validator.best
