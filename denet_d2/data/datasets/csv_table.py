"""CSV: a row per box, in pixels. A row without a box is a background image."""

import csv
import io
import re
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from ..images import IMAGE_SUFFIXES
from .findings import Findings
from .per_split import Placed, find_named, into_splits
from .records import (
    Box,
    Labels,
    Sample,
    centred,
    extent,
    flag,
    numbers,
    rotated,
    stated_size,
    used_names,
)
from .split_names import split_in
from .tree import Tree, folder_of, stem_of

CSV_SUFFIXES = (".csv", ".tsv")
_MAX_TITLE_ROWS = 20
# Column names as `_plain` gives them. The first that a header has wins.
_SIZES = ("w h", "width height")
_BOXES = {
    "x1 y1 x2 y2 x3 y3 x4 y4": "polygon",
    **dict.fromkeys(
        ("xmin ymin xmax ymax", "minx miny maxx maxy", "x0 y0 x1 y1", "x1 y1 x2 y2"), "corners"
    ),
    **dict.fromkeys(("left top right bottom", "xtl ytl xbr ybr"), "corners"),
    **{
        f"{c} {s}": "centre"
        for c in ("cx cy", "xc yc", "xcenter ycenter", "centerx centery")
        for s in _SIZES
    },
    **{f"{c} {s}": "size" for c in ("x y", "left top", "xmin ymin", "x1 y1") for s in _SIZES},
}
_COLUMNS = {
    "image": "imagepath filepath path filename imagename imagefile image file img imgname imageid",
    "name": "classname labelname categoryname class label category classes labels name "
    "classid labelid categoryid",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "split": "split subset set",
    "rotation": "rotation",
    "difficult": "difficult",
    "iscrowd": "iscrowd",
    "score": "score confidence conf",
}
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,eE+-]*")
# Without a header: the kind of each cell (image, text or number), and the columns that it means.
_HEADERLESS = {
    "innnnt": "image x1 y1 x2 y2 class",
    "itnnnn": "image class x1 y1 x2 y2",
    "inntnnnn": "image width height class x1 y1 x2 y2",
    "tnnnninn": "class x y w h image width height",
}
_ADVICE = "give it a header such as image,class,xmin,ymin,xmax,ymax"


@dataclass
class _Layout:
    header: list[str]
    form: str  # a value of _BOXES
    box: list[int]
    columns: dict[str, int]  # by the keys of _COLUMNS
    line: int  # the header's, or 0 if there is none


def read_csv(tree: Tree, findings: Findings, given: str | None) -> Labels | None:
    """Read the `given` table, or else every one in `tree` that holds boxes without scores."""
    placed: list[Placed] = []
    files = {}  # by whether they have a class column
    for path in [given] if given else tree.files(CSV_SUFFIXES):
        with findings.reading(path):
            rows = _rows(path)
            layout = _layout(rows)
            is_empty = max(rows, default=0) == (layout.line if layout else 0)
            if is_empty and split_in(stem_of(path)) in ("train", "val"):
                raise ValueError("it has no rows")
            if not layout:
                findings.count("CSV files skipped for holding no boxes", path)
            elif "score" in layout.columns and not given:
                findings.count("CSV files with scores, read only when given by name", path)
            else:
                placed += _samples(rows, layout, path, tree, findings)
                files["name" in layout.columns] = path
    if len(files) > 1:
        findings.fault(files[False], f"it has no class column, though {files[True]} has")
    if not placed and not findings.has_faults:
        return None
    images = {sample.image for _, sample in placed}
    for folder in [] if given else sorted(set(map(folder_of, images))):
        for image in tree.files_in(folder, IMAGE_SUFFIXES):
            if image not in images:
                findings.count("Images left out for having no row", image)
    splits = into_splits(placed, tree, findings)
    return Labels(used_names(splits), splits)


def _rows(path: str) -> dict[int, list[str]]:
    """The cells of each line that has any."""
    text = Path(path).read_text(encoding="utf-8-sig")
    head = [line for line in islice(io.StringIO(text), 2 * _MAX_TITLE_ROWS) if line.strip()]
    # Decimal commas are many too, so commas separate only where nothing else does.
    delimiter = next(
        (d for d in "\t;|" if 2 * sum(line.count(d) >= 4 for line in head) >= len(head)), ","
    )
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"the CSV is broken at line {reader.line_num}: {error}") from None
    return {line: row for line, row in rows if any(row)}


def _plain(name: str) -> str:
    """BBox X-Min (px) is xmin."""
    return re.sub(r"^b?box|\(.*\)|\[.*\]|px$|[\W_]", "", name.lower())


def _kinds(row: list[str]) -> str:
    """A letter for each cell: image, number, text, or - for an empty one."""

    def kind(cell: str) -> str:
        if cell.lower().endswith(IMAGE_SUFFIXES):
            return "i"
        return "n" if _NUMBER.fullmatch(cell) else "t" if cell else "-"

    return "".join(map(kind, row)).rstrip("-")


def _layout(rows: dict[int, list[str]]) -> _Layout | None:
    """None for a table that is not of boxes."""
    example = next((k for k in map(_kinds, rows.values()) if "i" in k and k.count("n") >= 4), "")
    for line, row in islice(rows.items(), _MAX_TITLE_ROWS):
        if layout := _named_layout(row, line, example):
            return layout
    if not example:
        return None
    first = next(row for row in rows.values() if len(row) >= len(example) and not _is_comment(row))
    if "i" not in _kinds(first):
        raise ValueError(f"no box is known among the columns {', '.join(first)[:200]}; {_ADVICE}")
    if example not in _HEADERLESS:
        raise ValueError(f"which column is which is not clear; {_ADVICE}")
    return _named_layout(_HEADERLESS[example].split(), 0, example)


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("# ")


def _named_layout(header: list[str], line: int, example: str) -> _Layout | None:
    names = list(map(_plain, header))
    if not (key := next((key for key in _BOXES if {*key.split()} <= {*names}), None)):
        return None
    box = [names.index(name) for name in key.split()]
    # The cells show the images' column better than its name does.
    columns = {"image": example.index("i")} if example.count("i") == 1 else {}
    for role, aliases in _COLUMNS.items():
        taken = {*box, *columns.values()}
        found = (i for alias in aliases.split() for i, name in enumerate(names) if name == alias)
        if (index := next((i for i in found if i not in taken), None)) is not None:
            columns.setdefault(role, index)
    if "image" not in columns:
        return None
    used = {*box, *columns.values()}
    for index, name in enumerate(names):
        if index in used and name and names.count(name) > 1:
            raise ValueError(f"the column {header[index]!r} is there twice")
    others = ", ".join(title for index, title in enumerate(header) if title and index not in used)
    if others and "name" not in columns:
        raise ValueError(f"no column is called class or label; rename or remove {others}")
    return _Layout(header, _BOXES[key], box, columns, line)


def _samples(
    rows: dict[int, list[str]], layout: _Layout, path: str, tree: Tree, findings: Findings
) -> list[Placed]:
    @cache
    def find(name: str, split: str | None) -> str | None:
        """A missing image is one fault, however many rows it has."""
        with findings.reading(path, where):
            return find_named(name, path, tree, split)
        return None

    samples: dict[tuple[str | None, str], Sample] = {}
    for line, row in rows.items():
        if line <= layout.line or row == layout.header or _is_comment(row):
            continue
        where = f"line {line}"
        with findings.reading(path, where):
            if any(row[len(layout.header) :]):
                raise ValueError(f"it has {len(row)} cells, for {len(layout.header)} columns")
            row += [""] * (len(layout.header) - len(row))
            cells = {role: row[index] for role, index in layout.columns.items() if index < len(row)}
            split = split_in(cells.get("split", ""))
            box = _box(row, cells, layout, where)
            if not (image := find(cells.get("image", ""), split)):
                continue
            sample = samples.setdefault((split, image), Sample(image, path))
            if box:
                sample.size = stated_size(cells.get("height"), cells.get("width"))
                sample.boxes.append(box)
    corners = [box.xyxy for sample in samples.values() for box in sample.boxes]
    if not layout.line and 2 * sum(x0 > x1 or y0 > y1 for x0, y0, x1, y1 in corners) > len(corners):
        raise ValueError("its boxes are not corners; name the columns, such as image,class,x,y,w,h")
    return [(split, sample) for (split, _), sample in samples.items()]


def _box(row: list[str], cells: dict[str, str], layout: _Layout, where: str) -> Box | None:
    texts = [row[index] for index in layout.box]
    if all(text.lower() in _BLANKS for text in texts):
        return None
    values = numbers(texts, [layout.header[index] for index in layout.box])
    if not (name := cells.get("name", "object")):
        raise ValueError("the class is missing")
    x, y, third, fourth = values[:4]
    corners = {
        "polygon": extent(values),
        "corners": (x, y, third, fourth),
        "size": (x, y, x + third, y + fourth),
        "centre": centred(x, y, third, fourth),
    }[layout.form]
    iscrowd, difficult = (flag(cells.get(role), role) for role in ("iscrowd", "difficult"))
    return Box(name, rotated(corners, cells.get("rotation")), where, iscrowd, difficult)
