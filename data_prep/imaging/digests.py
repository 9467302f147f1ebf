"""Digests of image files. They are cached by size and time, so that a second look costs one `stat`."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from data_prep.common.progress import progress
from data_prep.imaging.duplicates import perceptual_hashes
from data_prep.imaging.identity import identify
from data_prep.imaging.images import open_image
from data_prep.imaging.media_files import MissingImageError, ReadFailedError, UnreadableImageError
from data_prep.imaging.video import is_video
from data_prep.io.disk_cache import open_cache
from data_prep.io.storage import fingerprint
from data_prep.io.user_files import stamp
from data_prep.schema.records import Record

_CHUNK = 256
_PAUSES_SECONDS = (0.1, 0.5)


class Digest(NamedTuple):
    """The hashes and capture time of one image file, or the reason why it cannot be used."""

    stamp: str
    picture: str = ""
    content: str = ""
    view: str = ""
    look: str = ""
    """Perceptual hashes, of clean photos only."""
    time: str = ""
    """By the camera's clock. A clip's file time would change the data whenever it was copied."""
    seconds: float = 0.0
    problem: str = ""
    """Why the file cannot be used, if it cannot."""
    is_missing: bool = False
    may_pass: bool = False
    """Whether the problem is a fault of the disk or the network."""


def digest_images(records: Sequence[Record], cache_file: Path, workers: int) -> dict[str, Digest]:
    """Return each record's digest, by its name. Only files that have changed since the last call are read."""
    found: dict[str, Digest] = {}
    with ThreadPoolExecutor(workers) as pool, progress("Checking images", total=len(records)) as bar:
        for start in range(0, len(records), _CHUNK):
            chunk = records[start : start + _CHUNK]
            keys = [fingerprint(Digest._fields, record.domain, str(record.path)) for record in chunk]
            with open_cache(cache_file, waits=True) as cache:  # only briefly, since other runs share it
                known = [Digest(*cache.get(key) or [""]) for key in keys]
            digests = list(pool.map(partial(_digest, pauses=_PAUSES_SECONDS), chunk, known))
            found.update(zip((record.name for record in chunk), digests, strict=True))
            # A problem such as a permission can be put right without changing the stamp.
            changed = zip(keys, known, digests, strict=True)
            if fresh := {key: new for key, old, new in changed if new is not old and not new.problem}:
                with open_cache(cache_file, waits=True) as cache:
                    for key, digest in fresh.items():
                        cache.put(key, digest)
            bar.update(len(chunk))
    return found


def _digest(record: Record, known: Digest, pauses: Sequence[float]) -> Digest:
    if (current := stamp(record.path)) and current == known.stamp:
        return known
    try:
        identity = identify(record.path)
        is_a_photo = record.domain == "clean" and not is_video(record.path.name)
        look = perceptual_hashes(open_image(record.path)) if is_a_photo else ""
    except ReadFailedError as error:
        if known.content:  # the image is taken to be what it was when it could last be read
            return known
        may_pass = not isinstance(error.__cause__, PermissionError)
        if may_pass and pauses:
            time.sleep(pauses[0])
            return _digest(record, known, pauses[1:])
        return Digest(current, problem=str(error), may_pass=may_pass)
    except UnreadableImageError as error:
        return Digest(current, problem=str(error), is_missing=isinstance(error, MissingImageError))
    return Digest(
        current, identity.picture, identity.content, identity.view, look, identity.camera_time, identity.seconds
    )
