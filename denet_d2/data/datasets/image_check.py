"""Decodes a dataset's images to find damaged ones, and remembers the sound ones of a large set."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from denet_d2.data.datasets.findings import Findings
from denet_d2.data.images import read_reduced
from denet_d2.devices import usable_cores
from denet_d2.errors import UserError, attempt
from denet_d2.files import cache_folder, write_atomically

REMEMBERED_FROM = 1000
# One task per image would hold a future for each, and spend longer on it than on a small image.
_IMAGES_PER_TASK = 16

Size = tuple[int, int]


def check_images(images: list[str], findings: Findings) -> dict[str, Size]:
    """The height and width of each image that decodes. The others are faults."""
    if len(images) < REMEMBERED_FROM:
        return _decode_all(images, findings)
    memory = cache_folder() / f"checked-{_digest(os.fsencode(findings.root))}.json"
    known = {}
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    stamps = {image: _stamp(image) for image in images}
    sizes = {image: tuple(known[stamp]) for image, stamp in stamps.items() if stamp in known}
    if decoded := _decode_all([image for image in images if image not in sizes], findings):
        sizes |= decoded
        with suppress(OSError):  # a read-only home costs only time
            memory.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(memory, json.dumps({stamps[i]: size for i, size in sizes.items()}))
    return sizes


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=10).hexdigest()


def _stamp(image: str) -> str:
    """It changes with any write to the file, even one that restores its size and date."""
    try:
        state = Path(image).stat()
    except OSError:
        return ""
    return _digest(b"%b %d %d" % (os.fsencode(image), state.st_size, state.st_ctime_ns))


def _decode_all(images: list[str], findings: Findings) -> dict[str, Size]:
    def size_of(image: str) -> Size:
        # The smallest scale still reads every byte, so truncation shows.
        return read_reduced(image, 1)[1]

    batches = [images[i : i + _IMAGES_PER_TASK] for i in range(0, len(images), _IMAGES_PER_TASK)]
    sizes = {}
    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        for results in pool.map(lambda batch: {i: attempt(size_of, i) for i in batch}, batches):
            for image, result in results.items():
                if isinstance(result, UserError):
                    findings.fault(image, str(result).removeprefix(f"{image}: "))
                else:
                    sizes[image] = result
    return sizes
