"""Finds what moved within a burst, which is where a detector is likeliest to have missed an animal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from data_prep.imaging.images import open_frame
from data_prep.schema.records import Rect

Grey = NDArray[np.float32]

_WIDTH, _HEIGHT = 192, 144
_TEXT_STRIP = 10
"""The rows at the top and bottom, where a camera prints a clock that changes in every frame."""
_LIGHT_RADIUS, _ANIMAL_RADIUS = 12, 1.5
_BLACK = 16
"""Added before the logarithm, so that noise in the dark is not taken for change."""
_SENSOR_NOISE = 0.004
_EDGE_OF_A_MOVEMENT = 0.4
_SMALLEST_SIDE = 0.1


class Movement(NamedTuple):
    """The strongest change in one frame of a burst."""

    frame: int
    """Its place among the frames that were compared."""
    rect: Rect
    strength: float
    """How many times as strong it is as the changes in the rest of the frame."""


def small_grey(content: bytes) -> Grey:
    """Return an image file as `movements` needs it."""
    image = open_frame(content, [None]).image.convert("L")
    return np.asarray(image.resize((_WIDTH, _HEIGHT), Image.Resampling.BOX), dtype=np.float32)


def movements(frames: Sequence[Grey]) -> list[Movement]:
    """Return each frame's strongest movement, strongest first. A single frame has none."""
    if len(frames) < 2:
        return []
    # A change of light multiplies a wide area, so in logarithms it is what a blur takes away.
    logs = np.log(np.stack(frames)[:, _TEXT_STRIP:-_TEXT_STRIP] + _BLACK)
    details = logs - ndimage.gaussian_filter(logs, _LIGHT_RADIUS, axes=(1, 2))
    changes = ndimage.gaussian_filter(np.abs(details - np.median(details, axis=0)), _ANIMAL_RADIUS, axes=(1, 2))
    # Wind stirs one place in every frame, and rain stirs every place in one frame.
    in_wind = 2 * np.quantile(changes, 0.25, axis=0) if len(frames) > 2 else 0
    in_rain = np.quantile(changes, 0.9, axis=(1, 2), keepdims=True)
    strengths = changes / (in_wind + in_rain + _SENSOR_NOISE)
    found = [Movement(place, _around_the_peak(own), float(own.max())) for place, own in enumerate(strengths)]
    return sorted(found, key=lambda movement: -movement.strength)


def _around_the_peak(strengths: Grey) -> Rect:
    is_strong = ndimage.binary_dilation(strengths >= _EDGE_OF_A_MOVEMENT * strengths.max(), iterations=2)
    patches, _ = ndimage.label(is_strong)
    rows, columns = np.nonzero(patches == patches.flat[strengths.argmax()])
    x, width = _span(columns, _WIDTH)
    y, height = _span(rows + _TEXT_STRIP, _HEIGHT)
    return x, y, width, height


def _span(pixels: NDArray[np.intp], whole: int) -> tuple[float, float]:
    """Return where these pixels start and how far they reach, as shares of the frame."""
    first, last = int(pixels.min()) / whole, int(pixels.max() + 1) / whole
    length = max(last - first, _SMALLEST_SIDE)
    start = min(max((first + last - length) / 2, 0), 1 - length)
    return round(start, 4), round(length, 4)
