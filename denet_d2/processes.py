"""Work that only the first of several processes does."""

from collections.abc import Callable

from detectron2.utils import comm

from .errors import UserError


def in_first_process(function: Callable[[], object]) -> None:
    """All processes call it and wait. They all raise a user's fault, or a file's error."""
    fault = None
    if comm.is_main_process():
        try:
            function()
        except (UserError, OSError) as error:
            fault = error
    if shared := comm.all_gather(fault)[0]:
        raise shared
