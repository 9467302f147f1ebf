"""Read prepared shards: any sample directly, by its shard and byte offset."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypedDict, cast

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.imaging.images import Crop
from data_prep.io.buckets import Bucket
from data_prep.io.folders import LocalFolder, Location, open_folder
from data_prep.io.storage import check_format_version
from data_prep.shards.local_copies import CacheLimits, Item, ShardCache

FORMAT_VERSION = 1
MANIFEST, INDEX, SPLIT, SKIPPED = "manifest.json", "index.parquet", "split.csv", "skipped.csv"


class Manifest(TypedDict):
    """The content of manifest.json."""

    format_version: int
    fingerprint: str
    split_by: str
    uncovered: dict[str, list[str]]
    """The classes of which a split has no field image."""
    listed: int
    skipped: int
    skipped_by_reason: dict[str, int]
    shards: dict[str, int]
    """The size of each tar in bytes."""


class Shards:
    """A finished folder of shards. Its manifest is written last, so a folder without one is not finished."""

    def __init__(self, folder: Location, cache: CacheLimits | None = None) -> None:
        self.folder = folder
        self.files = open_folder(folder)
        if (manifest := _read_manifest(folder)) is None:
            raise UserError(f"{folder} holds no finished shards. Run `fieldtune prepare` where the images are.")
        self.manifest = manifest
        self.fingerprint: str = manifest["fingerprint"]
        entries = self.files.listing()
        for name, size in manifest["shards"].items():
            if (found := entries[name].size if name in entries else 0) != size:
                raise UserError(
                    f"The shard {folder}/{name} has {found} bytes, but its index was made for {size}. "
                    f"Restore it, or delete {folder} and prepare the data again."
                )
        files = self.files
        self._reader = ShardCache(files, entries, cache or CacheLimits()) if isinstance(files, Bucket) else files

    @staticmethod
    def holds(folder: Location, fingerprint: str) -> bool:
        return (manifest := _read_manifest(folder)) is not None and manifest.get("fingerprint") == fingerprint

    @cached_property
    def index(self) -> pd.DataFrame:
        """The index, with one row per sample, in the order stored."""
        try:
            return pd.read_parquet(io.BytesIO(self.files.read(INDEX)))
        except (FileNotFoundError, ValueError) as error:
            raise UserError(
                f"{self.folder}/{INDEX} is missing or damaged. Restore it, or delete the folder and prepare again."
            ) from error

    def samples(self, split: str) -> pd.DataFrame:
        return self.index[(self.index["split"] == split) & ~self.index["background"]]

    def crops(self, rows: pd.DataFrame) -> "Crops":
        return Crops(self._reader, rows)


class Crops:
    """The crops of some rows of an index, by position. It holds no open file, so any worker process can use it."""

    def __init__(self, reader: LocalFolder | ShardCache, rows: pd.DataFrame) -> None:
        self._reader = reader
        self.is_remote = isinstance(reader, ShardCache)
        self._shard, self._offset, self._length, self._rect = (
            rows[name].to_numpy() for name in ("shard", "offset", "length", "box_in_crop")
        )

    def __len__(self) -> int:
        return len(self._shard)

    def __getitem__(self, position: int) -> Crop:
        start, rect = int(self._offset[position]), self._rect[position]
        jpeg = self._reader.read(self._shard[position], start, start + int(self._length[position]))
        return Crop(jpeg, None if rect is None else tuple(rect.tolist()))

    def __iter__(self) -> Iterator[Crop]:
        return (self[position] for position in self.prefetching(range(len(self)), int))

    def prefetching(self, items: Iterable[Item], position_of: Callable[[Item], int]) -> Iterator[Item]:
        """Yield the items as they are, while shards in a bucket are fetched ahead of them."""
        if isinstance(self._reader, LocalFolder):
            return iter(items)
        return self._reader.prefetching(items, lambda item: self._shard[position_of(item)])


def _read_manifest(folder: Location) -> Manifest | None:
    try:
        manifest = dict(json.loads(open_folder(folder).read(MANIFEST)))
    except FileNotFoundError:
        return None
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{folder}/{MANIFEST} is damaged. Restore it, or delete the folder and prepare again."
        ) from error
    check_format_version(f"{folder}/{MANIFEST}", manifest.get("format_version"), FORMAT_VERSION)
    return cast(Manifest, manifest)
