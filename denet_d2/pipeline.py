"""Running a function over a stream in threads, with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .devices import usable_cores
from .errors import UserError, attempt


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result | UserError]:
    """Results in order, at most `ahead` before the consumer. A UserError stands in for a result."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        pending: deque[Future[Result | UserError]] = deque()
        for item in items:
            pending.append(pool.submit(attempt, function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
