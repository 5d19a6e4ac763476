"""What a YOLO dataset says about itself: class names, and where its splits are."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ..images import IMAGE_SUFFIXES
from .findings import Findings
from .parsing import parse_json, read_lines
from .records import number
from .split_names import split_in, split_named
from .tree import Tree, folder_of, name_of, stem_of

YAML_SUFFIXES = (".yaml", ".yml")
_NAMES_FILE = re.compile(r"_?(classes|labels|class_?names)\.txt|.*\.(names|labels)", re.IGNORECASE)
_NOTES_FILE = "notes.json"  # Label Studio's
_NULLS = ("", "~", "null", "None")


@dataclass
class Config:
    path: str
    names: dict[int, str] = field(default_factory=dict)
    entries: list[tuple[str, Path]] = field(default_factory=list)  # split; folder, list or image
    has_keypoints: bool = False


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that classes called no, 010 or 1.50 keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: dict[str, yaml.Node] = {}
        for key, value in node.value:
            first = seen.setdefault(self.construct_scalar(key), value)
            if first is not value and yaml.serialize(first) != yaml.serialize(value):
                raise ValueError(f"line {key.start_mark.line + 1} repeats the key {key.value!r}")
        return super().construct_mapping(node, deep)


def read_config(tree: Tree, findings: Findings, given: str | None) -> Config | None:
    """The given YAML file, else the topmost one that names classes. data.yaml wins a tie."""
    if given and given.lower().endswith(YAML_SUFFIXES):
        paths = [given]
    else:
        paths = [path for path in tree.files(YAML_SUFFIXES) if _rank(path)[1] or _has_names(path)]
    if not paths:
        return None
    path, *others = sorted(paths, key=_rank, reverse=True)
    if others and _rank(others[0]) == _rank(path):
        findings.fault(path, f"{others[0]} describes a dataset too; give the one to use")
    config = Config(path)
    with findings.reading(path):
        try:
            with Path(path).open("rb") as file:
                content = yaml.load(file, _TextLoader)
        except yaml.YAMLError as error:
            raise ValueError("the YAML is broken: " + " ".join(str(error).split())) from None
        if not isinstance(content, dict):
            raise ValueError("expected the keys names, train and val")
        content = {key.lower(): value for key, value in content.items() if value not in _NULLS}
        config.has_keypoints = "kpt_shape" in content
        config.entries = _entries(content, Path(path), findings)
        config.names = _names(content)
    return config


def names_files(tree: Tree) -> list[str]:
    paths = tree.files((".txt", ".names", ".labels"))
    lists = [path for path in paths if _NAMES_FILE.fullmatch(name_of(path))]
    return lists or ([] if tree.legacy else tree.files((os.sep + _NOTES_FILE,)))


def read_names(path: str, legacy: bool) -> dict[int, str]:
    """The class of each number. Label Studio's rows use the ids in the notes beside its list."""
    noted = {} if legacy else _noted_names(Path(folder_of(path), _NOTES_FILE))
    if name_of(path) == _NOTES_FILE:
        return noted
    listed = _listed_names(path)
    if noted and {*noted.values()} == {*listed.values()}:
        return noted
    if numbered_differently(listed, noted):
        raise ValueError(
            f"its names differ from {_NOTES_FILE}, which numbers them; make them agree"
        )
    return listed


def numbered_differently(first: dict[int, str], second: dict[int, str]) -> bool:
    numbers = {name: index for index, name in second.items()}
    return any(numbers.get(name, index) != index for index, name in first.items())


def _noted_names(path: Path) -> dict[int, str]:
    if not path.is_file():
        return {}
    try:
        content = parse_json(path.read_bytes())
        categories = content.get("categories", []) if isinstance(content, dict) else []
        names = {int(number(c["id"], "an id")): str(c["name"]).strip() for c in categories}
    except (KeyError, TypeError):
        raise ValueError(f"in {_NOTES_FILE}, each category needs an id and a name") from None
    except ValueError as error:
        raise ValueError(f"in {_NOTES_FILE}, {error}") from None
    return dict(sorted(names.items()))


def _listed_names(path: str) -> dict[int, str]:
    """A file with one class name a line."""
    names = {}
    for index, (where, name) in enumerate(read_lines(path)):
        if where != f"line {index + 1}":
            raise ValueError(
                f"line {index + 1} is blank or a comment, which leaves the number of "
                f"{name!r} in doubt; delete the line or give it a name"
            )
        names[index] = name
    return names


def _rank(path: str) -> tuple[int, bool]:
    return -path.count(os.sep), stem_of(path).lower() in ("data", "dataset")


def _has_names(path: str) -> bool:
    return Path(path).is_file() and bool(re.search(rb"(?m)^\W*names\W", Path(path).read_bytes()))


def _names(content: dict[str, Any]) -> dict[int, str]:
    names = content.get("names", {})
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise ValueError("names must be a list such as [cat, dog], or rows such as 0: cat")
    if names and "nc" in content and number(_text(content["nc"], "nc"), "nc") != len(names):
        raise ValueError(f"nc is {content['nc']}, but there are {len(names)} names")
    return dict(sorted((int(key), name.strip()) for key, name in names.items()))


def _entries(content: dict[str, Any], file: Path, findings: Findings) -> list[tuple[str, Path]]:
    entries, root = [], _text(content.get("path", ""), "path")
    for key, value in content.items():
        if split := split_named(key):
            for entry in value if isinstance(value, list) else [value]:
                if found := _locate(_text(entry, key), root, file.parent):
                    entries.append((split, found))
                elif entry.lower().endswith(IMAGE_SUFFIXES):
                    findings.fault(str(file), f"the image {entry!r} is missing", key, of_image=True)
                else:
                    findings.note(f"{file} gives {key} as {entry!r}, which does not exist.")
    return entries


def _text(value: object, key: str) -> str:
    # Never str(value): aliases let a few lines stand for gigabytes of nested lists.
    if not isinstance(value, str):
        raise ValueError(f"{key} holds a list or a mapping where a single value belongs")
    return value


def _locate(entry: str, root: str, home: Path) -> Path | None:
    """Where an entry is now: it may have been written on another machine, or by Roboflow, which
    says ../train/images for a folder beside the file."""
    texts = (text.strip().replace("\\", "/") for text in (entry, root))
    path, base = (Path(text).expanduser() if text[:2] == "~/" else Path(text) for text in texts)
    tails = [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    # A tail that has lost the split's name, such as images for test/images, is another folder.
    tails = [tail for tail in tails if split_in(str(tail)) == split_in("/".join(path.parts[-2:]))]
    beside = tails[:1] if path.parts[:1] == ("..",) and not root else []
    for candidate in (*beside, base / path, path, *tails):
        if (found := Path(os.path.normpath(home / candidate))).exists():
            return found
    return None
