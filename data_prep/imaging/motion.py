"""Finds what moved within a burst, which is where a detector is likeliest to have missed an animal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from data_prep.imaging.small_frames import HEIGHT, TEXT_STRIP, WIDTH, Grey, in_logarithms
from data_prep.schema.records import Rect

_LIGHT_RADIUS, _ANIMAL_RADIUS = 12, 1.5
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


def movements(frames: Sequence[Grey]) -> list[Movement]:
    """Return each frame's strongest movement, strongest first. A single frame has none."""
    if len(frames) < 2:
        return []
    logs = np.stack([in_logarithms(frame) for frame in frames])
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
    x, width = _span(columns, WIDTH)
    y, height = _span(rows + TEXT_STRIP, HEIGHT)
    return x, y, width, height


def _span(pixels: NDArray[np.intp], whole: int) -> tuple[float, float]:
    """Return where these pixels start and how far they reach, as shares of the frame."""
    first, last = int(pixels.min()) / whole, int(pixels.max() + 1) / whole
    length = max(last - first, _SMALLEST_SIDE)
    start = min(max((first + last - length) / 2, 0), 1 - length)
    return round(start, 4), round(length, 4)
