"""Puts the samples of a shards' index through the function that `predict` decides with."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from data_prep.detection.detections import Detected, Doubt
from data_prep.schema.labels import BLANK
from data_prep.schema.records import Box
from trainer.inference.deciding import Decider, decide
from trainer.inference.decisions import Scores
from trainer.inference.observation import Observation
from trainer.inference.repeats import mark_repeats
from trainer.inference.rows import decision_cells

DECISION_COLUMNS = [
    "decision",
    "decision_level",
    "decision_confidence",
    "needs_review",
    "all_decisions",
    "review_reason",
]
_USED = [
    *("source", "file", "site", "time", "burst", "doubt", "detector_answer", "detector_confidence"),
    *("box_in_frame", "box_confidence", "box_frame"),
]


def answers(samples: pd.DataFrame, logits: Scores, model: Decider, scene: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return what `predict` would write of each image, under the index of its first sample.

    `scene` has all the samples of these sites, among which boxes that recur are looked for.
    """
    observed = list(_observations(samples))
    files, rows = {name: file for name, file, _ in observed}, {name: positions for name, _, positions in observed}
    if model.rules.options:  # a box that recurs changes no prediction
        others = () if scene is None else _observations(scene.drop(samples.index, errors="ignore"))
        every = {name: file for name, file, _ in others} | files
        mark_repeats(every[name] for name in sorted(every))

    bursts = defaultdict(list)
    for name, positions in sorted(rows.items()):
        file = files[name]
        file.gets_second_look = file.detected.answer == BLANK and model.rules.second_look is not None
        if file.shown:
            file.logits = logits[positions]
        bursts[file.burst or name].append(file)
    for burst in bursts.values():
        decide(burst, model)
    cells = [_cells(files[name], model) for name in rows]
    columns = ["prediction", "confidence", *DECISION_COLUMNS, "calibrated_confidence"]
    table = pd.DataFrame(cells, samples.index[[positions[0] for positions in rows.values()]], columns)
    # Without thresholds every decision is `review`, which says nothing.
    return table if model.rules.options else table[["prediction", "confidence"]]


def _cells(file: Observation, model: Decider) -> dict[str, object]:
    prediction, confidence = file.verdict.prediction, file.verdict.confidence
    is_classified = len(file.probabilities) > 0
    calibrated = file.probabilities[:, model.classes.index(prediction)].max() if is_classified else confidence
    return decision_cells(file) | {
        "prediction": prediction,
        "confidence": confidence,
        "calibrated_confidence": calibrated,
    }


def _observations(samples: pd.DataFrame) -> Iterator[tuple[tuple[str, str], Observation, list[int]]]:
    """Yield each image's name, what is known of it before it is classified, and the positions of its samples."""
    of_image = defaultdict(list)
    rows = list(samples.reindex(columns=_USED).itertuples(index=False))
    for position in np.argsort(samples["box_number"].to_numpy(), kind="stable").tolist():
        of_image[rows[position].source, rows[position].file].append(position)
    for name, positions in sorted(of_image.items(), key=lambda item: item[1][0]):
        first = rows[positions[0]]
        boxes = tuple(
            Box(tuple(row.box_in_frame), None, _number(row.box_confidence), frame=int(_number(row.box_frame) or 0))
            for row in (rows[position] for position in positions)
            if row.box_in_frame is not None
        )
        doubt = Doubt(first.doubt) if first.doubt else None
        detected = Detected(boxes, first.detector_answer or None, _number(first.detector_confidence), doubt=doubt)
        yield name, Observation(first.file, detected, site=first.site, time=first.time, burst=first.burst), positions


def _number(cell: float | None) -> float | None:
    return None if cell is None or np.isnan(cell) else float(cell)
