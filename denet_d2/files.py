"""Writing a file so that a crash or a full disk never leaves half of it."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

PARTIAL = ".partial-"


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is complete.

    A `durable` file survives a power cut too, at the cost of waiting for the disk.
    """
    # The name may be as long as the file system allows, and libraries look at the suffix.
    partial = path.with_name(f"{PARTIAL}{secrets.token_hex(6)}{path.suffix}")
    try:
        yield partial
        if durable:
            _flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def cache_folder() -> Path:
    """For what can be made again. It follows TORCH_HOME."""
    return Path(torch.hub.get_dir(), "denet_d2")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a folder for a library to write to, whose files move to `folder` once all are whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as drafts:
        yield Path(drafts)
        files = list(Path(drafts).iterdir())
        for file in files:
            _flush(file)
        for file in files:
            file.replace(folder / file.name)
