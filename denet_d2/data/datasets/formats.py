"""Recognises a dataset's format and reads its labels."""

import os
import re
from pathlib import Path

from ...errors import UserError
from ..images import IMAGE_SUFFIXES
from .coco import read_coco
from .csv_table import CSV_SUFFIXES, read_csv
from .cvat import read_cvat
from .findings import Findings
from .labelme import read_labelme
from .records import Labels, Sample, all_samples
from .split_names import in_order, split_in, split_named
from .tree import Tree, name_of
from .voc import read_voc
from .yolo import read_yolo
from .yolo_config import YAML_SUFFIXES

# Each format's reader, and the suffixes of the files that a user may give for it. A reader returns
# None if it finds neither labels nor faults.
_FORMATS = {
    "coco": (read_coco, (".json",)),
    "voc": (read_voc, (".xml",)),
    "yolo": (read_yolo, (*YAML_SUFFIXES, ".txt", ".names", ".labels", ".data")),
    "labelme": (read_labelme, (".json",)),
    "cvat": (read_cvat, (".xml",)),
    "csv": (read_csv, CSV_SUFFIXES),
}
_LEGACY_FORMATS = ("coco", "voc", "yolo")
_ARCHIVE_SUFFIXES = (
    *(".zip", ".7z", ".rar", ".tar", ".tgz", ".tbz2", ".txz"),
    *(".gz", ".bz2", ".xz", ".zst", ".001"),
)
_EXPECTED = (
    "Expected images with COCO JSON, CVAT XML or CSV files, with a Pascal VOC XML or LabelMe JSON "
    "file each, or with a YOLO text file each and a data.yaml or classes.txt."
)


def read_labels(
    path: Path, legacy: bool, allow_empty: bool = False
) -> tuple[str, Labels, Findings]:
    """The format and the labelled splits of a folder or annotation file. No image is opened."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    tree = Tree(path, legacy) if path.is_dir() else _tree_around(path, legacy)
    if allow_empty and path.is_dir() and (images := _unlabelled_images(tree)):
        findings = Findings(tree.root)
        findings.note(f"{path} has no labels, so its images count as showing no object.")
        return "images", Labels([], {"test": [Sample(i, i) for i in images]}), findings
    format_name, labels, findings = _read(path, tree)
    is_empty = allow_empty and not _coverage(labels)
    for folder in tree.outputs:
        findings.count("Folders left out as the output of training or prediction", folder)
    for archive in tree.files(_ARCHIVE_SUFFIXES) if path.is_dir() else []:
        if split_in(name_of(archive)) not in (None, *labels.splits):
            findings.note(f"{archive} is not read: unpack it to use its split.")
    labelled = {}
    for name in in_order(labels.splits):
        if is_empty or any(sample.boxes for sample in labels.splits[name]):
            labelled[name] = labels.splits[name]
        else:
            findings.note(f"The split {name} is skipped: it has no labels.")
    if "other" in labelled:
        findings.note("Labels that name no split are listed as the split other.")
    _check_units(labelled, findings)
    if not tree.files(IMAGE_SUFFIXES):
        findings.advice = _unpacking_advice(tree)
    return format_name, Labels(labels.classes, labelled), findings


def _unlabelled_images(tree: Tree) -> list[str]:
    """The images, if no other file could hold their labels but COCO files without annotations."""
    images = tree.files(IMAGE_SUFFIXES)
    for path in map(Path, {*tree.files(("",))} - {*images}):
        if path.suffix != ".json" or not re.search(rb'"annotations":\s*\[\s*]', path.read_bytes()):
            return []
    return images


def _unpacking_advice(tree: Tree) -> str:
    archives = [path.removeprefix(tree.root + os.sep) for path in tree.files(_ARCHIVE_SUFFIXES)]
    return f"Archives are not read: unpack {', '.join(archives[:10])}." if archives else ""


def _read(path: Path, tree: Tree) -> tuple[str, Labels, Findings]:
    """Of the formats present, take the one that labels the most images."""
    given = None if path.is_dir() else str(path)
    readers = {
        name: reader
        for name, (reader, suffixes) in _FORMATS.items()
        if (not given or given.lower().endswith(suffixes))
        and (not tree.legacy or name in _LEGACY_FORMATS)
    }
    found, skipped = [], []
    for name, reader in readers.items():
        findings = Findings(tree.root)
        if labels := reader(tree, findings, given):
            found.append((name, labels, findings))
        else:
            skipped += findings.notes
    if not found:
        advice = _unpacking_advice(tree) or " ".join([_EXPECTED, *skipped])
        raise UserError(f"{path} holds no labels in a known format. {advice}")
    found.sort(key=lambda one: -_coverage(one[1]))
    (name, labels, findings), *others = found
    for other, unread, _ in others:
        if count := _coverage(unread):
            findings.note(
                f"Read as {name.upper()}. The {other.upper()} labels of {count:,} images are left "
                "out; give one of their files to use them instead."
            )
        # Faulty files of the other kinds are mostly captions, tables and such.
        elif other in ("coco", "voc"):
            findings.note(f"Read as {name.upper()}. Faulty {other.upper()} files are left out.")
    return name, labels, findings


def _coverage(labels: Labels) -> int:
    return len({s.image for s in all_samples(labels.splits) if s.boxes})


def _tree_around(file: Path, legacy: bool) -> Tree:
    """The nearest folder with images: the file's, its parent, or one more past labels/train."""
    if file.name.lower().endswith(_ARCHIVE_SUFFIXES):
        raise UserError(f"{file} is an archive. Unpack it, and give the folder.")
    if not any(file.name.lower().endswith(suffixes) for _, suffixes in _FORMATS.values()):
        raise UserError(f"{file} is not a folder or an annotation file. {_EXPECTED}")
    tree = Tree(file.parent, legacy)
    in_split = split_named(file.parent.name) or split_named(file.parent.parent.name)
    for folder in file.parents[1 : 3 if in_split else 2]:
        if tree.files(IMAGE_SUFFIXES) or len(folder.parts) < 3 or folder == Path.home():
            break
        # A YAML file says itself where its images are.
        if file.suffix.lower() not in YAML_SUFFIXES:
            tree = Tree(folder, legacy)
    return tree


def _check_units(splits: dict[str, list[Sample]], findings: Findings) -> None:
    for samples in splits.values():
        in_pixels = [sample for sample in samples if sample.boxes and not sample.normalised]
        if in_pixels and all(max(box.xyxy) <= 2 for sample in in_pixels for box in sample.boxes):
            message = "every box of its split lies within 2 pixels of the image's corner"
            findings.fault(in_pixels[0].source, f"{message}; give pixels, not fractions")
