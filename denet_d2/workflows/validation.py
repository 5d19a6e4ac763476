"""Validation during `denet train`, which keeps the best model and the time to finish."""

import logging
import math
import time
from pathlib import Path
from typing import Any

from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoint import MODEL_FILE, ModelInfo, load_detector
from ..data.labels import Record
from ..data.loaders import InferenceBatches
from ..data.splits import fixed_order
from ..evaluation.matching import best_threshold
from ..evaluation.scoring import Scores, score_model
from ..inference.detectors import Detector, fast_detector
from ..inference.tiles import with_tiles

logger = logging.getLogger(__name__)

MAX_IMAGES, MIN_IMAGES, MIN_TILED_IMAGES = 1000, 16, 2
MAX_ROUNDS, TIMED_ROUNDS = 10, 4
# All rounds together may take this share of a run.
TIME_SHARE = 0.06
# On n images, the AP gap between two checkpoints of a run varies by about 3.7 / √n (a bootstrap on
# BCCD). A gap within twice that is chance.
NOISE = 7.5


class KeepBestModel(HookBase):
    """Validates at even steps of the run's progress, and saves each model that sets a record.

    `best` holds the saved model's scores, in the first process.
    """

    def __init__(self, records: list[Record]) -> None:
        # Images with boxes lead, so that no sample of them is without.
        ordered = fixed_order(records)
        first = next(record for record in ordered if record["annotations"])
        self.records = [first, *(record for record in ordered if record is not first)]
        self.best: Scores | None = None

    def before_train(self) -> None:
        trainer, available = self.trainer, len(self.records)
        self.path = Path(trainer.cfg.OUTPUT_DIR, MODEL_FILE)
        self.records = self.records[:MAX_IMAGES]
        self._round: int | None = None
        trained = trainer.max_iter * trainer.cfg.SOLVER.IMS_PER_BATCH
        affordable = min(max(int(TIME_SHARE * trained / len(self.records)), 2), MAX_ROUNDS)
        self._rounds = TIMED_ROUNDS if trainer.time_limit else affordable
        if comm.is_main_process():
            if trainer.time_limit:
                self._fit_into_time_limit()
            if len(self.records) < available:
                logger.info(f"To save time, validation uses {len(self.records)} of its images.")
            if self.path.exists():
                self.best = self._score(
                    load_detector(ModelInfo(trainer.cfg, trainer.classes), str(self.path))
                )

    def _fit_into_time_limit(self) -> None:
        trainer, limit = self.trainer, self.trainer.time_limit
        detector = self._detector(trainer.model)
        batches = InferenceBatches(trainer.cfg, self.records)
        batches.records = self.records[: batches.size]
        tiled = bool(trainer.cfg.INPUT.SCALE)
        # The first call of a batch size sets kernels up, and on a GPU records a graph.
        if (on_gpu := trainer.model.device.type == "cuda") or not tiled:
            detector(next(iter(batches))[: None if on_gpu else 1])
        start = time.time()
        detector(next(iter(batches)))
        per_image = (time.time() - start) / len(batches.records)
        affordable = int(TIME_SHARE * limit.seconds / per_image)
        if tiled:  # one large image can take a round's time
            self._rounds = min(max(affordable // MIN_TILED_IMAGES, 1), self._rounds)
        fewest = MIN_TILED_IMAGES if tiled else MIN_IMAGES
        self.records = self.records[: max(affordable // self._rounds, fewest)]
        self._reserve(per_image * len(self.records))

    def _reserve(self, validation_seconds: float) -> None:
        """Leave time for the last validation, the files, and the report with its few images."""
        if limit := self.trainer.time_limit:
            weights = sum(parameter.nbytes for parameter in self.trainer.model.parameters())
            per_image = validation_seconds / len(self.records)
            limit.reserve = 1.3 * validation_seconds + min(10 * per_image, 4) + weights / 50e6 + 4

    def _detector(self, model: Any) -> Detector:
        cfg = self.trainer.cfg
        return with_tiles(fast_detector(model, cfg.TEST.EXACT, compiles=False), cfg)

    def _score(self, model: Any) -> Scores:
        trainer = self.trainer
        return score_model(self._detector(model), trainer.cfg, self.records, trainer.classes)

    def before_step(self) -> None:
        if self._round is None:
            trainer = self.trainer
            self._round = int(trainer.progress * self._rounds)
            # The run may have stopped between the checkpoint of a round and its model file.
            if trainer.steps_done and (
                trainer.time_limit
                or int((trainer.steps_done - 1) / trainer.max_iter * self._rounds) != self._round
            ):
                self.validate()

    def after_step(self) -> None:
        reached = int(self.trainer.progress * self._rounds)
        if (reached != self._round and not self.trainer.finished) or self.trainer.evaluation_is_due:
            self._round = reached
            self.validate()

    def after_train(self) -> None:
        if self.trainer.steps_done:
            self.validate()

    def validate(self) -> None:
        """All processes call it, and the first one scores."""
        trainer = self.trainer
        trainer.read_losses()
        record = self._new_record() if comm.is_main_process() else None
        if comm.all_gather(record is not None)[0] and not trainer.finished:
            trainer.save_checkpoint()  # a model with no checkpoint could not be resumed
        if record:
            self.best = record
            trainer.save_model(best_threshold(record.images))

    def _new_record(self) -> Scores | None:
        trainer, start = self.trainer, time.time()
        scores = self._score(trainer.model)
        self._reserve(time.time() - start)
        ap50 = scores.metrics["AP50"] or 0.0
        trainer.storage.put_scalars(AP=scores.ap, AP50=ap50, smoothing_hint=False)
        # Of two models that score alike, the one that has trained longer is kept. The last one has
        # seen the rate decay, so an earlier one must beat it by more than chance.
        margin = NOISE / math.sqrt(len(self.records)) if trainer.finished else 0
        is_record = self.best is None or round(scores.ap + margin, 1) >= round(self.best.ap, 1)
        logger.info(
            f"Epoch {trainer.epoch:.1f}: AP {scores.ap:.1f}, AP50 {ap50:.1f}"
            + (" (kept)" if is_record else "")
        )
        return scores if is_record else None
