"""Write a corpus as WebDataset tars, with an index of every sample's shard and byte offset."""

import json
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import astuple

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.corpus.loading import Corpus
from data_prep.corpus.splits import Split
from data_prep.io.buckets import CONNECTIONS
from data_prep.io.folders import Folder, Location, copy_file, only_writer, open_folder, relative_location
from data_prep.io.storage import fingerprint, write_json
from data_prep.io.tables import write_table
from data_prep.schema.records import Skipped, count_reasons
from data_prep.shards.integrity import bytes_digest
from data_prep.shards.layout import TAR, in_order, plan_layout, reusable_rows
from data_prep.shards.reading import (
    BORROWING_VERSION,
    CREDITS,
    FORMAT_VERSION,
    INDEX,
    MANIFEST,
    SKIPPED,
    SPLIT,
    Manifest,
    Shards,
)
from data_prep.shards.tasks import RECEIPTS, ShardTask, write_on_cluster, write_on_threads

IMAGES_PER_SHARD = 500
_BEGUN = f"{RECEIPTS}begun"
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
    earlier: Location | None = None,
) -> None:
    """Fill a folder with shards. An image is cut only if neither this folder nor `earlier` has its crops.

    The shards that the folder held stay usable until the new ones are whole, and an interrupted call is carried on.
    """
    identity, folder = data_fingerprint(corpus, split), open_folder(location)
    # Runs of a sweep can reach a shared store together: one writes while the others wait.
    with only_writer(folder) if is_shared else nullcontext():
        if Shards.holds_all_of(location, identity):
            return
        _claim(folder)
        source, rows = folder, reusable_rows(folder)
        if rows.empty:
            folder.remove([MANIFEST, INDEX])
            if earlier:
                source = open_folder(earlier)
                rows = reusable_rows(source)
        kept, tasks = plan_layout(corpus, split, folder, source, rows, images_per_shard)
        _write_tars(tasks, folder, len(corpus.records), workers, scheduler)
        if source != folder:
            for tar in kept["shard"].unique():
                copy_file(source, folder, tar)
        rows, damaged = _gather(kept, tasks, folder)
        skipped = [*corpus.skipped, *damaged]
        if rows.empty:
            raise UserError(f"No image could be decoded ({skipped[-1].file}: {skipped[-1].reason}). Check the files.")
        folder.remove([MANIFEST])
        _write_tables(folder, in_order(rows, corpus, split, images_per_shard), split)
        with folder.writing(SKIPPED) as partial:
            write_table(partial, pd.DataFrame(map(astuple, skipped), columns=["file", "reason", "source"]))
        entries = folder.listing()
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            fingerprint=identity,
            split_by="site" if split.of_site else "random",
            uncovered=split.uncovered,
            listed=len(corpus.records) + len(corpus.skipped),
            skipped=len(skipped),
            skipped_by_reason=count_reasons(item.reason for item in skipped),
            shards={tar: entries[tar].size for tar in sorted(rows["shard"].unique())},
        )
        _finish(folder, manifest, manifest["shards"])


def borrow_shards(corpus: Corpus, split: Split, location: Location, lender: Shards, is_shared: bool = False) -> None:
    """Index another split of the corpus that `lender` holds. The new folder has no tar, and reads the lender's."""
    identity, folder = data_fingerprint(corpus, split), open_folder(location)
    with only_writer(folder) if is_shared else nullcontext():
        if Shards.holds_all_of(location, identity):
            return
        _claim(folder)
        folder.remove([MANIFEST, INDEX, *filter(TAR.fullmatch, folder.listing())])
        _write_tables(folder, in_order(lender.stored_index, corpus, split, IMAGES_PER_SHARD), split)
        copy_file(lender.files, folder, SKIPPED)
        manifest: Manifest = {
            **lender.manifest,
            "format_version": BORROWING_VERSION,
            "fingerprint": identity,
            "uncovered": split.uncovered,
            "lender": {"folder": relative_location(lender.tars.location, location), "fingerprint": lender.fingerprint},
        }
        manifest.pop("erased", None)
        _finish(folder, manifest, ())


def _claim(folder: Folder) -> None:
    """Mark the folder as ours, unless it holds files that a writer would replace and that are not ours."""
    names = folder.listing()
    folder.remove(name for name in names if re.fullmatch(r"(.*/)?\..*\.partial", name))
    is_ours = MANIFEST in names or any(name.startswith(RECEIPTS) for name in names)
    others = [name for name in names if TAR.fullmatch(name) or name in (INDEX, SPLIT, SKIPPED, CREDITS)]
    if others and not is_ours:
        raise UserError(
            f"{folder.location}/{others[0]} was not written by fieldtune. Move it away, or choose another --out."
        )
    with folder.writing(_BEGUN) as partial:
        partial.write_text("Shards are being written.\n")


def _write_tars(tasks: list[ShardTask], folder: Folder, images: int, workers: int, scheduler: str | None) -> None:
    present, expected = folder.listing(), {_BEGUN, *(task.receipt for task in tasks)}
    # Another plan's receipts go first, or they could vouch for these tars.
    folder.remove(name for name in present if name.startswith(RECEIPTS) and name not in expected)
    pending = [task for task in tasks if task.receipt not in present or task.tar not in present]
    with progress("Writing shards", total=images, done=images - sum(len(task.members) for task in pending)) as bar:
        if scheduler:
            write_on_cluster(pending, scheduler, bar.update)
        else:
            write_on_threads(pending, workers, bar.update)


def _gather(kept: pd.DataFrame, tasks: list[ShardTask], folder: Folder) -> tuple[pd.DataFrame, list[Skipped]]:
    """Return the rows of all the tars, and the images that could not be decoded."""
    parts, skipped = [kept], []
    try:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            for receipt in map(json.loads, pool.map(folder.read, [task.receipt for task in tasks])):
                parts.append(pd.DataFrame(receipt["rows"]))
                skipped += [Skipped(**item) for item in receipt["skipped"]]
    except FileNotFoundError as error:
        raise UserError(
            f"The shards that the workers wrote are not in {folder.location}. "
            "Give --out or data.store a bucket, or a folder that every machine shares."
        ) from error
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True), skipped


def _write_tables(folder: Folder, index: pd.DataFrame, split: Split) -> None:
    with folder.writing(INDEX) as partial:
        index.astype(dict.fromkeys(_MAY_BE_EMPTY, "float64")).to_parquet(partial)
    with folder.writing(SPLIT) as partial:
        write_table(partial, pd.DataFrame(split.of_site.items(), columns=["site", "split"]))
    folder.remove([CREDITS])
    if len(credited := index.query("domain == 'clean' and box_number == 0 and credit != ''")):
        with folder.writing(CREDITS) as partial:
            write_table(partial, credited[["label", "file", "licence", "credit"]].sort_values(["label", "file"]))


def _finish(folder: Folder, manifest: Manifest, own_tars: Collection[str]) -> None:
    names = folder.listing()
    folder.remove(name for name in names if TAR.fullmatch(name) and name not in own_tars)
    with folder.writing(MANIFEST) as partial:
        write_json(partial, {**manifest, "index_digest": bytes_digest(folder.read(INDEX))})
    folder.remove(name for name in names if name.startswith(RECEIPTS))
