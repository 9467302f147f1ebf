"""`fieldtune.shards`: a run's samples, for a training loop of the user's own."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import webdataset

from data_prep.common.errors import UserError, did_you_mean
from data_prep.corpus.splits import SPLITS
from data_prep.io.buckets import fetched, is_bucket
from data_prep.io.folders import Location, joined_location
from data_prep.shards.reading import Shards, read_manifest
from data_prep.shards.webdatasets import open_webdataset
from trainer.config.recipe_files import RECIPE_FILE, locate
from trainer.runs.run_folder import RunFolder

_NOT_A_RUN = "prepared run. Give the folder or URL that `fieldtune prepare` wrote"


def shards_of_run(where: Location, split: str, options: Mapping[str, Any]) -> webdataset.WebDataset:
    """Open a split of the shards of a run, or of a folder of shards. With folds, it is the first fold's split."""
    if split not in SPLITS:
        raise UserError(f"'{split}' is not a split. {did_you_mean(split, SPLITS)}")
    location = locate(where)
    return open_webdataset(Shards(location if read_manifest(location) else _folder_of_shards(location)), split, options)


def _folder_of_shards(run: Location) -> Location:
    with fetched(run, [RECIPE_FILE], _NOT_A_RUN) if isinstance(run, str) else nullcontext(run) as folder:
        if not (folder / RECIPE_FILE).is_file():
            raise UserError(f"{run} holds no {_NOT_A_RUN}.")
        record = RunFolder(folder).record()
    if not record.data_fingerprint:  # its folds have not finished
        return _folder_of_shards(joined_location(run, "folds/1"))
    if is_bucket(record.shards):
        return record.shards
    return Path(record.shards) if Path(record.shards).is_absolute() else joined_location(run, record.shards)
