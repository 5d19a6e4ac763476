"""Which images of a dataset are trained on, validated on and scored."""

import hashlib
import logging
import os
from pathlib import Path

from ..errors import UserError
from .datasets import Dataset
from .datasets.split_names import split_named
from .mappers import Record

logger = logging.getLogger(__name__)

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 500


def get_split(dataset: Dataset, name: str) -> list[Record]:
    key = name if name in dataset.splits else split_named(name)
    if key not in dataset.splits:
        raise UserError(f"There is no labelled split '{name}', only: {', '.join(dataset.splits)}.")
    return dataset.splits[key]


def _rank(record: Record) -> str:
    # Roboflow's augmented copies of one photo differ only after ".rf.", and must stay together.
    name = Path(record["file_name"]).name.partition(".rf.")[0]
    return hashlib.sha256(os.fsencode(name)).hexdigest()


def fixed_order(records: list[Record]) -> list[Record]:
    """A shuffle that depends only on the file names, so that any start of it is a fair sample."""
    return sorted(records, key=_rank)


def hold_out(records: list[Record]) -> tuple[list[Record], list[Record]]:
    """The records less a fixed tenth, and that tenth. Both have boxes."""
    labelled = sorted({_rank(record) for record in records if record["annotations"]})
    if len(labelled) < 2:
        raise UserError("Training needs at least two labelled images: one of them validates.")
    background = sorted({_rank(record) for record in records}.difference(labelled))
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(records))
    held = {
        *labelled[: max(1, round(share * len(labelled)))],
        *background[: round(share * len(background))],
    }
    return [r for r in records if _rank(r) not in held], [r for r in records if _rank(r) in held]


def _default_training_split(dataset: Dataset) -> str:
    for name in ("train", "trainval"):
        if name in dataset.splits:
            return name
    if len(dataset.splits) > 1:
        raise UserError(f"Choose one of {', '.join(dataset.splits)} with --train-split.")
    return next(iter(dataset.splits))


def training_and_validation(
    dataset: Dataset, train_split: str | None, val_split: str | None
) -> tuple[list[Record], list[Record]]:
    """Two lists that share no image."""
    train_split = train_split or _default_training_split(dataset)
    training = get_split(dataset, train_split)
    offered = get_split(dataset, val_split) if val_split else dataset.splits.get("val", [])
    val_split = val_split or "val"
    seen = {os.path.realpath(record["file_name"]) for record in training}
    validation = [r for r in offered if os.path.realpath(r["file_name"]) not in seen]
    if any(record["annotations"] for record in validation):
        logger.info(
            f"Training on {train_split} ({len(training)} images), validating on {val_split} "
            f"({len(validation)} images)."
        )
        if shared := len(offered) - len(validation):
            logger.warning(f"{shared} images of {val_split} are left out: {train_split} has them.")
        return training, validation
    training, validation = hold_out(training)
    reason = f"{val_split} is part of {train_split}" if offered else "There is no validation split"
    logger.info(
        f"{reason}, so {len(validation)} images of {train_split} are held out for validation, "
        f"and {len(training)} are trained on."
    )
    return training, validation


def split_to_score(dataset: Dataset, name: str | None) -> tuple[str, list[Record]]:
    """The named split; else test, val, or the part that training holds out."""
    name = name or next((split for split in ("test", "val") if split in dataset.splits), None)
    if name:
        return name, get_split(dataset, name)
    name = _default_training_split(dataset)
    return f"{name} (held-out part)", hold_out(dataset.splits[name])[1]
