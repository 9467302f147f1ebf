"""Offers one split of a run's shards as a stock `webdataset.WebDataset`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import fsspec

from data_prep.shards.integrity import check_crop
from data_prep.shards.reading import Shards

if TYPE_CHECKING:
    import webdataset


def open_webdataset(shards: Shards, split: str, options: Mapping[str, Any]) -> "webdataset.WebDataset":
    """Return the samples of a split, without the backgrounds. `options` go to WebDataset."""
    import webdataset  # it imports torch, if that is installed

    rows = shards.samples(split)
    # WebDataset needs a tar even for an empty split. None of its samples is let through.
    tars = sorted(rows["shard"].unique()) or [shards.index["shard"].min()]
    urls = [f"{shards.tars.location}/{tar}" for tar in tars]
    dataset = webdataset.WebDataset(urls, **{"shardshuffle": False, **options})
    # Its own opener takes neither a bucket's URL, nor a Windows path, nor a path with `#` or `?`.
    openers = (webdataset.cache.StreamingOpen, webdataset.cache.FileCache)
    dataset.pipeline = [_opened if isinstance(stage, openers) else stage for stage in dataset.pipeline]
    return dataset.compose(partial(_of_split, keys=frozenset(rows["key"]), split=split))


def _opened(shards: Iterable[dict[str, str]]) -> Iterator[dict[str, Any]]:
    for shard in shards:
        files, path = fsspec.url_to_fs(shard["url"])
        with files.open(path, "rb") as stream:
            yield {"url": shard["url"], "stream": stream}


def _of_split(samples: Iterable[dict[str, Any]], keys: frozenset[str], split: str) -> Iterator[dict[str, Any]]:
    """Keep the split's samples. A later fold reads the first one's tars, which name that fold's splits."""
    for sample in samples:
        if sample["__key__"] in keys:
            about = json.loads(sample["json"])
            check_crop(sample["jpg"], about["box_in_crop"], about["digest"], sample["__url__"])
            yield sample | {"json": json.dumps(about | {"split": split}).encode()}
