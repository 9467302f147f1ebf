"""Turns what a person says of a burst into the catalogue's answers, and keeps up with everyone's."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from data_prep.catalogue.answer import Answer
from data_prep.catalogue.files import files_of
from data_prep.catalogue.people import find_people, marked_among, with_their_bursts
from data_prep.common.errors import UserError
from data_prep.imaging.media_files import suffix_of
from data_prep.io.user_files import size_of
from data_prep.schema.details import NO_DETAILS, Details, as_cells
from data_prep.schema.labels import (
    NO_PERSON,
    PERSON,
    SEPARATOR,
    UNKNOWN,
    VEHICLE,
    denies_a_person,
    is_group,
    is_person,
    is_vehicle,
    label_key,
    parse_label,
)
from data_prep.schema.records import REVIEWED, boxes_as_text, frame_labels
from trainer.project.copies import keep_copies
from trainer.project.memory import Memory
from trainer.review.bursts import Burst, Frame

_COPIES_OF_A_BURST = 3
_LONGEST_LABEL = 100


class Said(NamedTuple):
    """A label for some frames, of which the first is the one that was shown or named."""

    frames: Sequence[Frame]
    label: str
    queue: str
    details: Mapping[str, Details] = {}
    """By species. What was said of a species before stays, unless this says otherwise."""
    replaces_details: bool = False
    """Whether none of that stays."""


class ConflictError(UserError):
    """A burst was answered elsewhere since it was shown."""


def label_of(names: Iterable[str], known: Iterable[str], people: tuple[str, ...] = ()) -> str:
    """Return the label that some names come to, in the spelling of the `known` ones. No names give no label."""
    spelled, labels, is_denied = {label_key(name): name for name in known}, list[str | None](), False
    for name in filter(str.strip, names):
        if label_key(name) == "review" or is_group(name):
            raise UserError(
                f"'{name}' is the model's word for what it cannot name. Give a species, blank or {UNKNOWN}."
            )
        if len(name) > _LONGEST_LABEL:
            raise UserError(f"'{name[:40]}...' is too long for a label. Give the species' name alone.")
        label = parse_label(name)
        is_denied |= denies_a_person(name)
        if label:
            usual = PERSON if is_person(label, people) else VEHICLE if is_vehicle(label) else None
            labels.append(usual or spelled.get(label_key(label), label))
        elif not denies_a_person(name):
            labels.append(None)
    named = frame_labels(labels) or (UNKNOWN,) * bool(labels)
    return SEPARATOR.join([*named, *[NO_PERSON] * (is_denied and PERSON not in named)])


class AnswerBook:
    """The answer that stands for each of some bursts, and which of them show people."""

    def __init__(self, bursts: list[Burst], memory: Memory, reviewer: str) -> None:
        self._bursts, self.memory, self.answers, self._reviewer = bursts, memory, memory.answers, reviewer
        self.number_of = {frame.picture: number for number, burst in enumerate(bursts) for frame in burst.frames}
        """Of each picture's burst."""
        self.of_burst: dict[int, Answer] = {}
        """Oldest first."""
        self.last_number = 0
        """That of the last answer to any burst."""
        self._marked = set(find_people(self.answers).marked)
        self.with_people = set(filter(self._shows_person, range(len(bursts))))
        self._note(self.answers.every())
        self.on_marks: Callable[[], object] = lambda: None
        """Called when an answer has marked a person, or taken a mark back."""

    def refresh(self) -> None:
        """Take in the answers that are new, from this process or another."""
        new = self.answers.refresh()
        if not new:
            return
        self._note(new)
        near = with_their_bursts(self.memory.catalogue, {answer.picture for answer in new})
        self._marked -= near
        self._marked |= marked_among(self.answers, near)
        numbers = {self.number_of[picture] for picture in near if picture in self.number_of}
        self.with_people -= numbers
        self.with_people |= set(filter(self._shows_person, numbers))

    def add(self, burst: Burst, parted_from: int) -> int:
        """Take in a burst that has been parted from another, and return its number."""
        self._bursts.append(burst)
        number = len(self._bursts) - 1
        self.number_of |= {frame.picture: number for frame in burst.frames}
        if parted_from in self.with_people:
            self.with_people.add(number)
        self._note(filter(None, [self.answers.last(burst.frame.picture)]))
        return number

    def label(self, number: int) -> str:
        burst = self._bursts[number]
        answer = self.answers.standing(burst.frame.picture)
        return answer.label if answer and answer.number != burst.overruled else ""

    def was_asked_in(self, queue: str, number: int) -> bool:
        return number in self.of_burst and self.answers.was_asked_in(queue, self._bursts[number].frame.picture)

    def save(self, given: Sequence[Said], seen: Mapping[int, str] | None = None) -> list[Answer]:
        """Store all that was said or none of it, and return other people's answers that it replaces."""
        rows = self._rows_for(given)
        with self.memory.catalogue.transaction():
            self.refresh()
            self._refuse_if_answered_since(seen or {})
            replaced = self._replaced_by(rows)
            self.answers.add(rows)
        self.refresh()
        self.answers.log(rows)
        keep_copies(self.answers, rows, self._marked)  # the cards may be wiped before the next run
        if any(PERSON in row.labels or row.denies_a_person for row in rows):
            self.on_marks()
        return replaced

    def _rows_for(self, given: Sequence[Said]) -> list[Answer]:
        """Return an answer for each frame of what was said."""
        entries = files_of(self.memory.catalogue, (frame.picture for said in given for frame in said.frames))
        contents = {entry.picture: entry.content for entry in entries}
        judged = {entry.picture for entry in entries if entry.verdict}
        now, rows = datetime.now(UTC).isoformat(timespec="seconds"), []
        for frames, label, queue, details, replaces_details in given:
            kept = _worth_keeping(frames, label)
            for frame in frames:
                content = contents.get(frame.picture, frame.picture)
                is_inferred = frame is not frames[0] and not (frame.is_judged or frame.picture in judged)
                answer = Answer(
                    file=frame.file,
                    site=frame.site,
                    label=label,
                    queue=queue,
                    answered_at=now,
                    time=frame.time,
                    burst=frame.burst if len(frames) > 1 else "",
                    boxes=boxes_as_text(frame.boxes),
                    copy=f"{REVIEWED}/{content}{suffix_of(frame.path.name)}" if frame in kept else "",
                    bytes=str(size_of(frame.path) or ""),
                    digest=content,
                    reviewer=self._reviewer,
                    picture=frame.picture,
                    inferred_from=frames[0].picture if is_inferred else "",
                )
                rows.append(self._with_details(answer, details, replaces_details))
        return rows

    def _with_details(self, answer: Answer, details: Mapping[str, Details], replaces: bool) -> Answer:
        earlier = self.answers.standing(answer.picture)
        kept = earlier.details if earlier and not replaces else {}
        whole = kept | {name: own.with_gaps_from(kept.get(name, NO_DETAILS)) for name, own in details.items()}
        return answer._replace(**as_cells(answer.labels, whole)._asdict())

    def _refuse_if_answered_since(self, seen: Mapping[int, str]) -> None:
        for number, label in seen.items():
            current, frame = self.label(number), self._bursts[number].frame
            if current != label:
                answer = self.answers.last(frame.picture)
                raise ConflictError(
                    f"{frame.file} was answered in another tab{f' by {answer.reviewer}' if answer else ''}, as "
                    f"{current.replace(SEPARATOR, ' and ') or 'nothing'}. Answer again to replace that."
                )

    def _replaced_by(self, rows: Sequence[Answer]) -> list[Answer]:
        pairs = ((self.answers.standing(row.picture), row) for row in rows)
        others = ((old, new) for old, new in pairs if old and old.reviewer not in ("", new.reviewer))
        return [old for old, new in others if old.labels != new.labels]

    def _note(self, answers: Iterable[Answer]) -> None:
        for answer in answers:
            self.last_number = max(self.last_number, answer.number)
            number = self.number_of.get(answer.picture)
            if number is not None and self._bursts[number].frame.picture == answer.picture:
                self.of_burst.pop(number, None)
                if answer.labels and answer.number != self._bursts[number].overruled:
                    self.of_burst[number] = answer

    def _shows_person(self, number: int) -> bool:
        return any(
            frame.is_marked_in_the_table or frame.picture in self._marked for frame in self._bursts[number].frames
        )


def _worth_keeping(frames: Sequence[Frame], label: str) -> list[Frame]:
    labels = set(label.split(SEPARATOR)) - {"", UNKNOWN, NO_PERSON}
    if not labels or PERSON in labels or any(frame.is_marked_in_the_table for frame in frames):
        return []
    boxed = sorted((frame for frame in frames if frame.boxes), key=lambda frame: -(frame.boxes[0].confidence or 1.0))
    return (boxed or list(frames))[:_COPIES_OF_A_BURST]
