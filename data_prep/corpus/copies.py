"""Keeps one record for each picture. A card may be copied twice, and camtrapR files a frame under each species."""

from collections.abc import Collection

from data_prep.corpus.sites import at_sites
from data_prep.schema.copies import Filed, find_copies
from data_prep.schema.records import Record, SkipReason, frame_labels


def without_copies(records: list[Record], known_sites: Collection[str]) -> tuple[list[Record], dict[str, str]]:
    """Skip each copy of a field frame, whose original takes its labels. Also return the sites that share a split."""
    files = [
        Filed(record.picture if _may_be_used(record) else "", record.site or "", record.file, bool(record.labels))
        for record in records
    ]
    copies, result = find_copies(files, known_sites), list(records)
    for copy, original in copies.original_of.items():
        result[original] = _merged(result[original], records[copy])
        result[copy] = records[copy]._replace(skip=f"{SkipReason.COPY}: {records[original].file}")
    return at_sites(result, copies.same_sites), copies.related_sites


def _may_be_used(record: Record) -> bool:
    return record.domain == "field" and record.skip in (None, SkipReason.PERSON)


def _merged(original: Record, copy: Record) -> Record:
    merged = original._replace(
        labels=frame_labels([*original.labels, *copy.labels]),
        skip=original.skip or copy.skip,
        detected_person=original.detected_person or copy.detected_person,
    )
    if original.boxes or original.detector_answer or not (copy.boxes or copy.detector_answer):
        return merged
    return merged._replace(
        boxes=copy.boxes,
        detector_answer=copy.detector_answer,
        detector_confidence=copy.detector_confidence,
        doubt=copy.doubt,
    )
