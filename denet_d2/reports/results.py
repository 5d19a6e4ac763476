"""The table and the plots that a comparison or an experiment leaves in its folder."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..files import OutputFolder
from .plots import line_chart


@dataclass(frozen=True)
class Results:
    """The JSON file holds all of each row, and the table its `columns`."""

    rows: list[dict[str, Any]]
    columns: Sequence[str]

    def cells(self) -> list[list[Any]]:
        return [[row[column] for column in self.columns] for row in self.rows]

    def write_table(self, out: OutputFolder, name: str) -> None:
        out.write(f"{name}.json", json.dumps(self.rows, indent=2))
        cells = [[_as_text(v) if isinstance(v, str) else v for v in row] for row in self.cells()]
        table = tabulate(cells, self.columns, "pipe", floatfmt=".1f")
        out.write(f"{name}.md", table + "\n")

    def write_plot(self, out: OutputFolder, name: str, x: str, y: str) -> None:
        """A line for each model."""
        lines: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for row in self.rows:
            for values, key in zip(lines[row["model"]], (x, y), strict=True):
                values.append(row[key])
        out.write(name, line_chart(lines, x, y))


def results_folder(
    out: Path, command: str, table: str, *others: str, inputs: Sequence[Path] = ()
) -> OutputFolder:
    """Checks, before the work, that the table's two files and the `others` may be written."""
    folder = OutputFolder(out, command, inputs)
    folder.check(f"{table}.json", f"{table}.md", *others)
    return folder


def _as_text(name: str) -> str:
    return re.sub(r"[\\`*<>\[\]|]", r"\\\g<0>", name)
