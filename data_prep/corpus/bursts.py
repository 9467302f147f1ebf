"""Names the burst of each field frame of a corpus."""

from collections import Counter
from collections.abc import Mapping, Sequence

from data_prep.schema.bursts import Shot, burst_leaders
from data_prep.schema.paths import camera_folder
from data_prep.schema.records import Record, SkipReason
from data_prep.schema.times import has_clock


def with_bursts(
    records: Sequence[Record], labels: frozenset[str], clip_seconds: Mapping[str, float] | None = None
) -> list[Record]:
    """Give each field frame its `burst`. `labels` are the `label_key`s of the folders that are not cameras."""
    shots = [_shot(record, labels, (clip_seconds or {}).get(record.picture, 0.0)) for record in records]
    uses, names, grouped = Counter[str](), dict[int, str](), list(records)
    for place, leader in enumerate(burst_leaders(shots)):
        if not (shots[place].time or shots[place].sequence):
            continue
        if leader not in names:
            name = _name(records[leader], shots[leader])
            uses[name] += 1
            names[leader] = name if uses[name] == 1 else f"{name} ({uses[name]})"
        record = records[place]
        grouped[place] = record._replace(burst=names[leader], sequence=shots[place].sequence or names[leader])
    return grouped


def _shot(record: Record, labels: frozenset[str], seconds: float) -> Shot:
    if record.domain != "field" or (record.skip or "").startswith(SkipReason.COPY):
        return Shot(None)
    sequence = "" if record.sequence == record.burst else record.sequence or ""
    # A platform that gives sequences or addresses files images in folders of its own.
    is_as_on_the_card = not (sequence or record.url)
    folder = camera_folder(record.file, labels) if is_as_on_the_card else ""
    time = record.time or ""
    # Without a site, frames that are close in time may be from different cameras.
    is_timed = has_clock(time) and (record.site or is_as_on_the_card)
    return Shot((record.source, record.site, folder), time if is_timed else "", sequence, seconds)


def _name(record: Record, shot: Shot) -> str:
    place = record.site or record.file.rpartition("/")[0]
    return f"{place} {shot.time}".strip() if shot.time else f"{record.source}/{place}/{shot.sequence}"
