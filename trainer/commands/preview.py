"""`preview`: clean photos, the same through the fitted camera, and real crops, side by side and in numbers."""

from pathlib import Path

import albumentations
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from data_prep.common.progress import progress, say
from data_prep.imaging.images import Pixels, model_view
from data_prep.io.folders import Location
from data_prep.io.storage import atomic, write_json
from data_prep.shards.reading import Shards
from trainer.augment.camera import TrapCamera
from trainer.augment.statistics import feature_distance, image_statistics, statistics_distance
from trainer.augment.views import Augmenter, transformed
from trainer.config.recipe import Recipe
from trainer.config.settings import with_defaults
from trainer.data.cameras import describe_shots, fit_cameras
from trainer.data.samples import unlabelled_field_samples
from trainer.models.classifier import Encoder
from trainer.models.loading import load_backbone
from trainer.reporting.text import describe_camera
from trainer.runs.inputs import with_inputs_at_hand
from trainer.runs.locating import Overrides, locate_run
from trainer.runtime.machine import Machine
from trainer.schema.training import Preview
from trainer.stages.preparation import shards_beside

_MEASURED = 64
_COLUMNS, _TILE, _CAPTION = 9, 160, 26


def preview(where: Location, overrides: Overrides, out: Location | None) -> Preview:
    """Write preview.png and preview.json, and change nothing else in the run."""
    recipe, run = locate_run(where, overrides, out)
    with run.claimed(), shards_beside(recipe, run) as (shards, _):
        described = _preview(with_inputs_at_hand(with_defaults(recipe), run.inputs), shards, run.root)
    say(f"{describe_camera(described)}\n\nContact sheet: {run.location}/preview.png")
    return described


def _preview(recipe: Recipe, shards: Shards, folder: Path) -> Preview:
    """Only training sites are shown, and without the contrast stretch."""
    pretrained = load_backbone(recipe.model)
    preprocessing, seed = pretrained.preprocessing, recipe.train.seed
    # From the end, so that on a corpus of any size these are not the crops that the camera is fitted to.
    field = unlabelled_field_samples(shards).tail(_MEASURED)
    frames = shards.crops(field)
    photos = shards.crops(shards.samples("train").query("domain == 'clean'").tail(_MEASURED))
    real, clean = ([model_view(crops[n], preprocessing) for n in range(len(crops))] for crops in (frames, photos))
    shots = fit_cameras(shards, preprocessing, recipe.train.model_copy(update={"other_cameras": 1.0}))

    rows: dict[str, list[Pixels]] = {}
    distances = {}
    if shots and clean:
        rng = np.random.default_rng(seed)
        unfitted, fitted = (
            [transformed(camera, photo, rng) for photo in clean]
            for camera in (albumentations.Compose([TrapCamera(these)]) for these in ((), shots))
        )
        rows = {"Clean photos": clean, "The same photos, through the camera fitted to the training sites": fitted}
        machine = Machine.detect(recipe.machine)
        encoder = Encoder(pretrained.backbone, preprocessing).to(machine.device)
        distances = _distances({"clean": clean, "unfitted": unfitted, "fitted": fitted}, real, encoder, machine)
    rows["Real field crops"] = real
    augmenters = {
        "The same crops, as training moves and flips them": Augmenter(preprocessing, recipe.train.augment),
        "The same crops, carried to other cameras and to night": Augmenter(preprocessing, "field", shots, 1.0),
    }
    for caption, augmenter in augmenters.items():
        nights = field["night"].head(_COLUMNS)
        rows[caption] = [augmenter.view(frames[n], False, (seed, n), is_night) for n, is_night in enumerate(nights)]
    _draw(rows, folder / "preview.png")
    described: Preview = {**describe_shots(shots), "distances": distances}
    write_json(folder / "preview.json", described)
    return described


def _distances(
    made: dict[str, list[Pixels]], real: list[Pixels], encoder: Encoder, machine: Machine
) -> dict[str, dict[str, float]]:
    if min(len(real), *map(len, made.values())) < 2:
        return {}
    statistics, features = {}, {}
    for name, images in progress("Measuring", (made | {"real": real}).items(), unit="set"):
        statistics[name] = np.stack([image_statistics(image) for image in images])
        batches = torch.from_numpy(np.stack(images)).split(machine.micro_batch)
        features[name] = torch.cat([machine.output_of(encoder, batch) for batch in batches]).numpy()
    return {
        name: {
            "statistics": statistics_distance(statistics[name], statistics["real"]),
            "features": feature_distance(features[name], features["real"]),
        }
        for name in made
    }


def _draw(rows: dict[str, list[Pixels]], target: Path) -> None:
    sheet = Image.new("RGB", (_COLUMNS * (_TILE + 4) + 4, len(rows) * (_TILE + _CAPTION) + 4), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for row, (caption, images) in enumerate(rows.items()):
        top = row * (_TILE + _CAPTION)
        pen.text((4, top + 5), caption, fill="black", font=font)
        for column, pixels in enumerate(images[:_COLUMNS]):
            sheet.paste(Image.fromarray(pixels).resize((_TILE, _TILE)), (4 + column * (_TILE + 4), top + _CAPTION))
    with atomic(target) as partial:
        sheet.save(partial, "PNG")
