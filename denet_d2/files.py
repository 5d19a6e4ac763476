"""Writing files: never over a user's, and never by halves, even in a crash or on a full disk."""

import fcntl
import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import torch

from .errors import UserError

PARTIAL = ".partial-"
LEDGER = ".denet-written"
_DRAFT = re.compile(re.escape(PARTIAL) + r"[0-9a-f]{12}(\.\w+)?")


class OutputFolder:
    """The one rule: a command replaces only what it wrote itself and nobody has changed since.

    Nothing is touched, not even the folder made, before the first write. Threads may share it.

    Args:
        folder: The names that the methods take are relative to it.
        command: Such as "predict". One command never replaces another's file.
        inputs: Files that are never replaced, by whatever path or link they are reached.
        recognise: Given the path of a file, whether its content shows that the command wrote it.
        ledger: Whether to note the hash of each new file in a hidden file in `folder`. Without
            it, only what `recognise` vouches for can be replaced.
    """

    def __init__(
        self,
        folder: str | Path,
        command: str,
        inputs: Iterable[str | Path] = (),
        recognise: Callable[[Path], bool] | None = None,
        ledger: bool = True,
    ) -> None:
        self.folder, self.command = Path(folder), command
        self._inputs, self._recognise, self._ledger = list(inputs), recognise, ledger
        self._swept: set[Path] = set()
        self._written: set[tuple[str, ...]] = set()
        if (self.folder / LEDGER).is_file():
            for line in (self.folder / LEDGER).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a kill may have torn a line
                    self._written.add(tuple(json.loads(line)))

    def owns(self, name: str | Path) -> bool:
        """Whether there is a file of this name that the command may replace or delete."""
        path = self.folder / name
        if path.is_symlink() or not path.is_file() or _identity(path) in self._input_identities:
            return False
        if self._recognise and self._recognise(path):
            return True
        return self._entry(name, path) in self._written

    def check(self, *names: str | Path) -> None:
        """Raise a UserError unless all these files may be written. Call it before the work."""
        for name in names:
            path = self.folder / name
            nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
            if nearest != path and not nearest.is_dir():
                raise UserError(f"{nearest} is no folder, so {path} cannot be written.")
            if nearest == path and not self.owns(name):
                reason = f"`denet {self.command}` did not write it, or it has changed since"
                if path.exists() and _identity(path) in self._input_identities:
                    reason = "it is an input"
                raise UserError(f"Not replacing {path}: {reason}. Move it, or give another --out.")

    @contextmanager
    def writing(self, name: str | Path, durable: bool = True) -> Iterator[Path]:
        """Yield a path to write to, which becomes the file `name` once it is complete.

        A `durable` file survives a power cut too, at the cost of waiting for the disk.
        """
        self.check(name)
        with self._replacing(name, durable) as draft:
            yield draft
            self._admit({name: draft})

    def write(self, name: str | Path, content: str | bytes, durable: bool = True) -> None:
        """Write bytes, or text as UTF-8."""
        with self.writing(name, durable) as draft:
            draft.write_bytes(_encoded(content))

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield a temporary folder, whose files come here together once all are complete."""
        # Not in the user's folder, where a kill during the long work would leave it.
        temporary = Path(tempfile.gettempdir())
        with _draft(temporary, ".denet", sweep=True) as scratch, ExitStack() as stack:
            scratch.mkdir(0o700)
            yield scratch
            drafts: dict[str | Path, Path] = {}
            for file in scratch.iterdir():
                drafts[file.name] = stack.enter_context(self._replacing(file.name, True))
                shutil.copyfile(file, drafts[file.name])
            self._admit(drafts)

    @cached_property
    def _input_identities(self) -> set[tuple[int, int]]:
        return {_identity(path) for path in map(Path, self._inputs) if path.exists()}

    def _entry(self, name: str | Path, content: Path) -> tuple[str, ...]:
        return self.command, Path(name).as_posix(), sha256(content)

    def _replacing(self, name: str | Path, durable: bool) -> AbstractContextManager[Path]:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        sweep = path.parent not in self._swept
        self._swept.add(path.parent)
        return replacing(path, durable, sweep)

    def _admit(self, drafts: dict[str | Path, Path]) -> None:
        """Note drafts before they move, so that after a kill both old and new content is known."""
        self.check(*drafts)  # the work may have taken hours
        for name, draft in drafts.items() if self._ledger else ():
            if (entry := self._entry(name, draft)) not in self._written:
                with (self.folder / LEDGER).open("a") as ledger:
                    ledger.write("\n" + json.dumps(entry))
                self._written.add(entry)


@contextmanager
def replacing(path: Path, durable: bool = True, sweep: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path`, whoever wrote that.

    A `durable` file survives a power cut too. `sweep` deletes killed writers' drafts beside it.
    """
    # The name may be as long as the file system allows, and libraries look at the suffix.
    with _draft(path.parent, path.suffix, sweep) as draft:
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, in place of whatever is at `path`."""
    with replacing(path) as draft:
        draft.write_bytes(_encoded(content))


def staging(folder: Path) -> AbstractContextManager[Path]:
    """Like `OutputFolder.staging`, but the files replace any of their names in `folder`."""
    return OutputFolder(folder, "", recognise=lambda _: True, ledger=False).staging()


def cache_folder() -> Path:
    """The folder for what can be made again, under TORCH_HOME. It may not exist yet."""
    return Path(torch.hub.get_dir(), "denet_d2")


def sha256(path: str | Path) -> str:
    """The hash of a file's content, as 64 hexadecimal digits."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _encoded(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


@contextmanager
def _draft(folder: Path, suffix: str, sweep: bool) -> Iterator[Path]:
    """Yield an unused path in `folder`, and delete what is left there afterwards.

    Writers share a lock on the folder, which ends with their process. So whoever gets the lock
    alone knows that the drafts that it saw before are abandoned.
    """
    seen = folder.glob(f"{PARTIAL}*") if sweep else ()
    if leftovers := [path for path in seen if _DRAFT.fullmatch(path.name)]:
        with _lock(folder, shared=False) as alone:
            leftovers = leftovers if alone else []
    with _lock(folder, shared=True):
        for path in leftovers:
            _delete(path)
        draft = folder / f"{PARTIAL}{secrets.token_hex(6)}{suffix}"
        try:
            yield draft
        finally:
            _delete(draft)


@contextmanager
def _lock(folder: Path, shared: bool) -> Iterator[bool]:
    """Try to lock a folder, and yield whether that worked. Some file systems have no locks."""
    locked = False
    with ExitStack() as stack:
        with suppress(OSError):
            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX))
            locked = True
        yield locked


def _delete(path: Path) -> None:
    with suppress(OSError):  # it has moved into place, or it is another user's
        shutil.rmtree(path) if path.is_dir() else path.unlink()
