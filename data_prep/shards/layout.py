"""Decides which tar holds each image. Earlier tars are kept wherever they still hold the right samples."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow

from data_prep.corpus.loading import Corpus
from data_prep.corpus.splits import SPLITS, Split
from data_prep.io.folders import Folder
from data_prep.io.storage import fingerprint
from data_prep.schema.labels import BLANK
from data_prep.schema.records import Box, Record, ranked
from data_prep.shards.reading import read_index, read_manifest
from data_prep.shards.tasks import Member, ShardTask

BACKGROUNDS_PER_SITE = 3
TAR = re.compile(rf"({'|'.join(SPLITS)})-(\d{{6}})\.tar")


def reusable_rows(folder: Folder) -> pd.DataFrame:
    """Return the rows of a folder's index whose crops can be used again. `is_whole` says whether their tar can."""
    entries, manifest = folder.listing(), read_manifest(folder.location)
    try:
        index = read_index(folder, manifest)
    except (FileNotFoundError, ValueError):
        index = pd.DataFrame()
    if index.empty or (index["cut"] == "").all() or not index["shard"].isin(entries).any():
        return pd.DataFrame(columns=["shard", "cut", "version", "is_whole"]).astype({"is_whole": bool})
    whole = [name for name, entry in entries.items() if not manifest or manifest["shards"].get(name) == entry.size]
    return index.assign(is_whole=index["shard"].isin(whole))


def plan_layout(
    corpus: Corpus, split: Split, folder: Folder, earlier: Folder, rows: pd.DataFrame, images_per_shard: int
) -> tuple[pd.DataFrame, list[ShardTask]]:
    """Return the rows of the tars that stay as they are, and the tars to write in `folder`.

    `rows` are those that can be used again from the folder `earlier`.
    """
    backgrounds = _choose_backgrounds(corpus.records)
    members = {
        name: [_member(record, name, record.name in backgrounds) for record in records]
        for name, records in _shuffled(corpus, split).items()
    }
    wanted = rows["version"].isin({member.version for own in members.values() for member in own})
    kept = rows[(wanted & rows["is_whole"]).groupby(rows["shard"]).transform("all").astype(bool)]
    present, tasks = set(kept["version"]), []
    # A name is never given to other content while an index may still point to it.
    taken = [match for name in rows["shard"].unique() if (match := TAR.fullmatch(name))]
    for name, own in members.items():
        due = _with_earlier_rows([member for member in own if member.version not in present], rows)
        first = max((int(match[2]) + 1 for match in taken if match[1] == name), default=0)
        for number, start in enumerate(range(0, len(due), images_per_shard), start=first):
            tar = f"{name}-{number:06d}.tar"
            tasks.append(ShardTask(folder, tar, name, due[start : start + images_per_shard], earlier))
    return kept.drop(columns="is_whole"), tasks


def in_order(rows: pd.DataFrame, corpus: Corpus, split: Split, images_per_shard: int) -> pd.DataFrame:
    """Give rows of an index their split, their order, their `group`, and what the catalogue knows of them.

    None of these depends on which tar holds a row, so training is the same however the shards came about.
    """
    places = []
    for name, records in _shuffled(corpus, split).items():
        for position, record in enumerate(records):
            group = f"{name}-{position // images_per_shard:06d}"
            places.append((record.source, record.file, name, group, record.picture, record.burst, str(record.doubt)))
    columns = ["split", "group", "picture", "burst", "doubt"]
    order = pd.DataFrame(places, columns=["source", "file", *columns]).reset_index()
    del places
    placed = rows.drop(columns=columns, errors="ignore").merge(order, on=["source", "file"])
    return placed.sort_values("index", kind="stable").drop(columns="index").reset_index(drop=True)


def _shuffled(corpus: Corpus, split: Split) -> dict[str, list[Record]]:
    """Return each split's records, shuffled so that a shard holds many cameras."""
    records: dict[str, list[Record]] = {name: [] for name in SPLITS}
    for record, name in zip(corpus.records, split.of_record, strict=True):
        records[name].append(record)
    return {name: sorted(own, key=lambda record: fingerprint(record.name)) for name, own in records.items()}


def cut_of(content: str, boxes: Sequence[Box], is_background: bool) -> str:
    """Return a hash of all that an image's crops depend on."""
    places = [(*box.rect, box.frame) if box.frame else box.rect for box in ranked(boxes)]
    return fingerprint(content, places, is_background)


def _member(record: Record, split: str, is_background: bool) -> Member:
    cut, is_background = record.stored or (cut_of(record.content, record.boxes, is_background), is_background)
    return Member(record, is_background, cut, fingerprint(cut, repr(record.stated()), split))


def _with_earlier_rows(members: list[Member], rows: pd.DataFrame) -> list[Member]:
    rows = rows[rows["cut"].isin({member.cut for member in members})].drop(columns="is_whole")
    rows = rows[rows["version"] == rows.groupby("cut")["version"].transform("first")]  # of two copies, one
    of_cut = defaultdict(list)
    for row in pyarrow.Table.from_pandas(rows, preserve_index=False).to_pylist():
        of_cut[row["cut"]].append(row)
    return [replace(member, earlier=of_cut[member.cut]) if member.cut in of_cut else member for member in members]


def _choose_backgrounds(records: Sequence[Record]) -> set[str]:
    """Choose each site's frames that show most of the scene: empty ones, then those with one small animal."""
    candidates = defaultdict(list)
    for record in records:
        if record.domain != "field" or not record.site or record.stored:
            continue
        if len(record.boxes) == 1:
            candidates[record.site].append((record.boxes[0].rect[2] * record.boxes[0].rect[3], record.name))
        elif not record.boxes and record.labels == (BLANK,):
            candidates[record.site].append((0.0, record.name))
    return {name for frames in candidates.values() for _, name in sorted(frames)[:BACKGROUNDS_PER_SITE]}
