"""All that `predict` knows of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from data_prep.detection.detections import Detected
from data_prep.imaging.video import is_video
from data_prep.schema.labels import BLANK, PERSON, is_animal
from data_prep.schema.records import Box, ranked
from trainer.inference.decisions import LABEL, REVIEW, Decision, Scores


@dataclass
class Observation:
    """One image. Its animals are its boxes, likeliest first, or the whole frame; none if the detector answered."""

    file: str
    detected: Detected
    gets_second_look: bool = False
    """Whether the detector found nothing, and the classifier is shown the frame all the same."""
    time: str = ""
    error: str = ""
    logits: Scores = field(default_factory=lambda: np.zeros((0, 0)))
    burst: str = ""
    """The file that its burst starts with."""
    probabilities: Scores = field(default_factory=lambda: np.zeros((0, 0)))
    """Calibrated, and of the burst."""
    decisions: list[Decision] = field(default_factory=list)
    prediction: tuple[str, float] | None = None
    """The frame's top class and its uncalibrated probability, if the classifier saw it."""
    review_reason: str = ""
    site: str = ""
    time_source: str = ""
    """`exif`, or for a clip, `metadata` or `file`."""
    repeated_box: str = ""
    """The name of a box of its own that recurs at one place at this camera."""
    repeated: tuple[Box, ...] = ()
    is_reviewed: bool = False
    """Whether its decisions are a person's."""

    @property
    def boxes(self) -> list[Box]:
        return ranked(self.detected.boxes)

    @property
    def shown(self) -> list[Box | None]:
        """What the classifier sees: each box, or None for the whole frame."""
        if self.detected.answer and not self.gets_second_look:
            return []
        return [*self.boxes] or [None]

    @property
    def needs_review(self) -> bool:
        return any(decision.level == REVIEW for decision in self.decisions)

    @property
    def is_accepted_as_empty(self) -> bool:
        """Whether the detector found nothing in it, and it is decided blank without a person's check."""
        return self.detected.answer == BLANK and not (self.is_reviewed or self.needs_review)

    def take_answer(self, labels: Sequence[str]) -> None:
        """Replace the decisions with a person's labels. Nothing says which box has which of several."""
        is_of_boxes = len(labels) == 1 and is_animal(labels[0]) and bool(self.boxes)
        self.decisions = [Decision(label, LABEL, 1.0) for label in labels] * (len(self.boxes) if is_of_boxes else 1)
        self.is_reviewed, self.review_reason = True, ""
        if PERSON in labels:
            self.detected = replace(self.detected, shows_person=True)

    def decided_boxes(self) -> list[tuple[Decision, Box | None]]:
        """Return each decision with its box, or with None if it is about the whole frame."""
        names = {decision.name for decision in self.decisions}
        if not self.boxes or self.error or (self.is_reviewed and (len(names) > 1 or not is_animal(*names))):
            return [(decision, None) for decision in self.decisions]
        pairs: list[tuple[Decision, Box | None]] = list(zip(self.decisions, self.boxes, strict=False))
        if is_video(self.file):  # its boxes follow one animal through its frames
            return [
                pair for place, pair in enumerate(pairs) if pair[0].name not in [own.name for own, _ in pairs[:place]]
            ]
        return pairs
