"""Validation during `denet train`, which keeps the best model and the time to finish."""

import logging
import math
import time
from pathlib import Path

from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoint import MODEL_FILE, ModelInfo, save_model
from ..checkpoint.model_file import DEFAULT_THRESHOLD
from ..data.labels import Record
from ..data.splits import fixed_order
from ..errors import unwrap
from ..evaluation.matching import best_threshold
from ..evaluation.scoring import Scores, score
from ..inference import Predictor

logger = logging.getLogger(__name__)

MOST_IMAGES, FEWEST_IMAGES = 1000, 16
MOST_ROUNDS, TIMED_ROUNDS = 10, 4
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
        self.records = self.records[:MOST_IMAGES]
        self._round: int | None = None
        trained = trainer.max_iter * trainer.cfg.SOLVER.IMS_PER_BATCH
        affordable = min(max(int(TIME_SHARE * trained / len(self.records)), 2), MOST_ROUNDS)
        self._rounds = TIMED_ROUNDS if trainer.time_limit else affordable
        if comm.is_main_process():
            if trainer.time_limit:
                self._fit_into_time_limit()
            if len(self.records) < available:
                logger.info(f"To save time, validation uses {len(self.records)} of its images.")
            if self.path.exists():
                self.best = self._score(Predictor(self.path, trainer.cfg.MODEL.DEVICE, threshold=0))

    def _fit_into_time_limit(self) -> None:
        limit, predictor = self.trainer.time_limit, self._predictor()
        probe = [record["file_name"] for record in self.records[: predictor.batch_size]]
        # The first call of each batch size sets kernels up, and on a GPU records a graph.
        predictor(probe if self.trainer.model.device.type == "cuda" else probe[0])
        start = time.time()
        predictor(probe)
        per_image = (time.time() - start) / len(probe)
        affordable = int(TIME_SHARE * limit.seconds / self._rounds / per_image)
        self.records = self.records[: max(affordable, FEWEST_IMAGES)]
        self._reserve(per_image * len(self.records))

    def _reserve(self, validation_seconds: float) -> None:
        """Leave time for the last validation, the files, and the report with its few images."""
        if limit := self.trainer.time_limit:
            weights = sum(parameter.nbytes for parameter in self.trainer.model.parameters())
            per_image = validation_seconds / len(self.records)
            limit.reserve = 1.3 * validation_seconds + 10 * per_image + weights / 50e6 + 4

    def _predictor(self) -> Predictor:
        trainer = self.trainer
        return Predictor.from_model(trainer.model, ModelInfo(trainer.cfg, trainer.classes, 0))

    def _score(self, predictor: Predictor) -> Scores:
        detections = predictor.stream(record["file_name"] for record in self.records)
        return score(self.records, map(unwrap, detections), predictor.classes)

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
            self.best, threshold = record, best_threshold(record.images) or DEFAULT_THRESHOLD
            info = ModelInfo(trainer.cfg, trainer.classes, threshold, trainer.trained_on)
            save_model(self.path, trainer.model, info)

    def _new_record(self) -> Scores | None:
        trainer, start = self.trainer, time.time()
        scores = self._score(self._predictor())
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
