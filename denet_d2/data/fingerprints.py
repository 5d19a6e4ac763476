"""Short hashes by which a model recognises the images that it was trained on."""

import hashlib
import os
from pathlib import Path

from .labels import Record


def fingerprint(record: Record) -> str:
    """From the file's name, size and middle, so that a moved dataset is still recognised."""
    path = Path(record["file_name"])
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size // 2)
        content = b"%b %d %b" % (os.fsencode(path.name), size, file.read(4096))
    return hashlib.blake2b(content, digest_size=6).hexdigest()
