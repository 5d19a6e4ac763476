"""Puts datasets into Detectron2's catalogs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog

from .load import Dataset, load_dataset


def register_dataset(name: str, path: str | Path | Sequence[str | Path]) -> Dataset:
    """Load a dataset, and put each split into Detectron2's catalogs as `{name}_{split}`.

    Args:
        path: A folder or annotation file, or several; see `load_dataset`.

    Returns:
        The dataset, whose `classes` are the splits' `thing_classes`.
    """
    dataset = load_dataset(path)
    for split, dicts in dataset.splits.items():
        register_split(f"{name}_{split}", dicts, dataset.classes)
    return dataset


def register_split(name: str, dicts: list[dict[str, Any]], classes: list[str]) -> None:
    """Register dataset dicts under `name`, in place of whatever had that name."""
    DatasetCatalog.pop(name, None)
    MetadataCatalog.pop(name, None)
    DatasetCatalog.register(name, lambda: dicts)
    MetadataCatalog.get(name).set(thing_classes=list(classes))
