"""Showing our messages for the length of a call, and then leaving logging as it was."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console

# Without markup, users' class and file names stay text.
messages = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        messages.print(record.getMessage(), style="yellow" if record.levelno > logging.INFO else "")


@contextmanager
def quiet_libraries(*names: str) -> Iterator[None]:
    """The loggers of these names give only errors."""
    with ExitStack() as stack:
        for library in map(logging.getLogger, names):
            stack.callback(library.setLevel, library.level)
            library.setLevel(logging.ERROR)
        yield


@contextmanager
def showing_messages(always: bool = False) -> Iterator[None]:
    """Print what the package logs, unless the caller's own logging takes it and not `always`."""
    own = logging.getLogger("denet_d2")
    if own.hasHandlers() and not always:
        yield
        return
    handlers, propagate, level = own.handlers, own.propagate, own.level
    own.handlers, own.propagate = [_MessageHandler()], False
    own.setLevel(logging.INFO)
    try:
        with quiet_libraries("detectron2", "fvcore", "iopath", "huggingface_hub"):
            yield
    finally:
        own.handlers, own.propagate = handlers, propagate
        own.setLevel(level)
