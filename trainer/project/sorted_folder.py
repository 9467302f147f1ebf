"""A folder that `sort` fills with copies or links, and its record of which picture is at each place."""

import errno
import filecmp
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.imaging.identity import content_digest, identify
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.storage import atomic, read_versioned_json, write_json
from data_prep.schema.labels import PERSON
from data_prep.schema.paths import as_text

FORMAT_VERSION = 1
_RECORD = ".sorted.json"


class Placed(NamedTuple):
    """A file, and the place under the sorted folder where it belongs."""

    place: str
    file: str
    picture: str


class SortedFolder:
    """The files that `sort` has put in one folder, from any number of seasons. No other file there is touched."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        record = read_versioned_json(root / _RECORD, FORMAT_VERSION) if (root / _RECORD).exists() else {}
        pictures = record.get("pictures", {})
        self._held = {
            place: Placed(place, file, pictures.get(place) or picture_of(self._root / place))
            for place, file in record.get("files", {}).items()
            if self._is_taken(place) and (self._root / place).parent.resolve().is_relative_to(self._root)
        }

    def pictures(self) -> set[str]:
        return {placed.picture for placed in self._held.values()}

    def arrange(self, wanted: Sequence[Placed], images: Path, link: bool) -> None:
        """Put each file at its place. A copy whose label has changed is moved, so any edit of it goes along."""
        wanted = list({placed.place: placed for placed in self._at_free_places(wanted)}.values())
        places, displaced = {placed.place for placed in wanted}, defaultdict(list)
        for held in self._held.values():
            if held.place not in places:
                displaced[held.picture].append(held.place)
        new = [placed for placed in wanted if placed.place not in self._held]
        self._note(new)
        for placed in progress("Sorting", new):
            if displaced[placed.picture] and (self._root / displaced[placed.picture][-1]).exists():
                self._move(displaced[placed.picture].pop(), placed.place)
            else:
                _put(images / placed.file, self._root / placed.place, link)
        for placed in wanted:
            target = self._root / placed.place
            if not target.exists():  # a link to a folder that has moved
                target.unlink(missing_ok=True)
                _put(images / placed.file, target, link)
            while displaced[placed.picture]:
                self._merge(displaced[placed.picture].pop(), placed)
        self._note([])

    def move_people(self, people: Collection[str]) -> None:
        """Move the copies of these pictures out of the species' folders, to person/."""
        strays = [own for own in self._held.values() if own.picture in people and own.place.split("/")[0] != PERSON]
        targets = self._at_free_places(
            [own._replace(place=f"{PERSON}/{own.place.partition('/')[2]}") for own in strays]
        )
        if strays:
            self._note(targets)
            for held, target in zip(strays, targets, strict=True):
                self._merge(held.place, target)
            self._note([])

    def _at_free_places(self, wanted: Sequence[Placed]) -> list[Placed]:
        """Give another name to each file whose place another picture has, as a second season's may."""
        pictures = {place: held.picture for place, held in self._held.items()}

        def is_free(place: str, picture: str) -> bool:
            if place not in pictures and self._is_taken(place):
                pictures[place] = picture_of(self._root / place)
                self._held |= {place: Placed(place, "", picture)} if pictures[place] == picture else {}
            return pictures.setdefault(place, picture) == picture

        return [
            placed._replace(place=next(own for own in _names(placed.place) if is_free(own, placed.picture)))
            for placed in wanted
        ]

    def _merge(self, place: str, placed: Placed) -> None:
        """Give up a place for another of the same picture. A copy that differs from that one is kept beside it."""
        copy, target = self._root / place, self._root / placed.place
        if self._is_taken(placed.place) and (copy.is_symlink() or (target.exists() and filecmp.cmp(copy, target))):
            copy.unlink()
            del self._held[place]
        else:
            free = next(own for own in _names(placed.place) if not self._is_taken(own))
            if free != placed.place:
                self._note([placed._replace(place=free)])
            self._move(place, free)

    def _move(self, place: str, target: str) -> None:
        (self._root / target).parent.mkdir(parents=True, exist_ok=True)
        (self._root / place).rename(self._root / target)
        del self._held[place]

    def _is_taken(self, place: str) -> bool:
        return os.path.lexists(self._root / place)

    def _note(self, more: Sequence[Placed]) -> None:
        """Record places before they are filled, so that a stop leaves no copy unknown."""
        self._held |= {placed.place: placed for placed in more}
        files = {place: as_text(held.file) for place, held in self._held.items()}
        pictures = {place: held.picture for place, held in self._held.items()}
        write_json(self._root / _RECORD, {"format_version": FORMAT_VERSION, "files": files, "pictures": pictures})


def picture_of(path: Path) -> str:
    """Return a file's picture. A damaged file is known by its bytes, and one that cannot be read is not known."""
    with suppress(UnreadableImageError):
        return identify(path).picture
    with suppress(UnreadableImageError):
        return content_digest(path)
    return ""


def _names(place: str) -> Iterator[str]:
    path = PurePosixPath(place)
    yield place
    yield from (str(path.with_stem(f"{path.stem} ({number})")) for number in count(2))


def _put(original: Path, target: Path, link: bool) -> None:
    if not link:
        with atomic(target) as partial:
            shutil.copyfile(original, partial)  # without its mode, since an archive's files are read-only
            status = original.stat()
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.symlink_to(original)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise
        raise UserError(
            f"{target} cannot be made a link ({error.strerror}). Leave --link out, to copy instead."
        ) from error
