"""The error that entry points print without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
