"""Random views of a crop. Each is a function of its seed alone, whichever worker draws it."""

import random
from collections.abc import Sequence

import albumentations
import numpy as np
from PIL import Image

from data_prep.images import Crop, Pixels, Preprocessing, Region, model_view, open_image, resized, view_region

_PARTIAL_VIEWS = 0.15


class Augmenter:
    def __init__(self, preprocessing: Preprocessing, style: str) -> None:
        self._preprocessing = preprocessing
        self._style = style
        self._any_image = albumentations.Compose(
            [albumentations.HorizontalFlip(), albumentations.RandomGamma(gamma_limit=(75, 130))]
        )
        # Hue stays put, because fur colour is a cue to the species by day.
        self._trap_camera = albumentations.Compose(
            [
                albumentations.ToGray(p=0.6),
                albumentations.RandomBrightnessContrast((-0.2, 0.0), (-0.5, 0.0), p=0.5),
                albumentations.MotionBlur(blur_limit=(3, 11), p=0.3),
                albumentations.GaussNoise(std_range=(0.005, 0.04), per_channel=False, p=0.4),
                albumentations.ImageCompression(quality_range=(35, 90), p=0.5),
            ]
        )

    def view(self, crop: Crop, is_clean: bool, seed: Sequence[int]) -> Pixels:
        if self._style == "none":
            return model_view(crop, self._preprocessing)
        rng = np.random.default_rng(seed)
        image = open_image(crop.jpeg)
        pixels = resized(image, _framing(image, crop, self._preprocessing.margin, rng), self._preprocessing)
        pixels = _apply(self._any_image, pixels, rng)
        # Field frames have been through a trap camera already.
        if is_clean and self._style == "field":
            pixels = _apply(self._trap_camera, pixels, rng)
        return np.ascontiguousarray(pixels)


def _apply(transforms: albumentations.Compose, pixels: Pixels, rng: np.random.Generator) -> Pixels:
    # `set_random_seed` would give every transform the same seed, and so the same coin flips.
    transforms.set_random_state(rng, random.Random(int(rng.integers(2**63))))
    return transforms(image=pixels)["image"]


def _framing(image: Image.Image, crop: Crop, margin: float, rng: np.random.Generator) -> Region:
    """A detector's box is never exact, and an animal is often half out of the frame."""
    left, top, right, bottom = view_region(image, crop.rect, margin)
    is_partial = rng.random() < _PARTIAL_VIEWS
    zoom = rng.uniform(0.6, 0.8) if is_partial else rng.uniform(0.85, 1.2)
    stretch = rng.uniform(0.9, 1.1)
    width, height = (
        min((right - left) * zoom * stretch, image.width),
        min((bottom - top) * zoom / stretch, image.height),
    )
    across, down = rng.uniform(-1, 1, 2) * (0.25 if is_partial else 0.06)
    x = float(np.clip((left + right - width) / 2 + across * (right - left), 0, image.width - width))
    y = float(np.clip((top + bottom - height) / 2 + down * (bottom - top), 0, image.height - height))
    return x, y, min(x + width, image.width), min(y + height, image.height)
