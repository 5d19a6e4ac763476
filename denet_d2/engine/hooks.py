"""Hooks for `Trainer`. Its runs may end by the clock, which Detectron2's hooks cannot follow."""

import logging
import os
import signal
import threading
import time

import psutil
import torch
from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm

from ..devices import usable_cores
from ..processes import in_first_process

logger = logging.getLogger(__name__)

# The most work that a crash can lose, however slow the steps are.
CHECKPOINT_SECONDS = 600
LOAD_SECONDS = 2
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class SaveCheckpoints(HookBase):
    """Saves every SOLVER.CHECKPOINT_PERIOD steps, every `CHECKPOINT_SECONDS`, and at the end."""

    def before_train(self) -> None:
        self._saved_at = time.monotonic()

    def after_step(self) -> None:
        overdue = comm.all_gather(time.monotonic() - self._saved_at > CHECKPOINT_SECONDS)[0]
        period = self.trainer.cfg.SOLVER.CHECKPOINT_PERIOD
        due = period > 0 and self.trainer.steps_done % period == 0
        if overdue or due or self.trainer.finished:
            self.trainer.save_checkpoint()
            self._saved_at = time.monotonic()


class StopOnSignal(HookBase):
    """On Ctrl-C or SIGTERM, finishes the step, saves and exits. A second Ctrl-C acts at once."""

    def before_train(self) -> None:
        self._signal = 0
        self._previous = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        if threading.current_thread() is threading.main_thread():  # no other may handle signals
            for number in STOP_SIGNALS:
                self.trainer.cleanup.callback(
                    signal.signal, number, signal.signal(number, self._note)
                )

    def _note(self, number: int, frame: object) -> None:
        # SIGTERM may come twice: from a job scheduler, and through the launcher.
        self._signal = number
        signal.signal(signal.SIGINT, self._previous[signal.SIGINT])

    def after_step(self) -> None:
        if number := max(comm.all_gather(self._signal)):
            self.trainer.save_checkpoint()
            logger.warning(f"Saved step {self.trainer.steps_done}. Continue with --resume.")
            raise SystemExit(128 + number)


class ShareCores(HookBase):
    """Leaves the cores that other programs keep busy. Each layer waits for its slowest thread."""

    def before_train(self) -> None:
        self._most, self._last = torch.get_num_threads(), self._clocks()
        self.trainer.cleanup.callback(torch.set_num_threads, self._most)

    def _clocks(self) -> tuple[float, float]:
        """The time, and the seconds that other programs have had of our cores."""
        cores = psutil.cpu_times(percpu=True)
        ours = [cores[core] for core in os.sched_getaffinity(0) if core < len(cores)]
        return time.monotonic(), sum(c.user + c.nice + c.system for c in ours) - time.process_time()

    def after_step(self) -> None:
        if time.monotonic() - self._last[0] >= LOAD_SECONDS:
            before, self._last = self._last, self._clocks()
            free = usable_cores() - (self._last[1] - before[1]) / (self._last[0] - before[0])
            torch.set_num_threads(min(max(int(free + 0.4), 1), self._most))


class Evaluate(HookBase):
    """Runs `Trainer.test` every TEST.EVAL_PERIOD steps, and at the end, when it saves the model."""

    def after_step(self) -> None:
        if self.trainer.evaluation_is_due:
            self._evaluate()

    def after_train(self) -> None:
        # Saved first, as a fault in the evaluation must not cost the model file.
        in_first_process(lambda: self.trainer.save_model(None))
        results = self._evaluate()
        if key := next((key for key in results if key.endswith("threshold/F1")), None):
            self.trainer.save_model(results[key])

    def _evaluate(self) -> dict[str, float]:
        trainer = self.trainer
        trainer.read_losses()
        trainer.results = trainer.test(trainer.cfg, trainer.model)
        results = flatten_results_dict(trainer.results)
        trainer.storage.put_scalars(**results, smoothing_hint=False)
        return results


class WriteMetrics(HookBase):
    """Hands the event storage to `Trainer.build_writers`' whenever the losses have been read."""

    def before_train(self) -> None:
        self.writers = self.trainer.build_writers() if comm.is_main_process() else []
        for writer in self.writers:
            self.trainer.cleanup.callback(writer.close)

    def after_step(self) -> None:
        trainer = self.trainer
        clocks = {"epoch": trainer.epoch, "seconds": trainer.seconds}
        trainer.storage.put_scalars(**clocks, smoothing_hint=False)
        # A writer takes each step once, and the last one still awaits its evaluation.
        if not trainer.losses.unread and not trainer.finished:
            self.after_train()

    def after_train(self) -> None:
        for writer in self.writers:
            writer.write()
