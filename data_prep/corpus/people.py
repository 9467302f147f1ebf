"""Keeps people out of a corpus. What is known of one frame holds for its copies, and for its whole burst."""

import os
from collections.abc import Sequence

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.people import find_people, record_bursts, record_detected_people, record_labelled_people
from data_prep.io.pairing import path_key
from data_prep.schema.records import Record, SkipReason


def without_people_by_place(records: list[Record]) -> list[Record]:
    """Skip each record whose file or address another record says shows a person. No image is opened."""
    people = [record for record in records if record.skip is SkipReason.PERSON]
    if not people:
        return records
    names, places = {_name(record) for record in people}, set(map(_place, people))
    return [
        record._replace(skip=SkipReason.PERSON) if _name(record) in names and _place(record) in places else record
        for record in records
    ]


def without_bursts_of_people(records: Sequence[Record]) -> list[Record]:
    """Skip the other frames of each burst in which a frame shows a person. No image is opened."""
    bursts = {record.burst for record in records if record.skip is SkipReason.PERSON} - {""}
    return [record.skipped(SkipReason.PERSON) if record.burst in bursts else record for record in records]


def record_people(records: Sequence[Record], answers: Answers) -> None:
    """Tell the catalogue the bursts of these records, and where their labels or their detectors found people."""
    catalogue, read = answers.catalogue, [record for record in records if record.picture]
    people = [record for record in records if record.skip is SkipReason.PERSON]
    # A frame that was never read, such as one that is not downloaded, cannot carry its burst's mark.
    unread_bursts = {record.burst for record in people if not record.picture} - {""}
    labelled = {record.picture for record in people if not record.detected_person}
    labelled |= {record.picture for record in read if record.burst in unread_bursts}
    with catalogue.transaction():
        record_bursts(catalogue, ((record.picture, record.burst) for record in read if record.burst))
        record_detected_people(catalogue, (record.picture for record in read if record.detected_person))
        record_labelled_people(catalogue, labelled - {""}, (record.picture for record in read))


def without_marked(records: Sequence[Record], answers: Answers) -> list[Record]:
    """Skip each record whose picture the catalogue marks, and keep each whose mark has been taken back."""
    marked = find_people(answers).marked

    def judged(record: Record) -> Record:
        if record.picture in marked:
            return record.skipped(SkipReason.PERSON)
        if record.picture and record.skip is SkipReason.PERSON:
            return record._replace(skip=None, shows_person=False)
        return record

    return list(map(judged, records))


def _name(record: Record) -> str:
    return record.url or path_key(record.file.rpartition("/")[2])


def _place(record: Record) -> str:
    return record.url or path_key(os.path.realpath(str(record.path).replace("\0", "")))
