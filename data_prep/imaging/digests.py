"""What is in each image file, remembered by size and time so that a second look costs one `stat`."""

import hashlib
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow

from data_prep.common.progress import progress
from data_prep.imaging.duplicates import perceptual_hashes
from data_prep.imaging.exif import exif_time
from data_prep.imaging.images import UnreadableImageError, open_header, open_image, read_bytes
from data_prep.io.storage import atomic
from data_prep.io.user_files import stamp
from data_prep.schema.records import Record
from data_prep.schema.times import any_time

_CHUNK = 256
_SECONDS_BETWEEN_SAVES = 120


class Digest(NamedTuple):
    stamp: str
    content: str = ""
    look: str = ""
    """Perceptual hashes, of clean photos only."""
    time: str = ""
    """From EXIF."""
    problem: str = ""
    """Why the file cannot be used, if it cannot."""


class Digests:
    def __init__(self, cache: Path, workers: int) -> None:
        self._cache, self._workers = cache, workers
        self._stored, self._used = _load(cache), dict[str, Digest]()

    def of(self, records: Sequence[Record]) -> dict[str, Digest]:
        """By each record's name."""
        found, saved_at = {}, time.monotonic()
        with ThreadPoolExecutor(self._workers) as pool, progress("Checking images", total=len(records)) as bar:
            for start in range(0, len(records), _CHUNK):
                chunk = records[start : start + _CHUNK]
                for record, digest in zip(chunk, pool.map(self._digest, chunk), strict=True):
                    found[record.name] = digest
                    if not digest.problem:  # one such as a permission can be put right without changing the stamp
                        self._used[digest.stamp] = digest
                bar.update(len(chunk))
                if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                    self._write(self._stored | self._used)
                    saved_at = time.monotonic()
        return found

    def save(self) -> None:
        """Keep those that were asked for, and forget the rest."""
        self._write(self._used)

    def _write(self, digests: dict[str, Digest]) -> None:
        if digests != self._stored:
            with atomic(self._cache) as partial:
                pd.DataFrame(digests.values(), columns=Digest._fields).to_parquet(partial)
            self._stored = dict(digests)

    def _digest(self, record: Record) -> Digest:
        key = f"{record.domain}:{stamp(record.path)}"
        if known := self._used.get(key) or self._stored.get(key):
            return known
        try:
            content = read_bytes(record.path)
            look = perceptual_hashes(open_image(content)) if record.domain == "clean" else ""
            taken = exif_time(open_header(content), any_time) or ""
        except UnreadableImageError as error:
            return Digest(key, problem=str(error))
        return Digest(key, hashlib.sha256(content).hexdigest()[:32], look, taken)


def _load(cache: Path) -> dict[str, Digest]:
    try:
        rows = pd.read_parquet(cache, columns=list(Digest._fields)).itertuples(index=False)
        return {row[0]: Digest(*row) for row in rows}
    except (OSError, pyarrow.ArrowInvalid):
        return {}
