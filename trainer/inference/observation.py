"""All that is known of one image or clip, from its boxes to its decisions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from data_prep.detection.detections import Detected
from data_prep.imaging.identity import Identity
from data_prep.imaging.video import is_video
from data_prep.schema.details import Details
from data_prep.schema.labels import PERSON, is_animal
from data_prep.schema.records import Box, ranked
from trainer.inference.decisions import Decision, Scores
from trainer.inference.features import place_of

_NO_SCORES = np.zeros((0, 0))
_UNREAD = Identity("", "")


class Verdict(NamedTuple):
    """What a model makes of one file, before anyone's answer."""

    decisions: tuple[Decision, ...] = ()
    """One for each box, or one for the whole frame."""
    review_reason: str = ""
    prediction: str = ""
    """The likeliest class before any threshold, or the detector's answer."""
    confidence: float | None = None
    species: tuple[str, ...] = ()
    """The animals that the model holds it to show, whether or not it is sure enough to decide them."""
    doubted: tuple[int, ...] = ()
    """The places of the boxes that a doubt is about, unless it is about the whole burst."""

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        decisions, review_reason, prediction, confidence, *lists = json.loads(text)
        return cls(tuple(map(Decision._make, decisions)), review_reason, prediction, confidence, *map(tuple, lists))


_NO_VERDICT = Verdict()


class Ruling(NamedTuple):
    """What review made of one file, once it had learned from the answers. It takes the place of a verdict."""

    label: str
    confidence: float | None
    review_reason: str
    box: str
    """Where the file's likeliest box was, if it had one."""

    def fits(self, boxes: Sequence[Box]) -> bool:
        """Return whether it was made for these boxes, and not for another detector's."""
        return self.box in (set(map(place_of, boxes)) or {""})


class Reviewed(NamedTuple):
    """A person's last answer about one file, under the run's label rules."""

    labels: tuple[str, ...]
    """Empty if the answer was taken back."""
    number: int = 1
    reviewer: str = ""
    denies_a_person: bool = False
    inferred_from: str = ""
    """The picture that was shown in its place, if no model had yet said whether the two show one species."""
    details: Mapping[str, Details] = {}


@dataclass(slots=True, weakref_slot=True)
class Observation:
    """One file. Its animals are its boxes, likeliest first, or the whole frame; none if the detector answered."""

    file: str
    detected: Detected
    picture: str = ""
    site: str = ""
    time: str = ""
    time_source: str = ""
    """`exif` or `labels`, or for a clip, `metadata` or `file`."""
    burst: str = ""
    """The file that its burst starts with."""
    stated_burst: str | None = None
    """The burst that a labels file puts it in, if one lists its picture."""
    error: str = ""
    identity: Identity = _UNREAD
    copies: tuple[tuple[str, Identity], ...] = ()
    """The other files with its picture."""
    copy_of: str = ""
    """Another file with the same picture, which counts in its place."""
    gets_second_look: bool = False
    """Whether the detector found nothing, and the classifier is shown the frame all the same."""
    repeated_box: str = ""
    """The name of a box of its own that recurs at one place at this camera."""
    repeated: tuple[Box, ...] = ()
    logits: Scores = field(default_factory=lambda: _NO_SCORES)
    """One row for each view that is `shown`. It is NaN until the classifier sees that view, which it may never do."""
    newly_classified: int = 0
    answer: Reviewed | None = None
    ruling: Ruling | None = None
    person_in_burst: bool = False

    probabilities: Scores = field(default_factory=lambda: _NO_SCORES)
    """Calibrated, and of the burst."""
    verdict: Verdict = _NO_VERDICT
    guess: Verdict = _NO_VERDICT
    """The verdict, or the ruling that takes its place."""
    decisions: tuple[Decision, ...] = ()
    """The guess's, or a person's."""
    review_reason: str = ""
    is_reviewed: bool = False
    shows_person: bool = False
    last_answer: int = 0
    """The number of the last answer about its burst."""

    @property
    def boxes(self) -> list[Box]:
        return ranked(self.detected.boxes)

    @property
    def other_boxes(self) -> list[Box]:
        """Those of vehicles, and of people who have not been ruled out."""
        return [box for box in self.detected.others if box.label != PERSON or self.shows_person]

    @property
    def shown(self) -> list[Box | None]:
        """What the classifier may see: each box, or None for the whole frame."""
        if self.detected.answer and not self.gets_second_look:
            return []
        return [*self.boxes] or [None]

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reason)

    @property
    def details(self) -> Mapping[str, Details]:
        """What a person has added to each of its species."""
        return self.answer.details if self.answer and self.is_reviewed else {}

    def of_copies(self) -> list[Self]:
        """Return the same observation for each of its copies."""
        return [replace(self, file=file, identity=identity, copy_of=self.file) for file, identity in self.copies]

    def decided_boxes(self) -> list[tuple[Decision, Box | None]]:
        """Return each decision with its box, or with None if it is about the whole frame."""
        boxes, first = self.boxes, self.decisions[0]
        # Nothing says which box has which of a person's labels.
        is_of_boxes = not self.is_reviewed or (len(self.decisions) == 1 and is_animal(first.name) and not self.details)
        if self.error or not boxes or not is_of_boxes:
            return [(decision, None) for decision in self.decisions]
        decisions = [first] * len(boxes) if self.is_reviewed else self.decisions
        pairs: list[tuple[Decision, Box | None]] = list(zip(decisions, boxes, strict=False))
        if not is_video(self.file):
            return pairs
        names = [decision.name for decision, _ in pairs]
        return [pair for place, pair in enumerate(pairs) if names.index(names[place]) == place]  # one animal, followed
