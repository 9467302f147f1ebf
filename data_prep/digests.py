"""What is in each image file, remembered by size and time so that a second look costs one `stat`."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow

from data_prep.duplicates import perceptual_hashes
from data_prep.images import UnreadableImageError, open_image, read_bytes
from data_prep.progress import progress
from data_prep.records import Record
from data_prep.storage import atomic

_CHUNK = 256


class Digest(NamedTuple):
    stamp: str
    content: str = ""
    look: str = ""
    """Perceptual hashes, of clean photos only."""
    problem: str = ""
    """Why the file cannot be used, if it cannot."""


def digest_files(records: Sequence[Record], cache: Path | None, workers: int) -> list[Digest]:
    known = _load(cache)

    def digest(record: Record) -> Digest:
        stamp = _stamp(record)
        return known.get(stamp) or _digest(record, stamp)

    digests: list[Digest] = []
    with ThreadPoolExecutor(workers) as pool, progress("Checking images", total=len(records)) as bar:
        for start in range(0, len(records), _CHUNK):
            digests += pool.map(digest, records[start : start + _CHUNK])
            bar.update(len(digests) - bar.n)
    # A problem such as a permission can be put right without changing the stamp.
    sound = {digest.stamp: digest for digest in digests if not digest.problem}
    if cache and sound != known:
        with atomic(cache) as partial:
            pd.DataFrame(sound.values(), columns=Digest._fields).to_parquet(partial)
    return digests


def _load(cache: Path | None) -> dict[str, Digest]:
    if cache is None:
        return {}
    try:
        return {row[0]: Digest(*row) for row in pd.read_parquet(cache).itertuples(index=False)}
    except (OSError, pyarrow.ArrowInvalid):
        return {}


def _stamp(record: Record) -> str:
    try:
        status = record.path.stat()
    except OSError:
        return ""
    return f"{record.domain}:{record.path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _digest(record: Record, stamp: str) -> Digest:
    try:
        content = read_bytes(record.path)
        look = perceptual_hashes(open_image(content)) if record.domain == "clean" else ""
    except UnreadableImageError as error:
        return Digest(stamp, problem=str(error))
    return Digest(stamp, hashlib.sha256(content).hexdigest()[:32], look)
