"""Puts a page's bursts in an order that is quick to answer."""

from collections.abc import Sequence

from trainer.finishing.cards import Values


def by_likeness(suggestions: Sequence[str], looks: Sequence[Values | None]) -> list[int]:
    """Return an order that keeps each suggestion's samples together, and puts each beside one that looks like it."""
    left, order = sorted(range(len(suggestions)), key=lambda place: -suggestions.count(suggestions[place])), list[int]()

    def likeness(place: int) -> tuple[bool, float]:
        own, last = looks[place], looks[order[-1]]
        return suggestions[place] == suggestions[order[-1]], 0.0 if own is None or last is None else float(own @ last)

    while left:
        order.append(max(left, key=likeness) if order else left[0])
        left.remove(order[-1])
    return order
