"""Read prepared shards: any sample directly, by its shard and byte offset."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from typing import NotRequired, TypedDict, cast

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.imaging.images import Crop
from data_prep.io.buckets import CONNECTIONS, Bucket
from data_prep.io.folders import Folder, LocalFolder, Location, joined_location, open_folder
from data_prep.io.storage import check_format_version
from data_prep.schema.labels import has_one_label
from data_prep.shards.integrity import bytes_digest, check_crop, is_intact
from data_prep.shards.local_copies import CacheLimits, Item, ShardCache
from data_prep.shards.migration import with_every_column

FORMAT_VERSION = 1
BORROWING_VERSION = 2
"""Of a manifest whose tars are in another folder."""
MANIFEST, INDEX, SPLIT, SKIPPED, CREDITS = "manifest.json", "index.parquet", "split.csv", "skipped.csv", "credits.csv"
PLACE_COLUMNS = ("shard", "offset", "length", "group", "cut", "version", "picture", "burst", "doubt")
"""The columns of the index that are not in the samples' own metadata."""
REVIEW_COLUMNS = ("listed_label", "chosen")
"""Those that only answered frames have: the source's own label, and whether the frame was asked about for a reason."""
CROP_COLUMNS = ("shard", "offset", "length", "box_in_crop", "digest")
"""Those that are needed to read a crop."""
PATCH = "patch"
"""A column that a reader may add, with a box to look at in place of the stored one."""


class Lender(TypedDict):
    """The shards whose tars another folder reads."""

    folder: str
    """Relative to the folder that borrows."""
    fingerprint: str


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
    lender: NotRequired[Lender]
    index_digest: NotRequired[str]
    erased: NotRequired[list[str]]
    """The keys of the samples that were found to show a person after the shards were written."""
    is_erasing: NotRequired[bool]


class Index:
    """A table with one row for each sample."""

    def __init__(self, index: pd.DataFrame) -> None:
        self.index = index

    def samples(self, split: str) -> pd.DataFrame:
        return self.index[(self.index["split"] == split) & ~self.index["background"]]


class Shards(Index):
    """A finished folder of shards. Its manifest is written last, so a folder without one is not finished."""

    def __init__(self, folder: Location, cache: CacheLimits | None = None) -> None:
        self.folder = folder
        self.files = open_folder(folder)
        if (manifest := _usable_manifest(folder)) is None:
            raise UserError(f"{folder} holds no finished shards. Run `fieldtune prepare` where the images are.")
        self.manifest = manifest
        self.fingerprint: str = manifest["fingerprint"]
        self.tars = tars = open_folder(_folder_of_tars(folder, manifest))
        entries = tars.listing()
        for name, size in manifest["shards"].items():
            if (found := entries[name].size if name in entries else 0) != size:
                raise UserError(
                    f"The shard {tars.location}/{name} has {found} bytes, but its index was made for {size}. "
                    f"Restore it, or delete {tars.location} and prepare the data again."
                )
        self._reader = ShardCache(tars, entries, cache or CacheLimits()) if isinstance(tars, Bucket) else tars

    @staticmethod
    def holds(folder: Location, fingerprint: str) -> bool:
        return (manifest := _usable_manifest(folder)) is not None and manifest.get("fingerprint") == fingerprint

    @staticmethod
    def holds_all_of(folder: Location, fingerprint: str) -> bool:
        """Return whether a folder holds these data, with no sample erased."""
        manifest = _usable_manifest(folder)
        return manifest is not None and manifest.get("fingerprint") == fingerprint and "erased" not in manifest

    @cached_property
    def index(self) -> pd.DataFrame:
        """The index, with one row per sample. Outside the training split, no frame that was chosen has its answer."""
        index = self.stored_index
        if "chosen" not in index:
            return index
        is_hidden = index["chosen"].eq(True) & (index["split"] != "train")
        listed = index["listed_label"].fillna("").astype("str")
        own = listed.where(has_one_label(listed) & ~index["background"], "")
        return index.assign(
            image_label=index["image_label"].mask(is_hidden, listed), label=index["label"].mask(is_hidden, own)
        )

    @cached_property
    def stored_index(self) -> pd.DataFrame:
        try:
            return read_index(self.files, self.manifest)
        except (FileNotFoundError, ValueError) as error:
            raise UserError(
                f"{self.folder}/{INDEX} is missing or damaged. Restore it, or delete the folder and prepare again."
            ) from error

    def crops(self, rows: pd.DataFrame) -> "Crops":
        return Crops(self._reader, self.tars, rows)


class Crops:
    """The crops of some rows of an index, by position. It holds no open file, so any worker process can use it."""

    def __init__(self, reader: LocalFolder | ShardCache, tars: Folder, rows: pd.DataFrame) -> None:
        self._reader, self._tars = reader, tars
        self.is_remote = isinstance(reader, ShardCache)
        self._shard, self._offset, self._length, self._rect, self._digest = (
            rows[name].to_numpy() for name in CROP_COLUMNS
        )
        self._shown = rows[PATCH].to_numpy() if PATCH in rows else self._rect

    def __len__(self) -> int:
        return len(self._shard)

    def __getitem__(self, position: int) -> Crop:
        shard, start, digest = self._shard[position], int(self._offset[position]), self._digest[position]
        rect, shown = (
            None if own[position] is None else tuple(own[position].tolist()) for own in (self._rect, self._shown)
        )
        jpeg = self._reader.read(shard, start, stop := start + int(self._length[position]))
        if not is_intact(jpeg, rect, digest):
            if isinstance(self._reader, ShardCache):  # only this machine's copy may be damaged
                self._reader.discard(shard)
                jpeg = self._reader.read(shard, start, stop)
            check_crop(jpeg, rect, digest, f"{self._tars.location}/{shard}")
        return Crop(jpeg, shown)

    def __iter__(self) -> Iterator[Crop]:
        upcoming = self.prefetching(range(len(self)), int)
        while batch := list(islice(upcoming, 4 * CONNECTIONS)):
            yield from self.read_many(batch)

    def read_many(self, positions: Sequence[int]) -> list[Crop]:
        """Return these crops. Those in a bucket are requested in parallel."""
        if not self.is_remote:
            return [self[position] for position in positions]
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(self.__getitem__, positions))

    def prefetching(self, items: Iterable[Item], position_of: Callable[[Item], int]) -> Iterator[Item]:
        """Yield the items as they are, while shards in a bucket are fetched ahead of them."""
        if isinstance(self._reader, LocalFolder):
            return iter(items)
        return self._reader.prefetching(items, lambda item: self._shard[position_of(item)])


def read_index(folder: Folder, manifest: Manifest | None) -> pd.DataFrame:
    """Return a folder's index, without any erased sample. Raises ValueError if it is damaged."""
    index = read_whole_index(folder, manifest)
    if manifest and manifest.get("is_erasing"):
        index = index[~index["key"].isin(manifest["erased"])].reset_index(drop=True)
    return with_every_column(index)


def read_whole_index(folder: Folder, manifest: Manifest | None) -> pd.DataFrame:
    """Return index.parquet as it is. Raises ValueError if it is damaged."""
    content = folder.read(INDEX)
    if manifest and manifest.get("index_digest") not in (None, bytes_digest(content)):
        raise ValueError(f"{INDEX} is not the file that was written")
    return pd.read_parquet(io.BytesIO(content))


def read_manifest(folder: Location) -> Manifest | None:
    """Return the manifest of a folder of shards, or None if the folder is not finished."""
    try:
        manifest = dict(json.loads(open_folder(folder).read(MANIFEST)))
    except FileNotFoundError:
        return None
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{folder}/{MANIFEST} is damaged. Restore it, or delete the folder and prepare again."
        ) from error
    check_format_version(f"{folder}/{MANIFEST}", manifest.get("format_version"), BORROWING_VERSION)
    return cast(Manifest, manifest)


def _usable_manifest(folder: Location) -> Manifest | None:
    """Return the manifest, unless it borrows tars that have since been removed or replaced."""
    if (manifest := read_manifest(folder)) and (lender := manifest.get("lender")):
        theirs = read_manifest(_folder_of_tars(folder, manifest))
        if not theirs or (theirs["fingerprint"], theirs["shards"]) != (lender["fingerprint"], manifest["shards"]):
            return None
    return manifest


def _folder_of_tars(folder: Location, manifest: Manifest) -> Location:
    return joined_location(folder, manifest["lender"]["folder"]) if "lender" in manifest else folder
