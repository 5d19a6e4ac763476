"""LabelMe: one JSON file per image, whose shapes are lists of points in pixels."""

import math
from pathlib import Path
from typing import Any

from .findings import Findings
from .parsing import parse_json
from .per_image import SplitBuilder, find_image, loose_lists
from .records import (
    NO_AREA,
    Box,
    Corners,
    Labels,
    Sample,
    centred,
    extent,
    join_parts,
    numbers,
    stated_size,
    used_names,
)
from .tree import Tree, stem_of

_LINES_AND_POINTS = ("line", "linestrip", "point", "points")
_NOT_OBJECTS = ("__ignore__", "_background_")


def read_labelme(tree: Tree, findings: Findings, given: str | None) -> Labels | None:
    """Read every LabelMe file in `tree`. A `given` one stands for the whole dataset."""
    if given and not _is_candidate(given, tree):
        return None
    samples = []
    for path in tree.files((".json",)):
        with findings.reading(path):
            if _is_candidate(path, tree) and (sample := _read_file(path, findings)):
                sample.image = find_image(sample, tree, findings)
                samples.append(sample)
    if not samples and not findings.has_faults:
        return None
    builder = SplitBuilder(samples, tree, findings)
    for split, path in loose_lists(tree):
        builder.add_list(split, path, tree.find)
    splits = builder.finish(unlabelled_is_background=False)
    return Labels(used_names(splits), splits)


def _is_candidate(path: str, tree: Tree) -> bool:
    """Spares a second parse of a large COCO file."""
    return tree.has_image(stem_of(path)) or b'"imagePath"' in Path(path).read_bytes()


def _read_file(path: str, findings: Findings) -> Sample | None:
    content = parse_json(Path(path).read_bytes())
    if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
        findings.count("JSON files skipped for holding no LabelMe shapes", path)
        return None
    parts = []
    for index, shape in enumerate(content["shapes"]):
        where = f"shapes[{index}]"
        with findings.reading(path, where):
            if not isinstance(shape, dict):
                raise ValueError("expected an object with label and points")
            kind = str(shape.get("shape_type") or "polygon").strip().lower()
            if not (name := "" if shape.get("label") is None else str(shape["label"]).strip()):
                raise ValueError("label is missing")
            if kind in _LINES_AND_POINTS:
                findings.count(NO_AREA, path, where)
            elif name in _NOT_OBJECTS:
                findings.count(f"Shapes left out for being labelled {name}", path, where)
            else:
                group = shape.get("group_id") if kind in ("polygon", "mask") else None
                parts.append((group, Box(name, _corners(kind, shape.get("points")), where)))
    size = stated_size(content.get("imageHeight"), content.get("imageWidth"))
    return Sample(str(content.get("imagePath") or "").strip(), path, join_parts(parts), size)


def _corners(kind: str, points: Any) -> Corners:
    pairs = points if isinstance(points, list) else []
    if len(pairs) < 2 or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise ValueError("points must be two or more pairs [x, y]")
    values = numbers([value for pair in pairs for value in pair], "a coordinate")
    if kind == "circle":  # its centre, and a point on its rim
        diameter = 2 * math.dist(values[:2], values[2:4])
        return centred(values[0], values[1], diameter, diameter)
    x0, y0, x1, y1 = extent(values)
    # A mask's points are its first and last pixel.
    return (x0, y0, x1 + 1, y1 + 1) if kind == "mask" else (x0, y0, x1, y1)
