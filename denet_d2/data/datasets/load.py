"""Loads one dataset, or several as one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import UserError
from .checks import to_dicts, with_unique_ids
from .class_names import join_classes
from .findings import Findings
from .formats import read_labels
from .records import all_samples
from .split_names import in_order

Splits = dict[str, list[dict[str, Any]]]


@dataclass
class Dataset:
    """A checked dataset. Each box's `category_id` is an index into `classes`."""

    classes: list[str]
    splits: Splits = field(repr=False)  # Detectron2 dataset dicts
    format: str  # coco, voc, yolo, labelme, cvat or csv; of several datasets, such as coco+voc
    notes: list[str] = field(default_factory=list)  # what was dropped, skipped or assumed

    @property
    def main_split(self) -> str:
        """The split that is trained on unless another is named."""
        return next((s for s in ("train", "trainval") if s in self.splits), next(iter(self.splits)))


def load_dataset(
    path: str | Path | Sequence[str | Path],
    *,
    skip_broken: bool = False,
    legacy: bool = False,
    allow_empty: bool = False,
) -> Dataset:
    """Read and check a dataset. Logs each of its notes as a warning.

    Args:
        path: A folder or annotation file, or several, whose classes and splits are joined by name.
        skip_broken: Leave out a few images that are missing, damaged or not of their stated size,
            and list them in the notes.
        legacy: Give the classes, images and splits that release 0.4 read, to resume a run of it.
        allow_empty: Accept a dataset without any object, and a folder of nothing but images.

    Raises:
        UserError: It lists the dataset's faults.
    """
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = list({Path(os.path.normpath(Path(p).expanduser().absolute())): None for p in given})
    if not paths:
        raise UserError("No dataset is given.")
    parts = [read_labels(path, legacy, allow_empty) for path in paths]
    whole = Findings(os.path.commonpath([findings.root for _, _, findings in parts]))
    classes = [name for _, labels, _ in parts for name in labels.classes]
    if not legacy:
        samples = (sample for _, labels, _ in parts for sample in all_samples(labels.splits))
        classes = join_classes(classes, [box for s in samples for box in s.boxes], whole)
    checked = {}
    for path, (_, labels, findings) in zip(paths, parts, strict=True):
        checked[path] = splits = to_dicts(labels.splits, classes, findings)
        if skip_broken:
            findings.skip_broken(len({r["file_name"] for split in splits.values() for r in split}))
        findings.raise_faults(findings.advice)
        records = [record for split in splits.values() for record in split]
        if not any(allow_empty or record["annotations"] for record in records):
            raise UserError(" ".join([f"{path} holds no usable box.", *findings.notes]))
        for note in findings.notes:
            whole.note(f"{path}: {note}" if len(paths) > 1 else note)
    splits = _join_splits(checked, whole)
    formats = "+".join(dict.fromkeys(name for name, _, _ in parts))
    return Dataset(classes, splits, formats, whole.log_notes())


def _join_splits(datasets: dict[Path, Splits], findings: Findings) -> Splits:
    joined: Splits = {}
    owners: dict[tuple[str, str], Path] = {}
    has_train = any("train" in splits for splits in datasets.values())
    for path, splits in datasets.items():
        for name, records in splits.items():
            # Otherwise none of this dataset would be trained on.
            if name == "trainval" and has_train and "train" not in splits:
                findings.note(f"{path} has no train split, so its trainval joins train.")
                name = "train"
            for record in records:
                if (first := owners.setdefault((name, record["file_name"]), path)) != path:
                    raise UserError(
                        f"{first} and {path} both label {record['file_name']}. Give one."
                    )
            joined.setdefault(name, []).extend(records)
    names = [name for name in in_order(joined) if joined[name]]  # all may have been skipped
    return {name: with_unique_ids(joined[name], name, findings) for name in names}
