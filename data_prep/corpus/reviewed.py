"""Gives a corpus the answers from review: as new labels for its own frames, and as further frames."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.catalogue.answer import OWN_QUEUES, SCORE, Answer
from data_prep.catalogue.answers import Answers
from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.schema.labels import BLANK, PERSON
from data_prep.schema.records import REVIEWED, Record, boxes_in_text, frame_labels

Classes = Mapping[str, str | None]
"""The class that each label of an answer stands for, or None if it stands for none."""


def with_answers(records: Sequence[Record], answers: Answers, classes: Classes) -> list[Record]:
    """Return the records under their answers. A frame that only an answer brought is left out if it teaches nothing."""
    answered = [_answered(record, answers, classes) for record in records]
    return [record for record in answered if record.source != REVIEWED or (record.labels and not record.skip)]


def kept_copies(answers: Answers) -> list[Record]:
    """Return a record for each answered frame of which the run keeps a copy."""
    copies = (_copy(answer, answers.catalogue.folder) for answer in answers if answer.copy)
    return [copy for copy in copies if copy.path.exists()]


def warn_of_unused_answers(answers: Answers, pictures: Collection[str]) -> None:
    """Warn of the answers about the run's own frames that are about none of these pictures."""
    own = (answer for answer in answers if answer.queue in OWN_QUEUES and answer.picture not in answers.with_a_person)
    unused = [answer.file for answer in own if answer.picture not in pictures]
    if unused:
        caveat(
            f"{len(unused)} answer(s) are about images of which the run has neither the file nor a crop "
            f"({name_some(unused, 3)}). They teach again once the images are back."
        )


def _answered(record: Record, answers: Answers, classes: Classes) -> Record:
    answer = answers.standing(record.picture)
    if answer is None:
        return record
    labels = frame_labels(map(classes.get, answer.labels))
    if answer.denies_a_person and record.detector_answer == PERSON:
        record = record._replace(detector_answer=BLANK, detector_confidence=0.0)
    if labels == record.labels:
        return record
    return record._replace(
        labels=labels,
        label_level="sequence" if answer.burst and labels != (BLANK,) else "image",
        boxes=tuple(replace(box, label=None) for box in record.boxes),
        by_machine=False,
        listed_labels=record.labels,
        is_chosen=record.source == REVIEWED or not answers.was_asked_in(SCORE, record.picture),
    )


def _copy(answer: Answer, run: Path) -> Record:
    return Record(
        answer.copy.rpartition("/")[2],
        run / REVIEWED,
        source=REVIEWED,
        boxes=boxes_in_text(answer.boxes),
        site=answer.site or REVIEWED,
        sequence=answer.burst or None,
        time=answer.time or None,
        picture=answer.picture,
        content=answer.digest,
        burst=answer.burst,
    )
