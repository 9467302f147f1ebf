"""Applies the user's `train.transform` to a view, with all its randomness taken from the view's seed."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import albumentations
import numpy as np
import torch
from PIL import Image

from data_prep.common.errors import UserError
from data_prep.imaging.images import Pixels
from trainer.augment.views import transformed
from trainer.config.own_code import imported

_KEY = "train.transform"


class OwnTransform:
    """An albumentations transform, or a function from uint8 pixels to uint8 pixels."""

    def __init__(self, reference: str) -> None:
        self._reference = reference

    def __reduce__(self) -> tuple[Any, ...]:
        """Let each loader process import it for itself, since the user's object may not be one that pickles."""
        return type(self), (self._reference,)

    def __call__(self, pixels: Pixels, seed: Sequence[int]) -> Pixels:
        transform, (height, width, _) = self._transform, pixels.shape
        rng = np.random.default_rng([*seed, 1])  # not the generator that framed the view
        with _seeded(int(rng.integers(2**32))):
            is_compose = isinstance(transform, albumentations.Compose)
            changed = np.array(transformed(transform, pixels, rng) if is_compose else transform(pixels))
        if changed.dtype != np.uint8 or changed.shape[2:] != (3,):
            raise UserError(
                f"{_KEY} gave {changed.dtype} values of the shape {changed.shape}. It must give uint8 pixels, as "
                "height by width by RGB. Leave out Normalize and ToTensor, since the model does that itself."
            )
        return np.array(Image.fromarray(changed).resize((width, height)))

    @cached_property
    def _transform(self) -> Callable[[Pixels], Pixels]:
        transform = imported(self._reference, _KEY)
        if not callable(transform):
            raise UserError(f"{_KEY} must be an albumentations transform, or a function of an array of pixels.")
        is_of_albumentations = isinstance(transform, albumentations.BasicTransform | albumentations.BaseCompose)
        return albumentations.Compose([transform]) if is_of_albumentations else transform


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, which a plain function is likely to draw from, and put them back afterwards."""
    of_python, of_numpy, of_torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        torch.set_rng_state(of_torch)
