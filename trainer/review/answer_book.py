"""Turns what a person says of a burst into rows of corrections.csv, and finds it again."""

import shutil
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from data_prep.common.errors import UserError
from data_prep.corpus.corrections import OWN_QUEUES, Answer, Corrections
from data_prep.imaging.digests import content_digest
from data_prep.imaging.media_files import UnreadableImageError, open_media, suffix_of
from data_prep.io.storage import atomic
from data_prep.io.user_files import size_of
from data_prep.schema.labels import PERSON, SEPARATOR, UNKNOWN, VEHICLE, is_person, is_vehicle, label_key, parse_label
from data_prep.schema.records import REVIEWED, boxes_as_text, frame_labels
from trainer.models.few_labels import is_group
from trainer.review.bursts import Burst, Frame

_COPIES_OF_A_BURST = 3
_LONGEST_LABEL = 100


def label_of(names: Iterable[str], known: Iterable[str]) -> str:
    """Return the label that some names come to, in the spelling of the `known` ones. No names give no label."""
    spelled, labels = {label_key(name): name for name in known}, []
    for name in filter(str.strip, names):
        if label_key(name) == "review" or is_group(name):
            raise UserError(
                f"'{name}' is the model's word for what it cannot name. Give a species, blank or {UNKNOWN}."
            )
        if len(name) > _LONGEST_LABEL:
            raise UserError(f"'{name[:40]}...' is too long for a label. Give the species' name alone.")
        if (label := parse_label(name)) and is_person(label):
            return PERSON
        labels.append(label and (VEHICLE if is_vehicle(label) else spelled.get(label_key(label), label)))
    return SEPARATOR.join(frame_labels(labels)) or (UNKNOWN if labels else "")


class AnswerBook:
    """The answer that stands for each of some bursts."""

    def __init__(self, bursts: Sequence[Burst], corrections: Corrections) -> None:
        self._bursts, self.corrections = bursts, corrections
        self.of_burst: dict[int, Answer] = {}
        self._look_up()

    def refresh(self) -> None:
        """Take in what another process has added."""
        if self.corrections.refresh():
            self._look_up()

    def label(self, number: int) -> str:
        return answer.label if (answer := self.of_burst.get(number)) else ""

    def was_asked_in(self, queue: str, number: int) -> bool:
        return number in self.of_burst and self.corrections.was_asked_in(queue, self.of_burst[number])

    def save(self, given: Sequence[tuple[int, Sequence[Frame], str, str]]) -> None:
        """Store a label and a queue for some frames of each of these bursts, all of them or none."""
        rows = [self._rows(self._bursts[number], *rest) for number, *rest in given]  # type: ignore[arg-type]
        self.corrections.add([row for own in rows for row in own])
        for (number, *_), own in zip(given, rows, strict=True):
            shown = next((row for row in own if row.file == self._bursts[number].frame.file), None)
            if shown or number not in self.of_burst:
                self.of_burst.pop(number, None)
                self.of_burst |= {number: answer} if (answer := shown or own[0]).label else {}

    def _look_up(self) -> None:
        found = {}
        for number, burst in enumerate(self._bursts):
            answers = (self.corrections.of_file(frame.path, frame.file) for frame in (burst.frame, *burst.frames))
            if answer := next(filter(None, answers), None):
                found[number] = answer
        self.of_burst = dict(sorted(found.items(), key=lambda item: item[1].answered_at))

    def _rows(self, burst: Burst, frames: Sequence[Frame], label: str, queue: str) -> list[Answer]:
        # A season's cards may be wiped before the next run, so the run keeps what it will learn from.
        teaches = queue not in OWN_QUEUES and label not in ("", UNKNOWN, PERSON) and not burst.shows_person
        kept = ([frame for frame in frames if frame.boxes] or list(frames))[:_COPIES_OF_A_BURST] if teaches else []
        now, rows = datetime.now(UTC).isoformat(timespec="seconds"), []
        for frame in frames:
            try:
                digest = content_digest(frame.path)
            except UnreadableImageError as error:
                raise UserError(f"{frame.path} is {error}, so the answer was not saved. Put the card back.") from error
            copy = self._keep(frame, digest) if frame in kept else ""
            name = burst.name if len(frames) > 1 else ""
            boxes = boxes_as_text(frame.boxes)
            rows.append(
                Answer(
                    frame.file,
                    burst.site,
                    label,
                    queue,
                    now,
                    frame.time,
                    name,
                    boxes,
                    copy,
                    str(size_of(frame.path)),
                    digest,
                )
            )
        return rows

    def _keep(self, frame: Frame, digest: str) -> str:
        name = f"{REVIEWED}/{digest}{suffix_of(frame.name)}"
        if not (target := self.corrections.path.parent / name).exists():
            with atomic(target) as partial, open_media(frame.path) as original, partial.open("wb") as copy:
                shutil.copyfileobj(original, copy)
        return name
