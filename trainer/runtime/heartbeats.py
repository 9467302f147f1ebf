"""Tells each rank whether the others are alive, and whether one has failed.

Under NCCL a dead rank leaves the others waiting inside a collective operation, where no exception can reach them.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from torch import distributed

from data_prep.common.progress import log
from trainer.runtime.exit_status import MISTAKE, STOPPED

_BEAT_SECONDS = 0.5
_ANSWER_SECONDS = 5
_SILENCE_SECONDS = 50
_GRACE_SECONDS = 40
"""For a process to end in good order. With the silence, this stays well under two minutes."""


class Heartbeats:
    """Sends this rank's heartbeats through the store. Rank 0 listens to every other rank, and they listen to it."""

    def __init__(self, rank: int, size: int, store: Any) -> None:
        self._rank, self._size, self._store = rank, size, store
        self._heard: dict[int, tuple[int, float]] = {}
        """Each rank's count of beats, and when it last rose."""
        self._is_given_up = False
        self._failure: str | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(1)

    def report_failure(self, message: str) -> None:
        """Tell the other ranks of a UserError that they may not meet themselves."""
        with suppress(distributed.DistError):
            self._store.compare_set("failure", "", message)

    def failure(self) -> str | None:
        """Return the first failure that any rank has reported."""
        with suppress(distributed.DistError):
            if self._failure is None and self._store.check(["failure"]):
                self._failure = self._store.get("failure").decode()
        return self._failure

    def all_are_alive(self) -> bool:
        """Whether every other rank sends two more heartbeats. One may have been on its way when a rank died."""
        keys = [f"heartbeats-{rank}" for rank in range(self._size) if rank != self._rank]
        deadline = time.monotonic() + _ANSWER_SECONDS
        with suppress(distributed.DistError):
            awaited = {key: self._store.add(key, 0) + 2 for key in keys}
            while time.monotonic() < deadline:
                if all(self._store.add(key, 0) >= count for key, count in awaited.items()):
                    return True
                time.sleep(_BEAT_SECONDS / 5)
        return False

    def watching_for_silence(self, stop: Callable[[], None]) -> AbstractContextManager[None]:
        """Call `stop` if a rank goes silent during the block, and end the process if the block does not end then."""

        def silence() -> str | None:
            silent = self._silent_ranks()
            return f"Rank {silent[0]} has gone silent." if silent else "A rank is lost." if self._is_given_up else None

        return _watchdog(silence, stop, STOPPED)

    def watching_for_failure(self) -> AbstractContextManager[None]:
        """End the process if another rank fails during the block, and the block does not end then."""
        return _watchdog(lambda: self._failure, lambda: None, MISTAKE)

    def _silent_ranks(self) -> list[int]:
        return [rank for rank, (_, at) in list(self._heard.items()) if time.monotonic() - at > _SILENCE_SECONDS]

    def _beat(self) -> None:
        with suppress(distributed.DistError):
            while True:
                self._store.add(f"heartbeats-{self._rank}", 1)
                for rank in [0] if self._rank else range(1, self._size):
                    # A rank that is still starting is not watched.
                    if (count := self._store.add(f"heartbeats-{rank}", 0)) > self._heard.get(rank, (0, 0))[0]:
                        self._heard[rank] = count, time.monotonic()
                self._is_given_up = bool(self._store.add("lost", len(self._silent_ranks())))
                self.failure()
                if self._stopped.wait(_BEAT_SECONDS):
                    return


@contextmanager
def _watchdog(trouble: Callable[[], str | None], stop: Callable[[], None], status: int) -> Iterator[None]:
    """Watch on a thread that never calls the store, since a call to a frozen machine does not return."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_BEAT_SECONDS):
            if message := trouble():
                stop()
                if not done.wait(_GRACE_SECONDS):
                    log.error("%s This process ends here. The same command resumes from what was saved.", message)
                    os._exit(status)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
