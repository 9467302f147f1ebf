"""Reads back the records of the images that some shards hold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pandas as pd
import pyarrow

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.files import files_named
from data_prep.schema.labels import SEPARATOR
from data_prep.schema.records import Box, Record, Rect, StoredCrops
from data_prep.shards.layout import cut_of

Row = dict[str, Any]


def with_pictures(index: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    """Return an index with each sample's `picture`, which shards from before the catalogue do not state.

    Such a sample is of the known file of its name from which it could have been cut. If there is none, its `cut`
    stands for its picture. The oldest shards have no `cut`, and go by the name alone.
    """
    if "picture" in index:
        return index
    met = defaultdict[str, dict[str, str]](dict)
    for answer in answers.every():
        met[answer.file][answer.digest] = answer.picture
    for entry in files_named(answers.catalogue, index["file"].unique()):
        met[entry.file][entry.content] = entry.picture

    def picture_of(record: Record) -> str:
        assert record.stored
        cut = record.stored.cut
        candidates = met[record.file].items()
        matches = (own for content, own in candidates if not cut or _was_cut_from(content, record))
        return next(matches, cut)

    pictures = {record.name: picture_of(record) for record in stored_records(index)}
    return index.assign(picture=(index["source"] + "/" + index["file"]).map(pictures))


def stored_records(rows: pd.DataFrame) -> list[Record]:
    """Return a record for each image of some rows of an index, with its `split`."""
    of_image = defaultdict(list)
    for row in pyarrow.Table.from_pandas(rows.sort_values("box_number"), preserve_index=False).to_pylist():
        of_image[row["source"], row["file"]].append(row)
    return [_record(samples) for samples in of_image.values()]


def _was_cut_from(content: str, record: Record) -> bool:
    assert record.stored
    # An edge that a source gave as 0 or 1 was hashed so, and the index holds it as 0.0 or 1.0.
    whole = [replace(box, rect=cast(Rect, tuple(map(_as_given, box.rect)))) for box in record.boxes]
    return any(record.stored.cut == cut_of(content, own, record.stored.has_background) for own in (record.boxes, whole))


def _as_given(edge: float) -> float:
    return int(edge) if edge in (0, 1) else edge


def _record(samples: Sequence[Row]) -> Record:
    first = samples[0]
    labels = _labels(first["image_label"])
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
        site=first["site"] or None,
        sequence=first["sequence"] or None,
        observation=first["observation"] or None,
        time=first["time"] or None,
        licence=first["licence"] or None,
        credit=first["credit"] or None,
        split=first["split"],
        listed_labels=None if first.get("listed_label") is None else _labels(first["listed_label"]),
        is_chosen=bool(first.get("chosen")),
        picture=first.get("picture", ""),
        burst=first["burst"],
        doubt=first["doubt"],
        stored=StoredCrops(first.get("cut", ""), any(row["background"] for row in samples)),
    )


def _box(row: Row, labels: tuple[str, ...]) -> Box:
    label = None if (row["label"],) == labels else row["label"] or None
    return Box(
        tuple(row["box_in_frame"]), label, row["box_confidence"], row["box_origin"], int(row.get("box_frame") or 0)
    )


def _labels(cell: str) -> tuple[str, ...]:
    return tuple(filter(None, cell.split(SEPARATOR)))
