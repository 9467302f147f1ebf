"""Random views of a crop. Each is a function of its seed alone, whichever worker draws it."""

import math
import random
from collections.abc import Sequence

import albumentations
import cv2
import numpy as np
from PIL import Image

from data_prep.imaging.images import (
    Crop,
    Pixels,
    Preprocessing,
    Region,
    contrast_stretched,
    model_view,
    open_crop,
    to_pixels,
)
from trainer.augment.camera import Shot, TrapCamera, photographed_again, reframed, second_shot

_SHARE_THROUGH_CAMERA = 0.7
"""The rest stay clean, so that the model keeps its accuracy on good pictures."""


class Augmenter:
    """Draws random views of crops, in one style of augmentation."""

    def __init__(
        self,
        preprocessing: Preprocessing,
        style: str,
        shots: Sequence[Shot] = (),
        other_cameras: float = 0.0,
        through_camera: float = _SHARE_THROUGH_CAMERA,
    ) -> None:
        """`other_cameras` is the share of field crops' views that meet the `shots`; `through_camera`, of photos'."""
        self._preprocessing = preprocessing
        self._style = style
        self._shots, self._other_cameras = shots, other_cameras if shots else 0.0
        # Hue stays put, because fur colour is a cue to the species by day.
        self._any_image = albumentations.Compose(
            [albumentations.HorizontalFlip(), albumentations.RandomGamma(gamma_limit=(70, 140), p=0.8)]
        )
        self._camera = albumentations.Compose([TrapCamera(shots, p=through_camera)])

    def view(self, crop: Crop, is_clean: bool, seed: Sequence[int], is_night: bool = False) -> Pixels:
        if self._style == "none":
            return model_view(crop, self._preprocessing)
        rng = np.random.default_rng(seed)
        frame = open_crop(crop, self._preprocessing)
        animal = to_pixels(crop.rect or (0, 0, 1, 1), frame.size)
        region = reframed(self._preprocessing.region(frame.size, crop.rect), animal, frame.size, rng)
        pixels = transformed(self._any_image, _resized(frame.image, region, self._preprocessing), rng)
        if self._style == "field" and is_clean:
            pixels = transformed(self._camera, pixels, rng)
        elif self._style == "field" and rng.random() < self._other_cameras:
            pixels = photographed_again(pixels, second_shot(self._shots, is_night, rng), rng)
        return np.ascontiguousarray(contrast_stretched(pixels, self._preprocessing))


def _resized(image: Image.Image, region: Region, preprocessing: Preprocessing) -> Pixels:
    """Resize a region with OpenCV, which is several times as fast as Pillow.

    It smooths less, which matters little: the crop has been decoded at under twice the model's size.
    """
    side, (left, top, right, bottom) = preprocessing.size, region
    pixels = np.asarray(image.crop((int(left), int(top), math.ceil(right), math.ceil(bottom))))
    is_sharp = max(pixels.shape[:2]) < side and preprocessing.interpolation in ("bicubic", "lanczos")
    return np.asarray(cv2.resize(pixels, (side, side), interpolation=cv2.INTER_CUBIC if is_sharp else cv2.INTER_LINEAR))


def transformed(transforms: albumentations.Compose, pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Apply albumentations transforms with randomness taken from `rng`."""
    # `set_random_seed` would give every transform the same seed, and so the same coin flips.
    transforms.set_random_state(rng, random.Random(int(rng.integers(2**63))))
    return transforms(image=pixels)["image"]
