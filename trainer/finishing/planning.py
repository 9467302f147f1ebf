"""From the answers so far to a plan: what is decided, what is asked next, and whether the cards are finished."""

from dataclasses import dataclass

import numpy as np

from trainer.finishing.asking import worth_asking
from trainer.finishing.cards import Answered, Cards, Flags, Rows
from trainer.finishing.checking import Check, check_of
from trainer.finishing.holding import Aim, Reasons, reasons_for_review
from trainer.finishing.learning import Beliefs, learn
from trainer.inference.deciding import Reason

FEWEST_ANSWERS = 20
"""Before there are this many, the run's model decides alone."""
_FIRST_EMPTY_ONES = 5
_ASKED_OF_THE_UNDECIDED = 0.5
"""About this share has to be answered before the model can decide the rest."""


@dataclass(frozen=True)
class Plan:
    """What is to be done with each burst."""

    beliefs: Beliefs
    has_learned: bool
    """Whether it decides by the answers. If not, the decisions are those of the run's model."""
    reasons: Reasons
    """Why each burst needs a person. It is empty for one that is decided."""
    questions: Rows
    """Every burst that needs a person now, with the most valuable first."""
    drawn: Rows
    """Those of the questions that are asked as a random sample."""
    boxed: Check
    empty: Check
    left: int
    """About how many answers will finish the cards."""

    @property
    def is_finished(self) -> bool:
        return not len(self.questions)


def make_plan(cards: Cards, answered: Answered, aim: Aim) -> Plan:
    """Learn from the answers, and plan the rest."""
    beliefs = learn(cards, answered)
    reasons = reasons_for_review(cards, answered, beliefs, aim)
    is_right = beliefs.best == beliefs.truth
    has_learned = bool((beliefs.truth >= 0).sum() >= FEWEST_ANSWERS)
    if not has_learned:
        reasons, is_right = _by_the_model_alone(cards, answered)
    checks = []
    for kind in (~cards.is_empty, cards.is_empty):
        check = check_of(kind & (reasons == ""), is_right, cards.draw, answered, aim.precision)
        if not len(check.due) and check.falls_short_of(aim.precision):
            is_too_unsure = kind & (reasons == "") & (beliefs.confidence <= _failing(check, beliefs, aim.precision))
            reasons = np.where(is_too_unsure, np.asarray(Reason.UNLIKELY, dtype=object), reasons)
            check = check._replace(decided=int((kind & answered.is_open & (reasons == "")).sum()))
        checks.append(check)
    is_undecided = answered.is_open & (reasons != "")
    first = _first_empty_ones(cards, answered)
    last = np.concatenate([check.due for check in checks])
    chosen = worth_asking(cards, beliefs, is_undecided)
    ordered = np.concatenate([first, chosen, last])
    questions = ordered[np.sort(np.unique(ordered, return_index=True)[1])]
    left = round(_ASKED_OF_THE_UNDECIDED * len(chosen)) + len(last)
    left = int(np.clip(left, min(len(questions), FEWEST_ANSWERS), len(questions)))
    return Plan(beliefs, has_learned, reasons, questions, np.union1d(first, last), checks[0], checks[1], left)


def _by_the_model_alone(cards: Cards, answered: Answered) -> tuple[Reasons, Flags]:
    """Return the reasons that the run's model gave, and which answers it would have got right."""
    reasons = np.where(cards.is_empty, Reason.MISSED_ANIMAL, Reason.NO_THRESHOLDS).astype(object)
    if not cards.well_known:
        return reasons, np.zeros(len(reasons), dtype=bool)
    guesses = np.array(cards.classes, dtype=object)[cards.logits.argmax(axis=1)]
    return np.where(cards.is_empty, reasons, cards.reasons), guesses == answered.labels


def _failing(check: Check, beliefs: Beliefs, precision: float) -> float:
    """Return the confidence at and under which a failed check does not bear the decisions out."""
    falling = check.sample[np.argsort(-beliefs.confidence[check.sample], kind="stable")]
    errors = np.isin(falling, check.mistakes).cumsum()
    borne_out = np.flatnonzero(errors <= (1 - precision) * np.arange(1, len(falling) + 1) + 1e-9)
    return float(beliefs.confidence[falling[borne_out[-1] + 1]]) if len(borne_out) else 1.0


def _first_empty_ones(cards: Cards, answered: Answered) -> Rows:
    """Return a few empty bursts at random. They show early on whether the detector misses much on these cards."""
    rows = np.flatnonzero(cards.is_empty & (answered.is_open | answered.is_checked))
    rows = rows[np.argsort(cards.draw[rows], kind="stable")][:_FIRST_EMPTY_ONES]
    return rows[answered.is_open[rows]]
