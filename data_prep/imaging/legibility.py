"""Measures how easy a crop is to read, in numbers that do not depend on any model."""

import math

import numpy as np
from PIL import Image
from scipy import ndimage

from data_prep.imaging.images import Frame, to_pixels
from data_prep.schema.records import Rect

COLUMNS = ("size_px", "sharpness", "exposure", "contrast", "truncated")
_SIDE = 128
_EDGE = 0.005
_INFRARED_CHROMA = 3
_BLOWN_OUT = 250


def measure(frame: Frame, rect: Rect | None) -> dict[str, float | bool]:
    """Return each of COLUMNS for one box, or for the whole frame."""
    left, top, right, bottom = to_pixels(rect or (0, 0, 1, 1), frame.original_size)
    region = to_pixels(rect or (0, 0, 1, 1), frame.size)
    patch = frame.image.crop((*map(math.floor, region[:2]), *map(math.ceil, region[2:]))).convert("L")  # type: ignore[arg-type]
    grey = np.asarray(patch.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, reducing_gap=2.0), dtype=np.float32) / 255
    contrast = float(grey.std())
    return {
        "size_px": ((right - left) * (bottom - top)) ** 0.5,
        # Relative to contrast, so that a dim but crisp animal does not count as blurred.
        "sharpness": float(ndimage.laplace(grey).std()) / max(contrast, 1e-3),
        "exposure": float(grey.mean()),
        "contrast": contrast,
        "truncated": rect is not None and min(*rect[:2], 1 - rect[0] - rect[2], 1 - rect[1] - rect[3]) < _EDGE,
    }


def is_infrared(frame: Image.Image) -> bool:
    """Return whether an image is colourless, as at night. A tenth may have colour, as a logo in the banner does."""
    pixels = np.asarray(frame.resize((32, 32), Image.Resampling.NEAREST))
    telling = pixels[pixels.min(axis=2) < _BLOWN_OUT]  # a white sky has no colour by day either
    return bool((np.ptp(telling, axis=1) > _INFRARED_CHROMA).sum() <= 0.1 * len(telling))
