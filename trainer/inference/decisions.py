"""A model's rules, which turn probabilities into a class, a taxon that holds the likely classes, or review."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from data_prep.schema.labels import BLANK
from trainer.schema.model import StoredRules

Scores = NDArray[np.floating]
"""Animals by classes."""

LABEL, DETECTOR, REVIEW = "label", "detector", "review"
ROLLED_UP = ("genus", "family", "order")


class Decision(NamedTuple):
    """What is said of one animal."""

    name: str
    level: str
    """`label` for one of the model's classes, a rank that it was rolled up to, `detector` or `review`."""
    confidence: float | None = None


UNDECIDED = Decision(REVIEW, REVIEW)


@dataclass(frozen=True)
class Option:
    """A name that may be given when its classes together are likely enough."""

    name: str
    level: str
    members: tuple[int, ...]
    threshold: float | None = None
    """None if no threshold is known to reach the precision."""


@dataclass(frozen=True)
class SecondLook:
    """How a frame in which the detector found nothing is judged, once the classifier has seen it too."""

    blank_log_odds: float = 0.0
    """The detector's evidence: how many such frames were blank at the training sites, against those that were not."""
    threshold: float | None = None
    """The probability at which such a frame is decided blank. None if none is known to reach the precision."""
    trusts_detector: bool = False
    """Whether the detector's answer is the decision, whatever the classifier says."""

    def logits(self, own: Scores, blank: int | None) -> Scores:
        """Add the detector's evidence to the classifier's logits for such frames."""
        return own + self.blank_log_odds * (np.arange(own.shape[-1]) == blank)


@dataclass(frozen=True)
class Rules:
    """A temperature and the options that may be given.

    The first option that passes its threshold decides. With no options, everything goes to review.
    """

    precision: float | None = None
    temperature: float = 1.0
    options: tuple[Option, ...] = ()
    absent: tuple[int, ...] = ()
    """Classes that the region lacks. They keep their probability, so that a sure one is no proof of another."""
    second_look: SecondLook | None = None
    """Without one, the detector alone answers for a frame in which it found nothing."""
    pools_boxes: bool = False
    """Whether all of a frame's boxes give its `prediction`, or only the first. Each box has its own decision."""
    pools_bursts: bool = False
    """Whether the other frames of its burst help to give a frame's `prediction`."""

    @classmethod
    def from_json(cls, stored: StoredRules | None) -> Self:
        if stored is None:
            return cls()
        options = tuple(
            Option(item["name"], item["level"], tuple(item["members"]), item["threshold"]) for item in stored["options"]
        )
        second_look = SecondLook(**stored["second_look"]) if "second_look" in stored else None
        return cls(
            stored["precision"],
            stored["temperature"],
            options,
            tuple(stored["absent"]),
            second_look,
            stored.get("pools_boxes", False),
            stored.get("pools_bursts", False),
        )

    def to_json(self) -> StoredRules:
        options = [asdict(option) | {"members": list(option.members)} for option in self.options]
        fields = asdict(self) | {"options": options, "absent": list(self.absent)}
        stored = {name: value for name, value in fields.items() if value or name in StoredRules.__required_keys__}
        return cast(StoredRules, stored)

    def unfitted(self) -> Self:
        """Return the rules without their temperature, thresholds and list of species."""
        second_look = self.second_look and SecondLook(self.second_look.blank_log_odds)
        return type(self)(second_look=second_look, pools_boxes=self.pools_boxes, pools_bursts=self.pools_bursts)

    def without(self, absent: tuple[int, ...]) -> Self:
        return replace(self, absent=absent)

    def probabilities(self, logits: Scores) -> Scores:
        return softmax(logits / self.temperature)

    def decide(self, probabilities: Scores) -> list[Decision]:
        members, thresholds = self._usable
        if not len(thresholds):
            return [UNDECIDED] * len(probabilities)
        shares = np.minimum(probabilities @ members, 1.0)
        passes = shares >= thresholds
        return [
            Decision(self.options[first].name, self.options[first].level, float(shares[row, first]))
            if passes[row, first]
            else UNDECIDED
            for row, first in enumerate(passes.argmax(axis=1))
        ]

    @cached_property
    def _usable(self) -> tuple[Scores, Scores]:
        classes = sum(option.level == LABEL for option in self.options)
        members, thresholds = np.zeros((classes, len(self.options))), np.full(len(self.options), np.inf)
        for number, option in enumerate(self.options):
            members[list(option.members), number] = 1
            if option.threshold is not None and not set(option.members) <= set(self.absent):
                thresholds[number] = option.threshold
        return members, thresholds


def blank_among(classes: Sequence[str]) -> int | None:
    """Return the number of the blank class, if there is one."""
    return classes.index(BLANK) if BLANK in classes else None


def softmax(logits: Scores) -> Scores:
    """Return each row's probabilities."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=float)
    return powers / powers.sum(axis=1, keepdims=True)


def log_softmax(logits: Scores) -> Scores:
    """Return the logarithms of each row's probabilities."""
    shifted = np.subtract(logits, logits.max(axis=1, keepdims=True), dtype=float)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
