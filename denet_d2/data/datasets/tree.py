"""An index of a dataset's files that finds them by name, wherever the labels think they are.

Exports name images by paths from another machine, or by bare names. So a name is matched without
regard to case, and the nearest file of that name wins. Paths are absolute strings: 100,000 `Path`
objects cost seconds.
"""

import os
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from ...errors import UserError
from ..images import IMAGE_SUFFIXES
from .split_names import folder_splits, split_in, split_named

# Hidden files, the litter of macOS and Synology, and masks, which share their photos' names.
_IGNORED = re.compile(r"\..*|__MACOSX|@eaDir|Segmentation(Class|Object)\w*")
# What shows a folder to be the output of training or of `denet predict`.
_OUTPUT_MARKS = (
    {"denet_run.json"},
    {"last_checkpoint"},
    {"config.yaml", "metrics.json"},
    {"predictions.jsonl"},
)
_USUAL_FOLDERS = {"images", "jpegimages", "img", "imgs", "labels", "annotations"}
_MIRRORS = ({"images", "labels"}, {"images", "annotations"}, {"jpegimages", "annotations"})
_WORD = re.compile(r"[^\W_]+")
_MANY_FOLDERS = 16


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0]


def name_of(path: str) -> str:
    return path.rpartition(os.sep)[2]


def stem_of(path: str) -> str:
    return name_of(path).rpartition(".")[0]


class Tree:
    """The files below `root`, by folder and by stem. Links are followed."""

    def __init__(self, root: Path, legacy: bool = False) -> None:
        self.root = str(root)
        self.legacy = legacy  # see `load_dataset`
        self.outputs: list[str] = []  # folders that were passed over
        self._walked: set[Path] = set()  # real folders
        self._linking: set[Path] = set()  # real folders with a link to a folder at any depth
        self._files: dict[str, list[str]] = {}  # by folder
        self._by_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)  # then by folder
        self._splits: dict[str, str | None] = {}  # by folder
        self._splits_with_images: set[str | None] = set()
        self._by_folder_name: dict[str, list[str]] = defaultdict(list)  # under each of its parts
        self.add(root)

    def add(self, folder: Path) -> None:
        """Index a folder too, if it exists and is new."""
        if str(folder) in self._files or not folder.is_dir():
            return
        waiting = deque([(folder, _own_split(folder))])
        while waiting:
            path, split = waiting.popleft()
            real = path.resolve()
            # A folder may have two names, but revisiting one with links could go on for ever.
            repeated = path != folder and real in self._walked and real in self._linking
            if repeated or str(path) in self._files:
                continue
            self._walked.add(real)
            children = self._index(path, split, path.relative_to(folder).parts)
            # Links wait, so that a folder is found where it really is first.
            if links := [child for child in children if child[0].is_symlink()]:
                self._linking.update((real, *real.parents))
            waiting.extend(links)
            waiting.extendleft(child for child in children[::-1] if not child[0].is_symlink())

    def files(self, suffixes: tuple[str, ...], under: str | None = None) -> list[str]:
        """The files that end in one of the lower-case `suffixes`, at any depth `under` a folder."""
        return [
            path
            for folder in self._files
            if under is None or (folder + os.sep).startswith(under + os.sep)
            for path in self.files_in(folder, suffixes)
        ]

    def files_in(self, folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
        return (path for path in self._files.get(folder, ()) if path.lower().endswith(suffixes))

    def split_of(self, path: str) -> str | None:
        """The split of a folder, or of a file that holds a whole split's labels or names."""
        if path in self._splits:
            return self._splits[path]
        return split_in(stem_of(path)) or self._splits.get(folder_of(path))

    def has_image(self, stem: str) -> bool:
        holders = self._by_stem.get(_key(stem), {}).values()
        return any(path.lower().endswith(IMAGE_SUFFIXES) for paths in holders for path in paths)

    def find(
        self,
        name: str,
        near: str,
        suffixes: tuple[str, ...] = IMAGE_SUFFIXES,
        split: str | None = None,
    ) -> str | None:
        """The file meant by `name`, which may have folders and may lack its suffix.

        `near` is the file or folder that mentions it, whose split is meant unless `split` is given.
        Raises ValueError if two fit equally.
        """
        hint, _, stem = name.replace("\\", "/").rpartition("/")
        if stem.lower().endswith(suffixes):
            stem, _, suffix = stem.rpartition(".")
            suffixes = (f".{suffix.lower()}",)
        holders = self._by_stem.get(_key(stem), {})
        split = split or self.split_of(near)
        paths: list[str] = []
        for folders in self._likely_folders(holders, hint, near):
            if paths := [
                path
                for folder in folders
                for path in holders.get(folder, ())
                if path.lower().endswith(suffixes) and not self._in_other_split(folder, hint, split)
            ]:
                break
        if len(paths) > 1:
            ranks = {p: (*closeness(folder_of(p), near, hint), stem_of(p) == stem) for p in paths}
            paths.sort(key=ranks.__getitem__, reverse=True)
            if ranks[paths[0]] == ranks[paths[1]] and not Path(paths[0]).samefile(paths[1]):
                raise ValueError(f"{name!r} may be {paths[0]} or {paths[1]}; rename or remove one")
        return paths[0] if paths else None

    def _likely_folders(
        self, holders: Collection[str], hint: str, near: str
    ) -> Iterator[Collection[str]]:
        """Where to look in turn. When many folders hold a name (video frames), ranking them all
        is quadratic, so those that share a rare folder name with `hint` or `near` come first."""
        if len(holders) > _MANY_FOLDERS:
            names = Path(near.lower()).parts + Path(hint.lower()).parts
            yield from sorted((self._by_folder_name.get(name, []) for name in names), key=len)
        yield holders

    def _in_other_split(self, folder: str, hint: str, wanted: str | None) -> bool:
        """Keeps train/1.jpg from standing in for a missing val/1.jpg."""
        if (found := self._splits[folder]) is None:
            return False
        return (
            wanted not in (None, found)
            and wanted in self._splits_with_images
            and found not in map(split_in, hint.split("/"))
        )

    def _index(
        self, path: Path, split: str | None, route: tuple[str, ...]
    ) -> list[tuple[Path, str | None]]:
        """Index one folder's files, and return its subfolders with their splits."""
        folder = str(path)
        try:
            entries = [e for e in os.scandir(folder) if not _IGNORED.fullmatch(e.name)]
        except OSError as error:
            raise UserError(f"{folder}: {error.strerror}") from None
        if route and self._is_output({entry.name for entry in entries}, route):
            self.outputs.append(folder)
            return []
        # DirEntry.is_dir raises for a link that leads to itself.
        subfolders = {e.name for e in entries if (Path(e) if e.is_symlink() else e).is_dir()}
        self._splits[folder] = split
        for name in set(Path(folder.lower()).parts):
            self._by_folder_name[name].append(folder)
        self._files[folder] = sorted(e.path for e in entries if e.name not in subfolders)
        for file in self._files[folder]:
            self._by_stem[_key(stem_of(file))].setdefault(folder, []).append(file)
        if any(self.files_in(folder, IMAGE_SUFFIXES)):
            self._splits_with_images.add(split)
        children = folder_splits(sorted(subfolders))
        # A link from valid to val is one folder, not two.
        distinct = {((path / name).resolve(), own): name for name, own in children.items()}
        return [(path / name, own or split) for (_, own), name in distinct.items()]

    def _is_output(self, names: set[str], route: tuple[str, ...]) -> bool:
        """val and images/val are data whatever was put into them, and runs/val is not."""
        if self.legacy:
            return bool(names & {"last_checkpoint", "model.safetensors"})
        is_data = all(split_named(part) or part.lower() in _USUAL_FOLDERS for part in route)
        return not is_data and any(marks <= names for marks in _OUTPUT_MARKS)


@lru_cache(maxsize=4096)
def closeness(folder: str, near: str, hint: str = "") -> tuple[int, ...]:
    """Larger where `folder` is more likely to hold what `near` calls `hint`/something.

    In order: it ends as the hint does, mirrors `near`, starts as it does, ends as it does, shares
    its words, has a usual name, and is less deep.
    """
    parts, others = Path(folder.lower()).parts, Path(near.lower()).parts
    return (
        _shared_start(parts[::-1], hint.lower().split("/")[::-1]),
        set(parts) ^ set(others) in _MIRRORS,
        _shared_start(parts, others),
        _shared_start(parts[::-1], others[::-1]),
        len(set(_WORD.findall(folder.lower())) & set(_WORD.findall(near.lower()))),
        sum(part in _USUAL_FOLDERS for part in parts),
        -len(parts),
    )


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    same = [a == b for a, b in zip(first, second, strict=False)]
    return [*same, False].index(False)


def _key(stem: str) -> str:
    # macOS decomposes accents in file names, and web tools write spaces as %20.
    return unicodedata.normalize("NFC", unquote(stem)).lower()


def _own_split(folder: Path) -> str | None:
    """A folder called valid is that split when it lies beside another one, else just a name."""
    with suppress(OSError):
        if (split := split_named(folder.name)) and any(
            split_named(other.name) not in (None, split) for other in folder.parent.iterdir()
        ):
            return split
    return None
