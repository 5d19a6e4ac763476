"""A run's metrics over time."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np

METRICS_FILE = "metrics.json"
History = list[dict[str, float]]


def read_history(folder: Path) -> History:
    """The rows of a run folder's metrics.json, by iteration, less those that resuming replaced."""
    rows: History = []
    for line in (folder / METRICS_FILE).read_text().splitlines():
        with suppress(ValueError):  # a killed run can leave half a line
            row = json.loads(line)
            while rows and rows[-1]["iteration"] > row["iteration"]:
                rows.pop()
            repeated = rows and rows[-1]["iteration"] == row["iteration"]
            rows.append(rows.pop() | row if repeated else row)
    return rows


def series(history: History, key: str, against: str) -> tuple[list[float], list[float]]:
    """The x and y values of one metric's curve.

    Args:
        history: From `read_history`.
        key: The metric for y, such as "AP".
        against: The clock for x, such as "epoch" or "seconds", interpolated between its rows.
    """
    steps, clock = zip(
        *[(-1.0, 0.0), *((row["iteration"], row[against]) for row in history if against in row)],
        strict=True,
    )
    rows = [row for row in history if key in row]
    return np.interp([row["iteration"] for row in rows], steps, clock).tolist(), [
        row[key] for row in rows
    ]
