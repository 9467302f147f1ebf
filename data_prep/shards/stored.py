"""Reads back the records of the images that some shards hold, and says whether two corpora teach the same."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from data_prep.io.storage import fingerprint
from data_prep.schema.labels import SEPARATOR
from data_prep.schema.records import Box, Record, StoredCrops, boxes_as_text, ranked
from data_prep.shards.samples import TEXT_FIELDS

Row = dict[str, Any]


def stored_records(rows: pd.DataFrame) -> list[Record]:
    """Return a record for each image of some rows of an index, with its `split`."""
    of_image = defaultdict(list)
    for row in pyarrow.Table.from_pandas(rows.sort_values("box_number"), preserve_index=False).to_pylist():
        of_image[row["source"], row["file"]].append(row)
    return [_record(samples) for samples in of_image.values()]


def samples_fingerprint(records: Iterable[Record], splits: Iterable[str | None]) -> str:
    """Return a fingerprint of what a model learns from. Names, dates, credits and skipped images play no part."""
    return fingerprint(sorted(map(_lesson, records, splits)))


def _lesson(record: Record, split: str | None) -> str:
    boxes = ranked(record.boxes)
    return fingerprint(
        (record.picture, record.domain, split, record.detector_answer),
        (record.labels, record.label_level, record.listed_labels, record.is_chosen),
        (boxes_as_text(boxes), [record.label_of(box) for box in boxes]),
    )


def _record(samples: Sequence[Row]) -> Record:
    first = samples[0]
    labels = _labels(first["image_label"])
    text: Row = {name: first[name] or None for name in TEXT_FIELDS}
    return Record(
        first["file"],
        Path(),
        source=first["source"],
        domain=first["domain"],
        labels=labels,
        label_level=first["label_level"],
        boxes=tuple(_box(row, labels) for row in samples if row["boxed"] and not row["background"]),
        detector_answer=first["detector_answer"] or None,
        detector_confidence=first["detector_confidence"],
        split=first["split"],
        listed_labels=None if first.get("listed_label") is None else _labels(first["listed_label"]),
        is_chosen=bool(first.get("chosen")),
        picture=first.get("picture", ""),
        burst=first["burst"],
        doubt=first["doubt"],
        stored=StoredCrops(first["cut"], any(row["background"] for row in samples)),
        **text,
    )


def _box(row: Row, labels: tuple[str, ...]) -> Box:
    label = None if (row["label"],) == labels else row["label"] or None
    return Box(
        tuple(row["box_in_frame"]), label, row["box_confidence"], row["box_origin"], int(row.get("box_frame") or 0)
    )


def _labels(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, cell.split(SEPARATOR)))
