"""Write one shard; and many, on this machine's threads or on a Dask cluster."""

import io
import json
import tarfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.imaging.images import DamagedImageError, UnreadableImageError
from data_prep.io.folders import Folder
from data_prep.schema.records import Record, Skipped
from data_prep.shards.reading import FORMAT_VERSION
from data_prep.shards.samples import Sample, make_samples

_WRITERS = 4
Advance = Callable[[int], object]
"""Told how many more images are done."""


@dataclass(frozen=True)
class ShardTask:
    """All that a worker needs to write one shard."""

    folder: Folder
    tar: str
    receipt: str
    """The shard's rows of the index. It is written after the tar, so it marks the shard as finished."""
    split: str
    records: Sequence[Record]
    backgrounds: frozenset[str]


def write_shard(task: ShardTask, advance: Advance = lambda _: None, each: Callable[..., Iterator[Any]] = map) -> None:
    """Write one tar, and then its rows of the index. `each` is `map`, or a pool's."""
    rows: list[dict[str, Any]] = []
    skipped = []

    def samples_of(record: Record) -> list[Sample] | Skipped:
        try:
            return list(make_samples(record, record.name in task.backgrounds))
        except DamagedImageError as error:
            return Skipped.of(record, str(error))
        except UnreadableImageError as error:  # it was there when checked, so skipping would hide a fault
            raise UserError(
                f"{record.path} is {error} now. Keep the images in place, at the same path on every machine "
                "that writes shards, and run the same command again."
            ) from error

    with task.folder.writing(task.tar) as partial, tarfile.open(partial, "w", format=tarfile.USTAR_FORMAT) as tar:
        for samples in each(samples_of, task.records):
            if isinstance(samples, Skipped):
                skipped.append(asdict(samples))
                samples = []
            for sample in samples:
                metadata = sample.metadata | {"split": task.split}
                offset = _add(tar, f"{metadata['key']}.jpg", sample.jpeg)
                stored = {"format_version": FORMAT_VERSION} | metadata
                _add(tar, f"{metadata['key']}.json", json.dumps(stored).encode())
                rows.append(metadata | {"shard": task.tar, "offset": offset, "length": len(sample.jpeg)})
            advance(1)
    with task.folder.writing(task.receipt) as partial:
        partial.write_text(json.dumps({"rows": rows, "skipped": skipped}))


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
    try:
        from distributed import Client, KilledWorker, as_completed
    except ModuleNotFoundError as error:
        raise UserError("machine.scheduler needs Dask. Run `pip install '.[dask]'` in fieldtune's checkout.") from error
    try:
        client = Client(scheduler, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Dask scheduler answers at {scheduler} ({error}). Start one, or remove machine.scheduler."
        ) from error
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join %s.", scheduler)
            while not client.nthreads():
                time.sleep(1)
        _check_workers(client)
        sizes = {client.submit(write_shard, task, pure=False): len(task.records) for task in tasks}
        try:
            for future in as_completed(sizes, loop=client.loop):
                future.result()
                advance(sizes[future])
        except (CancelledError, KilledWorker) as error:
            raise UserError(f"The Dask cluster failed ({error}). Run the same command again to carry on.") from error


def _check_workers(client: Any) -> None:
    """Another decoder or encoder would give other shards."""
    for package in ("fieldtune", "pillow"):
        for worker, found in client.run(version, package, on_error="return").items():
            if found != version(package):
                raise UserError(
                    f"The Dask worker {worker} needs {package} {version(package)}, and reports: {found}. Install it."
                )


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> int:
    """Append a member, and return the offset of its content."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    offset = tar.offset + tarfile.BLOCKSIZE
    tar.addfile(member, io.BytesIO(content))
    return offset
