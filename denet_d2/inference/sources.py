"""The images and frames that a path, a URL or a camera's index stands for."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data.images import IMAGE_SUFFIXES, page_count
from ..errors import UserError, attempt
from .live import Live, camera_frames
from .video import VIDEO_SUFFIXES, Frame, Video

_IGNORED = (".", "__MACOSX", "@eaDir")


@dataclass(frozen=True, eq=False)  # a file that is given twice is done twice
class SourceFile:
    """A video, an image, or one page of an image that has several."""

    path: Path
    name: Path  # below the folder that was given
    page: int | None = None

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    @property
    def stem(self) -> str:
        """What to call a file that is made from it: `name` without a suffix, and any page."""
        stem = (self.name.parent / self.name.stem).as_posix()
        return stem if self.page is None else f"{stem}-page{self.page}"


def find_files(sources: Sequence[Path], skip: Path | None = None) -> list[SourceFile]:
    """The given files, and the images and videos below the given folders except in `skip`."""
    files = []
    for source in sources:
        for path in _files_below(source, skip) if source.is_dir() else [source]:
            file = SourceFile(path, Path(path.name) if path == source else path.relative_to(source))
            count = 1 if file.is_video else attempt(page_count, path)
            if isinstance(count, UserError) or count < 2:  # reading it gives the error again
                files.append(file)
            else:
                files += (SourceFile(path, file.name, page) for page in range(count))
    if not files:
        raise UserError(f"There is no image or video in {', '.join(map(str, sources))}.")
    return files


def _files_below(source: Path, skip: Path | None) -> Iterator[Path]:
    """Links are followed, except upwards out of `source`, and each folder is entered once."""
    seen, skipped = set(source.resolve().parents), skip and skip.resolve()
    closed: list[OSError] = []
    for folder, folders, names in os.walk(source, onerror=closed.append, followlinks=True):
        real = Path(folder).resolve()
        if real in seen or (skipped and real.is_relative_to(skipped)):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_IGNORED))
        for name in sorted(names):
            if name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES) and name[0] != ".":
                yield Path(folder, name)
    yield from (Path(error.filename) for error in closed)  # to be reported, not passed over


def is_url(source: object) -> bool:
    """Whether `source` is a string that starts with a scheme, such as `rtsp://`."""
    return isinstance(source, str) and bool(re.match(r"[a-zA-Z][\w+.-]+://", source))


def read_frames(source: str | Path | int) -> Iterable[np.ndarray]:
    """The upright H×W×3 uint8 BGR frames of a video file, a URL, or the camera of an index.

    A camera or a live stream gives its newest frame each time, and drops those before it. A file
    loses none. If the source is cut off or damaged, a UserError is raised after its last frame.
    """
    if isinstance(source, int):
        return Live(camera_frames(source))
    video = Video(source if is_url(source) else Path(source))
    frames = (frame.pixels for frame in video)
    return Live(frames) if video.is_live else frames


def frames_in(file: SourceFile) -> Iterator[Frame | UserError]:
    """The frames of a video file, and then its error if it has one."""
    try:
        yield from Video(file.path)
    except UserError as error:
        yield error


def images_in(files: Iterable[SourceFile]) -> Iterator[SourceFile | np.ndarray | UserError]:
    """The images among `files` as they are, and each video as its BGR frames and any error."""
    for file in files:
        for item in frames_in(file) if file.is_video else [file]:
            yield item.pixels if isinstance(item, Frame) else item
