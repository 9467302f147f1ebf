"""What the catalogue knows of each file, in each place where it was met."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from data_prep.catalogue.database import AMONG, Catalogue, listed
from data_prep.detection.detections import Detected, Doubt
from data_prep.schema.labels import SEPARATOR
from data_prep.schema.records import boxes_in_text

_OWN_FILES, _WAITING = "the run's own files", "frames that wait to be processed"
_AT_ONCE = 5000


class Entry(NamedTuple):
    """One file, as `run` or `predict` met it."""

    folder: str
    file: str
    content: str
    source: str
    """The recipe's source, or nothing for a file that `predict` met."""
    picture: str
    site: str
    time: str
    burst: str
    boxes: str
    detector_answer: str
    detector_confidence: float | None
    doubt: str = ""
    detections: str = ""
    """A hash of the detections file that its boxes came from."""
    name: str = ""
    """Its path from `folder`, if that is not `file`, as for a download."""
    listed: str = ""
    """The labels that its source gives it."""
    is_stated: bool = False
    """Whether its site, time and burst are those of a labels file."""
    verdict: str = ""
    """What the model made of it, as JSON."""
    is_in_the_run: bool = False
    """Whether it is one of the field frames that the run's sources had when they were last read."""

    @property
    def path(self) -> Path:
        return Path(self.folder, self.name or self.file)

    @property
    def detected(self) -> Detected:
        doubt = Doubt(self.doubt) if self.doubt else None
        return Detected(boxes_in_text(self.boxes), self.detector_answer or None, self.detector_confidence, doubt=doubt)


class Boxed(NamedTuple):
    """A file, and the boxes that a detections file gives its name."""

    file: str
    picture: str
    time: str
    boxes: str


def record_files(catalogue: Catalogue, entries: Iterable[Entry]) -> None:
    """Note these files. Another picture that was met under one of their names stays known."""
    catalogue.write(f"REPLACE INTO files VALUES ({', '.join('?' * len(Entry._fields))})", entries)


def record_own_files(catalogue: Catalogue, entries: Callable[[], Iterable[Entry]]) -> None:
    """Note the files that the run's sources have now. The catalogue is not written if they are the same as before."""
    summary = hashlib.sha256()
    for entry in entries():
        summary.update(repr(entry).encode())
    if catalogue.note(_OWN_FILES) == summary.hexdigest():
        return
    with catalogue.transaction() as database:
        database.execute("UPDATE files SET is_in_the_run = 0 WHERE is_in_the_run")
        record_files(catalogue, entries())
        catalogue.set_note(_OWN_FILES, summary.hexdigest())


def has_own_files(catalogue: Catalogue) -> bool:
    """Return whether the run's sources have been read into this catalogue."""
    return catalogue.note(_OWN_FILES) is not None


def note_waiting(catalogue: Catalogue, frames: int) -> None:
    """Note how many frames of the run's cards have yet to be processed."""
    if frames != frames_waiting(catalogue):
        catalogue.set_note(_WAITING, str(frames))


def frames_waiting(catalogue: Catalogue) -> int:
    """Return how many frames of the run's cards have yet to be processed."""
    return int(catalogue.note(_WAITING) or 0)


def own_files(catalogue: Catalogue) -> list[Entry]:
    """Return the run's own field frames, in the order of their times."""
    return _entries(catalogue, "is_in_the_run ORDER BY source, time, file")


def pictures_of_sources(catalogue: Catalogue) -> set[str]:
    """Return every picture that the run's sources have ever had."""
    return {picture for (picture,) in catalogue.rows("SELECT picture FROM files WHERE source != ''")}


def listed_labels(catalogue: Catalogue) -> set[str]:
    """Return every label that the run's sources have given."""
    return {label for (cell,) in catalogue.rows("SELECT DISTINCT listed FROM files") for label in cell.split(SEPARATOR)}


def spans_of_sites(catalogue: Catalogue) -> list[tuple[str, str, str]]:
    """Return each site of each of the run's sources, with the times of its first and last frames."""
    times = "coalesce(min(nullif(time, '')), ''), max(time)"
    return catalogue.rows(f"SELECT site, {times} FROM files WHERE source != '' GROUP BY source, site ORDER BY site, 2")


def files_of(catalogue: Catalogue, pictures: Iterable[str]) -> list[Entry]:
    """Return every meeting with these pictures, the latest last."""
    return _entries(catalogue, f"picture {AMONG} ORDER BY rowid", listed(pictures))


def files_named(catalogue: Catalogue, files: Iterable[str]) -> list[Entry]:
    """Return every meeting with a file of one of these names, the latest last."""
    return _entries(catalogue, f"file {AMONG} ORDER BY rowid", listed(files))


def stated_files(catalogue: Catalogue, pictures: Iterable[str]) -> dict[str, Entry]:
    """Return what a labels file last said of each of these pictures that one has listed."""
    entries = _entries(catalogue, f"is_stated AND picture {AMONG} ORDER BY rowid", listed(pictures))
    return {entry.picture: entry for entry in entries}


def verdicts_of(catalogue: Catalogue, pictures: Iterable[str]) -> dict[str, str]:
    """Return the latest verdict on each of these pictures that a model has judged."""
    query = f"SELECT picture, verdict FROM files WHERE verdict != '' AND picture {AMONG} ORDER BY rowid"
    return dict(catalogue.rows(query, listed(pictures)))


def contents_of(catalogue: Catalogue, pictures: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Return the digest of the last file with each of these pictures, and the detector's answer for it."""
    query = f"SELECT picture, content, detector_answer FROM files WHERE picture {AMONG} ORDER BY rowid"
    return {picture: (content, answer) for picture, content, answer in catalogue.rows(query, listed(pictures))}


def unjudged(catalogue: Catalogue, pictures: Iterable[str]) -> set[str]:
    """Return those of these pictures of which no model's verdict is known."""
    query = "SELECT value FROM json_each(?) EXCEPT SELECT picture FROM files WHERE verdict != ''"
    return {picture for (picture,) in catalogue.rows(query, listed(pictures))}


def boxes_known(catalogue: Catalogue, pictures: Iterable[str]) -> dict[str, Detected]:
    """Return what a detector last found in each of these pictures that one has seen."""
    entries = (entry for entry in files_of(catalogue, pictures) if entry.boxes or entry.detector_answer)
    return {entry.picture: entry.detected for entry in entries if not entry.doubt}


def with_outdated_boxes(catalogue: Catalogue, detections: str, files: Sequence[Boxed]) -> set[str]:
    """Return the files whose entries in a detections file were made for an earlier shot of the same name.

    That is so if it is the very file that listed that shot, or if it gives that shot's boxes to this file alone.
    """
    uses, outdated = Counter(file.boxes for file in files), set[str]()
    for start in range(0, len(files), _AT_ONCE):
        now, confirmed = {file.file: file for file in files[start : start + _AT_ONCE]}, set[str]()
        for then in _entries(catalogue, f"file {AMONG} AND detections != '' AND doubt = ''", listed(now)):
            file = now[then.file]
            if then.detections == detections or (file.boxes == then.boxes != "" and uses[file.boxes] == 1):
                is_the_same_shot = file.picture == then.picture or file.time == then.time != ""  # perhaps saved again
                (confirmed if is_the_same_shot else outdated).add(file.file)
        outdated -= confirmed
    return outdated


def _entries(catalogue: Catalogue, condition: str, *parameters: str) -> list[Entry]:
    return list(map(Entry._make, catalogue.rows(f"SELECT * FROM files WHERE {condition}", *parameters)))
