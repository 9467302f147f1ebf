"""Brings an index that an earlier release wrote up to date, in memory. trainer/runs/migration.py does the rest."""

import pandas as pd

from data_prep.schema.bursts import Shot, burst_leaders
from data_prep.schema.times import has_clock


def with_every_column(index: pd.DataFrame) -> pd.DataFrame:
    """Return an index with the columns that were added later. Without its `cut`, a crop is not used again."""
    if "group" not in index:
        index = index.assign(group=index["shard"])
    if "cut" not in index:
        index = index.assign(cut="")
    return index if "burst" in index else index.assign(burst=_bursts(index), doubt="")


def _bursts(index: pd.DataFrame) -> list[str]:
    """Name the bursts of shards from before the catalogue, which do not state them."""
    images = index.drop_duplicates(["source", "file"]).query("domain == 'field'")
    shots = [
        Shot((image.source, image.site), image.time if image.site and has_clock(image.time) else "", image.sequence)
        for image in images.itertuples()
    ]
    names = (images["source"] + "/" + images["file"]).tolist()
    burst_of = dict(zip(names, (names[leader] for leader in burst_leaders(shots)), strict=True))
    return [burst_of.get(name, "") for name in index["source"] + "/" + index["file"]]
