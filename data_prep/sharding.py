"""Write a corpus as WebDataset tars, in parallel, with an index of every sample's shard and byte offset."""

import io
import json
import tarfile
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from data_prep.corpus import Corpus
from data_prep.errors import UserError
from data_prep.images import UnreadableImageError
from data_prep.labels import BLANK
from data_prep.progress import progress
from data_prep.records import Record, Skipped, count_reasons
from data_prep.samples import make_samples
from data_prep.shards import FORMAT_VERSION, INDEX, MANIFEST, SKIPPED, SPLIT, Shards
from data_prep.splits import SPLITS, Split
from data_prep.storage import atomic, fingerprint, remove, remove_partials, write_json
from data_prep.tables import write_table
from data_prep.user_files import read_json

IMAGES_PER_SHARD = 500
BACKGROUNDS_PER_SITE = 3


@dataclass(frozen=True)
class _Task:
    tar: Path
    receipt: Path
    """The shard's rows of the index. It is written after the tar, so it marks the shard as finished."""
    split: str
    records: Sequence[Record]


def data_fingerprint(corpus: Corpus, split: Split) -> str:
    return fingerprint(FORMAT_VERSION, corpus.fingerprint, split.of_record, split.of_site)


def write_shards(
    corpus: Corpus, split: Split, folder: Path, workers: int, images_per_shard: int = IMAGES_PER_SHARD
) -> Shards:
    """Fill `folder`, keeping any shards that an interrupted call on the same data finished."""
    identity = data_fingerprint(corpus, split)
    folder.mkdir(parents=True, exist_ok=True)
    # Runs of a sweep can reach a shared store together: one writes while the others wait.
    with FileLock(folder / ".lock"):
        if Shards.holds(folder, identity):
            return Shards(folder)
        receipts = folder / f".receipts-{identity}"
        _start(folder, receipts)
        tasks = _plan(corpus, split, folder, receipts, images_per_shard)
        _run(tasks, _choose_backgrounds(corpus.records), workers)

        rows, skipped = [], list(corpus.skipped)
        for task in tasks:
            receipt = read_json(task.receipt)
            rows.append(pd.DataFrame(receipt["rows"]))
            skipped += [Skipped(**item) for item in receipt["skipped"]]
        index = pd.concat(rows, ignore_index=True)
        if index.empty:
            raise UserError(f"No image could be decoded ({skipped[-1].file}: {skipped[-1].reason}). Check the files.")
        numbers = dict.fromkeys(
            ("jpeg_quality", "detector_confidence", "box_confidence", "box_width_px", "box_height_px"), "float64"
        )
        with atomic(folder / INDEX) as partial:
            index.astype(numbers).to_parquet(partial)
        write_table(folder / SPLIT, pd.DataFrame(split.of_site.items(), columns=["site", "split"]))
        write_table(folder / SKIPPED, pd.DataFrame(map(astuple, skipped), columns=["file", "reason", "source"]))
        manifest = {
            "format_version": FORMAT_VERSION,
            "fingerprint": identity,
            "split_by": "site" if split.of_site else "random",
            "uncovered": split.uncovered,
            "listed": len(corpus.records) + len(corpus.skipped),
            "skipped": len(skipped),
            "skipped_by_reason": count_reasons(item.reason for item in skipped),
            "shards": {task.tar.name: task.tar.stat().st_size for task in tasks},
        }
        write_json(folder / MANIFEST, manifest)
        remove(receipts)
    return Shards(folder)


def _start(folder: Path, receipts: Path) -> None:
    """Clear away shards of other data, but never files that are not ours."""
    remove_partials(folder)
    if receipts.exists():
        return
    stale = list(folder.glob(".receipts-*"))
    is_ours = stale or (folder / MANIFEST).exists()
    tars = [tar for name in SPLITS for tar in folder.glob(f"{name}-??????.tar")]
    if not is_ours and (
        others := tars + [path for name in (INDEX, SPLIT, SKIPPED) if (path := folder / name).exists()]
    ):
        raise UserError(f"{others[0]} was not written by fieldtune. Move it away, or choose another --out.")
    receipts.mkdir()
    for path in (folder / MANIFEST, *tars, *stale):
        remove(path)


def _plan(corpus: Corpus, split: Split, folder: Path, receipts: Path, images_per_shard: int) -> list[_Task]:
    tasks = []
    for name in SPLITS:
        members = [record for record, place in zip(corpus.records, split.of_record, strict=True) if place == name]
        # Shuffled, or each shard would hold only a few cameras.
        members.sort(key=lambda record: fingerprint(record.name))
        for number, start in enumerate(range(0, len(members), images_per_shard)):
            stem = f"{name}-{number:06d}"
            batch = members[start : start + images_per_shard]
            tasks.append(_Task(folder / f"{stem}.tar", receipts / f"{stem}.json", name, batch))
    return tasks


def _choose_backgrounds(records: Sequence[Record]) -> set[str]:
    """The frames of each site that show most of the scene: empty ones, then those with one small animal."""
    candidates = defaultdict(list)
    for record in records:
        if record.domain != "field" or not record.site:
            continue
        if len(record.boxes) == 1:
            candidates[record.site].append((record.boxes[0].rect[2] * record.boxes[0].rect[3], record.name))
        elif not record.boxes and record.labels == (BLANK,):
            candidates[record.site].append((0.0, record.name))
    return {name for frames in candidates.values() for _, name in sorted(frames)[:BACKGROUNDS_PER_SITE]}


def _run(tasks: Sequence[_Task], backgrounds: set[str], workers: int) -> None:
    total = sum(len(task.records) for task in tasks)
    pending = [task for task in tasks if not (task.receipt.exists() and task.tar.exists())]
    done = total - sum(len(task.records) for task in pending)
    abandoned, turn = threading.Event(), threading.Lock()
    # Threads suffice, because Pillow releases the GIL while it decodes, resizes and encodes.
    with progress("Writing shards", total=total, done=done) as bar, ThreadPoolExecutor(workers) as pool:

        def tick() -> None:
            if abandoned.is_set():
                raise CancelledError
            with turn:
                bar.update()

        try:
            list(pool.map(lambda task: _write_shard(task, backgrounds, tick), pending))
        finally:
            abandoned.set()


def _write_shard(task: _Task, backgrounds: set[str], tick: Callable[[], None]) -> None:
    rows: list[dict[str, Any]] = []
    skipped = []
    with atomic(task.tar) as partial, tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as tar:
        for record in task.records:
            try:
                samples = list(make_samples(record, record.name in backgrounds))
            except UnreadableImageError as error:
                samples = []
                skipped.append(asdict(Skipped.of(record, str(error))))
            for sample in samples:
                metadata = sample.metadata | {"split": task.split}
                offset = _add(tar, f"{metadata['key']}.jpg", sample.jpeg)
                stored = {"format_version": FORMAT_VERSION} | metadata
                _add(tar, f"{metadata['key']}.json", json.dumps(stored).encode())
                rows.append(metadata | {"shard": task.tar.name, "offset": offset, "length": len(sample.jpeg)})
            tick()
    write_json(task.receipt, {"rows": rows, "skipped": skipped})


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> int:
    """Append a member, and return the offset of its content."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    offset = tar.offset + tarfile.BLOCKSIZE
    tar.addfile(member, io.BytesIO(content))
    return offset
