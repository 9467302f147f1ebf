"""The logger and the progress bars through which long work reports to the user."""

import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

log = logging.getLogger("fieldtune")
summaries = log.getChild("summaries")
"""Takes what a command has found, which the command line prints on standard output."""
_expected: dict[str, float] = {}


def say(summary: str) -> None:
    """Tell the user a command's result."""
    summaries.info("%s", summary)


def expect(stages: Mapping[str, float]) -> None:
    """Have the coming bars share one line, with the time left in all. Each is named, in order, with its seconds."""
    _expected.clear()
    _expected.update(stages)


@contextmanager
def one_job() -> Iterator[None]:
    """Forget what was expected when the block ends."""
    try:
        yield
    finally:
        expect({})


def progress(
    description: str | None,
    items: Iterable[Any] | None = None,
    *,
    total: int | None = None,
    unit: str = "image",
    done: int = 0,
) -> "tqdm[Any]":
    """Return a progress bar with the time left. Without a description, nothing is shown."""
    from data_prep.common.bars import Bar  # a bundle's runner takes `log` from here, and has no tqdm

    names = list(_expected)
    for name in names[: names.index(description) + 1] if description in names else ():
        _expected[name] = 0
    # In a job's log file every refresh stays, so refresh seldom there.
    interval = 0.2 if sys.stderr.isatty() or Bar.watcher else 15.0
    return Bar(
        sum(_expected.values()) if _expected else None,
        iterable=items,
        desc=description,
        disable=description is None,
        total=total,
        unit=unit,
        initial=done,
        delay=1.0,
        mininterval=interval,
        maxinterval=max(interval, 10.0),
        smoothing=0.05,
        dynamic_ncols=True,
    )
