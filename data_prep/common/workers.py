"""Spreads work over this computer's threads, or over a Dask cluster."""

import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cached_property
from importlib.metadata import version
from operator import call
from typing import Any, Generic, TypeVar

from data_prep.common.errors import UserError
from data_prep.common.progress import log

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_TASKS_FOR_A_THREAD = 2


def on_threads(
    work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Generator[_Result, None, None]:
    """Yield the results in order, with no more of them waiting than there are threads."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from _in_order(lambda item: pool.submit(work, item), items, lambda: threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class OnCluster(Generic[_Item, _Result]):
    """Sends a function, with any model that it holds, to a cluster's workers once, when it is first needed."""

    def __init__(self, scheduler: str, work: Callable[[_Item], _Result]) -> None:
        self._scheduler, self._work = scheduler, work

    def map(self, items: Iterable[_Item]) -> Generator[_Result, None, None]:
        """Yield the results in order."""

        def submit(item: _Item) -> Any:
            return self._client.submit(call, self._sent, item, pure=False)

        lost_worker = _distributed().KilledWorker
        try:
            yield from _in_order(submit, items, lambda: _TASKS_FOR_A_THREAD * sum(self._client.nthreads().values()))
        except (CancelledError, lost_worker) as error:
            raise UserError(f"The Dask cluster failed ({error}). Run the same command again to carry on.") from error

    @cached_property
    def _client(self) -> Any:
        client = _connect(self._scheduler)
        weakref.finalize(self, client.close)
        return client

    @cached_property
    def _sent(self) -> Any:
        return self._client.scatter(self._work, broadcast=True, hash=False)


def _connect(scheduler: str) -> Any:
    """Return a client of a Dask cluster, once that has a worker."""
    distributed = _distributed()
    try:
        client = distributed.Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one, or remove machine.scheduler."
        ) from error
    if not client.nthreads():
        log.info("Waiting for a worker to join %s.", scheduler)
        while not client.nthreads():
            time.sleep(1)
    for package in ("fieldtune", "pillow"):  # another decoder or encoder would give other crops
        for worker, found in client.run(version, package, on_error="return").items():
            if found != version(package):
                client.close()
                raise UserError(
                    f"The Dask worker {worker} needs {package} {version(package)}, and reports: {found}. Install it."
                )
    return client


def _distributed() -> Any:
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise UserError("machine.scheduler needs Dask. Run `pip install '.[dask]'` in fieldtune's checkout.") from error
    return distributed


def _in_order(
    submit: Callable[[Any], Any], items: Iterable[Any], most: Callable[[], int]
) -> Generator[Any, None, None]:
    begun = deque[Any]()
    for item in items:
        begun.append(submit(item))
        if len(begun) >= most():
            yield begun.popleft().result()
    while begun:
        yield begun.popleft().result()
