"""Stopping on request, in a state that the same command resumes from."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
)
"""The last two are how SLURM warns a job."""


class Stopped(KeyboardInterrupt):
    """The run was asked to stop, and can be resumed. Like Ctrl-C, it passes through `except Exception`."""


def stop() -> None:
    """Raise Stopped, and ignore any further signal.

    A scheduler and a launcher may each send a signal, and the second must not cut the last upload short.
    """
    if not isinstance(sys.exception(), Stopped):
        raise Stopped


@contextmanager
def on_stop_signal(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` on any of STOP_SIGNALS, within the block."""
    is_main = threading.current_thread() is threading.main_thread()  # no other thread may set handlers
    signals = STOP_SIGNALS if is_main else ()
    earlier = {number: signal.signal(number, lambda *_: action()) for number in signals}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
