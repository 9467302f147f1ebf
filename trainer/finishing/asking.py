"""Puts the undecided bursts in the order in which their answers would teach most."""

import numpy as np

from trainer.finishing.cards import Cards, Flags, Rows
from trainer.finishing.learning import Beliefs

_CHOSEN, _MOST_CANDIDATES = 48, 600
_REACH = 0.5
"""How far one answer's worth extends, as a cosine distance."""


def worth_asking(cards: Cards, beliefs: Beliefs, is_undecided: Flags) -> Rows:
    """Return the undecided bursts in order.

    Each of the first is the one that comes closest to the most doubt that no answer is close to yet. So typical bursts
    come before odd ones, and no two questions are alike. The others follow with the least sure first.
    """
    rows = np.flatnonzero(is_undecided)
    doubt = 1 - beliefs.confidence
    candidates = rows[np.argsort(cards.draw[rows], kind="stable")[:_MOST_CANDIDATES]]
    closeness = np.exp((cards.looks[candidates] @ cards.looks[candidates].T - 1) / _REACH)
    reached = np.exp((beliefs.familiarity[candidates] - 1) / _REACH).astype(closeness.dtype)
    weights, chosen = doubt[candidates].astype(closeness.dtype), list[int]()
    for _ in range(min(_CHOSEN, len(candidates))):
        gains = (closeness - reached).clip(0) @ weights
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        reached = np.maximum(reached, closeness[chosen[-1]])
    others = np.setdiff1d(rows, candidates[chosen])
    return np.concatenate([candidates[chosen], others[np.argsort(-doubt[others], kind="stable")]])
