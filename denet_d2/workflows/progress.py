"""A training run's progress, on standard error or in a notebook."""

from datetime import timedelta

from detectron2.engine import HookBase
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from .surroundings import messages


class ProgressBar(HookBase):
    """A bar on a terminal or in a notebook; elsewhere, a line for each tenth of the run."""

    def before_train(self) -> None:
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=messages,
            refresh_per_second=2,
            transient=True,
            disable=not (messages.is_terminal or messages.is_jupyter),
        )
        self._task = self.bar.add_task("", total=1)
        self._start: tuple[float, float] | None = None
        self.trainer.cleanup.callback(self.after_train)  # gives the terminal its cursor back

    def after_train(self) -> None:
        self.bar.live.stop()

    def before_step(self) -> None:
        if self._start is None:
            self._start = self.trainer.progress, self.trainer.seconds
            self._tenths = int(10 * self.trainer.progress)
            self.bar.start()

    def after_step(self) -> None:
        assert self._start
        trainer, (progress, seconds) = self.trainer, self._start
        left = (
            (trainer.seconds - seconds)
            * (1 - trainer.progress)
            / max(trainer.progress - progress, 1e-9)
        )
        loss = trainer.storage.latest().get("total_loss")
        status = f"epoch {trainer.epoch:.1f}, {f'loss {loss[0]:.2f}, ' if loss else ''}"
        status += f"{timedelta(seconds=round(left))} left"
        self.bar.update(self._task, completed=trainer.progress, description=status)
        if self.bar.disable and int(10 * trainer.progress) > self._tenths:
            self._tenths = int(10 * trainer.progress)
            messages.print(f"{trainer.progress:4.0%} {status}")
