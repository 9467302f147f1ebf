"""Every answer that a person has given. None is ever removed, and a picture's last one stands."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from data_prep.catalogue import corrections
from data_prep.catalogue.answer import Answer
from data_prep.catalogue.database import Catalogue
from data_prep.common.progress import log
from data_prep.io.storage import keep_a_copy, write_text
from data_prep.schema.labels import is_person

_COLUMNS = ", ".join(corrections.COLUMNS)


class Answers:
    """A catalogue's answers, which other processes may add to. `people` are the recipe's own words for a person."""

    def __init__(self, catalogue: Catalogue, people: Sequence[str] = ()) -> None:
        self.catalogue, self._people = catalogue, tuple(people)
        self._log = catalogue.folder / corrections.CORRECTIONS
        self._newest: int
        self.read_again()
        self._reconcile_with_the_log()

    def __iter__(self) -> Iterator[Answer]:
        """Yield the answers that stand."""
        return (history[-1] for history in self._history.values() if history[-1].label)

    def every(self) -> list[Answer]:
        """Return all that were ever given, in order."""
        return sorted(chain.from_iterable(self._history.values()), key=lambda answer: answer.number)

    def last(self, picture: str, as_of: int | None = None) -> Answer | None:
        """Return a picture's last answer, or its last up to the one with that number. It may be a withdrawal."""
        history = reversed(self._history.get(picture, ()))
        return next((answer for answer in history if as_of is None or answer.number <= as_of), None)

    def standing(self, picture: str) -> Answer | None:
        answer = self.last(picture)
        return answer if answer and answer.label else None

    def was_asked_in(self, queue: str, picture: str) -> bool:
        """Return whether a picture has been answered in that queue, whatever was said of it later."""
        for answer in reversed(self._history.get(picture, ())):
            if not answer.label or answer.queue == queue:
                return bool(answer.label)
        return False

    def refresh(self) -> list[Answer]:
        """Take in the answers that are new since the last call, and return them."""
        query = f"SELECT {_COLUMNS}, number FROM answers WHERE number > ? ORDER BY number"
        rows = self.catalogue.rows(query, self._newest)
        new = list(map(Answer._make, rows))
        for answer in new:
            self._history.setdefault(answer.picture, []).append(answer)
            self._newest = answer.number
            self.with_a_person.discard(answer.picture)
            self.without_a_person.discard(answer.picture)
            if any(is_person(label, self._people) for label in answer.labels):
                self.with_a_person.add(answer.picture)
            elif answer.denies_a_person:
                self.without_a_person.add(answer.picture)
        return new

    def add(self, answers: Sequence[Answer]) -> None:
        """Store all of these or none. `refresh` takes them in, and `log` adds them to corrections.csv."""
        places = ", ".join("?" * len(corrections.COLUMNS))
        self.catalogue.write(f"INSERT INTO answers ({_COLUMNS}) VALUES ({places})", (own[:-1] for own in answers))

    def log(self, answers: Sequence[Answer]) -> None:
        """Add stored answers to corrections.csv. If that fails, the next command writes the file again."""
        if not answers:
            return
        try:
            with self._log.open("a", encoding="utf-8", newline="") as file:
                file.write(("" if file.tell() else corrections.HEADER) + corrections.as_lines(answers))
        except OSError as error:
            log.warning("The answers are saved, but %s cannot be written (%s).", self._log, error.strerror)

    def recognise(self, files: Iterable[tuple[str, str]]) -> None:
        """Tie to its picture each answer that knows only a file's bytes. `files` pairs contents with pictures."""
        untied = {answer.digest for answer in self.every() if answer.picture == answer.digest}
        found = [(picture, content) for content, picture in files if content in untied and picture != content]
        if found:
            self.catalogue.write("UPDATE answers SET picture = ? WHERE picture = ?", found)
            self.read_again()

    def read_again(self) -> None:
        """Start afresh, since `recognise` may have changed old answers."""
        self._history: dict[str, list[Answer]] = {}
        self._newest = 0
        self.with_a_person: set[str] = set()
        self.without_a_person: set[str] = set()
        """The pictures of which someone has said that they show no person, whatever else says so."""
        self.refresh()

    def _reconcile_with_the_log(self) -> None:
        """Take from the log what the catalogue lacks, and write the log again if it is not the catalogue's."""
        if (self._log.read_bytes() if self._log.exists() else b"") == self._text().encode():
            return
        with self.catalogue.transaction():
            self.refresh()
            logged, has_more = corrections.read_log(self._log)
            known = set(map(_gist, self.every()))
            unknown = [answer for answer in logged if _gist(answer) not in known]
            taken = [answer for answer in unknown if not self._is_superseded(answer)]
            self.add(taken)
        self.refresh()
        if self.catalogue.is_a_copy:
            return
        if has_more or len(taken) < len(unknown):
            log.warning(
                "%s is only a log, and was edited. It is kept as %s. To change an answer, use `fieldtune review`.",
                self._log,
                keep_a_copy(self._log),
            )
        write_text(self._log, self._text())

    def _is_superseded(self, answer: Answer) -> bool:
        last = self.last(answer.picture)
        return last is not None and last.answered_at >= answer.answered_at

    def _text(self) -> str:
        return corrections.HEADER + corrections.as_lines(self.every()) if self._history else ""


def _gist(answer: Answer) -> tuple[str, str, str]:
    return answer.digest, answer.answered_at, answer.label
