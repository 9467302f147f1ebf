"""Observations as CSV, with one row for each image."""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.io.formulas import escaped
from data_prep.io.storage import atomic
from data_prep.schema.labels import SEPARATOR
from trainer.inference.decisions import pooled_over_boxes, softmax
from trainer.inference.predictor import Predictor, blank_among
from trainer.inference.stream import Observation

Write = Callable[[Observation], object]
COLUMNS = (
    *("file", "prediction", "confidence", "boxed", "error"),
    *("decision", "decision_level", "decision_confidence", "needs_review", "boxes", "all_decisions", "time", "burst"),
    "shows_person",
)


def row_of(observation: Observation, model: Predictor) -> dict[str, Any]:
    """Return an image's row. `prediction` is its own top class, before any burst, threshold or list of species."""
    detected, first = observation.detected, observation.decisions[0]
    prediction, confidence = ("", None) if observation.error else (detected.answer, detected.confidence)
    if len(observation.logits):
        own = softmax(observation.logits)
        if model.rules.pools_boxes and len(own) > 1:
            confidences = np.array([1.0 if box.confidence is None else box.confidence for box in observation.boxes])
            own = pooled_over_boxes(own, np.zeros(len(own), dtype=int), confidences, blank_among(model.classes))
        prediction, confidence = model.classes[own[0].argmax()], float(own[0].max())
    cells = (
        *(_as_text(observation.file), prediction, confidence, bool(detected.boxes), observation.error),
        *(*first, observation.needs_review, len(detected.boxes)),
        *(
            SEPARATOR.join(decision.name for decision in observation.decisions),
            observation.time,
            _as_text(observation.burst),
        ),
        detected.shows_person,
    )
    return dict(zip(COLUMNS, cells, strict=True))


def _as_text(file: str) -> str:
    """Escape a file name from a card in another encoding, so that it cannot fail the whole table."""
    return file.encode(errors="backslashreplace").decode()


@contextmanager
def csv_writer(target: Path, model: Predictor) -> Iterator[Write]:
    """Yield a function that adds one observation to the CSV file."""
    with table_writer(target, COLUMNS) as write:
        yield lambda observation: write(row_of(observation, model))


@contextmanager
def table_writer(target: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    """Yield a function that adds one row to a CSV file, which appears when the block ends."""

    def cell(value: Any) -> Any:
        return escaped(value) if isinstance(value, str) else f"{value:.6g}" if isinstance(value, float) else value

    with atomic(target) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        yield lambda row: writer.writerow([cell(row.get(name)) for name in columns])
