"""Estimate, without labels, the shot that made each real crop.

Size, infrared and JPEG quality are read from the crop. For the rest, clean photos are shot with known settings, and a
regression learns the way back from image statistics to settings. One shot for each crop keeps what goes together, such
as darkness and noise. Occlusion, read noise and the tone curve leave no trace that sets them apart from the scene or
from the other effects, so they keep their wide ranges.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from data_prep.common.progress import progress
from data_prep.imaging.images import Pixels
from trainer.augment.camera import Shot, draw_shot, photograph
from trainer.augment.statistics import image_statistics

Scale = tuple[Callable[[float], float], Callable[[float], float]]
_PLAIN: Scale = (float, float)
_ESTIMATED: dict[str, Scale] = {
    "falloff_stops": _PLAIN,
    "motion_px": _PLAIN,
    "defocus_px": _PLAIN,
    "haze": (lambda haze: np.log(1 - haze), lambda kept: 1 - np.exp(kept)),
    "exposure_stops": _PLAIN,
    "full_well_e": (np.log, np.exp),
}
"""Each setting, with the way to and from the scale on which it is regressed."""
_SHOTS_PER_CROP = 8
_MOST_SHOTS = 2400


@dataclass(frozen=True)
class RealCrop:
    """A field crop, with what is known of how it was taken."""

    pixels: Pixels
    """At the sensor's own resolution."""
    infrared: bool
    jpeg_quality: float | None


def fit_shots(crops: Sequence[RealCrop], photos: Sequence[Pixels], seed: int) -> list[Shot]:
    """Return, for each real crop, a shot that gives clean photos its statistics."""
    rng = np.random.default_rng(seed)

    def like(crop: RealCrop) -> Shot:
        shot = draw_shot(rng)
        falloff = rng.uniform(0, 3) if crop.infrared else 0.0
        measured = {"infrared": crop.infrared, "jpeg_quality": crop.jpeg_quality, "falloff_stops": falloff}
        return replace(shot, pixels_across=max(crop.pixels.shape[:2]), **measured)  # type: ignore[arg-type]

    def evidence(pixels: Pixels, crop: RealCrop) -> list[float]:
        return [*image_statistics(pixels), np.log(max(pixels.shape[:2])), crop.infrared, crop.jpeg_quality or 100]

    seen, settings = [], []
    for number in progress("Fitting the camera", range(min(_SHOTS_PER_CROP * len(crops), _MOST_SHOTS)), unit="shot"):
        crop = crops[number % len(crops)]
        shot = like(crop)
        seen.append(evidence(photograph(photos[int(rng.integers(len(photos)))], shot, rng), crop))
        settings.append([forward(getattr(shot, name)) for name, (forward, _) in _ESTIMATED.items()])

    observed = [evidence(crop.pixels, crop) for crop in crops]
    estimates = {}
    for (name, (_, back)), known in zip(_ESTIMATED.items(), np.transpose(settings), strict=True):
        trees = ExtraTreesRegressor(30, min_samples_leaf=2, max_features=0.6, random_state=seed).fit(seen, known)
        estimates[name] = [round(float(back(value)), 3) for value in trees.predict(observed)]
    return [
        replace(like(crop), **{name: values[number] for name, values in estimates.items()})  # type: ignore[arg-type]
        for number, crop in enumerate(crops)
    ]
