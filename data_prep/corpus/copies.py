"""Merges frames that were filed twice. camtrapR puts a copy in the folder of each species seen, and so do people."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from data_prep.imaging.digests import Digest
from data_prep.schema.records import Record, SkipReason, frame_labels


def without_copies(records: list[Record], digest: Callable[[Sequence[Record]], Mapping[str, Digest]]) -> list[Record]:
    """Merge records that have one site, file name and content, but other labels. The first takes all the labels."""
    namesakes = defaultdict(list)
    for number, record in enumerate(records):
        if record.domain == "field" and not record.url and record.skip in (None, SkipReason.PERSON):
            namesakes[record.source, record.site, record.file.rpartition("/")[2]].append(number)
    groups = [group for group in namesakes.values() if len({records[number].labels for number in group}) > 1]
    found = digest([records[number] for group in groups for number in group]) if groups else {}
    result = list(records)
    for group in groups:
        same = defaultdict(list)
        for number in group:
            if content := found[records[number].name].content:
                same[content].append(number)
        for first, *others in same.values():
            copies = [records[number] for number in (first, *others)]
            if len({copy.labels for copy in copies}) == 1:
                continue
            person = SkipReason.PERSON if any(copy.skip for copy in copies) else None
            labels = frame_labels(label for copy in copies for label in copy.labels)
            result[first] = copies[0]._replace(labels=labels, skip=person)
            for number in others:
                result[number] = records[number]._replace(skip=person or f"copy of another image: {copies[0].file}")
    return result
