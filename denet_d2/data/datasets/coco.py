"""COCO: JSON files that list images, categories and boxes as x, y, width, height in pixels."""

import math
import re
from itertools import chain
from pathlib import Path
from typing import Any

from .findings import Findings
from .parsing import parse_json
from .per_split import Placed, find_named, into_splits
from .records import Box, Labels, Sample, extent, flag, number, numbers, rotated, stated_size
from .split_names import unnamed_split
from .tree import Tree, name_of

# COCO's other tasks. Some hold boxes too, and they are hundreds of megabytes to parse.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_LABEL_NAME = re.compile("instances|annotation|coco|label", re.IGNORECASE)

Record = dict[str, Any]
_Contents = tuple[list[str], list[Sample]]  # a file's class names and samples


def read_coco(tree: Tree, findings: Findings, given: str | None) -> Labels | None:
    """Read the `given` JSON file, or else every one in `tree` that holds COCO boxes."""
    # Detectron2's metrics are JSON Lines.
    paths = (
        [given] if given else [p for p in tree.files((".json",)) if name_of(p) != "metrics.json"]
    )
    if any(name_of(path).startswith("instances_") for path in paths):
        paths = [path for path in paths if not name_of(path).startswith(_OTHER_TASKS)]
    files = {}
    for path in paths:
        with findings.reading(path):
            if content := _parse(path, tree, must_parse=bool(given)):
                files[path] = _read_file(path, content, tree, findings)
            else:
                findings.count("JSON files skipped for holding no COCO boxes", path)
    if not files and not findings.has_faults:
        return None
    placed: list[Placed] = []
    names: dict[str, list[str]] = {}
    unnamed = unnamed_split({split for path in files if (split := tree.split_of(path))})
    for path in sorted(files, key=lambda path: (tree.split_of(path) or unnamed) != "train"):
        split, (classes, samples) = tree.split_of(path) or unnamed, files[path]
        if split in names:
            findings.note(f"{path} is merged with the other files of {split}.")
        placed += [(split, sample) for sample in samples]
        names[split] = classes + names.get(split, [])
    return Labels(list(dict.fromkeys(chain(*names.values()))), into_splits(placed, tree, findings))


def _parse(path: str, tree: Tree, must_parse: bool) -> Record | None:
    """The file's content if it holds COCO boxes. Other programs' JSON is no fault."""
    data = Path(path).read_bytes()
    try:
        content = parse_json(data)
    except (ValueError, RecursionError):
        named = _LABEL_NAME.search(path.removeprefix(tree.root)) or tree.split_of(path)
        if must_parse or named or b"images" in data:
            raise
        return None
    if not isinstance(content, dict) or not isinstance(content.get("annotations"), list):
        return None
    # Captions and whole-image tags are annotations too.
    located = (
        isinstance(r, dict) and (r.get("bbox") or r.get("segmentation"))
        for r in content["annotations"]
    )
    return content if any(located) else None


def _read_file(path: str, content: Record, tree: Tree, findings: Findings) -> _Contents:
    categories = _by_id(content, "categories", path, findings)
    names = {}
    for key, (where, category) in categories.items():
        names[key] = "" if category.get("name") is None else str(category["name"]).strip()
        if not names[key]:
            findings.fault(path, "the category has no name", where)
    info = content.get("info")
    label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    samples = {}
    for key, (where, image) in _by_id(content, "images", path, findings).items():
        samples[key] = sample = Sample("", path, image_id=key, size_ignores_exif=label_studio)
        with findings.reading(path, where):
            sample.image_id = image["id"] if isinstance(image["id"], str) else key
            sample.size = stated_size(image.get("height"), image.get("width"))
            name = str(image.get("file_name") or image.get("coco_url") or "").strip()
            sample.image = find_named(name, path, tree)
    used = set()
    for index, annotation in enumerate(content["annotations"]):
        where = f"annotations[{index}]"
        with findings.reading(path, where):
            if not isinstance(annotation, dict):
                raise ValueError("expected an object with image_id, category_id and bbox")
            category_id = _reference(annotation, "category_id", names, "categories")
            sample = samples[_reference(annotation, "image_id", samples, "images")]
            sample.boxes.append(_box(annotation, names[category_id], where))
            used.add(category_id)
    if _holds_corners([box for sample in samples.values() for box in sample.boxes]):
        findings.fault(path, "by their areas its boxes are x0, y0, x1, y1, not x, y, width, height")
    # Roboflow adds a category that has no boxes and is only the parent of the others.
    children: dict[str, set[int | str]] = {}
    for key, (_, category) in categories.items():
        children.setdefault(str(category.get("supercategory")), set()).add(key)
    real = [key for key in names if key in used or not children.get(names[key], set()) - {key}]
    real.sort(key=lambda key: (isinstance(key, str), key))
    return [names[key] for key in real], [sample for sample in samples.values() if sample.image]


def _id(value: object) -> int | str:
    """7, 7.0 and "7" are one id."""
    text = str(value).strip()
    return int(text.removesuffix(".0")) if re.fullmatch(r"-?(0|[1-9]\d*)(\.0)?", text) else text


def _by_id(
    content: Record, section: str, path: str, findings: Findings
) -> dict[int | str, tuple[str, Record]]:
    if not isinstance(content.get(section), list):
        raise ValueError(f'the list "{section}" is missing')
    records: dict[int | str, tuple[str, Record]] = {}
    for index, record in enumerate(content[section]):
        where = f"{section}[{index}]"
        if not isinstance(record, dict) or record.get("id") is None:
            findings.fault(path, "the id is missing", where)
        elif (first := records.setdefault(_id(record["id"]), (where, record)))[1] != record:
            findings.fault(path, f"id {record['id']!r} is also that of {first[0]}", where)
    return records


def _reference(
    annotation: Record, key: str, known: dict[int | str, Any], section: str
) -> int | str:
    if annotation.get(key) is None:
        raise ValueError(f"{key} is missing")
    if (found := _id(annotation[key])) not in known:
        raise ValueError(f'{key} {annotation[key]!r} is not in "{section}"')
    return found


def _box(annotation: Record, name: str, where: str) -> Box:
    bbox, segmentation = annotation.get("bbox"), annotation.get("segmentation")
    if isinstance(bbox, list) and len(bbox) == 4:
        x, y, width, height = numbers(bbox, "a bbox value")
        xyxy = x, y, x + width, y + height
        attributes = annotation.get("attributes")
        rotation = (attributes if isinstance(attributes, dict) else annotation).get("rotation")
        # The box of a true outline is around the object already.
        if rotation and (not segmentation or len({*_polygon_points(segmentation)[::2]}) == 2):
            xyxy = rotated(xyxy, rotation)
    elif not bbox and (points := _polygon_points(segmentation)):
        xyxy = extent(points)
    else:
        raise ValueError(f"bbox must be [x, y, width, height], not {str(bbox)[:80]}")
    extra = {"segmentation": segmentation} if segmentation else {}
    # Some tools write 0 for an area that they did not work out.
    if (area := number(annotation.get("area") or 0, "area")) > 0:
        extra["area"] = area
    return Box(name, xyxy, where, flag(annotation.get("iscrowd"), "iscrowd"), extra=extra)


def _holds_corners(boxes: list[Box]) -> bool:
    """The usual slip of a conversion script. Boxes at the origin read the same either way."""
    telling = [(box.xyxy, box.extra or {}) for box in boxes if min(box.xyxy[:2]) >= 1]
    return bool(telling) and all(
        math.isclose((x1 - 2 * x0) * (y1 - 2 * y0), extra.get("area", math.nan))
        for (x0, y0, x1, y1), extra in telling
    )


def _polygon_points(segmentation: object) -> list[float]:
    if not isinstance(segmentation, list):
        return []
    polygons = [p for p in segmentation if isinstance(p, list) and len(p) % 2 == 0]
    return numbers([value for polygon in polygons for value in polygon], "a polygon value")
