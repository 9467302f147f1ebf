"""What is known of some bursts before anyone answers, and what has been answered."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.inference.deciding import is_standing

Values = NDArray[np.floating]
Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Cards:
    """A row for each burst of the cards, and for each answered burst of other cards."""

    looks: Values
    """Short feature vectors of unit length. Bursts that look alike are close."""
    classes: Sequence[str]
    logits: Values
    """Those of a model that has learned none of the answers, for its `classes`."""
    sites: Rows
    minutes: Values
    """The time by the camera's clock, or NaN."""
    is_empty: Flags
    """Whether the detector found nothing in the burst."""
    motion: Values
    """The strength of an empty burst's strongest movement. It is NaN for a single frame."""
    draw: Rows
    """The burst's place in a random order, which depends on nothing that a model says."""
    main: Rows
    """Where frames were parted from their burst as another species, the row of its largest part. Otherwise its own."""
    reasons: NDArray[np.object_]
    """Why the run's model left it for review, if it did."""
    species: Sequence[tuple[str, ...]]
    """Those that the run's model sees in it."""
    well_known: Collection[str] = ()
    """The classes that the model learned from enough labels to have a threshold."""

    @cached_property
    def has_a_standing_reason(self) -> Flags:
        """Which need a person because of their files or boxes, whatever is learned."""
        return np.array([is_standing(reason) for reason in self.reasons], dtype=bool)

    @property
    def is_parted(self) -> Flags:
        return np.asarray(self.main != np.arange(len(self.main)))


class Answered(NamedTuple):
    """What people have said of each burst."""

    labels: NDArray[np.object_]
    """Empty where there is nothing to learn from."""
    is_open: Flags
    """Whether it is a burst of these cards, and has no answer."""
    is_checked: Flags
    """Whether it is a burst of these cards that was named in the random check. With two names, it has no label."""
    settled: NDArray[np.object_] | str = ""
    """What the model would decide, or `review`, when its cards were finished.

    The random check is held to that, and an open burst keeps it for as long as the model agrees.
    """
