"""Frames as small grey arrays, in which a burst's changes are looked for."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from data_prep.imaging.images import open_frame

Grey = NDArray[np.float32]

WIDTH, HEIGHT = 192, 144
TEXT_STRIP = 10
"""The rows at the top and bottom, where a camera prints a clock that changes in every frame."""
_BLACK = 16
"""Added before the logarithm, so that noise in the dark is not taken for change."""


def small_grey(content: bytes) -> Grey:
    """Return an image file in grey, at the size that all frames are compared at."""
    image = open_frame(content, [None]).image.convert("L")
    return np.asarray(image.resize((WIDTH, HEIGHT), Image.Resampling.BOX), dtype=np.float32)


def in_logarithms(frame: Grey) -> Grey:
    """Return a frame without its text. A change of light multiplies a wide area, so a blur of this takes it away."""
    return np.log(frame[TEXT_STRIP:-TEXT_STRIP] + _BLACK)
