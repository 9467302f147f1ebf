"""Keeps Python's garbage collector from slowing a command's start and end."""

import atexit
import gc


def collect_seldom() -> None:
    """Put off full collections. Each goes through all of torch, and they would take a third of a short command."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)
