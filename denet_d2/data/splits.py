"""Which images of a dataset are trained on, validated on and scored."""

import hashlib
import logging
import os
from pathlib import Path

from ..errors import UserError
from .datasets import Dataset
from .datasets.split_names import split_named
from .fingerprints import fingerprint
from .labels import Record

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
    ranked = [(_rank(record), record) for record in records]
    labelled = sorted({rank for rank, record in ranked if record["annotations"]})
    if len(labelled) < 2:
        raise UserError("Training needs at least two labelled images: one of them validates.")
    background = sorted({rank for rank, _ in ranked}.difference(labelled))
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(records))
    held = {
        *labelled[: max(1, round(share * len(labelled)))],
        *background[: round(share * len(background))],
    }
    return [r for rank, r in ranked if rank not in held], [r for rank, r in ranked if rank in held]


def _default_training_split(dataset: Dataset) -> str:
    if len(dataset.splits) > 1 and dataset.main_split not in ("train", "trainval"):
        raise UserError(f"Choose one of {', '.join(dataset.splits)} with --train-split.")
    return dataset.main_split


def training_and_validation(
    dataset: Dataset, train_split: str | None, val_split: str | None
) -> tuple[list[Record], list[Record]]:
    """Two lists that share no image."""
    chosen, train_split = train_split, train_split or _default_training_split(dataset)
    training = get_split(dataset, train_split)
    if not chosen and len(dataset.splits.get("other", [])) > len(training):
        raise UserError(
            f"{len(dataset.splits['other'])} labelled images are in no split, more than are in the "
            "folder train. Move them into it, rename it if it is a class, or give --train-split."
        )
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
    logger.info(
        f"There is no separate validation split, so {len(validation)} images of {train_split} "
        f"are held out, and {len(training)} are trained on."
    )
    return training, validation


def split_to_score(
    dataset: Dataset, name: str | None, trained_on: frozenset[str] = frozenset()
) -> tuple[str, list[Record]]:
    """The named split, whole. By default test, val or the training split, less `trained_on`."""
    defaults = [split for split in ("test", "val") if split in dataset.splits]
    chosen = name or (defaults[0] if defaults else _default_training_split(dataset))
    records = get_split(dataset, chosen)
    unseen = [
        record for record in records if not trained_on or fingerprint(record) not in trained_on
    ]
    if seen := len(records) - len(unseen):
        if not name and any(record["annotations"] for record in unseen):
            return f"{chosen} (less {seen} training images)", unseen
        logger.warning(
            f"The model was trained on {seen} images of {chosen}, so it scores too high."
        )
    return chosen, records
