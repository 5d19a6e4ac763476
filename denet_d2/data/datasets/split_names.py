"""Which split a file or folder name stands for."""

import re
from collections.abc import Collection

SPLIT_ORDER = ("train", "val", "test", "trainval")
_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    "trainval": "trainval",
}


def in_order(splits: Collection[str]) -> list[str]:
    return sorted(splits, key=lambda name: (*(name != usual for usual in SPLIT_ORDER), name))


def split_in(name: str) -> str | None:
    """The split that a word of `name` spells: instances_val2017, obj_Train_data, fishTest."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    splits = [_WORDS[word] for word in words if word in _WORDS]
    if {"train", "val"} <= set(splits):
        return "trainval"
    return splits[-1] if splits else None


def split_named(name: str) -> str | None:
    """The split that `name` spells with nothing added but a number: valid, train2017."""
    return _WORDS.get(name.lower().rstrip("0123456789_- "))


def folder_splits(siblings: Collection[str]) -> dict[str, str | None]:
    """fish_train is a split beside fish_val, while my_test_photos alone is just a name."""
    loose = {name: split_in(name) for name in siblings}
    if len(set(loose.values()) - {None}) > 1:
        return loose
    return {name: split_named(name) for name in siblings}


def unnamed_split(named: Collection[str]) -> str:
    """Where labels go that name no split. Beside a train split they may well repeat the others."""
    return "other" if "train" in named or "trainval" in named else "train"
