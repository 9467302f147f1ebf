"""Numbers that describe how an image looks, whatever it shows, and the distance between two sets of images."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist, pdist
from scipy.stats import wasserstein_distance

from data_prep.imaging.images import Pixels
from trainer.augment.physics import to_light

_FLOOR = 0.05
"""Grey levels; keeps logarithms finite on a flat image."""


def image_statistics(pixels: Pixels) -> NDArray[np.float64]:
    """Measure brightness, contrast, detail, noise, streakiness, vignetting and colour, mostly as logarithms."""
    pixels = np.atleast_3d(pixels)
    grey = pixels.mean(axis=2, dtype=np.float32)
    darkest, lightest = np.percentile(grey, [3, 97])
    contrast = grey.std() + _FLOOR
    blurred = [grey, *(cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.5, 1, 2, 4, 8))]
    bands = [blurred[scale] - blurred[scale + 1] for scale in range(5)]
    detail = np.array([band.std() for band in bands]) + _FLOOR
    across, down = (np.abs(cv2.Sobel(bands[1], -1, *order)).mean() + _FLOOR for order in ((2, 0), (0, 2)))
    height, width = grey.shape
    centre = grey[height // 4 : height - height // 4, width // 4 : width - width // 4]
    ratios = [
        to_light(pixels).mean() + 1e-5,
        contrast / (grey.mean() + 1),
        (darkest + 1) / (grey.mean() + 1),
        (lightest + 1) / (grey.mean() + 1),
        *detail[:-1] / detail[1:],
        detail[-1] / contrast,
        np.percentile(np.abs(bands[0]), 40) + _FLOOR / 5,
        across / down,
        (centre.mean() + 1) / (grey.mean() + 1),
        np.ptp(pixels, axis=2).mean() + 1,
    ]
    return np.log(np.array(ratios, dtype=float))


def statistics_distance(made: NDArray[np.float64], real: NDArray[np.float64]) -> float:
    """Return the mean Wasserstein distance over statistics, in standard deviations of the real images."""
    spread = np.maximum(real.std(axis=0), 0.1)
    return float(np.mean([wasserstein_distance(*pair) for pair in zip(made.T, real.T, strict=True)] / spread))


def feature_distance(made: NDArray[np.float32], real: NDArray[np.float32]) -> float:
    """Return the energy distance over the mean distance between real images. It is 0 within one population."""
    within = pdist(real).mean()
    return float((2 * cdist(made, real).mean() - pdist(made).mean() - within) / max(within, 1e-9))
