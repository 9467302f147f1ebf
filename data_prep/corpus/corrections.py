"""A run's corrections.csv, which holds every answer that a person has given in review.

Rows are only ever added. An image's last row stands, and one with an empty label takes the answer back.
"""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from data_prep.common.errors import UserError
from data_prep.imaging.digests import DIGEST_LENGTH, content_digest
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.formulas import escaped, unescaped
from data_prep.io.storage import write_text
from data_prep.io.text import read_text
from data_prep.io.user_files import size_of, stamp
from data_prep.schema.labels import SEPARATOR

CORRECTIONS = "corrections.csv"
SCORE, AUDIT = "score", "audit"
"""The queues that are random samples: of the held-out sites, and of a season."""
TEACH, CHECK, DOUBTFUL = "teach", "check", "doubtful"
OWN_QUEUES = (TEACH, SCORE, CHECK)
"""Those of the run's own frames."""
_HASH = "sha256:"
"""Keeps a spreadsheet from taking a digest for a number."""


class Answer(NamedTuple):
    """One row of corrections.csv."""

    file: str
    site: str
    label: str
    """Several are joined by `|`."""
    queue: str
    answered_at: str
    time: str
    burst: str
    boxes: str
    copy: str
    """Where the run keeps the image, if none of its sources has it."""
    bytes: str
    digest: str

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(filter(None, self.label.split(SEPARATOR)))


class Corrections:
    """The answers that stand, which several processes may read and add to."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, FileLock(path.with_name(".corrections.lock"))
        self._stamp = ""
        self._forget()
        self.refresh()

    def __iter__(self) -> Iterator[Answer]:
        return (answer for own in self._of_digest.values() for answer in own.values() if answer.label)

    def refresh(self) -> bool:
        """Read the file again if another process has changed it, and return whether one had."""
        if (current := stamp(self.path)) == self._stamp:
            return False
        self._forget()
        self._note(_read(self.path) if current else ())
        self._stamp = current
        return True

    def of_content(self, digest: str, file: str) -> Answer | None:
        """Return the answer for an image with these bytes. Of several copies, that with this name comes first."""
        own = self._of_digest.get(digest, {})
        answer = own.get(file) or next(reversed(own.values()), None)
        return answer if answer and answer.label else None

    def of_file(self, path: Path, file: str) -> Answer | None:
        """Return the answer for an image on disk. It is read only if an answered image has its size."""
        if not self._sizes or str(size_of(path)) not in self._sizes:
            return None
        try:
            return self.of_content(content_digest(path), file)
        except UnreadableImageError:
            return None

    def was_asked_in(self, queue: str, answer: Answer) -> bool:
        """Return whether an image has been answered in that queue, whatever was said of it later."""
        return (queue, answer.digest) in self._asked

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes from adding answers during the block."""
        with self._lock:
            yield

    def add(self, answers: Sequence[Answer]) -> None:
        """Append answers. They are on disk when this returns."""
        with self._lock:
            self.refresh()
            content = self.path.read_bytes() if self._stamp else b""
            if not (content.startswith(_lines([Answer._fields]).encode()) and content.endswith(b"\n")):
                # It is new, or was cut short by a crash, or was saved by a spreadsheet in another form.
                write_text(self.path, _lines([Answer._fields]) + _rows(_read(self.path) if content else ()))
            with self.path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.write(_rows(answers))
                file.flush()
                os.fsync(file.fileno())
            self._note(answers)
            self._stamp = stamp(self.path)

    def _forget(self) -> None:
        self._of_digest: dict[str, dict[str, Answer]] = defaultdict(dict)
        self._sizes: set[str] = set()
        self._asked: set[tuple[str, str]] = set()

    def _note(self, answers: Iterable[Answer]) -> None:
        for answer in answers:
            self._of_digest[answer.digest].pop(answer.file, None)
            self._of_digest[answer.digest][answer.file] = answer
            self._sizes.add(answer.bytes)
            if answer.label:
                self._asked.add((answer.queue, answer.digest))
            else:
                self._asked -= {(SCORE, answer.digest), (AUDIT, answer.digest)}


def _rows(answers: Iterable[Answer]) -> str:
    return _lines([*map(escaped, answer[:-1]), _HASH + answer.digest] for answer in answers)


def _lines(rows: Iterable[Sequence[str]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def _read(path: Path) -> list[Answer]:
    """Return every row but a last one that a crash cut short, which was never reported as saved."""
    content = path.read_bytes()
    is_ours = content.startswith(_lines([Answer._fields]).encode())
    whole = content[: content.rfind(b"\n") + 1]
    is_cut = is_ours and len(content.rpartition(_HASH.encode())[2].strip()) != DIGEST_LENGTH
    text = whole.decode(errors="replace") if is_cut else read_text(path)
    rows, answers = csv.DictReader(io.StringIO(text), delimiter=";" if text.startswith("file;") else ","), []
    for row in rows:
        if not any(row.values()):
            continue
        cells = [row.get(name) for name in Answer._fields]
        if None in cells or not row["digest"].startswith(_HASH):
            raise UserError(
                f"{path}, line {rows.line_num}, is not a row that `fieldtune review` wrote. Delete that line. To add "
                "answers from a table, use `fieldtune review RUN --import FILE`."
            )
        answer = Answer(*(unescaped(str(cell)) for cell in cells))
        answers.append(answer._replace(digest=answer.digest.removeprefix(_HASH)))
    return answers
