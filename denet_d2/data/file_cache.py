"""Works out a fact about each of many files, and remembers it until the file changes."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import Any

from ..devices import usable_cores
from ..errors import UserError, attempt
from ..files import cache_folder

# Quicker work is done again, so that small and short-lived datasets do not fill the cache.
MIN_SECONDS = 0.25
# One task per file would hold a future for each, and spend longer on it than on a small image.
_FILES_PER_TASK = 8
_UNUSABLE = OSError, sqlite3.Error  # a read-only home costs only time


def stamp(path: str | Path) -> str:
    """It changes with any write to the file, even one that restores its size and date."""
    try:
        state = Path(path).stat()
    except OSError:
        return ""
    return f"{state.st_ino} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(cache_folder() / "files.sqlite")) as database, database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS facts (kind, path, stamp, value, PRIMARY KEY (kind, path))"
            " WITHOUT ROWID"
        )
        yield database


def cached(kind: str, function: Callable[[str], Any], paths: Iterable[str]) -> dict[str, Any]:
    """For each path, `function(path)` or the UserError that it raised, computed in threads.

    Results are plain JSON values, stored under `kind`. Rename the kind when they change.
    """
    stamps, results = {path: stamp(path) for path in paths}, {}
    with suppress(*_UNUSABLE), _database() as database:
        query = "SELECT value FROM facts WHERE kind = ? AND path = ? AND stamp = ?"
        for path, state in stamps.items():
            if row := database.execute(query, (kind, os.fsencode(path), state)).fetchone():
                results[path] = json.loads(row[0])
    missing, start = [path for path in stamps if path not in results], time.monotonic()
    with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
        batches = batched(missing, _FILES_PER_TASK)  # noqa: B911 (3.12 has no `strict`)
        for done in pool.map(lambda batch: {p: attempt(function, p) for p in batch}, batches):
            results |= done
    if time.monotonic() - start >= MIN_SECONDS:
        rows = (
            (kind, os.fsencode(path), stamps[path], json.dumps(results[path]))
            for path in missing
            if not isinstance(results[path], UserError)
        )
        with suppress(*_UNUSABLE), _database() as database:
            database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?, ?)", rows)
    return {path: results[path] for path in stamps}
