"""Work that nobody should wait for."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def on_demand(work: Callable[[], object]) -> Iterator[Callable[[], object]]:
    """Yield a function that has another thread do the work. Calls that come while it is busy are served once."""
    is_due = threading.Event()

    def work_if_due() -> None:
        if is_due.is_set():
            is_due.clear()
            work()

    def ask() -> None:
        is_due.set()
        worker.submit(work_if_due)

    with ThreadPoolExecutor(1) as worker:
        yield ask
