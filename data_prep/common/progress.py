"""The logger and the progress bars through which long work reports to the user."""

import logging
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

log = logging.getLogger("fieldtune")
summaries = log.getChild("summaries")
"""Takes what a command has found, which the command line prints on standard output."""


def say(summary: str) -> None:
    """Tell the user a command's result."""
    summaries.info("%s", summary)


def progress(
    description: str | None,
    items: Iterable[Any] | None = None,
    *,
    total: int | None = None,
    unit: str = "image",
    done: int = 0,
) -> "tqdm[Any]":
    """Return a progress bar with the time left. Without a description, nothing is shown."""
    from tqdm import tqdm  # a bundle's runner takes `log` from here, and has no tqdm

    # In a job's log file every refresh stays, so refresh seldom there.
    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        items,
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
