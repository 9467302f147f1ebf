"""The survey's two claims: that corrected totals hold the truth, and that a large season is summarised quickly.

python -m benchmarks.survey [--rows N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import cost_of
from trainer.survey.audit import estimate_rest

_VISITS, _SURVEYS = 5000, 2000
_CASES = [(share, recall, size) for share in (0.3, 0.1, 0.03) for recall in (0.9, 0.7) for size in (200, 500)]
"""A species' share of the visits, the model's recall and precision for it, and the visits that are audited."""


def coverage(share: float, recall: float, size: int, surveys: int = _SURVEYS) -> tuple[float, float]:
    """Return how often the interval holds the truth, and how many checks an audit alone needs for each of ours."""
    rng, held, errors = np.random.default_rng(0), [], []
    for _ in range(surveys):
        # A long visit may hold two events.
        true = (rng.random(_VISITS) < share) * (1 + (rng.random(_VISITS) < 0.05))
        invented = (true == 0) & (rng.random(_VISITS) < share * (1 - recall) / (1 - share))
        guessed = rng.binomial(true, recall) + invented
        ours = estimate_rest(guessed[size:], guessed[:size], true[:size])
        held.append(ours.low <= true[size:].sum() <= ours.high)
        errors.append((ours.value - true[size:].sum(), _VISITS * true[:size].mean() - true.sum()))
    own, alone = np.square(errors).mean(axis=0)
    # The variance of a mean of n out of N goes as 1/n - 1/N.
    return float(np.mean(held)), float(1 / (own / alone * (1 / size - 1 / _VISITS) + 1 / _VISITS) / size)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    print("| share of visits | recall | audited | held the truth | checks of an audit alone, for each |")
    for case in _CASES:
        held, checks = coverage(*case)
        print(f"| {case[0]:.0%} | {case[1]:.0%} | {case[2]} | {100 * held:.1f} | {checks:.1f} |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        _write_season(answers := Path(scratch, "answers.csv"), options.rows)
        cost = cost_of(
            [sys.executable, "-m", "fieldtune", "summarise", answers, "--out", Path(scratch, "out")], Path(scratch)
        )
        print(f"{options.rows:,} rows: {cost}")
    return 0


def _write_season(target: Path, rows: int) -> None:
    """Bursts of four frames at 200 sites over half a year, of which half are blank, with `predict`'s columns."""
    from trainer.inference.rows import COLUMNS

    rng, bursts = np.random.default_rng(0), rows // 4
    names = ["blank", "review", *(f"species {number}" for number in range(40))]
    label = np.repeat(rng.choice(names, bursts, p=[0.5, 0.1, *[0.01] * 40]), 4)
    site = pd.Series(np.repeat(rng.integers(200, size=bursts), 4)).map("camera {}".format)
    seconds = np.repeat(rng.integers(180 * 86400, size=bursts), 4) + np.arange(4 * bursts) % 4
    file = site + "/DCIM/100RECNX/IMG_" + site.index.astype("str") + ".JPG"
    table = pd.DataFrame(
        {"file": file, "site": site, "burst": file, "time": np.datetime64("2024-04-01T00:00:01") + seconds}
    )
    table = table.assign(
        decision=label, all_decisions=label, prediction=label, confidence=0.912345, decision_confidence=0.987654
    )
    table = table.assign(box_coordinates="0.1234 0.2345 0.3456 0.4567 0.912", decision_level="label", reviewed=False)
    table.reindex(columns=COLUMNS).to_csv(target, index=False)


if __name__ == "__main__":
    sys.exit(main())
