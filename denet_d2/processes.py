"""Work that only the first of several processes does."""

from collections.abc import Callable
from typing import Any

from detectron2.utils import comm

from .errors import UserError


def in_first_process[T](function: Callable[[], T]) -> T:
    """All processes call it and wait. They all get its result, a user's fault or a file's error."""
    result: Any = None
    if comm.is_main_process():
        try:
            result = function()
        except (UserError, OSError) as error:
            result = error
    if isinstance(result := comm.all_gather(result)[0], Exception):
        raise result
    return result
