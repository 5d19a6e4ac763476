"""The files in which `denet predict` stores its rows."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from ..data.datasets.class_names import class_positions
from ..errors import UserError, attempt
from ..files import OutputFolder
from .results import Result, Results, Row

ROWS_FILE, COCO_FILE = "predictions.jsonl", "coco_results.json"
BOXES_FILE, COUNTS_FILE = "predictions.csv", "counts.csv"
_PLACE = ("file", "page", "frame", "time")


@dataclass(frozen=True)
class ResultFile:
    """A text file: `head`, the `entries` of all results with `separator` between, and `tail`."""

    name: str
    entries: Callable[[Result], list[str]]
    head: str = ""
    separator: str = ""
    tail: str = ""

    def store(self, results: Results, out: OutputFolder) -> Results:
        """Yield the results, while writing them. Without any, an earlier file stays."""
        file, separator = None, ""
        with ExitStack() as stack:
            for result in results:
                yield result
                if isinstance(result, UserError):
                    continue
                if isinstance(entries := attempt(self.entries, result), UserError):
                    yield entries
                    continue
                if file is None:
                    draft = stack.enter_context(out.writing(self.name))
                    file = draft.open("w", encoding="utf-8", errors="backslashreplace", newline="")
                    stack.enter_context(file).write(self.head)
                for entry in entries:
                    file.write(separator + entry)
                    separator = self.separator
            if file:
                file.write(self.tail)


JSON_LINES = ResultFile(ROWS_FILE, lambda result: [json.dumps(result.row()) + "\n"])


def csv_files(classes: list[str]) -> list[ResultFile]:
    """A table with a row for each box, and one with each image's count of each of `classes`."""

    def boxes(result: Result) -> list[str]:
        row = result.row()
        found = zip(row["labels"], row["scores"], row["boxes"], strict=True)
        return [_csv_line([*map(row.get, _PLACE), name, score, *box]) for name, score, box in found]

    def counts(result: Result) -> list[str]:
        row = result.row()
        count: Counter[str] = Counter(row["labels"])
        return [_csv_line([*map(row.get, _PLACE), *(count[name] for name in classes)])]

    def head(*columns: str) -> str:
        return "\N{BYTE ORDER MARK}" + _csv_line([*_PLACE, *columns])  # tells Excel it is UTF-8

    return [
        ResultFile(BOXES_FILE, boxes, head("label", "score", "xmin", "ymin", "xmax", "ymax")),
        ResultFile(COUNTS_FILE, counts, head(*classes)),
    ]


def _csv_line(cells: Iterable[Any]) -> str:
    # A spreadsheet would run such text as a formula.
    csv.writer(line := io.StringIO()).writerow(
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
        for cell in cells
    )
    return line.getvalue()


def coco_file(path: Path, classes: list[str]) -> ResultFile:
    """COCO results with the ids of the COCO file at `path`. AP needs the low scores too."""
    ids = CocoIds(path, classes)

    def entries(result: Result) -> list[str]:
        if result.file.page:  # in a dataset, a file stands for its first page
            return []
        return [*map(json.dumps, ids.results(result.row(result.candidates)))]

    return ResultFile(COCO_FILE, entries, "[\n", ",\n", "\n]\n")


class CocoIds:
    """The image and category ids of a COCO file, which need not have annotations."""

    def __init__(self, path: Path, classes: list[str]) -> None:
        self.path = path
        self._done: dict[Any, str] = {}
        self._images: dict[str, list[tuple[tuple[str, ...], Any]]] = defaultdict(list)
        try:
            content = json.loads(path.read_bytes())
            # Of two categories of one name, Roboflow's first is an unused parent.
            ids = {str(c["name"]): c["id"] for c in content["categories"]}
            for image in content["images"]:
                parts = PureWindowsPath(image["file_name"]).parts
                self._images[parts[-1]].append((parts, image["id"]))
        except (OSError, RecursionError, ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"{path} is no COCO file with images and categories: {error}"
            ) from error
        numbers = [*ids.values()]
        places = zip(classes, class_positions(classes, [*ids]), strict=True)
        self._categories = {name: numbers[place] for name, place in places if place >= 0}
        if unknown := [name for name in classes if name not in self._categories]:
            raise UserError(f"{path} has no category for: {', '.join(unknown)}.")

    def results(self, row: Row) -> list[dict[str, Any]]:
        """The COCO results for one image's row, with boxes as x, y, width, height in pixels."""
        parts = Path(row["file"]).absolute().parts
        named = self._images.get(parts[-1], [])
        ids = [id for own, id in named if len(named) == 1 or parts[-len(own) :] == own]
        if len(ids) != 1:
            raise UserError(f"{row['file']}: not an image that {self.path} lists once")
        if ids[0] in self._done:  # its boxes would count as that image's false alarms
            raise UserError(f"{row['file']}: {self._done[ids[0]]} has its id in {self.path}")
        self._done[ids[0]] = row["file"]
        return [
            {
                "image_id": ids[0],
                "category_id": self._categories[label],
                "bbox": [x0, y0, round(x1 - x0, 3), round(y1 - y0, 3)],
                "score": score,
            }
            for (x0, y0, x1, y1), score, label in zip(
                row["boxes"], row["scores"], row["labels"], strict=True
            )
        ]
