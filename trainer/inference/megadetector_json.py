"""Observations in MegaDetector's batch format, version 1.4, which Timelapse reads."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.detection.detections import CATEGORIES
from data_prep.imaging.video import is_video
from data_prep.io.storage import atomic
from data_prep.schema.labels import BLANK
from data_prep.schema.records import Box
from trainer.inference.decisions import REVIEW, Decision, Scores
from trainer.inference.observation import Observation
from trainer.inference.predictor import Predictor
from trainer.inference.rows import Write

_CATEGORY_OF = {name: number for number, name in CATEGORIES.items()}
_WHOLE_FRAME = Box((0.0, 0.0, 1.0, 1.0))
_SUGGESTIONS = 3


@contextmanager
def megadetector_writer(
    target: Path, model: Predictor, detector: str | None, answered: Iterable[str] = ()
) -> Iterator[Write]:
    """Yield a function that adds one observation to the file. `answered` are the labels that people have given."""
    names = dict.fromkeys([*model.classes, *(option.name for option in model.rules.options), REVIEW, *answered])
    number_of = {name: str(number) for number, name in enumerate(names, start=1)}

    def classifications(decision: Decision, probabilities: Scores) -> list[list[Any]]:
        """Tools show the first, so that is the decision. The likeliest classes follow, for whoever reviews it."""
        first = 1.0 if decision.confidence is None else decision.confidence
        likeliest = [number for number in (-probabilities).argsort() if number not in model.rules.absent]
        others = [(model.classes[number], float(probabilities[number])) for number in likeliest[:_SUGGESTIONS]]
        ranked = [(decision.name, first), *(other for other in others if other[0] != decision.name)]
        # A suggestion that rounds to 1 must not tie with the decision.
        return [
            [number_of[name], round(min(share, first - 1e-4) if place else share, 4)]
            for place, (name, share) in enumerate(ranked)
        ]

    def entry(observation: Observation) -> dict[str, Any]:
        def detection(box: Box) -> dict[str, Any]:
            return _detection(box) | ({"frame_number": box.frame} if is_video(observation.file) else {})

        if observation.error:
            return {"file": observation.file, "failure": observation.error, "detections": None}
        detections = [detection(box) for box in observation.other_boxes]
        if observation.is_reviewed:
            detections += [
                detection(box or _WHOLE_FRAME) | {"classifications": [[number_of[decision.name], 1.0]]}
                for decision, box in observation.decided_boxes()
                if decision.name != BLANK
            ]
            return {"file": observation.file, "detections": detections, "reviewed": True}
        # A ruling owes nothing to the model's probabilities, and may be about a frame that the model has not seen.
        rows = repeat(np.empty(0)) if observation.ruling else observation.probabilities
        shown = observation.shown or ([None] if observation.ruling else [])
        for decision, box, probabilities in zip(observation.decisions, shown, rows, strict=False):
            if box or decision.name != BLANK:
                detections.append(
                    detection(box or _WHOLE_FRAME) | {"classifications": classifications(decision, probabilities)}
                )
        if not shown and observation.needs_review:
            detections.append(detection(_WHOLE_FRAME) | {"classifications": [[number_of[REVIEW], 1.0]]})
        reason = {"review_reason": observation.review_reason} if observation.needs_review else {}
        return {"file": observation.file, "detections": sorted(detections, key=lambda found: -found["conf"])} | reason

    heading = {
        "info": {
            "format_version": "1.4",
            "detector": detector or "none",
            "classifier": f"fieldtune: {model.name}",
            "classification_completion_time": datetime.now().isoformat(" ", "seconds"),
        },
        "detection_categories": CATEGORIES,
        "classification_categories": {number: name for name, number in number_of.items()},
    }
    with atomic(target) as partial, partial.open("w", encoding="ascii") as file:
        file.write(json.dumps(heading, indent=1).removesuffix("\n}") + ',\n "images": [')
        separator = "\n  "

        def write(observation: Observation) -> None:
            nonlocal separator
            file.write(separator + json.dumps(entry(observation)))
            separator = ",\n  "

        yield write
        file.write("\n ]\n}\n")


def _detection(box: Box) -> dict[str, Any]:
    return {
        "category": _CATEGORY_OF[box.label or "animal"],
        "conf": 1.0 if box.confidence is None else float(box.confidence),
        "bbox": [round(edge, 6) for edge in box.rect],
    }
