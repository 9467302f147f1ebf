"""Importing this leaves out the plots and the learning curves, which are half of a tiny run."""

import math
import os
from contextlib import contextmanager

import pytest

from trainer.models import learning_curves
from trainer.reporting import plots

_patch = pytest.MonkeyPatch()


def _take():
    _patch.setattr(learning_curves, "_FEWEST_SITES", math.inf)
    for name in ("legibility_plot", "calibration_plot", "curves_plot"):
        _patch.setattr(plots, name, lambda *_: b"<svg/>")


@contextmanager
def in_full():
    _patch.undo()
    try:
        yield
    finally:
        _take()


_take()
os.fsync = lambda _: None  # only a power cut would show the difference
