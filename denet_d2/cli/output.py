"""What the commands print: results on standard output, and everything else on standard error."""

import json
import logging
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from detectron2.engine import HookBase
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from tabulate import tabulate

from ..errors import UserError
from ..reports.results import Results

# Without markup, users' class and file names stay text.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        messages.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "")


def show_messages() -> None:
    own = logging.getLogger("denet_d2")
    own.handlers, own.propagate = [_MessageHandler()], False
    own.setLevel(logging.INFO)
    for library in ("detectron2", "fvcore", "iopath", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.ERROR)
    logging.getLogger("libav").setLevel(logging.CRITICAL)  # a line for each damaged block


def print_table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(
            *(f"{v:.1f}" if isinstance(v, float) else "-" if v is None else str(v) for v in row)
        )
    results.print(table)
    results.print()


def print_results(table: Results, as_json: bool) -> None:
    if as_json:
        print(json.dumps(table.rows))
    else:
        print_table(table.columns, table.cells())


def print_summary(summary: dict[str, Any]) -> None:
    splits = summary["splits"]
    results.print(f"{summary['format'].upper()} dataset with {len(summary['classes'])} classes\n")
    counts = [key for key, value in next(iter(splits.values())).items() if isinstance(value, int)]
    print_table(
        ["", *splits],
        ([key.replace("_", " "), *(s[key] for s in splits.values())] for key in counts),
    )
    print_table(
        ["boxes of class", *splits],
        (
            [name, *(s["boxes_per_class"][name] for s in splits.values())]
            for name in summary["classes"]
        ),
    )


def print_scores(scores: dict[str, Any]) -> None:
    names = [key for key in scores if key.startswith("AP")]
    print_table(["split", *names], [[scores["split"], *(scores[name] for name in names)]])
    print_table(["class", "AP"], scores["per_class"].items())


def print_timings(rows: list[dict[str, Any]]) -> None:
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = [key for key in keys if key not in ("stages_ms", "rois", "percent_outside_layers")]
    print(
        tabulate([{key: row.get(key) for key in columns} for row in rows], "keys", floatfmt=".2f")
    )
    stages = {
        (row["model"], row["input"]): {key: row[key] for key in ("model", "input")}
        | {"RoIs": row["rois"], **row["stages_ms"]}
        | {"% outside layers": row.get("percent_outside_layers")}
        for row in rows
        if "stages_ms" in row
    }
    if stages:
        print("\nStages at batch 1, in ms:\n" + tabulate(stages.values(), "keys", floatfmt=".2f"))


def counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "nothing"


def print_row(row: dict[str, Any] | UserError, as_json: bool) -> None:
    if isinstance(row, UserError):
        messages.print(f"Error: {row}", style="red")
    elif as_json:
        print(json.dumps(row), flush=True)
    else:
        place = "".join(f", {key} {row[key]}" for key in ("page", "frame") if key in row)
        print(f"{row['file']}{place}: {counted(Counter(row['labels']))}", flush=True)


class ProgressBar(HookBase):
    """A bar on a terminal; elsewhere, a line for each tenth of the run."""

    def __init__(self) -> None:
        self.bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=messages,
            refresh_per_second=2,
            transient=True,
            disable=not messages.is_terminal,
        )
        self._task = self.bar.add_task("", total=1)
        self._start: tuple[float, float] | None = None

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *error: object) -> None:
        self.after_train()  # gives the terminal its cursor back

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
