"""Fit the camera model to a run's training sites. No field label is read."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from data_prep.imaging.images import Preprocessing, model_view, open_image
from data_prep.shards.reading import Shards
from trainer.augment.camera import Shot
from trainer.augment.fitting import RealCrop, fit_shots
from trainer.config.recipe import TrainSection
from trainer.data.samples import at_most, unlabelled_field_samples
from trainer.schema.training import Camera

FORMAT_VERSION = 1
_CROPS = 200
_PHOTOS = 100


def fit_cameras(shards: Shards, preprocessing: Preprocessing, settings: TrainSection) -> list[Shot]:
    """Return a shot for each of a sample of real crops, or none if no image is to go through them."""
    frames, originals = unlabelled_field_samples(shards), shards.samples("train").query("domain == 'clean'")
    if originals.empty and settings.other_cameras:  # the largest crops by day are the nearest thing to photos
        originals = frames.sort_values(["night", "size_px"], ascending=[True, False], kind="stable")
    photos, rows = shards.crops(originals.head(_PHOTOS)), at_most(frames, _CROPS, per=["domain"])
    if not len(photos) or rows.empty:
        return []
    preprocessing = replace(preprocessing, stretch=False)  # the camera comes before that
    crops, real = shards.crops(rows), []
    for position, row in enumerate(rows.itertuples()):
        crop = crops[position]
        image = open_image(crop.jpeg)
        view = image.crop(preprocessing.region(image.size, crop.rect))
        # The model sees nothing finer than its input, JPEG's blocks included.
        is_shrunk = max(view.size) > preprocessing.size
        view.thumbnail((preprocessing.size, preprocessing.size))
        quality = None if is_shrunk or pd.isna(row.jpeg_quality) else row.jpeg_quality
        real.append(RealCrop(np.array(view), row.night, quality))
    return fit_shots(
        real, [model_view(photos[position], preprocessing) for position in range(len(photos))], settings.seed
    )


def describe_shots(shots: Sequence[Shot]) -> Camera:
    """Return the content of camera.json."""
    return {"format_version": FORMAT_VERSION, "shots": [asdict(shot) for shot in shots]}
