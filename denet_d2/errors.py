"""The error that entry points print without a traceback."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class UserError(ValueError):
    """A fault in the user's input, data or settings. The message says what to change."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Print the message of a user's fault, or of a refused file operation, and exit with 2."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def attempt[T](function: Callable[..., T], *arguments: Any) -> T | UserError:
    """The result, or the user's error in its place, to be raised in another thread or process."""
    try:
        return function(*arguments)
    except UserError as error:
        return error


def unwrap[T](result: T | UserError) -> T:
    if isinstance(result, UserError):
        raise result
    return result
