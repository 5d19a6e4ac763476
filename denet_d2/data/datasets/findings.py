"""Collects a dataset's faults, to be raised together, and the notes on what was left out."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import UserError

MAX_LISTED_FAULTS = 200
# More broken images than both of these mean a wrong path or a failed copy.
MAX_SKIPPED, MAX_SKIPPED_SHARE = 10, 0.1

logger = logging.getLogger(__name__)


class MissingImageError(ValueError):
    """The labels name an image that is not on disk."""


class Findings:
    """The faults and notes of one dataset. Messages give paths relative to its folder, `root`."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.advice = ""  # what may mend the faults
        self._faults: dict[str, bool] = {}  # True for those of an image, not of its labels
        self._notes: list[str] = []
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    @property
    def has_faults(self) -> bool:
        return bool(self._faults)

    def _short(self, text: str) -> str:
        """`text` with its paths made relative to the dataset."""
        return text.replace(self.root.rstrip(os.sep) + os.sep, "")

    def fault(self, file: str, message: str, where: str = "", of_image: bool = False) -> None:
        """Record a fault at `where` in `file`. One `of_image` can be skipped with its image."""
        self._faults[self._short(f"{_place(file, where)}: {message}")] = of_image

    def skip_broken(self, sound: int) -> None:
        """Make a note of each fault of an image, if they are few beside `sound` images."""
        broken = [text for text, of_image in self._faults.items() if of_image]
        if len(broken) > max(MAX_SKIPPED, MAX_SKIPPED_SHARE * (sound + len(broken))):
            self.advice += (
                f" Over {MAX_SKIPPED_SHARE:.0%} of the images are broken: too many to skip."
            )
            return
        for text in broken:
            del self._faults[text]
            self.note(f"Skipped as broken: {text}.")

    @contextmanager
    def reading(self, file: str, where: str = "") -> Iterator[None]:
        """Record a ValueError or OSError as a fault of that place, and carry on after the block."""
        try:
            yield
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            self.fault(file, "the text is not UTF-8; save it as UTF-8", f"line {line}")
        except RecursionError:
            self.fault(file, "it is nested too deeply to be read", where)
        except (ValueError, OSError) as error:
            message = getattr(error, "strerror", None) or str(error)
            self.fault(file, message, where, of_image=isinstance(error, MissingImageError))

    def note(self, sentence: str) -> None:
        self._notes.append(self._short(sentence))

    def count(self, what: str, file: str, where: str = "") -> None:
        """Count one more of `what`. Each kind becomes one note that shows its first place."""
        self._counts[what] += 1
        self._first.setdefault(what, _place(file, where))

    @property
    def notes(self) -> list[str]:
        return self._notes + [
            self._short(f"{what}: {count:,} ({'first: ' * (count > 1)}{self._first[what]}).")
            for what, count in self._counts.items()
        ]

    def log_notes(self) -> list[str]:
        """Log each note as a warning, and return them."""
        for note in (notes := self.notes):
            logger.warning(note)
        return notes

    def raise_faults(self, advice: str = "") -> None:
        """Raise one UserError that lists the faults and ends with `advice`, if there are any."""
        if count := len(self._faults):
            lines = [f"  {fault}" for fault in list(self._faults)[:MAX_LISTED_FAULTS]]
            if count > len(lines):
                lines.append(f"  ... and {count - len(lines):,} more")
            title = f"{count:,} fault{'s' * (count > 1)} in {self.root}:"
            raise UserError("\n".join([title, *lines, advice.strip()]).rstrip())


def _place(file: str, where: str) -> str:
    return f"{file}, {where}" if where else file
