"""Thin a large corpus before any image is opened or downloaded."""

import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from data_prep.schema.records import Record

Grouping = Callable[[Record], Hashable]


@dataclass(frozen=True)
class Caps:
    """The most images to keep for each burst, site and class."""

    per_burst: int | None = None
    per_site: int | None = None
    per_class: int | None = None


def capped(records: Sequence[Record], caps: Caps) -> list[Record]:
    """Return the same records, with those over a cap marked as skipped.

    Each cap keeps what is most varied: a site's classes take turns, as do a class's sites, and within those, bursts.
    """
    result = list(records)
    if caps == Caps():
        return result
    # By a hash of the name, so that neither the order of the rows nor new ones reshuffle the choice.
    order = [number for number, record in enumerate(records) if not record.skip]
    order.sort(key=lambda number: (zlib.crc32(records[number].file.encode()), records[number].file))

    def in_turns(numbers: list[int], group: Grouping) -> list[int]:
        turns = _positions(records, numbers, group)
        return [numbers[place] for place in sorted(range(len(numbers)), key=turns.__getitem__)]

    def keep(numbers: list[int], most: int | None, group: Grouping, name: str) -> list[int]:
        for number, position in zip(numbers, _positions(records, numbers, group), strict=True):
            if most and position >= most:
                result[number] = records[number].skipped(f"over the cap per {name}")
        return [number for number in numbers if not result[number].skip]

    order = in_turns(keep(order, caps.per_burst, _burst, "burst"), _burst)
    order = keep(in_turns(order, _class_at_site), caps.per_site, lambda record: record.site or record.name, "site")
    keep(order, caps.per_class, lambda record: (record.domain, record.labels), "class")
    return result


def _positions(records: Sequence[Record], numbers: list[int], group: Grouping) -> list[int]:
    """How many of its group come before each."""
    seen: Counter[Hashable] = Counter()
    positions = []
    for number in numbers:
        key = group(records[number])
        positions.append(seen[key])
        seen[key] += 1
    return positions


def _burst(record: Record) -> Hashable:
    return record.source, record.site, record.sequence or record.observation or record.file


def _class_at_site(record: Record) -> Hashable:
    return record.domain, record.site, record.labels
