"""The images and videos that a list of paths stands for."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ..data.images import IMAGE_SUFFIXES
from ..errors import UserError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    name: Path  # below the folder that was given

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_files(sources: Sequence[Path], skip: Path | None = None) -> Iterator[SourceFile]:
    """The given files, and the images and videos below the given folders except in `skip`."""
    skipped = skip and skip.resolve()
    for source in sources:
        if not source.is_dir():
            yield SourceFile(source, Path(source.name))
        for folder, folders, names in os.walk(source):
            folders[:] = sorted(
                name
                for name in folders
                if not name.startswith((".", "__MACOSX"))
                and Path(folder, name).resolve() != skipped
            )
            below = Path(folder).relative_to(source)
            for name in sorted(names):
                if name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES) and name[0] != ".":
                    yield SourceFile(Path(folder, name), below / name)


class Video:
    """The BGR frames of a video file."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"{path}: No such file or directory")
        self.path = path
        # An absolute path cannot be taken for a URL.
        self._capture = cv2.VideoCapture(str(path.absolute()))
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or 25.0
        self._listed, self._read = int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0

    def __iter__(self) -> Iterator[np.ndarray]:
        while (frame := self._capture.read()[1]) is not None:
            self._read += 1
            yield frame
        self._capture.release()

    def check_complete(self) -> None:
        """Call it after the last frame."""
        if not self._read:
            raise UserError(f"{self.path}: not a video in a format that can be read")
        # Some containers only estimate their length.
        if self._read < 0.9 * self._listed:
            raise UserError(f"{self.path}: only {self._read} of {self._listed} frames can be read")
