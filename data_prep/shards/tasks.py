"""Write one shard; and many, on this machine's threads or on a Dask cluster."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from tarfile import BLOCKSIZE
from typing import Any

from data_prep.common.errors import UserError
from data_prep.common.workers import OnCluster
from data_prep.imaging.media_files import DamagedImageError, MissingImageError, ReadFailedError, UnreadableImageError
from data_prep.imaging.video import is_video
from data_prep.io.folders import Folder
from data_prep.io.storage import fingerprint
from data_prep.schema.records import Record, Skipped
from data_prep.shards.integrity import is_intact
from data_prep.shards.reading import FORMAT_VERSION, PLACE_COLUMNS, REVIEW_COLUMNS
from data_prep.shards.samples import Sample, describe_samples, make_samples

RECEIPTS = ".receipts-"
_WRITERS = 4
Advance = Callable[[int], object]
"""Told how many more images are done."""


@dataclass(frozen=True)
class Member:
    """One image of a shard."""

    record: Record
    is_background: bool
    cut: str
    """A hash of all that its crops depend on."""
    version: str
    """A hash of all that its samples depend on, with their metadata."""
    earlier: Sequence[dict[str, Any]] = ()
    """The rows of an earlier index that hold the same crops."""


@dataclass(frozen=True)
class ShardTask:
    """All that a worker needs to write one shard."""

    folder: Folder
    tar: str
    split: str
    members: Sequence[Member]
    earlier: Folder
    """Where the members' earlier rows point."""

    @cached_property
    def receipt(self) -> str:
        """The name of the shard's rows of the index. They are written after the tar, and so mark it as finished."""
        return f"{RECEIPTS}{fingerprint(self.tar, [member.version for member in self.members])}.json"


def write_shard(task: ShardTask, advance: Advance = lambda _: None, each: Callable[..., Iterator[Any]] = map) -> None:
    """Write one tar, and then its rows of the index. `each` is `map`, or a pool's."""
    from webdataset import TarWriter  # it imports torch, if that is installed

    rows: list[dict[str, Any]] = []
    skipped = []
    with (
        task.folder.writing(task.tar) as unfinished,
        unfinished.open("wb") as file,
        TarWriter(file, user="", group="", mode=0o644, encoder=False, mtime=0) as tar,
    ):
        made = each(partial(_samples_of, earlier=task.earlier), task.members)
        for member, samples in zip(task.members, made, strict=True):
            if isinstance(samples, Skipped):
                skipped.append(asdict(samples))
                samples = []
            for sample in samples:
                metadata = sample.metadata | {"split": task.split}
                # Members go in order of name, so the JPEG follows the sample's first header.
                place = {"shard": task.tar, "offset": tar.tarstream.offset + BLOCKSIZE, "length": len(sample.jpeg)}
                stored = json.dumps({"format_version": FORMAT_VERSION} | metadata).encode()
                tar.write({"__key__": metadata["key"], "jpg": sample.jpeg, "json": stored})
                rows.append(metadata | place | {"cut": member.cut, "version": member.version})
            advance(1)
    with task.folder.writing(task.receipt) as unfinished:
        unfinished.write_text(json.dumps({"rows": rows, "skipped": skipped}))


def _samples_of(member: Member, earlier: Folder) -> list[Sample] | Skipped:
    record = member.record
    if record.stored:  # another picture may have its file's name by now
        return _copied(member, earlier) or Skipped.of(record, "missing, and its stored crops are damaged")
    try:
        return _copied(member, earlier) or list(make_samples(record, member.is_background))
    except DamagedImageError as error:
        return Skipped.of(record, str(error))
    except UnreadableImageError as error:
        if is_video(record.file) and not isinstance(error, MissingImageError | ReadFailedError):
            return Skipped.of(record, str(error))
        # It was there when checked, so skipping would hide a fault
        raise UserError(
            f"{record.path} is {error} now. Keep the images in place, at the same path on every machine "
            "that writes shards, and run the same command again."
        ) from error


def _copied(member: Member, earlier: Folder) -> list[Sample]:
    """Return an image's earlier crops under its present metadata, or none if any is lost or damaged."""
    samples = []
    for row, about in zip(member.earlier, describe_samples(member.record, member.is_background), strict=False):
        try:
            jpeg = earlier.read(row["shard"], row["offset"], row["offset"] + row["length"])
        except FileNotFoundError:
            return []
        if not is_intact(jpeg, row["box_in_crop"], row["digest"]):
            return []
        kept = {key: value for key, value in row.items() if key not in (*PLACE_COLUMNS, *REVIEW_COLUMNS)}
        samples.append(Sample(jpeg, kept | about))
    return samples


def write_on_threads(tasks: Sequence[ShardTask], workers: int, advance: Advance) -> None:
    """Write shards on threads. They suffice, because Pillow releases the GIL for its work."""
    abandoned, turn = threading.Event(), threading.Lock()

    def in_turn(images: int) -> None:
        if abandoned.is_set():
            raise CancelledError
        with turn:
            advance(images)

    # The workers share out images, not shards, or a small corpus would leave most of them idle. Further writers
    # keep them busy while a finished shard is being stored.
    with ThreadPoolExecutor(workers) as decoders, ThreadPoolExecutor(min(workers, _WRITERS)) as writers:
        try:
            list(writers.map(lambda task: write_shard(task, in_turn, decoders.map if workers > 1 else map), tasks))
        finally:
            abandoned.set()
            decoders.shutdown(cancel_futures=True)


def write_on_cluster(tasks: Sequence[ShardTask], scheduler: str, advance: Advance) -> None:
    """Write shards on a Dask cluster."""
    for task, _ in zip(tasks, OnCluster(scheduler, write_shard).map(tasks), strict=True):
        advance(len(task.members))
