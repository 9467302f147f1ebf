"""Divide a corpus into train, val and test.

Frames of one camera share a background, so a model tested on a site it was trained on looks far better than it
will in use. Field frames are therefore divided by site, and clean photos by observation.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.io.storage import fingerprint
from data_prep.io.tables import read_table
from data_prep.schema.records import REVIEWED, Record

SPLITS = ("train", "val", "test")
_COST_OF_ABSENCE = np.array([100.0, 1.0, 10.0])
"""A class matters most in train, then in test. Each cost outweighs any imbalance in the shares."""
_SEARCH_BUDGET = 2000
_PASSES = 4


@dataclass(frozen=True)
class SplitPlan:
    """The recipe's `data.split`, with the sites that an earlier split has placed."""

    seed: int = 0
    val: float = 0.15
    test: float = 0.25
    by: Literal["site", "random"] = "site"
    val_sites: Sequence[str] = ()
    test_sites: Sequence[str] = ()
    earlier: Mapping[str, str] = field(default_factory=dict)
    """Sites that an earlier split placed. They do not move."""
    ties: Mapping[str, str] = field(default_factory=dict)
    """Sites that go wherever another goes."""
    folds: int | None = None
    fold: int | None = None
    """With `folds`, the one that is tested, counting from 1. It takes the place of `test`."""

    @property
    def shares(self) -> NDArray[np.float64]:
        test = 1 / self.folds if self.folds else self.test
        return np.array([1 - self.val - test, self.val, test])


@dataclass(frozen=True)
class Split:
    """The split of each record and of each site."""

    of_record: list[str]
    of_site: dict[str, str]
    """Empty for a random split."""
    uncovered: dict[str, list[str]]
    """For each split, the field classes that it has no image of."""


@dataclass(frozen=True)
class _Parts:
    """What sites are dealt into: splits, or folds."""

    shares: NDArray[np.float64]
    cost_of_absence: NDArray[np.float64]
    is_open: NDArray[np.bool_]


def split_records(records: Sequence[Record], plan: SplitPlan) -> Split:
    """Assign each record to train, val or test. Sites stay whole, or in a random split, bursts do.

    Answers from review move nothing. A frame that only they bring goes with its site, or else to train.
    """
    frames = [
        record if record.listed_labels is None else record._replace(labels=record.listed_labels)
        for record in records
        if record.domain == "field" and record.source != REVIEWED
    ]
    photos = [record for record in records if record.domain == "clean"]
    of_site: dict[str, str] = {}
    if plan.by == "site":
        of_site = _split_sites(frames, plan)
        of_name = {frame.name: of_site[str(frame.site)] for frame in frames}
    else:
        bursts = [
            f"{frame.source}/{frame.site}/{frame.sequence or frame.observation or frame.file}" for frame in frames
        ]
        of_name = _split_groups(frames, bursts, plan)
    of_photos = replace(plan, test=plan.test or SplitPlan.test)  # the gap needs some, even if no site is tested
    of_name |= _split_groups(photos, [photo.observation or photo.name for photo in photos], of_photos)
    added = [record for record in records if record.source == REVIEWED]
    of_name |= {record.name: of_site.get(str(record.site), "train") for record in added}
    if "test" in of_site.values() and (unplaced := sorted({str(record.site) for record in added} - of_site.keys())):
        caveat(
            f"Reviewed frames from {name_some(unplaced)} are learned as those of new sites. If one is a test site "
            "under another name, that flatters the scores."
        )

    present: dict[str, set[str]] = {name: set() for name in SPLITS}
    for frame in frames:
        if len(frame.labels) == 1:
            present[of_name[frame.name]].add(frame.labels[0])
    classes = set().union(*present.values())
    used = {of_name[frame.name] for frame in frames} | set(compress(SPLITS, plan.shares))
    uncovered = {name: sorted(classes - present[name]) if name in used else [] for name in SPLITS}
    return Split([of_name[record.name] for record in records], of_site, uncovered)


def read_split(path: Path) -> dict[str, str]:
    """Return each site's split from a split.csv."""
    of_site: dict[str, str] = {}
    for line, row in read_table(path, ["site", "split"]).iterrows():
        name = row["split"].lower()
        if name not in SPLITS:
            raise UserError(f"{path}, line {line}: '{row['split']}' is not a split. Use train, val or test.")
        if of_site.setdefault(row["site"], name) != name:
            raise UserError(f"{path}, line {line}: site '{row['site']}' is in two splits. Keep one row.")
    return of_site


def _split_sites(frames: Sequence[Record], plan: SplitPlan) -> dict[str, str]:
    if siteless := [frame.file for frame in frames if frame.site is None]:
        raise UserError(
            f"{len(siteless)} of {len(frames)} field images have no site ({name_some(siteless, 2)}), so accuracy at "
            "unseen sites cannot be measured. Give each image a `location` in its COCO file, name a table's site "
            "column in the source's `columns`, take the site from the path with its `site_pattern` (such as "
            "'*/{site}/*'), or accept an optimistic score with --set data.split.by=random."
        )
    tied_to = {site: plan.ties.get(site, site) for site in sorted({str(frame.site) for frame in frames})}
    sites = sorted(set(tied_to.values()))
    official = set() if plan.folds else {(str(frame.site), frame.split) for frame in frames if frame.split}
    fixed = _fixed_sites(list(tied_to), sorted(official), plan)
    counts = _count_by_site(frames, sites, tied_to)
    rng = np.random.default_rng(plan.seed)
    if plan.folds:
        if plan.folds > len(sites):
            raise UserError(
                f"data.split.folds is {plan.folds}, but only {len(sites)} site(s) have usable images, and each fold "
                "needs a site of its own. Ask for fewer folds, or add sites."
            )
        equal = np.ones(plan.folds)
        fold_of_site = _best_deal(counts, np.full(len(sites), -1), _Parts(equal / plan.folds, equal, equal > 0), rng)
        fixed = {site: "test" for site, fold in zip(sites, fold_of_site, strict=True) if fold + 1 == plan.fold}
    # A split whose sites were named takes no others.
    named = {name for _, name in official}
    is_open = np.array([True, not (plan.val_sites or "val" in named), not (plan.test_sites or "test" in named)])
    is_open[2] &= not plan.folds
    is_open &= plan.shares > 0
    start = np.array([SPLITS.index(fixed[site]) if site in fixed else -1 for site in sites])
    best = _best_deal(counts, start, _Parts(plan.shares, _COST_OF_ABSENCE, is_open), rng)
    if empty := [name for number, name in enumerate(SPLITS) if plan.shares[number] and number not in best]:
        raise UserError(
            f"With {len(sites)} site(s) and this data.split, none is left for {' or '.join(empty)}: each split needs a "
            "site of its own. Add sites, name fewer of them, or accept an optimistic score with "
            "--set data.split.by=random."
        )
    dealt = dict(zip(sites, best, strict=True))
    return dict(sorted((dict(plan.earlier) | {site: SPLITS[dealt[tied_to[site]]] for site in tied_to}).items()))


def _fixed_sites(sites: Sequence[str], official: Sequence[tuple[str, str]], plan: SplitPlan) -> dict[str, str]:
    placed = [*plan.earlier.items(), *official]
    for name, named in (("val", plan.val_sites), ("test", plan.test_sites)):
        if unknown := sorted(set(named) - {*sites, *plan.ties.values()}):
            raise UserError(
                f"data.split.{name}_sites names {name_some(unknown)}, but the sites with images are "
                f"{name_some(sites, 20)}. Correct the names, and quote those with leading zeros."
            )
        placed += [(site, name) for site in named]
    fixed: dict[str, str] = {}
    for site, name in placed:
        if (first := fixed.setdefault(plan.ties.get(site, site), name)) != name:
            raise UserError(
                f"The site '{site}' is put in both {first} and {name}, by data.split, an earlier split or a source's "
                "own. Keep it in one. If two corpora use that id for different places, give each its own `corpus`."
            )
    return fixed


def _count_by_site(frames: Sequence[Record], sites: Sequence[str], tied_to: Mapping[str, str]) -> NDArray[np.float64]:
    """Sites by classes, and a last column for all frames."""
    seen = Counter((tied_to[str(frame.site)], frame.labels[0]) for frame in frames if len(frame.labels) == 1)
    totals = Counter(tied_to[str(frame.site)] for frame in frames)
    classes = sorted({label for _, label in seen})
    return np.array([[seen[site, label] for label in classes] + [totals[site]] for site in sites], dtype=float)


def _best_deal(
    counts: NDArray[np.float64], start: NDArray[np.int64], parts: _Parts, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return the part that each site goes to. Those with a `start` of -1 are free."""
    restarts = max(1, min(20, _SEARCH_BUDGET // len(counts)))
    tries = [_search(counts, start, parts, rng) for _ in range(restarts)]
    return min(tries, key=lambda found: found[0])[1]


def _search(
    counts: NDArray[np.float64], start: NDArray[np.int64], parts: _Parts, rng: np.random.Generator
) -> tuple[float, NDArray[np.int64]]:
    """Deal the free sites at random, then move them one at a time while that improves coverage and shares."""
    shares, is_open = parts.shares, parts.is_open
    free = np.flatnonzero(start < 0)
    place = start.copy()
    place[free] = rng.choice(len(shares), size=len(free), p=shares * is_open / (shares * is_open).sum())
    totals = np.stack([counts[place == number].sum(axis=0) for number in range(len(shares))])
    whole = counts.sum(axis=0)

    def cost(tallies: NDArray[np.float64]) -> float:
        off = (tallies / whole - shares[:, None]) ** 2
        absent = tallies == 0
        unusable = 1e6 * absent[:, -1].sum()
        return float(unusable + parts.cost_of_absence @ absent.sum(axis=1) + (off.mean() + off[:, -1].mean()) / 2)

    lowest = cost(totals)
    for _ in range(_PASSES):
        for site in rng.permutation(free):
            for target in np.flatnonzero(is_open):
                moved = totals.copy()
                moved[place[site]] -= counts[site]
                moved[target] += counts[site]
                if (new := cost(moved)) < lowest:
                    lowest, totals, place[site] = new, moved, target
    return lowest, place


def _split_groups(records: Sequence[Record], groups: Sequence[str], plan: SplitPlan) -> dict[str, str]:
    """Divide each class's groups by the plan's shares. A class with too few keeps train first, then test."""
    by_label = defaultdict(list)
    for group, labels in {group: record.labels for record, group in zip(records, groups, strict=True)}.items():
        by_label[labels].append(group)
    of_group: dict[str, str] = {}
    for members in by_label.values():
        members.sort(key=lambda group: fingerprint(plan.seed, group))
        test = min(_count(plan.test, members), len(members) - 1)
        if plan.folds:
            tested = members[(plan.fold or 1) - 1 :: plan.folds]
            others = sorted(set(members) - set(tested), key=partial(fingerprint, plan.fold))
            test, members = len(tested), tested + others
        val = min(_count(plan.val, members), len(members) - test - 1)
        for position, group in enumerate(members):
            of_group[group] = "test" if position < test else "val" if position < test + val else "train"
    return {record.name: of_group[group] for record, group in zip(records, groups, strict=True)}


def _count(share: float, members: Sequence[str]) -> int:
    return max(1, round(share * len(members))) if share else 0
