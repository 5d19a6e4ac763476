"""The files in which `denet predict` stores its rows."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import UserError
from ..files import replacing
from .prediction import Row

ROWS_FILE, COCO_FILE = "predictions.jsonl", "coco_results.json"


class CocoIds:
    """The image and category ids of a COCO file, which need not have annotations."""

    def __init__(self, path: Path, classes: list[str]) -> None:
        self.path = path
        self._images: dict[str, list[tuple[tuple[str, ...], Any]]] = defaultdict(list)
        try:
            content = json.loads(path.read_bytes())
            # Of two categories of one name, Roboflow's first is an unused parent.
            self._categories = {str(c["name"]).strip(): c["id"] for c in content["categories"]}
            for image in content["images"]:
                parts = PureWindowsPath(image["file_name"]).parts
                self._images[parts[-1]].append((parts, image["id"]))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{path} is no COCO file with images and categories: {error}"
            ) from error
        if unknown := [name for name in classes if name not in self._categories]:
            raise UserError(f"{path} has no category for: {', '.join(unknown)}.")

    def results(self, row: Row) -> list[dict[str, Any]]:
        parts = Path(row["file"]).absolute().parts
        named = self._images.get(parts[-1], [])
        ids = [id for own, id in named if len(named) == 1 or parts[-len(own) :] == own]
        if len(ids) != 1:
            raise UserError(f"{row['file']}: not an image that {self.path} lists once")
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


def storing(
    rows: Iterable[Row | UserError], out: Path, coco: CocoIds | None
) -> Iterator[Row | UserError]:
    """Pass the rows on, while writing them as JSON Lines and, with `coco`, as COCO results."""
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        lines = stack.enter_context(stack.enter_context(replacing(out / ROWS_FILE)).open("w"))
        if coco:
            results = stack.enter_context(stack.enter_context(replacing(out / COCO_FILE)).open("w"))
            results.write("[")
            stack.callback(results.write, "\n]\n")
        separator = "\n"
        for row in rows:
            yield row
            if isinstance(row, UserError):
                continue
            print(json.dumps(row), file=lines)
            try:
                for result in coco.results(row) if coco else []:
                    results.write(separator + json.dumps(result))
                    separator = ",\n"
            except UserError as error:
                yield error
