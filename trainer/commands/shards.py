"""`fieldtune.shards`: a run's samples, for a training loop of the user's own."""

import json
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import webdataset

from data_prep.common.errors import UserError, did_you_mean
from data_prep.corpus.splits import SPLITS
from data_prep.imaging.images import Preprocessing
from data_prep.io.buckets import fetched, is_bucket
from data_prep.io.folders import Location, joined_location, open_folder
from data_prep.shards.reading import Shards, read_manifest
from trainer.config.recipe_files import RECIPE_FILE, locate
from trainer.data.webdatasets import open_webdataset
from trainer.runs.record import RunRecord
from trainer.runs.run_folder import RunFolder
from trainer.runs.weights import DESCRIPTION
from trainer.schema.model import ModelDescription

_NOT_A_RUN = "prepared run. Give the folder or URL that `fieldtune prepare` wrote"


def shards_of_run(
    where: Location, split: str, crop: bool, photos: bool, boxless: bool, options: Mapping[str, Any]
) -> webdataset.WebDataset:
    """Open a split of the shards of a run, or of a folder of shards. With folds, it is the first fold's split."""
    if split not in SPLITS:
        raise UserError(f"'{split}' is not a split. {did_you_mean(split, SPLITS)}")
    location = locate(where)
    record = model = None
    if not read_manifest(location):
        location, record, model = _shards_and_model(location)
    shards = Shards(location)
    rows = shards.samples(split)
    is_photo = rows["domain"] == "clean"
    rows = rows[(is_photo & photos) | (~is_photo & (rows["boxed"] | boxless))]
    # The model's classes come first, so that the numbers are those of its logits.
    classes = list(dict.fromkeys([*(model["classes"] if model else ()), *sorted(set(shards.index["label"]) - {""})]))
    return open_webdataset(shards, rows, classes, _preprocessing(record, model) if crop else None, options)


def _shards_and_model(run: Location) -> tuple[Location, RunRecord, ModelDescription | None]:
    with fetched(run, [RECIPE_FILE], _NOT_A_RUN) if isinstance(run, str) else nullcontext(run) as folder:
        if not (folder / RECIPE_FILE).is_file():
            raise UserError(f"{run} holds no {_NOT_A_RUN}.")
        record = RunFolder(folder).record()
    if not record.data_fingerprint:  # its folds have not finished
        return _shards_and_model(joined_location(run, "folds/1"))
    model = None
    with suppress(FileNotFoundError):
        model = json.loads(open_folder(run).read(f"model/{DESCRIPTION}"))
    if is_bucket(record.shards):
        return record.shards, record, model
    shards = Path(record.shards) if Path(record.shards).is_absolute() else joined_location(run, record.shards)
    return shards, record, model


def _preprocessing(record: RunRecord | None, model: ModelDescription | None) -> Preprocessing:
    if model:
        return Preprocessing.from_json(model["preprocessing"])
    if record is None:
        raise UserError("A folder of shards has no model, and so no model's crop. Give the run's folder.")
    from trainer.models.loading import load_backbone

    return replace(load_backbone(record.settings.model).preprocessing, stretch=record.settings.model.stretch)
