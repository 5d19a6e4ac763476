"""What the commands print: results on standard output, and everything else on standard error."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from tabulate import tabulate

from ..errors import UserError
from ..workflows.surroundings import messages

if TYPE_CHECKING:
    from ..reports.results import Results

# Without markup, users' class and file names stay text.
results = Console(markup=False, emoji=False, highlight=False)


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


def print_results(table: "Results", as_json: bool) -> None:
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
    names, rates = [key for key in scores if key.startswith("AP")], ("precision", "recall", "F1")
    print_table(["split", *names], [[scores["split"], *(scores[name] for name in names)]])
    rows = [
        [name, ap, *scores["per_class_rates"][name].values()]
        for name, ap in scores["per_class"].items()
    ]
    print_table(["class", "AP", *rates], [*rows, ["all", scores["AP"], *map(scores.get, rates)]])
    results.print(
        f"At the threshold {scores['threshold']:.2f}, with {scores['false_alarms_per_image']:.2f} "
        "false alarms per image."
    )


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
