"""What every format's reader returns, before the images are checked."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

Corners = tuple[float, float, float, float]
NO_AREA = "Lines, points and other shapes left out for giving no box"
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


@dataclass(slots=True)
class Box:
    """One labelled object, in pixels unless its sample is `normalised`."""

    name: str
    xyxy: Corners  # either corner may come first
    where: str  # "line 3" or "object 2", for messages
    iscrowd: int = 0
    difficult: int = 0
    extra: dict[str, Any] | None = None  # copied into the annotation


@dataclass(slots=True, eq=False)
class Sample:
    """One image and its boxes. Samples compare by identity, since splits may share one."""

    image: str
    source: str  # the file that labels or lists the image
    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None  # (height, width), as the labels state it
    image_id: int | str | None = None  # the image's stem when None
    normalised: bool = False  # coordinates are fractions of the image's size
    size_ignores_exif: bool = False  # `size` is that of the stored pixels; the boxes are upright


@dataclass
class Labels:
    """A dataset's class names, and its samples by split name."""

    classes: list[str]
    splits: dict[str, list[Sample]]


def all_samples(splits: dict[str, list[Sample]]) -> list[Sample]:
    """Each sample once, though the splits of a per-image format share theirs."""
    return list(dict.fromkeys(sample for split in splits.values() for sample in split))


def used_names(splits: dict[str, list[Sample]]) -> list[str]:
    return sorted({box.name for sample in all_samples(splits) for box in sample.boxes})


def join_parts(parts: Iterable[tuple[object, Box]]) -> list[Box]:
    """One box for the outlines that share a class and a group. A group of None is no group."""
    boxes: dict[object, Box] = {}
    for index, (group, part) in enumerate(parts):
        box = boxes.setdefault(index if group in (None, "") else (str(group), part.name), part)
        if box is not part:
            box.xyxy = extent([*box.xyxy, *part.xyxy])
    return list(boxes.values())


def number(value: object, what: str) -> float:
    """`value` as a finite float, or a ValueError that names `what`."""
    return numbers([value], what)[0]


def numbers(values: Sequence[object], what: str | Sequence[str]) -> list[float]:
    """Values that were written together, such as a box's, with decimal points or commas.

    `what` names them all, or each, in the ValueError for one that is no finite number.
    """
    results = []
    for index, value in enumerate(values):
        text = "" if value is None else str(value).strip()
        try:
            result = float(text.replace(",", "."))
        except ValueError:
            result = math.nan
        if not math.isfinite(result):
            problem = f"is {value!r:.80}, not a number such as 12 or 0.5" if text else "is missing"
        elif "," in text and _may_be_thousands(values):
            problem = f"is {value!r}: write {text.replace(',', '')} or {text.replace(',', '.')}"
        else:
            results.append(result)
            continue
        raise ValueError(f"{what if isinstance(what, str) else what[index]} {problem}")
    return results


def _may_be_thousands(values: Sequence[object]) -> bool:
    """1,250 may be, but not beside 0,5, nor in a box such as 8,000 12,500 40,000 36,250."""
    commas = [text for value in values if "," in (text := str(value).strip())]
    fixed_point = len(commas) == len(values) > 2 and max(map(len, commas)) > len("1,250")
    return not fixed_point and all(map(_THOUSANDS.fullmatch, commas))


def flag(value: object, what: str) -> int:
    """0 or 1, however the exporter spells it."""
    word = str(value).strip().lower()
    if word in ("1", "1.0", "true", "yes"):
        return 1
    if word in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return 0
    raise ValueError(f"{what} is {value!r}, not 0 or 1")


def stated_size(height: object, width: object) -> tuple[int, int] | None:
    """None where the labels leave the size out or write 0."""
    size = round(number(height or 0, "height")), round(number(width or 0, "width"))
    return size if min(size) > 0 else None


def extent(points: list[float]) -> Corners:
    """The box around a polygon x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def radians(degrees: object) -> float:
    """A rotation as the file has it, if at all."""
    return math.radians(number(str(degrees or 0).replace(",", "."), "the rotation"))


def rotated(box: Corners, degrees: object) -> Corners:
    """The box around `box` once it is rotated about its centre."""
    x0, y0, x1, y1 = box
    angle = radians(degrees)
    width, height = abs(x1 - x0), abs(y1 - y0)
    if not (angle and width and height):
        return box
    cos, sin = round(abs(math.cos(angle)), 12), round(abs(math.sin(angle)), 12)
    size = width * cos + height * sin, width * sin + height * cos
    return centred((x0 + x1) / 2, (y0 + y1) / 2, *size)
