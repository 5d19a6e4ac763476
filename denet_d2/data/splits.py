"""Which images of a dataset are trained on, validated on and scored."""

import logging
import os
from itertools import compress

from ..errors import UserError
from .datasets import Dataset
from .datasets.split_names import split_named
from .fingerprints import fingerprints, were_trained_on
from .hold_out import hold_out, hold_out_v1, name_rank
from .labels import Record

logger = logging.getLogger(__name__)


def get_split(dataset: Dataset, name: str) -> list[Record]:
    """The dataset dicts of a split, by any spelling of its name ("valid" is "val")."""
    key = name if name in dataset.splits else split_named(name)
    if key not in dataset.splits:
        raise UserError(f"There is no labelled split '{name}', only: {', '.join(dataset.splits)}.")
    return dataset.splits[key]


def fixed_order(records: list[Record]) -> list[Record]:
    """A shuffle that depends only on the file names, so that any start of it is a fair sample."""
    return sorted(records, key=name_rank)


def _default_training_split(dataset: Dataset) -> str:
    if len(dataset.splits) > 1 and dataset.main_split not in ("train", "trainval"):
        raise UserError(f"Choose one of {', '.join(dataset.splits)} with --train-split.")
    return dataset.main_split


def _unseen(records: list[Record], trained_on: frozenset[str]) -> list[Record]:
    return list(compress(records, (not seen for seen in were_trained_on(records, trained_on))))


def _has_boxes(records: list[Record]) -> bool:
    return any(record["annotations"] for record in records)


def training_and_validation(
    dataset: Dataset,
    train_split: str | None,
    val_split: str | None,
    trained_on: frozenset[str] = frozenset(),
    version: int = 2,
) -> tuple[list[Record], list[Record]]:
    """Choose the images to train and to validate on, and log the choice.

    Args:
        train_split: By default the dataset's main split.
        val_split: By default val. If it has no unseen box, training images are held out.
        trained_on: A parent model's fingerprints. Validation leaves those images out, unless
            nothing else is left.
        version: 1 gives release 0.4's lists, to resume its runs.

    Returns:
        The training and the validation dataset dicts, which share no image.
    """
    chosen, train_split = train_split, train_split or _default_training_split(dataset)
    training = get_split(dataset, train_split)
    if not chosen and len(dataset.splits.get("other", [])) > len(training):
        raise UserError(
            f"{len(dataset.splits['other'])} labelled images are in no split, more than are in the "
            "folder train. Move them into it, rename it if it is a class, or give --train-split."
        )
    offered = get_split(dataset, val_split) if val_split else dataset.splits.get("val", [])
    named, val_split = val_split, val_split or "val"
    if version == 1:
        seen = {os.path.realpath(record["file_name"]) for record in training}
        validation = [r for r in offered if os.path.realpath(r["file_name"]) not in seen]
    else:
        validation = _unseen(offered, trained_on.union(fingerprints(training)))
    if left_out := len(offered) - len(validation):
        parent = ", or the starting model was trained on them" if trained_on else ""
        logger.warning(
            f"{left_out} images of {val_split} are left out: {train_split} has them{parent}."
        )
    if _has_boxes(validation):
        logger.info(
            f"Training on {train_split} ({len(training)} images), validating on {val_split} "
            f"({len(validation)} images)."
        )
        return training, validation
    training, validation = hold_out_v1(training) if version == 1 else hold_out(training, trained_on)
    if not validation:
        logger.warning(
            "The starting model was trained on every image that could validate, so validation "
            "scores too high. Add new images for a fair score."
        )
        return training_and_validation(dataset, chosen, named)
    logger.info(
        f"There is no separate validation split, so {len(validation)} images of {train_split} "
        f"are held out, and {len(training)} are trained on."
    )
    return training, validation


def split_to_score(
    dataset: Dataset, name: str | None, trained_on: frozenset[str] = frozenset()
) -> tuple[str, list[Record]]:
    """Choose the images that a model is scored on.

    Args:
        name: A split, which is taken whole. By default it is test, else val, else the training
            split, less the images that the model was trained on.
        trained_on: The model's fingerprints.

    Returns:
        A title for the report, and the dataset dicts.

    Raises:
        UserError: If the default leaves no box.
    """
    defaults = [split for split in ("test", "val") if split in dataset.splits]
    chosen = name or (defaults[0] if defaults else _default_training_split(dataset))
    records = get_split(dataset, chosen)
    unseen = _unseen(records, trained_on)
    seen = len(records) - len(unseen)
    if not seen:
        return chosen, records
    if name:
        logger.warning(f"The model was trained on {seen} images of {name}, so it scores too high.")
        return chosen, records
    if not _has_boxes(unseen):
        raise UserError(
            f"The model was trained on every labelled image of {chosen}, so it would score too "
            f"high. Give other images, or score these all the same with --split {chosen}."
        )
    return f"{chosen} (less {seen} training images)", unseen
