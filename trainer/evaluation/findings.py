"""A contrast on all the test sites, and again on each of two disjoint samples of them."""

from collections.abc import Callable

from trainer.evaluation.bootstrap import Bootstrap, Estimate, Tally, interval
from trainer.schema.results import Finding

_LEAST_SHARE_IN_EACH_SAMPLE = 1 / 3


def repeated(
    bootstrap: Bootstrap, contrast: Callable[..., Estimate | None], *tallies: Tally, most: float = 1
) -> Finding | None:
    """Return a contrast of these tallies, with its `samples`. `holds` is None if the interval includes zero."""
    if (estimate := contrast(*tallies)) is None:
        return None
    whole = interval(estimate, -most, most)
    parts = [contrast(*(tally.at(half) for tally in tallies)) for half in bootstrap.halves]
    samples = [None if part is None else interval(part, -most, most) for part in parts]
    holds = None
    if whole["low"] > 1e-9 or whole["high"] < -1e-9:
        holds = all(part and part["value"] / whole["value"] >= _LEAST_SHARE_IN_EACH_SAMPLE for part in samples)
    return {**whole, "samples": samples, "holds": holds}


def difference(bootstrap: Bootstrap, first: Tally, second: Tally) -> Finding | None:
    """Return one balanced accuracy minus another, over the classes that both have."""
    return repeated(bootstrap, bootstrap.difference, first, second)
