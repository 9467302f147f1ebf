"""Digests of image files. They are cached by size and time, so that a second look costs one `stat`."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from data_prep.common.progress import progress
from data_prep.imaging.duplicates import perceptual_hashes
from data_prep.imaging.exif import exif_time
from data_prep.imaging.images import MissingImageError, UnreadableImageError, open_header, open_image, read_bytes
from data_prep.io.disk_cache import open_cache
from data_prep.io.storage import fingerprint
from data_prep.io.user_files import stamp
from data_prep.schema.records import Record
from data_prep.schema.times import any_time

_CHUNK = 256


class Digest(NamedTuple):
    """The hashes and capture time of one image file, or the reason why it cannot be used."""

    stamp: str
    content: str = ""
    look: str = ""
    """Perceptual hashes, of clean photos only."""
    time: str = ""
    """From EXIF."""
    problem: str = ""
    """Why the file cannot be used, if it cannot."""
    is_missing: bool = False


def digest_images(records: Sequence[Record], cache_file: Path, workers: int) -> dict[str, Digest]:
    """Return each record's digest, by its name. Only files that have changed since the last call are read."""
    found = {}
    with (
        open_cache(cache_file) as cache,
        ThreadPoolExecutor(workers) as pool,
        progress("Checking images", total=len(records)) as bar,
    ):
        for start in range(0, len(records), _CHUNK):
            chunk = records[start : start + _CHUNK]
            keys = [fingerprint(record.domain, str(record.path)) for record in chunk]
            known = [Digest(*cache.get(key) or [""]) for key in keys]
            for record, key, old, new in zip(chunk, keys, known, pool.map(_digest, chunk, known), strict=True):
                found[record.name] = new
                # A problem such as a permission can be put right without changing the stamp.
                if new is not old and not new.problem:
                    cache.put(key, new)
            bar.update(len(chunk))
    return found


def _digest(record: Record, known: Digest) -> Digest:
    if (current := stamp(record.path)) and current == known.stamp:
        return known
    try:
        content = read_bytes(record.path)
        look = perceptual_hashes(open_image(content)) if record.domain == "clean" else ""
        taken = exif_time(open_header(content), any_time) or ""
    except UnreadableImageError as error:
        return Digest(current, problem=str(error), is_missing=isinstance(error, MissingImageError))
    return Digest(current, hashlib.sha256(content).hexdigest()[:32], look, taken)
