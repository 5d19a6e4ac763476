"""Sorts images into splits for the formats in which a file labels many: COCO, CVAT and CSV."""

import os
from pathlib import Path

from .findings import Findings, MissingImageError
from .records import Sample
from .split_names import unnamed_split
from .tree import Tree, folder_of

Placed = tuple[str | None, Sample]  # with the split that its record names


def find_named(name: str, file: str, tree: Tree, split: str | None = None, folder: str = "") -> str:
    """The image that `file` calls `name`. It is of `split`, and perhaps in a `folder` so called."""
    if not name:
        raise ValueError("the image's name is missing")
    if found := tree.find(f"{folder}/{name}" if folder else name, file, split=split):
        return found
    # The name may lead out of the dataset's folder.
    if Path(literal := os.path.normpath(Path(folder_of(file), name))).is_file():
        return literal
    raise MissingImageError(f"the image {name!r} is missing")


def into_splits(placed: list[Placed], tree: Tree, findings: Findings) -> dict[str, list[Sample]]:
    """A sample's split is its record's, else its file's, else its image folder's."""
    named = [
        split or tree.split_of(sample.source) or tree.split_of(folder_of(sample.image))
        for split, sample in placed
    ]
    unnamed = unnamed_split(set(filter(None, named)))
    splits: dict[str, list[Sample]] = {}
    for split, (_, sample) in zip(named, placed, strict=True):
        splits.setdefault(split or unnamed, []).append(sample)
    for samples in splits.values():
        _check_repeats(samples, findings)
    return splits


def _check_repeats(samples: list[Sample], findings: Findings) -> None:
    """Within a split, two files may not label one image."""
    seen: dict[str, Sample] = {}
    for sample in samples:
        first = seen.setdefault(sample.image, sample)
        if first.source != sample.source:
            message = f"it labels images that {first.source} labels too, in the same split"
            findings.fault(sample.source, f"{message}; move one away, or give the one to use")
        elif first is not sample:
            findings.count("Images listed twice in one file, and used twice", sample.image)
