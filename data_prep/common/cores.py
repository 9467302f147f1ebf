"""Counts the workers that this computer can keep busy."""

import os

_MOST_WORKERS = 16


def usable_cores() -> int:
    """Return the number of cores that this process may use, up to a cap."""
    # A scheduler may grant only some of a node's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)
