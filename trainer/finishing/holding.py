"""Says which bursts a person must see, and why. The others are the model's to decide."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from data_prep.schema.labels import BLANK, PERSON
from trainer.evaluation.thresholds import raised_for_its_errors
from trainer.finishing.cards import Answered, Cards, Flags, Values
from trainer.finishing.learning import Beliefs
from trainer.inference.deciding import Reason
from trainer.inference.pooling import SURE

Reasons = NDArray[np.object_]

_SHARE_OF_ERRORS = 0.7
"""Of those that the precision allows. The rest is room for luck, and for probabilities that are too sure."""
_LEAST_CONFIDENCE = 0.7
FEWEST_OF_A_CLASS = 3
_HINT_OF_A_SPECIES = 0.15
_UNFAMILIAR_SHARE = 0.05
_LONE_DOUBT = 2
"""The doubt about a species' only record at a site counts this many times."""


class Aim(NamedTuple):
    """What is asked of the decisions."""

    precision: float
    absent: Collection[str] = ()
    """The classes that the region lacks."""


def reasons_for_review(cards: Cards, answered: Answered, beliefs: Beliefs, shows_a_second: Flags, aim: Aim) -> Reasons:
    """Return why each burst needs a person, or nothing. For an answered one, that is what it would be without."""
    names = np.array(beliefs.classes, dtype=object)
    best = names[beliefs.best]
    holds = [
        (cards.has_a_standing_reason, cards.reasons),
        (best == PERSON, Reason.LIKE_A_PERSON),
        (np.isin(names, list(aim.absent))[beliefs.best], Reason.NOT_LISTED),
        (_may_be_rare(cards, beliefs), Reason.RARE),
        (shows_a_second, Reason.SECOND_SPECIES),
        (_is_unfamiliar(cards, beliefs), Reason.UNFAMILIAR),
    ]
    is_free = ~np.logical_or.reduce([rows for rows, _ in holds])
    thresholds = _thresholds(answered, beliefs, is_free, aim.precision)
    is_unsure = beliefs.confidence < thresholds
    is_lone = _is_only_record(cards, beliefs, is_free & ~is_unsure) & ~beliefs.is_blank
    holds += [
        (is_unsure & cards.is_empty, Reason.MISSED_ANIMAL),
        (is_unsure, Reason.UNLIKELY),
        (is_lone & (1 - _LONE_DOUBT * (1 - beliefs.confidence) < thresholds), Reason.ONLY_RECORD),
    ]
    reasons = np.full(len(best), "", dtype=object)
    for rows, reason in reversed(holds):
        reasons = np.where(rows, np.asarray(reason, dtype=object), reasons)
    return reasons


def shows_a_second_species(cards: Cards, beliefs: Beliefs) -> Flags:
    """Return where the run's model sees another species than the burst's, and the answers make that credible.

    A model made from names alone is often sure that a tail or a blur is some species that these cards hardly have.
    """
    names, is_common = np.array(beliefs.classes), ~_is_rare(cards, beliefs)
    of_its_burst = beliefs.answer_or_best[cards.main]
    shows = np.zeros(len(cards.main), dtype=bool)
    for row in np.flatnonzero(cards.is_parted | [len(seen) > 1 for seen in cards.species]).tolist():
        is_seen = np.isin(names, cards.species[row]) & (is_common | (beliefs.probabilities[row] >= _HINT_OF_A_SPECIES))
        is_seen |= (beliefs.probabilities[row] >= SURE) & (names != BLANK)
        is_seen[of_its_burst[row]] = False
        shows[row] = is_seen.any()
    return shows


def _is_rare(cards: Cards, beliefs: Beliefs) -> Flags:
    return (beliefs.answers < FEWEST_OF_A_CLASS) & ~np.isin(beliefs.classes, list(cards.well_known))


def _may_be_rare(cards: Cards, beliefs: Beliefs) -> Flags:
    is_rare = _is_rare(cards, beliefs)
    is_rare_species = is_rare & (np.array(beliefs.classes) != BLANK)
    hint = beliefs.probabilities[:, is_rare_species].max(axis=1, initial=0)
    return np.asarray(is_rare[beliefs.best] | (hint >= _HINT_OF_A_SPECIES))


def _is_unfamiliar(cards: Cards, beliefs: Beliefs) -> Flags:
    """Return which are further from every answer than nearly all the answers that the model would have got right."""
    is_right = beliefs.best == beliefs.truth
    least = np.quantile(beliefs.familiarity[is_right], _UNFAMILIAR_SHARE) if is_right.any() else 1
    # Empty scenes differ without end, and say nothing of a new species.
    return np.asarray((beliefs.familiarity < least) & ~(cards.is_empty & beliefs.is_blank))


def _thresholds(answered: Answered, beliefs: Beliefs, is_free: Flags, precision: float) -> Values:
    """Return each burst's threshold. Blanks have their own, so that many easy ones pay for no animal's error."""
    thresholds, best, confidence = np.ones(len(is_free)), beliefs.best, beliefs.confidence
    for rows in (beliefs.is_blank, ~beliefs.is_blank):
        thresholds[rows] = _shared_threshold(confidence[rows & is_free & answered.is_open], precision)
    is_evidence = is_free & (beliefs.truth >= 0) & (confidence >= thresholds)
    for number in np.unique(best[is_evidence]):
        rows = is_evidence & (best == number)
        expected = np.maximum(1 - confidence[rows], 1 - precision)
        raised = raised_for_its_errors(confidence[rows], beliefs.truth[rows] == number, expected)
        thresholds[best == number] = thresholds[best == number].clip(raised)
    return thresholds


def _shared_threshold(confidence: Values, precision: float) -> float:
    """Return the lowest threshold above which the open bursts can be expected to hold few enough errors."""
    falling = np.sort(confidence[confidence >= _LEAST_CONFIDENCE])[::-1]
    errors = (1 - falling).cumsum() / np.arange(1, len(falling) + 1)
    refused = falling[errors > _SHARE_OF_ERRORS * (1 - precision)]
    return float(np.nextafter(refused[0], 2)) if len(refused) else _LEAST_CONFIDENCE


def _is_only_record(cards: Cards, beliefs: Beliefs, is_sure: Flags) -> Flags:
    record = np.where(beliefs.truth >= 0, beliefs.truth, np.where(is_sure, beliefs.best, -1))
    counts = np.zeros((cards.sites.max() + 1, len(beliefs.classes)), dtype=int)
    np.add.at(counts, (cards.sites[record >= 0], record[record >= 0]), 1)
    return np.asarray(counts[cards.sites, beliefs.best] == (record == beliefs.best))
