"""How often the 95% intervals hold the truth, in seeded surveys where the truth is known.

    python -m benchmarks.coverage

Sites differ in effort, in how hard they are, and in how hard each species is there. Classes have a long tail, and the
rarer ones live at few sites. The truth is each class's recall over 20,000 such sites, averaged over the gap classes.
"""

import argparse
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from trainer.evaluation.scored_set import ScoredSet
from trainer.evaluation.scores import accuracies, changes, intervals
from trainer.schema.results import Figures, Interval

FIGURES = ("field", "gap", "field_gain", "closure")


@dataclass(frozen=True)
class Region:
    classes: int = 12
    site_effect: float = 0.7
    """The deviation, in logits, of a site's effect, and of its effect on one species."""
    patchiness: float = 0.7
    """The deviation of the log of a site's effort, and of a species' abundance there."""
    burst: int = 1
    """The mean number of frames in a burst, which are all right or all wrong together."""

    def sites(self, count: int, rng: np.random.Generator) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Expected bursts, sites by classes; and the chance of a right answer, baseline and tuned by those."""
        shape, rank = (count, self.classes), np.arange(self.classes)
        is_present = rng.random(shape) < np.linspace(0.9, 0.15, self.classes)
        abundance = rng.lognormal(0, self.patchiness, (count, 1)) * rng.lognormal(0, self.patchiness, shape)
        ease = (
            rng.normal(0, self.site_effect, (count, 1)) + rng.normal(0, self.site_effect, shape) - rank / self.classes
        )
        chances = expit([ease + 0.7, ease + 1.6 + rng.normal(0, self.site_effect / 2, shape)])
        return is_present * abundance * 40 / (1 + rank) ** 0.8 / self.burst**0.5, chances


REGIONS = {
    "usual": Region(),
    "few classes": Region(5),
    "unlike sites": Region(20, 1.2, 1.0),
    "long bursts": Region(burst=10),
}
_CLEAN_RECALL, _PHOTOS = 0.92, 25


def survey(region: Region, sites: int, rng: np.random.Generator) -> list[pd.DataFrame]:
    """The baseline's table and the tuned model's. They tend to fail on the same frames."""
    rates, chances = region.sites(sites, rng)
    site, label = np.divmod(np.repeat(np.arange(rates.size), rng.poisson(rates).ravel()), region.classes)
    photos = np.repeat(np.arange(region.classes), _PHOTOS)
    labels = np.concatenate([label, photos]).astype(str)
    table = pd.DataFrame(
        {
            "file": np.arange(len(labels)).astype(str),
            "domain": ["field"] * len(label) + ["clean"] * len(photos),
            "site": [*site.astype(str), *[""] * len(photos)],
            "label": labels,
        }
    )
    shared = rng.random(len(labels))
    frames = np.concatenate([rng.geometric(1 / region.burst, len(label)), np.ones(len(photos), int)])
    tables = []
    for chance in chances:
        luck = np.where(rng.random(len(labels)) < 0.7, shared, rng.random(len(labels)))
        right = luck < np.concatenate([chance[site, label], np.full(len(photos), _CLEAN_RECALL)])
        bursts = table.assign(prediction=np.where(right, labels, "other"), sequence=table["file"])
        rows = bursts.loc[bursts.index.repeat(frames)].reset_index(drop=True)
        tables.append(rows.assign(file=rows.index.astype(str)))
    return tables


def scored(test: ScoredSet) -> tuple[Figures, dict[str, Interval]]:
    """The tuned model's figures and its recalls, as `score` states them. Its events would take most of the time."""
    before, after = (accuracies(test, test.answers[name]) for name in ("baseline", "tuned"))
    recalls = test.bootstrap.each(test.rows["field"], test.answers["tuned"]["is_right"], test.gap_classes)
    return intervals(after | changes(before, after)), recalls


def coverage(region: Region, surveys: int, sites: int = 20, seed: int = 0) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    rates, chances = region.sites(20_000, rng)
    recalls = (rates * chances).sum(axis=1) / rates.sum(axis=0)
    covered = defaultdict(list)
    for _ in range(surveys):
        baseline, tuned = survey(region, sites, rng)
        test = ScoredSet({"tuned": tuned, "baseline": baseline})
        if not test.gap_classes:
            continue
        before, after = recalls[:, list(map(int, test.gap_classes))].mean(axis=1)
        truths = after, _CLEAN_RECALL - after, after - before, (after - before) / (_CLEAN_RECALL - before)
        figures, of_each_class = scored(test)
        for name, truth in zip(FIGURES, truths, strict=True):
            if found := figures[name]:
                covered[name].append(found["low"] <= truth <= found["high"])
        for label, found in of_each_class.items():
            covered["one class"].append(found["low"] <= recalls[1, int(label)] <= found["high"])
    return {name: float(np.mean(hits)) for name, hits in covered.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--surveys", type=int, default=500)
    parser.add_argument("--sites", type=int, nargs="+", default=[20, 8])
    parser.add_argument("--seed", type=int, default=0)
    options, missed = parser.parse_args(), False
    for sites, (name, region) in product(options.sites, REGIONS.items()):
        shares = coverage(region, options.surveys, sites, options.seed)
        said = "  ".join(f"{figure} {share:.1%}" for figure, share in shares.items())
        print(f"{sites:>3} sites, {name:<14}{said}", flush=True)
        missed |= not all(share >= 0.9 for share in shares.values())
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
