"""The table and the plots that a comparison or an experiment leaves in its folder."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..files import write_atomically
from .plots import line_chart


@dataclass(frozen=True)
class Results:
    """The JSON file holds all of each row, and the table its `columns`."""

    rows: list[dict[str, Any]]
    columns: Sequence[str]

    def cells(self) -> list[list[Any]]:
        return [[row[column] for column in self.columns] for row in self.rows]

    def write_table(self, out: Path, name: str) -> None:
        out.mkdir(parents=True, exist_ok=True)
        write_atomically(out / f"{name}.json", json.dumps(self.rows, indent=2))
        cells = [[_as_text(v) if isinstance(v, str) else v for v in row] for row in self.cells()]
        table = tabulate(cells, self.columns, "pipe", floatfmt=".1f")
        write_atomically(out / f"{name}.md", table + "\n")

    def write_plot(self, path: Path, x: str, y: str) -> None:
        """A line for each model."""
        lines: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        for row in self.rows:
            for values, key in zip(lines[row["model"]], (x, y), strict=True):
                values.append(row[key])
        write_atomically(path, line_chart(lines, x, y))


def _as_text(name: str) -> str:
    return re.sub(r"[\\`*<>\[\]|]", r"\\\g<0>", name)
