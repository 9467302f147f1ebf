"""Read prepared shards: any sample directly, by its shard and byte offset."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from data_prep.errors import UserError
from data_prep.images import Crop
from data_prep.storage import read_versioned_json

FORMAT_VERSION = 1
MANIFEST, INDEX, SPLIT, SKIPPED = "manifest.json", "index.parquet", "split.csv", "skipped.csv"


class Shards:
    """A finished folder of shards. Its manifest is written last, so a folder without one is not finished."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_versioned_json(folder / MANIFEST, FORMAT_VERSION)
        self.fingerprint: str = self.manifest["fingerprint"]
        for name, size in self.manifest["shards"].items():
            found = (folder / name).stat().st_size if (folder / name).exists() else 0
            if found != size:
                raise UserError(
                    f"The shard {folder / name} has {found} bytes, but its index was made for {size}. "
                    f"Restore it, or delete {folder} and prepare the data again."
                )

    @staticmethod
    def holds(folder: Path, fingerprint: str) -> bool:
        manifest = folder / MANIFEST
        return manifest.exists() and read_versioned_json(manifest, FORMAT_VERSION)["fingerprint"] == fingerprint

    @cached_property
    def index(self) -> pd.DataFrame:
        """One row per sample, in the order stored."""
        return pd.read_parquet(self.folder / INDEX)

    def samples(self, split: str) -> pd.DataFrame:
        return self.index[(self.index["split"] == split) & ~self.index["background"]]

    def crops(self, rows: pd.DataFrame) -> "Crops":
        return Crops(self.folder, rows)


class Crops:
    """The crops of some rows of an index, by position. It holds no open file, so any worker process can use it."""

    def __init__(self, folder: Path, rows: pd.DataFrame) -> None:
        self._folder = folder
        self._shard, self._offset, self._length, self._rect = (
            rows[name].to_numpy() for name in ("shard", "offset", "length", "box_in_crop")
        )

    def __len__(self) -> int:
        return len(self._shard)

    def __getitem__(self, position: int) -> Crop:
        with (self._folder / self._shard[position]).open("rb") as tar:
            tar.seek(self._offset[position])
            jpeg = tar.read(self._length[position])
        rect = self._rect[position]
        return Crop(jpeg, None if rect is None else tuple(rect.tolist()))
