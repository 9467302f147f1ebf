"""The optical and sensor effects of a trap camera, one to a function.

`Light` is linear radiance: float32, height by width by 1 or 3 channels, with 1.0 where the sensor saturates.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from data_prep.imaging.images import Pixels

Light = NDArray[np.float32]

MID_GREY = 0.18
DISPLAY_GAMMA = 2.2
_LINEAR = ((np.arange(256) / 255) ** DISPLAY_GAMMA).astype(np.float32)
_INFRARED_WEIGHTS = np.array([[0.6], [0.3], [0.1]], dtype=np.float32)
"""A photo holds no infrared. Red is the nearest band, so it stands in for most of it."""


def to_light(pixels: Pixels) -> Light:
    """Convert stored pixel values to linear light."""
    return _LINEAR[pixels]


def sample(light: Light, pixels_across: float) -> Light:
    """Reduce the resolution, with each sensor pixel averaging the light that falls on it."""
    height, width = light.shape[:2]
    scale = pixels_across / max(height, width)
    if scale >= 1:
        return light
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    return _with_channels(cv2.resize(light, size, interpolation=cv2.INTER_AREA))


def occlude(light: Light, share: float, rng: np.random.Generator) -> Light:
    """Cover this share of the view with stems, which are streaks that run upward."""
    if share <= 0:
        return light
    streaks = rng.standard_normal((3, 16), dtype=np.float32)
    field = cv2.resize(streaks, (light.shape[1], light.shape[0]), interpolation=cv2.INTER_CUBIC)
    covered = field > np.quantile(field, 1 - share)
    return np.where(covered[..., None], light.mean(axis=(0, 1)) * np.float32(rng.uniform(0.3, 1.8)), light)


def see_infrared(light: Light) -> Light:
    """Reduce colour to the one channel that an infrared sensor sees."""
    return light @ _INFRARED_WEIGHTS if light.shape[2] == 3 else light


def fall_off(light: Light, stops: float) -> Light:
    """Darken the view from the centre out, by the flash's inverse-square law. The corners lose `stops`."""
    down, across = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in light.shape[:2])
    distance = 1 + np.float32(2 ** (stops / 2) - 1) * np.sqrt((down[:, None] + across) / 2)
    return light / distance[..., None] ** 2


def move(light: Light, length_px: float, degrees: float) -> Light:
    """Average the scene along the path that it travels while the shutter is open."""
    if length_px <= 0:
        return light
    reach = int(length_px / 2) + 2
    path = np.linspace(-length_px / 2, length_px / 2, 8 * reach)
    offsets = np.arange(-reach, reach + 1)
    rows, columns = (
        np.maximum(1 - np.abs(offsets - part * path[:, None]), 0)
        for part in (np.sin(np.radians(degrees)), np.cos(np.radians(degrees)))
    )
    return _spread(light, rows.T @ columns)


def defocus(light: Light, radius_px: float) -> Light:
    """Spread each point over its circle of confusion."""
    if radius_px <= 0:
        return light
    offsets = np.arange(-int(radius_px) - 1, int(radius_px) + 2)
    return _spread(light, np.clip(radius_px + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1))


def veil(light: Light, share: float) -> Light:
    """Scatter this share of the light evenly, as fog or a dirty lens does. Contrast falls, and the mean does not."""
    return light * np.float32(1 - share) + light.mean(axis=(0, 1)) * np.float32(share)


def expose(light: Light, stops: float) -> Light:
    """Bring the mean to this many stops above mid-grey, as automatic exposure does whatever the scene."""
    return light * np.float32(MID_GREY * 2**stops / max(float(light.mean()), 1e-6))


def count_electrons(light: Light, full_well_e: float, read_noise_e: float, rng: np.random.Generator) -> Light:
    """Add shot noise, whose variance equals the signal in electrons, and constant read noise."""
    deviation = np.sqrt(np.maximum(light, 0) * np.float32(full_well_e) + np.float32(read_noise_e**2))
    return light + rng.standard_normal(light.shape, dtype=np.float32) * deviation / np.float32(full_well_e)


def tone(light: Light, gamma: float) -> Pixels:
    """Convert linear light to 8-bit pixels through a gamma curve."""
    return (np.clip(light, 0, 1) ** np.float32(1 / gamma) * 255 + 0.5).astype(np.uint8)


def compress(pixels: Pixels, quality: float) -> Pixels:
    """Save pixels as a JPEG of this quality, and decode them again."""
    _, encoded = cv2.imencode(
        ".jpg", np.ascontiguousarray(pixels[..., ::-1]), [cv2.IMWRITE_JPEG_QUALITY, round(quality)]
    )
    return _with_channels(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))[..., ::-1]


def _spread(light: Light, kernel: NDArray[np.float64]) -> Light:
    weights = (kernel / kernel.sum()).astype(np.float32)
    return _with_channels(cv2.filter2D(light, -1, weights, borderType=cv2.BORDER_REFLECT))


def _with_channels(image: NDArray | None) -> NDArray:
    """OpenCV drops a last axis of one."""
    assert image is not None
    return np.atleast_3d(image)
