"""Which image is which: two files are the same image if they have the same content."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..files import sha256
from .file_cache import cached
from .labels import Record

# With 64 bits, the chance that any two of a million images collide is 3 in 100 million.
_DIGITS, _V1_DIGITS, _NAME_DIGITS = 16, 12, 14


def fingerprints(records: Sequence[Record]) -> list[str]:
    """For each dataset dict, a hash of its image file's content, as 16 hexadecimal digits."""
    paths = [record["file_name"] for record in records]
    hashes = cached("sha256", lambda path: sha256(path)[:_DIGITS], paths)
    return [hashes[path] for path in paths]


def _fingerprint_v1(record: Record) -> str:
    """What release 0.4 stored: a hash of the file's name, size and middle."""
    path = Path(record["file_name"])
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size // 2)
        content = b"%b %d %b" % (os.fsencode(path.name), size, file.read(4096))
    return hashlib.blake2b(content, digest_size=_V1_DIGITS // 2).hexdigest()


def name_fingerprint(record: Record) -> str:
    """A hash of an image's name and size, by which any copy of a public dataset is known."""
    name = f"{Path(record['file_name']).stem} {record.get('width')} {record.get('height')}"
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:_NAME_DIGITS]


def were_trained_on(records: Sequence[Record], trained_on: frozenset[str]) -> list[bool]:
    """For each dataset dict, whether its image is in a model's `trained_on`.

    That set may hold the results of `fingerprints`, of `name_fingerprint`, and release 0.4's.
    """
    if not trained_on:
        return [False] * len(records)
    hashes = fingerprints(records)
    if any(len(known) == _V1_DIGITS for known in trained_on):
        pairs = zip(records, hashes, strict=True)
        trained_on |= {new for record, new in pairs if _fingerprint_v1(record) in trained_on}
    pairs = zip(records, hashes, strict=True)
    return [new in trained_on or name_fingerprint(record) in trained_on for record, new in pairs]
