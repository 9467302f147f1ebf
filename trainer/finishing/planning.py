"""From the answers so far to a plan: what is decided, what is asked next, and whether the cards are finished."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.schema.labels import BLANK
from trainer.finishing.asking import worth_asking
from trainer.finishing.cards import Answered, Cards, Flags, Rows
from trainer.finishing.checking import Check, check_of
from trainer.finishing.holding import FEWEST_OF_A_CLASS, Aim, Reasons, reasons_for_review, shows_a_second_species
from trainer.finishing.learning import Beliefs, learn
from trainer.inference.deciding import Reason
from trainer.inference.decisions import REVIEW

FEWEST_ANSWERS = 20
"""Before there are this many, the run's model decides alone."""
_FIRST_BOXED, _FIRST_EMPTY = 12, 8
_ASKED_OF_THE_UNDECIDED = 0.5
"""About this share has to be answered before the model can decide the rest."""
_UNLIKELY = np.asarray(Reason.UNLIKELY, dtype=object)


@dataclass(frozen=True)
class Plan:
    """What is to be done with each burst."""

    beliefs: Beliefs
    has_learned: bool
    """Whether it decides by the answers. If not, the decisions are those of the run's model."""
    chosen: Rows
    """The number of the class that each burst is taken for."""
    follows: Flags
    """Which were parted from their burst for no good reason, and go with it again."""
    reasons: Reasons
    """Why each burst needs a person. It is empty for one that is decided."""
    questions: Rows
    """Every burst that needs a person now, with the most valuable first."""
    drawn: Rows
    """Those of the questions that are asked as a random sample."""
    named: Check
    blank: Check
    left: int
    """About how many answers will finish the cards."""

    @property
    def is_finished(self) -> bool:
        return not len(self.questions)


def make_plan(cards: Cards, answered: Answered, aim: Aim) -> Plan:
    """Learn from the answers, and plan the rest."""
    beliefs = learn(cards, answered)
    has_learned = bool(beliefs.answers.sum() >= FEWEST_ANSWERS)
    guesses = np.array(beliefs.classes, dtype=object)[beliefs.best]
    shows_a_second = shows_a_second_species(cards, beliefs)
    reasons = reasons_for_review(cards, answered, beliefs, shows_a_second, aim)
    if not has_learned:
        guesses, reasons = _by_the_model_alone(cards)

    is_settled = (answered.settled != "") & (answered.is_checked | (answered.is_open & (guesses == answered.settled)))
    is_settled &= ~cards.has_a_standing_reason
    guesses = np.where(is_settled, answered.settled, guesses)
    reasons = np.where(is_settled, np.where(guesses == REVIEW, _UNLIKELY, ""), reasons)
    is_right, is_blank = guesses == answered.labels, guesses == BLANK
    has_a_leader = (answered.is_open | (beliefs.truth >= 0))[cards.main]
    follows = cards.is_parted & has_a_leader & ~shows_a_second & has_learned
    answered = answered._replace(is_open=answered.is_open & ~follows)

    named, reasons = _checked(~is_blank, reasons, is_right, cards, answered, beliefs, aim)
    blank, reasons = _checked(is_blank, reasons, is_right, cards, answered, beliefs, aim)
    first, last = _first_at_random(cards, answered), np.concatenate([named.due, blank.due])
    first, last = first[~is_settled[first]], last[~is_settled[last]]
    undecided = worth_asking(cards, beliefs, answered.is_open & (reasons != ""))
    can_wait = _can_wait(undecided, reasons, cards, beliefs)
    questions = pd.unique(np.concatenate([first, undecided[~can_wait], last, undecided[can_wait]]))
    expected = round(_ASKED_OF_THE_UNDECIDED * len(undecided)) + len(last)

    return Plan(
        beliefs=beliefs,
        has_learned=has_learned,
        chosen=np.where(follows, beliefs.answer_or_best[cards.main], beliefs.best),
        follows=follows,
        reasons=np.where(follows, np.where(answered.is_open, reasons, "")[cards.main], reasons),
        questions=questions,
        drawn=np.union1d(first, last),
        named=named,
        blank=blank,
        left=min(max(expected, FEWEST_ANSWERS), len(questions)),
    )


def _checked(
    kind: Flags, reasons: Reasons, is_right: Flags, cards: Cards, answered: Answered, beliefs: Beliefs, aim: Aim
) -> tuple[Check, Reasons]:
    """Return the check of one kind of decision. If it has failed, withdraw what it does not bear out."""
    is_decided = kind & (reasons == "")
    check = check_of(is_decided, is_right, cards.draw, answered, aim.precision)
    if len(check.due) or not check.falls_short_of(aim.precision):
        return check, reasons
    is_withdrawn = is_decided & (beliefs.confidence <= _failing(check, beliefs, aim.precision))
    check = check._replace(decided=int((is_decided & answered.is_open & ~is_withdrawn).sum()), has_failed=True)
    return check, np.where(is_withdrawn & answered.is_open, _UNLIKELY, reasons)


def _can_wait(undecided: Rows, reasons: Reasons, cards: Cards, beliefs: Beliefs) -> Flags:
    """Return which of these questions an earlier one may settle: a part of a burst, or one more of a rare species."""
    best = beliefs.best[undecided]
    ahead = pd.Series(best).groupby(best).cumcount().to_numpy()
    is_one_more = (reasons[undecided] == Reason.RARE) & (
        ahead >= np.maximum(FEWEST_OF_A_CLASS - beliefs.answers[best], 1)
    )
    return np.asarray(is_one_more | cards.is_parted[undecided])


def _by_the_model_alone(cards: Cards) -> tuple[NDArray[np.object_], Reasons]:
    """Return the guesses of the run's model, and its reasons for review."""
    reasons = np.where(cards.is_empty, Reason.MISSED_ANIMAL, Reason.NO_THRESHOLDS).astype(object)
    if not cards.well_known:
        return np.full(len(reasons), REVIEW, dtype=object), reasons
    guesses = np.array(cards.classes, dtype=object)[cards.logits.argmax(axis=1)]
    return guesses, np.where(cards.is_empty, reasons, cards.reasons)


def _failing(check: Check, beliefs: Beliefs, precision: float) -> float:
    """Return the confidence at and under which a failed check does not bear the decisions out."""
    falling = check.sample[np.argsort(-beliefs.confidence[check.sample], kind="stable")]
    errors = np.isin(falling, check.mistakes).cumsum()
    borne_out = np.flatnonzero(errors <= (1 - precision) * np.arange(1, len(falling) + 1) + 1e-9)
    return float(beliefs.confidence[falling[borne_out[-1] + 1]]) if len(borne_out) else 1.0


def _first_at_random(cards: Cards, answered: Answered) -> Rows:
    """Return the start of the random check. Asked early, it also teaches the common species and the odds of a blank."""
    rows = np.flatnonzero((answered.is_open | answered.is_checked) & ~cards.is_parted)
    rows = rows[np.argsort(cards.draw[rows], kind="stable")]
    first = np.concatenate([rows[~cards.is_empty[rows]][:_FIRST_BOXED], rows[cards.is_empty[rows]][:_FIRST_EMPTY]])
    return first[answered.is_open[first]]
