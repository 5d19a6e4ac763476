"""YOLO: one text file per image, with rows of class, centre x, y, width, height in fractions."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

from ..images import IMAGE_SUFFIXES
from .findings import Findings
from .parsing import read_lines
from .per_image import SplitBuilder, loose_lists
from .records import Box, Labels, Sample, centred, extent, number, numbers
from .split_names import split_named
from .tree import Tree, closeness, folder_of, stem_of
from .yolo_config import Config, names_files, numbered_differently, read_config, read_names

_LABEL_ROW = re.compile(rb"\W*\d[\d.]*([ \t,;]+-?[\d.][\d.eE+-]*){4}")
_FRACTIONS = re.compile(rb"\W*\d[\d.]*([ \t]+-?([01]?[.,][\d.eE+-]+|[01])(?!\S)){4}")
_PREDICTIONS = re.compile(r"/runs/(detect|segment|pose|obb|train|val|predict)/")
# A box may stick out of its image, but a coordinate this large is not a fraction.
_PIXELS_FROM = 2


def read_yolo(tree: Tree, findings: Findings, given: str | None) -> Labels | None:
    """Read the label files in `tree`. A `given` YAML file or class list names the classes."""
    config = read_config(tree, findings, given)
    entries = config.entries if config else []
    scope = {folder for _, entry in entries for folder in _index_entry(entry, tree, findings)}
    name_paths = names_files(tree)
    others = {*name_paths, *(str(entry) for _, entry in entries)}
    samples = _label_files(tree, findings, others, tuple(scope))
    if not samples and not findings.has_faults:
        return None
    if given in name_paths:
        name_paths = [given]
    classes = _read_boxes(samples, config, name_paths, findings, tree.legacy)
    builder = SplitBuilder(samples, tree, findings)
    for split, path in [(split, str(entry)) for split, entry in entries] or loose_lists(tree):
        if Path(path).is_dir():
            builder.add_images(split, tree.files(IMAGE_SUFFIXES, under=path), path)
        elif path.lower().endswith(IMAGE_SUFFIXES):
            builder.add_images(split, [path], path)
        else:
            builder.add_list(split, path, tree.find)
    return Labels(classes, builder.finish(unlabelled_is_background=True))


def _index_entry(entry: Path, tree: Tree, findings: Findings) -> set[str]:
    """Index an entry's images and the labels that mirror them, which may lie outside the tree.

    Returns the folders that belong to its dataset, as prefixes: a project may hold several.
    """
    folders = {str(entry)}
    if entry.suffix.lower() in IMAGE_SUFFIXES and entry.is_file():
        folders = {str(entry.parent)}
    elif entry.is_file():
        with findings.reading(str(entry)):
            names = (name for _, name in read_lines(str(entry)))
            images = (os.path.normpath(entry.parent / name) for name in names)
            folders = {folder_of(image) for image in images if Path(image).is_file()}
    folders |= {re.sub(r"^(.*)\bimages\b", r"\1labels", folder) for folder in folders}
    for folder in sorted(folders):
        tree.add(Path(folder))
    home = next(p for p in entry.parents if p.name.lower() != "images" and not split_named(p.name))
    # A list written on another machine says nothing about where its images are now.
    return {folder + os.sep for folder in (str(home), *(folders or [tree.root]))}


def _label_files(
    tree: Tree, findings: Findings, others: set[str], scope: tuple[str, ...]
) -> list[Sample]:
    """The text files that are named after an image. One that has rows but no image is a fault."""
    samples, orphans = [], []
    for path in tree.files((".txt",)):
        if path in others:
            continue
        with findings.reading(path):
            if _PREDICTIONS.search(path.removeprefix(tree.root)):
                findings.count("Label files left out as a YOLO run's predictions", path)
            elif scope and not path.startswith(scope):
                if _has_rows(path):
                    findings.count("Label files left out as the YAML points elsewhere", path)
            elif image := tree.find(stem_of(path), folder_of(path)):
                samples.append(Sample(image, path, normalised=True))
            elif _has_rows(path):
                orphans.append(path)
    originals = _folders_of_originals(samples, tree, findings)
    for path in orphans:
        if folder_of(path) not in originals:
            findings.fault(
                path, f"its image is missing: none is called {stem_of(path)!r}", of_image=True
            )
    return [sample for sample in samples if folder_of(sample.source) not in originals]


def _folders_of_originals(samples: list[Sample], tree: Tree, findings: Findings) -> set[str]:
    """Where text files of another format, with no YOLO row, lie beside their conversion."""
    files_per_image = Counter(sample.image for sample in samples)
    originals = set()
    for folder in sorted({folder_of(s.source) for s in samples if files_per_image[s.image] > 1}):
        with findings.reading(folder):
            texts = (Path(path).read_bytes() for path in tree.files_in(folder, (".txt",)))
            is_labels = "labels" in Path(folder.removeprefix(tree.root).lower()).parts
            if not is_labels and not any(map(_FRACTIONS.match, texts)):
                findings.count("Folders whose text files are left out as not YOLO", folder)
                originals.add(folder)
    return originals


def _has_rows(path: str) -> bool:
    return bool(_LABEL_ROW.match(Path(path).read_bytes()))


def _read_boxes(
    samples: list[Sample],
    config: Config | None,
    name_paths: list[str],
    findings: Findings,
    legacy: bool,
) -> list[str]:
    """Fill in the samples' boxes, and return the class names."""
    declared = config.names if config else {}
    classes = dict.fromkeys(declared.values())

    @cache
    def names_for(folder: str) -> dict[int, str]:
        # labelImg keeps a classes.txt in each folder, and each may have its own order.
        if not name_paths:
            return declared
        path = max(name_paths, key=lambda path: closeness(folder_of(path), folder))
        names = {}
        with findings.reading(path):
            names = read_names(path, legacy)
        if config and numbered_differently(names, declared):
            findings.fault(path, f"it numbers the classes differently from {config.path}")
        classes.update(dict.fromkeys((declared or names).values()))
        return declared or names

    long_rows = []
    for sample in samples:
        if not (names := names_for(folder_of(sample.source))):
            message = "YOLO labels need class names, from a data.yaml or a classes.txt"
            findings.fault(config.path if config else folder_of(sample.source), message)
            continue
        with findings.reading(sample.source):
            for where, row in read_lines(sample.source):
                with findings.reading(sample.source, where):
                    fields = row.split()
                    if len(fields) == 6:
                        what = "Rows whose sixth value is ignored as a score or track"
                        findings.count(what, sample.source, where)
                    if len(fields) == 6 or (config and config.has_keypoints):
                        fields = fields[:5]
                    sample.boxes.append(_box(fields, names, where))
                    if len(fields) > 5:
                        long_rows.append((fields, sample.source))
    all_long = len(long_rows) == sum(len(sample.boxes) for sample in samples)
    if all_long and _look_like_keypoints([fields for fields, _ in long_rows]):
        message = "its rows may be polygons, or boxes with keypoints; for keypoints, add kpt_shape"
        findings.fault(long_rows[0][1], f"{message} to a data.yaml")
    return list(classes)


def _look_like_keypoints(rows: list[list[str]]) -> bool:
    """Whether each row's later points are absent (0, 0) or in the box of its first four values.

    So do those of a small polygon. But then its second point, the supposed size, does too.
    """
    telling = False
    for fields in rows:
        x, y, width, height, *rest = numbers(fields[1:], "a coordinate")
        points = [(width, height), *zip(rest[::2], rest[1::2], strict=True)]
        inside = [abs(px - x) <= width / 2 and abs(py - y) <= height / 2 for px, py in points]
        if not all(fits or p == (0, 0) for fits, p in zip(inside[1:], points[1:], strict=True)):
            return False
        telling |= not all(inside)
    return telling and len(set(map(len, rows))) == 1


def _box(fields: list[str], names: dict[int, str], where: str) -> Box:
    if len(fields) < 5 or len(fields) % 2 == 0:
        raise ValueError(
            "expected a class and then x, y, width, height or a polygon, with spaces between; "
            f"got {' '.join(fields)[:80]!r}"
        )
    index = number(fields[0], "the class")
    if index not in names:
        known = f"{min(names)} to {max(names)}"
        raise ValueError(f"class {fields[0]} has no name: the classes are numbered {known}")
    values = numbers(fields[1:], "a coordinate")
    if max(values) >= _PIXELS_FROM:
        raise ValueError(
            f"{max(values):g} looks like pixels, but YOLO coordinates are fractions of the "
            "image's width and height, from 0 to 1"
        )
    return Box(names[int(index)], extent(values) if len(values) > 4 else centred(*values), where)
