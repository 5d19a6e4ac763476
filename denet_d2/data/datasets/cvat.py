"""CVAT's own XML: one file with the shapes of many images, or with tracks through a video."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from xml.etree.ElementTree import Element

from ..images import IMAGE_SUFFIXES
from .findings import Findings
from .parsing import parse_xml
from .per_split import Placed, find_named, into_splits
from .records import (
    NO_AREA,
    Box,
    Labels,
    Sample,
    centred,
    extent,
    flag,
    join_parts,
    number,
    numbers,
    radians,
    rotated,
    stated_size,
    used_names,
)
from .split_names import split_in
from .tree import Tree, folder_of, stem_of

_FRAME = re.compile(r"frame_(\d+)", re.IGNORECASE)
_AREAS = ("any", "rectangle", "bbox", "polygon", "ellipse", "mask")  # types of label


def read_cvat(tree: Tree, findings: Findings, given: str | None) -> Labels | None:
    """Read the `given` XML file, or else every one in `tree` that is CVAT's."""
    # A file that is named after an image is Pascal VOC's.
    paths = (
        [given] if given else [p for p in tree.files((".xml",)) if not tree.has_image(stem_of(p))]
    )
    placed: list[Placed] = []
    declared = []
    for path in paths:
        with findings.reading(path):
            root = parse_xml(path)
            if root.tag == "annotations":
                placed += _images(root, path, tree, findings) + _frames(root, path, tree, findings)
                declared += [
                    name
                    for label in root.iterfind("meta//labels/label")
                    if (name := label.findtext("name", "").strip())
                    and label.findtext("type", "any").strip() in _AREAS
                ]
    if not placed and not findings.has_faults:
        return None
    splits = into_splits(placed, tree, findings)
    return Labels(list(dict.fromkeys(declared + used_names(splits))), splits)


def _subset(element: Element, root: Element) -> str:
    """A project names it on each image and track, and a task or job once."""
    return (element.get("subset") or root.findtext("meta/*/subset", "")).strip()


def _images(root: Element, path: str, tree: Tree, findings: Findings) -> list[Placed]:
    placed: list[Placed] = []
    for image in root.iterfind("image"):
        name, subset = image.get("name", "").strip(), _subset(image, root)
        parts = []
        for index, shape in enumerate(image, 1):
            where = f"image {name!r}, shape {index}"
            with findings.reading(path, where):
                if box := _box(shape, shape.get("label", ""), path, where, findings):
                    is_part = shape.tag in ("polygon", "mask") and shape.get("group_id") != "0"
                    parts.append((shape.get("group_id") if is_part else None, box))
        with findings.reading(path, f"image {image.get('id', name)}"):
            size = stated_size(image.get("height"), image.get("width"))
            file = find_named(name, path, tree, split_in(subset), subset)
            placed.append((split_in(subset), Sample(file, path, join_parts(parts), size)))
    return placed


def _frames(root: Element, path: str, tree: Tree, findings: Findings) -> list[Placed]:
    """Each frame in the tracks' folder. One that no track crosses is background."""
    if not (tracks := root.findall("track")):
        return []
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError(
            "its tracks are of several tasks, whose frames cannot be told apart; export it as "
            "CVAT for images"
        )
    keys = []
    for track in tracks:
        boxes = {}
        for shape in track:
            where = f"track {track.get('id')}, frame {shape.get('frame')}"
            with findings.reading(path, where):
                frame = int(number(shape.get("frame"), "frame"))
                boxes[frame] = _box(shape, track.get("label", ""), path, where, findings)
        keys.append(dict(sorted(boxes.items())))
    if not (shown := sorted({frame for boxes in keys for frame, box in boxes.items() if box})):
        return []
    subset = _subset(tracks[0], root)
    files = {}
    for frame in shown:
        with findings.reading(path, f"frame {frame}"):
            files[frame] = find_named(f"frame_{frame:06d}", path, tree, split_in(subset), subset)
    for folder in set(map(folder_of, files.values())):
        for file in tree.files_in(folder, IMAGE_SUFFIXES):
            if match := _FRAME.fullmatch(stem_of(file)):
                files.setdefault(int(match[1]), file)
    size = stated_size(*(root.findtext(f"meta//original_size/{s}") for s in ("height", "width")))
    samples = {frame: Sample(files[frame], path, size=size) for frame in sorted(files)}
    frames = list(samples)
    for boxes in keys:
        for frame, box in _along_track(boxes, frames):
            samples[frame].boxes.append(box)
    return [(split_in(subset), sample) for sample in samples.values()]


def _along_track(keys: dict[int, Box | None], frames: list[int]) -> Iterator[tuple[int, Box]]:
    """A track's box in each of `frames`. Where only key frames are given, it moves evenly."""
    ends = [*keys.items(), (max(keys, default=0) + 1, None)]
    for (start, box), (stop, following) in pairwise(ends):
        if box is None:
            continue
        for frame in frames[bisect_left(frames, start) : bisect_left(frames, stop)]:
            share = (frame - start) / (stop - start)
            pairs = zip(box.xyxy, (following or box).xyxy, strict=True)
            x0, y0, x1, y1 = (old + share * (new - old) for old, new in pairs)
            yield frame, Box(box.name, (x0, y0, x1, y1), box.where)


def _box(shape: Element, label: str, path: str, where: str, findings: Findings) -> Box | None:
    def values(*names: str) -> list[float]:
        return numbers([shape.get(name) for name in names], names)

    if flag(shape.get("outside"), "outside") or shape.tag == "tag":
        return None
    if not label.strip():
        raise ValueError("label is missing")
    match shape.tag:
        case "box":
            x0, y0, x1, y1 = values("xtl", "ytl", "xbr", "ybr")
            corners = rotated((x0, y0, x1, y1), shape.get("rotation"))
        case "polygon":
            points = [point.split(",") for point in shape.get("points", "").strip("; ").split(";")]
            if any(len(point) != 2 for point in points):
                raise ValueError("points must be written x,y;x,y;x,y")
            corners = extent(numbers([value for point in points for value in point], "a point"))
        case "ellipse":
            x, y, rx, ry = values("cx", "cy", "rx", "ry")
            angle = radians(shape.get("rotation"))
            cos, sin = math.cos(angle), math.sin(angle)
            corners = centred(
                x, y, 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos)
            )
        case "mask":
            x, y, width, height = values("left", "top", "width", "height")
            corners = x, y, x + width, y + height
        case _:
            findings.count(NO_AREA, path, where)
            return None
    return Box(label.strip(), corners, where)
