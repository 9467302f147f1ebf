"""Compares the data that a recipe gives now with those that a run was made from, before anything is replaced."""

from collections.abc import Iterable

import pandas as pd

from data_prep.corpus.loading import Corpus
from data_prep.corpus.splits import Split
from data_prep.io.storage import fingerprint
from data_prep.schema.records import Record, boxes_as_text, ranked
from data_prep.shards.samples import describe_samples


def samples_fingerprint(records: Iterable[Record], splits: Iterable[str | None]) -> str:
    """Return a fingerprint of what a model learns from. Names, dates, credits and skipped images play no part."""
    return fingerprint(sorted(map(_lesson, records, splits)))


def planned_index(corpus: Corpus, split: Split) -> pd.DataFrame:
    """Return the columns of the shards' index that decide whether a model can be trained."""
    columns = ["source", "file", "domain", "site", "label", "image_label", "label_level", "detector_answer"]
    columns += ["boxed", "box_number", "background"]
    rows = [
        (name, record.burst, *(about[column] for column in columns))
        for record, name in zip(corpus.records, split.of_record, strict=True)
        for about in describe_samples(record, as_background=False)
    ]
    return pd.DataFrame(rows, columns=["split", "burst", *columns])


def _lesson(record: Record, split: str | None) -> str:
    boxes = ranked(record.boxes)
    return fingerprint(
        (record.picture, record.domain, split, record.detector_answer),
        (record.labels, record.label_level, record.listed_labels, record.is_chosen),
        (boxes_as_text(boxes), [record.label_of(box) for box in boxes]),
    )
