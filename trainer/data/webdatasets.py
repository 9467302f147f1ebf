"""Offers one split of a run's shards as a stock `webdataset.WebDataset`."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import fsspec
import pandas as pd
import webdataset
from PIL import Image

from data_prep.imaging.images import Crop, Preprocessing, model_view
from data_prep.shards.integrity import check_crop
from data_prep.shards.reading import Shards


class Samples(webdataset.WebDataset):
    """A WebDataset with a length and `classes`. Unlike that of `with_length`, it can be sent to a spawned worker."""

    count: int
    classes: list[str]

    def __len__(self) -> int:
        if self.nsamples > 0:  # `with_epoch` has set it
            return int(self.nsamples)
        if self.repetitions != 1 or isinstance(self.pipeline[0], webdataset.ResampledShards):
            raise TypeError("a dataset that repeats has no length")
        return self.count


def open_webdataset(
    shards: Shards, rows: pd.DataFrame, classes: Sequence[str], crop: Preprocessing | None, options: Mapping[str, Any]
) -> Samples:
    """Return these samples, each with its class's number and perhaps a model's `crop`. `options` go to WebDataset."""
    # WebDataset needs a tar even for an empty split. None of its samples is let through.
    tars = sorted(rows["shard"].unique()) or [shards.index["shard"].min()]
    urls = [f"{shards.tars.location}/{tar}" for tar in tars]
    # A worker that is dealt no tar has nothing to do, which is no error.
    dataset = Samples(urls, **{"shardshuffle": False, "empty_check": False, **options})
    # Its own opener takes neither a bucket's URL, nor a Windows path, nor a path with `#` or `?`.
    openers = (webdataset.cache.StreamingOpen, webdataset.cache.FileCache)
    dataset.pipeline = [_opened if isinstance(stage, openers) else stage for stage in dataset.pipeline]
    numbers = pd.Index(classes).get_indexer(rows["label"]).tolist()
    wanted = dict(zip(rows["key"], zip(rows["split"], numbers, strict=True), strict=True))
    dataset.count, dataset.classes = len(rows), list(classes)
    return dataset.compose(partial(_wanted, wanted=wanted, crop=crop))


def _opened(shards: Iterable[dict[str, str]]) -> Iterator[dict[str, Any]]:
    for shard in shards:
        files, path = fsspec.url_to_fs(shard["url"])
        with files.open(path, "rb") as stream:
            yield {"url": shard["url"], "stream": stream}


def _wanted(
    samples: Iterable[dict[str, Any]], wanted: Mapping[str, tuple[str, int]], crop: Preprocessing | None
) -> Iterator[dict[str, Any]]:
    """Keep the samples that have a split and a number. A later fold's tars name the first fold's splits."""
    for sample in samples:
        if sample["__key__"] in wanted:
            (split, number), about = wanted[sample["__key__"]], json.loads(sample["json"])
            check_crop(sample["jpg"], about["box_in_crop"], about["digest"], sample["__url__"])
            sample = sample | {"json": json.dumps(about | {"split": split}).encode(), "cls": str(number).encode()}
            yield sample | {"png": _png(Crop(sample["jpg"], about["box_in_crop"]), crop)} if crop else sample


def _png(crop: Crop, preprocessing: Preprocessing) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(model_view(crop, preprocessing)).save(encoded, "PNG", compress_level=0)
    return encoded.getvalue()
