"""Hooks for `Trainer`. Its runs may end by the clock, which Detectron2's hooks cannot follow."""

import logging
import signal
import time
from collections.abc import Callable
from typing import Any

from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from detectron2.utils.events import EventWriter

logger = logging.getLogger(__name__)

# The most work that a crash can lose, however slow the steps are.
CHECKPOINT_SECONDS = 600
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class SaveCheckpoints(HookBase):
    """Saves every `period` steps, every `CHECKPOINT_SECONDS`, and at the end."""

    def __init__(self, period: int) -> None:
        self.period = period

    def before_train(self) -> None:
        self._saved_at = time.monotonic()

    def after_step(self) -> None:
        overdue = comm.all_gather(time.monotonic() - self._saved_at > CHECKPOINT_SECONDS)[0]
        due = self.period > 0 and self.trainer.steps_done % self.period == 0
        if overdue or due or self.trainer.finished:
            self.trainer.save_checkpoint()
            self._saved_at = time.monotonic()


class StopOnSignal(HookBase):
    """On Ctrl-C or SIGTERM, finishes the step, saves and exits. A second Ctrl-C acts at once."""

    def before_train(self) -> None:
        self._signal = 0
        self._previous = {n: signal.signal(n, self._note) for n in STOP_SIGNALS}

    def _note(self, number: int, frame: object) -> None:
        # SIGTERM may come twice: from a job scheduler, and through the launcher.
        self._signal = number
        signal.signal(signal.SIGINT, self._previous[signal.SIGINT])

    def after_step(self) -> None:
        if number := max(comm.all_gather(self._signal)):
            self.trainer.save_checkpoint()
            logger.warning(f"Saved step {self.trainer.steps_done}. Continue with --resume.")
            raise SystemExit(128 + number)

    def after_train(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)


class Evaluate(HookBase):
    """Stores what `evaluate` returns every TEST.EVAL_PERIOD steps, and at the end."""

    def __init__(self, evaluate: Callable[[], dict[str, Any]]) -> None:
        self.evaluate = evaluate

    def after_step(self) -> None:
        if self.trainer.evaluation_is_due:
            self.after_train()

    def after_train(self) -> None:
        self.trainer.read_losses()
        self.results = self.evaluate()
        self.trainer.storage.put_scalars(**flatten_results_dict(self.results), smoothing_hint=False)
        comm.synchronize()


class WriteMetrics(HookBase):
    """Hands the event storage to the writers whenever the trainer has read its losses."""

    def __init__(self, writers: list[EventWriter]) -> None:
        self.writers = writers

    def after_step(self) -> None:
        trainer = self.trainer
        trainer.storage.put_scalars(
            epoch=trainer.epoch, seconds=trainer.seconds, smoothing_hint=False
        )
        # A writer takes each step once, and the last one still awaits its evaluation.
        if not trainer.losses.unread and not trainer.finished:
            for writer in self.writers:
                writer.write()

    def after_train(self) -> None:
        for writer in self.writers:
            writer.write()
            writer.close()
