"""A simulation of long seasons: the share of the bursts that is asked about, and whether the precision holds.

    python -m benchmarks.long_seasons NKHOTAKOTA ANIMALS BLANKS --out DIR [--bursts N...] [--seasons N]

NKHOTAKOTA has labels.csv and megadetector.csv. A season repeats its cards, which gives the species, the visits and
the detector's errors. ANIMALS and BLANKS are two folders of cards that benchmarks.finishing has finished in DIR. They
give the features, and BLANKS also gives the motion in empty bursts.
"""

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.schema.labels import BLANK
from trainer.finishing.cards import Answered, Cards, Flags, Rows, Values
from trainer.finishing.holding import Aim
from trainer.finishing.planning import make_plan
from trainer.project.memory import open_memory
from trainer.review.gathering import features_of, sights_of
from trainer.review.opening import open_own
from trainer.review.run_model import RunModel
from trainer.runs.run_folder import RunFolder

Labels = NDArray[np.object_]
_PRECISION, _DETECTION_THRESHOLD = 0.95, 0.2
_RARE_SHARE, _UNLISTED_SHARE = 0.0005, 0.0015
_PAGE, _SHARE_AT_ONCE = 24, 0.15
"""Later on, the model learns after this share more answers, to save the simulation's time."""
_COMPONENTS, _JITTER = 128, 0.15


class Real(NamedTuple):
    """Real bursts, of animals and of nothing."""

    features: Values
    labels: Labels
    classes: list[str]
    logits: Values
    """Those of a model that knows only the species' names."""
    motion: dict[bool, Values]
    """That of empty bursts, by whether they hold an animal."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nkhotakota", type=Path)
    parser.add_argument("animals", type=Path)
    parser.add_argument("blanks", type=Path)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--bursts", type=int, nargs="+", default=[1000, 5000, 20_000])
    parser.add_argument("--seasons", type=int, default=200)
    options = parser.parse_args()
    mix, real = read_mix(options.nkhotakota), _real(options.animals, options.blanks, options.out)
    for bursts in options.bursts:
        seasons = pd.DataFrame([finish(*season(mix, real, bursts, seed)) for seed in range(options.seasons)])
        print(f"{bursts:,} bursts, as percentages:\n{(100 * seasons.mean()).round(1).to_string()}", flush=True)
    return 0


def read_mix(folder: Path) -> pd.DataFrame:
    """Return each burst without a person: its card, its time, its species' rank or -1, and whether it has no box."""
    frames, boxes = pd.read_csv(folder / "labels.csv"), pd.read_csv(folder / "megadetector.csv")
    frames["is_boxed"] = frames["file"].isin(boxes.loc[boxes["score"] >= _DETECTION_THRESHOLD, "file"])
    frames["species"] = frames["label"].str.split("|").str[0].where(frames["label"] != "empty")
    has_a_person = frames["label"].str.contains("human").groupby(frames["sequence"]).transform("any")
    bursts = frames[~has_a_person].groupby("sequence")
    first = bursts[["card", "time", "species"]].first()
    ranks = pd.Index(first["species"].value_counts().index).get_indexer(first["species"])
    minutes = (pd.to_datetime(first["time"]) - pd.Timestamp(0)) / pd.Timedelta(minutes=1)
    return first.assign(rank=ranks, minutes=minutes, is_empty=~bursts["is_boxed"].any())


def season(mix: pd.DataFrame, real: Real, size: int, seed: int) -> tuple[Cards, Labels, list[str]]:
    """Return some cards, their true labels, and their rare species and their unlisted one."""
    rng, cards = np.random.default_rng(seed), [card for _, card in mix.groupby("card")]
    drawn = rng.integers(len(cards), size=3 * size * len(cards) // len(mix) + len(cards))
    bursts = pd.concat(cards[number].assign(site=site) for site, number in enumerate(drawn)).head(size)
    rare, unlisted, *common = rng.permutation(real.classes).tolist()
    truth = np.where(bursts["rank"] < 0, BLANK, np.array(common, dtype=object)[bursts["rank"] % len(common)])
    is_empty, occupied = bursts["is_empty"].to_numpy(), rng.permutation(np.flatnonzero(truth != BLANK))
    rare_ones, unlisted_ones = (max(round(share * size), 2) for share in (_RARE_SHARE, _UNLISTED_SHARE))
    truth[occupied[:rare_ones]], truth[occupied[-unlisted_ones:]] = rare, unlisted

    # Half of the animals that the detector misses are missed by the crop of the motion too.
    shown = np.where(is_empty & (rng.random(size) < 0.5), BLANK, truth)
    sources = np.zeros(size, dtype=int)
    for label in np.unique(shown):
        sources[shown == label] = rng.choice(np.flatnonzero(real.labels == label), (shown == label).sum())
    listed = [name for name in real.classes if name != unlisted]
    motion = np.where(truth == BLANK, rng.choice(real.motion[False], size), rng.choice(real.motion[True], size))
    made_up = Cards(
        looks=_looks(real, sources, rng),
        classes=listed,
        logits=real.logits[sources][:, pd.Index(real.classes).get_indexer(listed)],
        sites=bursts["site"].to_numpy(),
        minutes=bursts["minutes"].to_numpy(),
        is_empty=is_empty,
        motion=np.where(is_empty, motion, np.nan),
        draw=rng.permutation(size),
        main=np.arange(size),
        reasons=np.full(size, "", dtype=object),
        species=[()] * size,
    )
    return made_up, truth, [rare, unlisted]


def _looks(real: Real, sources: Rows, rng: np.random.Generator) -> Values:
    """Keep each source's features along the classes' means, and take the rest from two other bursts.

    Plain copies would be learned by heart.
    """
    centred = real.features - real.features.mean(axis=0)
    reduced = centred @ np.linalg.svd(centred, full_matrices=False)[2][:_COMPONENTS].T
    axes = np.linalg.qr(pd.DataFrame(reduced).groupby(real.labels).mean().to_numpy().T)[0]
    along = reduced @ axes @ axes.T
    one, other = (reduced - along)[rng.integers(len(reduced), size=(2, len(sources)))]
    jitter = rng.normal(size=(len(sources), axes.shape[1])) * _JITTER * (reduced @ axes).std(axis=0)
    looks = along[sources] + jitter @ axes.T + (one - other) / np.sqrt(2)
    return np.asarray(looks / np.linalg.norm(looks, axis=1, keepdims=True), dtype=np.float32)


def finish(cards: Cards, truth: Labels, scarce: list[str]) -> dict[str, float]:
    """Answer every question truly, and return what came of it."""
    labels, is_open = np.full(len(truth), "", dtype=object), np.ones(len(truth), dtype=bool)
    is_checked: Flags = ~is_open
    while not (plan := make_plan(cards, Answered(labels, is_open, is_checked), Aim(_PRECISION))).is_finished:
        asked = plan.questions[: max(_PAGE, int(_SHARE_AT_ONCE * (~is_open).sum()))]
        labels[asked], is_open[asked], is_checked[asked] = truth[asked], False, np.isin(asked, plan.drawn)
    is_right = np.array(plan.beliefs.classes, dtype=object)[plan.beliefs.best] == truth
    outcome = {"asked": (~is_open).mean(), "precision": is_right[is_open].mean()}
    outcome["seasons that reach the precision"] = outcome["precision"] >= _PRECISION
    for kind, check, rows in (
        ("named", plan.named, ~plan.beliefs.is_blank),
        ("blank", plan.blank, plan.beliefs.is_blank),
    ):
        if check.decided:
            _, low, high = check.precision()
            precision = is_right[is_open & rows].mean()
            outcome[f"{kind}: precision"] = precision
            outcome[f"{kind}: seasons that reach it"] = precision >= _PRECISION
            outcome[f"{kind}: intervals that hold the truth"] = low <= precision <= high
    for kind, species in zip(("rare", "unlisted"), scarce, strict=True):
        outcome[f"{kind} species: seasons that find it"] = species in labels
        outcome[f"{kind} species: records found"] = (is_right | ~is_open)[truth == species].mean()
    return outcome


def _real(animals: Path, blanks: Path, out: Path) -> Real:
    features, labels, motion, head = [], [], {}, None
    for cards in (animals, blanks):
        truth = pd.read_csv(cards / "truth.csv").set_index("file")["label"]
        with open_memory(RunFolder(out.absolute() / f"{cards.name}-0/run")) as memory:
            bursts = [burst for burst in open_own(memory, "", memory.recipe.machine).bursts if sights_of(burst)]
            model = RunModel(memory, memory.recipe.machine)
            is_occupied = np.array([any(truth[frame.file] != BLANK for frame in burst.frames) for burst in bursts])
            if head is None:
                head, kept = model.without_field_labels(), bursts
            else:
                strengths = np.array([burst.frame.motion or np.nan for burst in bursts])
                motion = {flag: strengths[(is_occupied == flag) & ~np.isnan(strengths)] for flag in (False, True)}
                kept = [burst for burst, flag in zip(bursts, is_occupied, strict=True) if not flag]
            features.append(features_of(kept, model.looker.store))
            labels += [truth[burst.frame.file] for burst in kept]
    assert head
    every = np.concatenate(features)
    return Real(every, np.array(labels, dtype=object), list(head.classes), head.logits(every), motion)


if __name__ == "__main__":
    sys.exit(main())
