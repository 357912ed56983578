"""Reading and writing in threads, while the model works."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
_END: Any = object()


def read_ahead(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Each item is made while the one before it is in use."""
    source = iter(items)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, source, _END)
        while (item := coming.result()) is not _END:
            coming = thread.submit(next, source, _END)
            yield item


@contextmanager
def write_behind() -> Iterator[Callable[..., None]]:
    """Yields `later(function, *arguments)`. Calls run in order, and at most one is unfinished."""
    pending: list[Future[Any]] = []

    def wait() -> None:
        if pending:
            pending.pop().result()

    def later(function: Callable[..., Any], *arguments: Any) -> None:
        wait()
        pending.append(thread.submit(function, *arguments))

    with ThreadPoolExecutor(1) as thread:
        yield later
        wait()
