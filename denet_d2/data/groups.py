"""Images so alike that a hold-out must not part them: copies, variants and a video's frames."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from pathlib import Path

import cv2
import numpy as np

from ..errors import unwrap
from .file_cache import cached
from .images import read_reduced

_VIDEO_WORD = re.compile(
    r"(?<![a-z])(frames?|clip|vid|video|seq|sequence|mp4|mov|avi|mkv|webm)(?![a-z])"
)
_THUMBNAIL_SIDE = 32
# A series is probed in this many places, each time with the next image and one further on.
_MAX_PROBES, _FURTHER = 32, 4


def original_name(path: str) -> str:
    """Roboflow's augmented variants of one photo differ only after ".rf."."""
    return Path(path).name.partition(".rf.")[0]


def same_key(keys: Iterable[Hashable]) -> list[list[int]]:
    """The indices of each key."""
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())


def variants(paths: Sequence[str]) -> list[list[int]]:
    """The indices of each photo's variants."""
    return same_key(original_name(path) if ".rf." in Path(path).name else path for path in paths)


def merge(groups: Iterable[list[int]], count: int) -> list[list[int]]:
    """Join the groups that share an index. Each index below `count` is in one of the results."""
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for first, *others in groups:
        for index in others:
            parents[root(index)] = root(first)
    return same_key(map(root, range(count)))


def videos(paths: Sequence[str]) -> list[list[int]]:
    """The indices of each video's frames, in order.

    Frames are in one folder, and their names differ in one number. So do a camera's photos, so
    either the name speaks of a video, or the pixels show one.
    """
    found, doubtful = [], []
    for name, series in _numbered_series(paths):
        if _VIDEO_WORD.search(name):
            found.append(series)
        else:
            # One variant stands for each frame.
            frames = list({original_name(paths[i]): paths[i] for i in series}.values())
            doubtful.append((series, _probes(frames)))
    probed = (path for _, probes in doubtful for path in chain(*probes))
    thumbnails = cached("thumbnail", _thumbnail, probed)
    for series, probes in doubtful:
        votes = [_follows(*(unwrap(thumbnails[path]) for path in probe)) for probe in probes]
        if sum(votes) > 0.6 * len(votes):
            found.append(series)
    return found


def _numbered_series(paths: Sequence[str]) -> Iterable[tuple[str, list[int]]]:
    """Each series' name without its numbers, and its indices by their number."""
    names = [re.sub(r"(?<=[a-z])(?=[A-Z])", "_", original_name(path)).lower() for path in paths]
    parts = [re.split(r"(\d+)", name) for name in names]
    patterns = [(Path(path).parent, *part[::2]) for path, part in zip(paths, parts, strict=True)]
    for alike in same_key(patterns):
        words, numbers = parts[alike[0]][::2], [list(map(int, parts[i][1::2])) for i in alike]
        distinct = [len(set(column)) for column in zip(*numbers, strict=True)]
        if varying := [k for k, values in enumerate(distinct) if values > 1]:
            counter = max(varying, key=lambda k: ("frame" in words[k], k))
            # A number that no two images share, such as a time, does not name a video.
            count = len(set(map(tuple, numbers)))
            shared = [k for k in varying if k != counter and distinct[k] < count]
            for rows in same_key(tuple(row[k] for k in shared) for row in numbers):
                ordered = sorted((numbers[row], paths[alike[row]], alike[row]) for row in rows)
                if len(ordered) > 1:
                    yield " ".join(parts[alike[0]]).replace("mp 4", "mp4"), [o[2] for o in ordered]


def _probes(frames: list[str]) -> list[tuple[str, str, str]]:
    further = min(_FURTHER, len(frames) - 1)
    starts = np.unique(np.linspace(0, len(frames) - 1 - further, _MAX_PROBES).astype(int))
    return [(frames[i], frames[i + 1], frames[i + further]) for i in starts] if further else []


def _thumbnail(path: str) -> str:
    grey = cv2.cvtColor(read_reduced(path, _THUMBNAIL_SIDE)[0], cv2.COLOR_RGB2GRAY)
    side = _THUMBNAIL_SIDE
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA).tobytes().hex()


def _follows(*thumbnails: str) -> bool:
    """Whether the second image nearly repeats the first, or is much closer to it than the third.

    Photos of one subject are alike too, but no more so for being next to each other.
    """
    first, second, third = (np.array(list(bytes.fromhex(text))) for text in thumbnails)
    return bool((second - first).std() < max(0.25 * first.std(), 0.8 * (third - first).std()))
