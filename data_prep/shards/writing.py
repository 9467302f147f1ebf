"""Write a corpus as WebDataset tars, with an index of every sample's shard and byte offset."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import astuple

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.corpus.loading import Corpus
from data_prep.corpus.splits import SPLITS, Split
from data_prep.io.folders import Folder, Location, only_writer, open_folder
from data_prep.io.storage import fingerprint, write_json
from data_prep.io.tables import write_table
from data_prep.schema.labels import BLANK
from data_prep.schema.records import Record, Skipped, count_reasons
from data_prep.shards.reading import FORMAT_VERSION, INDEX, MANIFEST, SKIPPED, SPLIT, Manifest, Shards
from data_prep.shards.tasks import ShardTask, write_on_cluster, write_on_threads

IMAGES_PER_SHARD = 500
BACKGROUNDS_PER_SITE = 3
_RECEIPTS = ".receipts-"
_TAR = re.compile(rf"({'|'.join(SPLITS)})-\d{{6}}\.tar")
_MAY_BE_EMPTY = ("jpeg_quality", "detector_confidence", "box_confidence", "box_width_px", "box_height_px")


def data_fingerprint(corpus: Corpus, split: Split) -> str:
    """Return the fingerprint of the shards that this corpus and split give."""
    return fingerprint(FORMAT_VERSION, corpus.fingerprint, split.of_record, split.of_site)


def write_shards(
    corpus: Corpus,
    split: Split,
    location: Location,
    workers: int,
    scheduler: str | None = None,
    is_shared: bool = False,
    images_per_shard: int = IMAGES_PER_SHARD,
) -> None:
    """Fill a folder, keeping any shards that an interrupted call on the same data finished."""
    identity, folder = data_fingerprint(corpus, split), open_folder(location)
    # Runs of a sweep can reach a shared store together: one writes while the others wait.
    with only_writer(folder) if is_shared else nullcontext():
        if Shards.holds(location, identity):
            return
        receipts = f"{_RECEIPTS}{identity}/"
        present = _start(folder, receipts)
        tasks = _plan(corpus, split, folder, receipts, images_per_shard)
        pending = [task for task in tasks if task.receipt not in present or task.tar not in present]
        done = len(corpus.records) - sum(len(task.records) for task in pending)
        with progress("Writing shards", total=len(corpus.records), done=done) as bar:
            if scheduler:
                write_on_cluster(pending, scheduler, bar.update)
            else:
                write_on_threads(pending, workers, bar.update)
        entries = folder.listing()
        if any(task.receipt not in entries for task in tasks):
            raise UserError(
                f"The shards that the workers wrote are not in {location}. "
                "Give --out or data.store a bucket, or a folder that every machine shares."
            )
        skipped = _write_tables(corpus, split, tasks)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            fingerprint=identity,
            split_by="site" if split.of_site else "random",
            uncovered=split.uncovered,
            listed=len(corpus.records) + len(corpus.skipped),
            skipped=len(skipped),
            skipped_by_reason=count_reasons(item.reason for item in skipped),
            shards={task.tar: entries[task.tar].size for task in tasks},
        )
        with folder.writing(MANIFEST) as partial:
            write_json(partial, manifest)
        folder.remove(name for name in entries if name.startswith(_RECEIPTS))


def _start(folder: Folder, receipts: str) -> Collection[str]:
    """Clear away shards of other data, but never files that are not ours. Returns what may be kept."""
    names = folder.listing()
    folder.remove(name for name in names if re.fullmatch(r"(.*/)?\..*\.partial", name))
    if f"{receipts}begun" in names:
        return names
    stale = [name for name in names if name.startswith(_RECEIPTS)]
    tars = list(filter(_TAR.fullmatch, names))
    if not (stale or MANIFEST in names) and (others := tars + [n for n in (INDEX, SPLIT, SKIPPED) if n in names]):
        raise UserError(
            f"{folder.location}/{others[0]} was not written by fieldtune. Move it away, or choose another --out."
        )
    # Other data's receipts go first, or they could vouch for these tars; a mark stays to say that the folder is ours.
    folder.remove(name for name in stale if name.endswith(".json"))
    with folder.writing(f"{receipts}begun") as partial:
        partial.write_text("Shards are being written.\n")
    folder.remove([MANIFEST, *tars, *stale])
    return ()


def _plan(corpus: Corpus, split: Split, folder: Folder, receipts: str, images_per_shard: int) -> list[ShardTask]:
    tasks, backgrounds = [], _choose_backgrounds(corpus.records)
    for name in SPLITS:
        members = [record for record, place in zip(corpus.records, split.of_record, strict=True) if place == name]
        # Shuffled, or each shard would hold only a few cameras.
        members.sort(key=lambda record: fingerprint(record.name))
        for number, start in enumerate(range(0, len(members), images_per_shard)):
            stem, batch = f"{name}-{number:06d}", members[start : start + images_per_shard]
            own = frozenset(record.name for record in batch if record.name in backgrounds)
            tasks.append(ShardTask(folder, f"{stem}.tar", f"{receipts}{stem}.json", name, batch, own))
    return tasks


def _write_tables(corpus: Corpus, split: Split, tasks: Sequence[ShardTask]) -> list[Skipped]:
    """Write the index, the split and the list of skipped images, and return that list."""
    folder, rows, skipped = tasks[0].folder, [], list(corpus.skipped)
    for task in tasks:
        receipt = json.loads(folder.read(task.receipt))
        rows.append(pd.DataFrame(receipt["rows"]))
        skipped += [Skipped(**item) for item in receipt["skipped"]]
    index = pd.concat(rows, ignore_index=True)
    if index.empty:
        raise UserError(f"No image could be decoded ({skipped[-1].file}: {skipped[-1].reason}). Check the files.")
    with folder.writing(INDEX) as partial:
        index.astype(dict.fromkeys(_MAY_BE_EMPTY, "float64")).to_parquet(partial)
    with folder.writing(SPLIT) as partial:
        write_table(partial, pd.DataFrame(split.of_site.items(), columns=["site", "split"]))
    with folder.writing(SKIPPED) as partial:
        write_table(partial, pd.DataFrame(map(astuple, skipped), columns=["file", "reason", "source"]))
    return skipped


def _choose_backgrounds(records: Sequence[Record]) -> set[str]:
    """Choose each site's frames that show most of the scene: empty ones, then those with one small animal."""
    candidates = defaultdict(list)
    for record in records:
        if record.domain != "field" or not record.site:
            continue
        if len(record.boxes) == 1:
            candidates[record.site].append((record.boxes[0].rect[2] * record.boxes[0].rect[3], record.name))
        elif not record.boxes and record.labels == (BLANK,):
            candidates[record.site].append((0.0, record.name))
    return {name for frames in candidates.values() for _, name in sorted(frames)[:BACKGROUNDS_PER_SITE]}
