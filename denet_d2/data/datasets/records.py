"""What every format's reader returns, before the images are checked."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Box:
    name: str
    xyxy: tuple[float, float, float, float]
    where: str  # "line 3" or "object 2", for messages
    iscrowd: int = 0
    difficult: int = 0
    extra: dict[str, Any] | None = None  # copied into the annotation


@dataclass(slots=True)
class Sample:
    image: str
    source: str  # the file that labels or lists the image
    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None  # (height, width), as the labels state it
    image_id: int | str | None = None  # the image's stem when None
    normalised: bool = False  # coordinates are fractions of the image's size


@dataclass
class Labels:
    classes: list[str]
    splits: dict[str, list[Sample]]


def number(value: object, what: str) -> float:
    """`value` as a finite float, or a ValueError that names `what`."""
    if value is None or value == "":
        raise ValueError(f"{what} is missing")
    try:
        result = float(str(value))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{what} is {value!r}, not a number such as 12 or 0.5")
    return result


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


def extent(points: list[float]) -> tuple[float, float, float, float]:
    """The box around a polygon x, y, x, y, ..."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)
