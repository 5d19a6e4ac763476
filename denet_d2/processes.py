"""Work that only the first of several processes does."""

from collections.abc import Callable

from detectron2.utils import comm

from .errors import UserError, attempt, unwrap


def in_first_process(function: Callable[[], object]) -> None:
    """All processes call it and wait. If the user is at fault, they all raise that error."""
    outcome = attempt(function) if comm.is_main_process() else None
    unwrap(comm.all_gather(outcome if isinstance(outcome, UserError) else None)[0])
