"""Keeps a copy of any output that a job could not make again, before it is written over."""

import glob
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from data_prep.common.progress import log
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import keep_a_copy, remove

PROGRESS_SUFFIX = ".progress.sqlite"
ADDED_LATER = "marked-later"
"""Ends the id of a row that marks a person in a finished package."""
_KEY_LENGTH = 12


class Outputs:
    """A job's output files, and the record of what was last written to them."""

    def __init__(self, targets: Sequence[Path], pictures: Iterable[str], cache: DiskCache) -> None:
        self._covered = " ".join(picture[:_KEY_LENGTH] for picture in pictures if picture)
        self._targets, self._cache = targets, cache

    def make_way(self) -> bool:
        """Keep a copy of each output that is another tool's, was edited, or has a picture that is absent now.

        Return whether there was one.
        """
        present, copies = set(self._covered.split()), []
        for target in self._targets:
            for partial in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):  # of a call that was killed
                remove(partial)
            if not target.is_file() or not target.stat().st_size:
                continue
            digest, covered = self._cache.get(f"written {target.name}") or (None, "")
            is_edited = digest != digest_as_written(target)
            if is_edited or not present.issuperset(covered.split()):
                copies.append(keep_a_copy(target))
                why = "was edited, or came from elsewhere" if is_edited else "has images that are not here now"
                log.warning("%s %s. It is kept as %s.", target, why, copies[-1])
        self.note()
        return bool(copies)

    def note(self) -> None:
        """Record that the outputs are about the present pictures, and may be written over as they are."""
        for target in filter(Path.is_file, self._targets):
            self._cache.put(f"written {target.name}", [digest_as_written(target), self._covered])


def digest_as_written(path: Path) -> str:
    """Return a hash of a file without the rows that fieldtune added later, which are no edit."""
    digest, mark = hashlib.sha256(), ADDED_LATER.encode()
    with path.open("rb") as file:
        for line in file:
            digest.update(b"" if mark in line else line)
    return digest.hexdigest()
