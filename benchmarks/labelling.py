"""How accuracy at new sites grows as `review` asks its questions, with the true labels as the answers.

    python -m benchmarks.labelling RECIPE... --out DIR [--plot FILE]

Each RECIPE gives a labelled corpus with boxes. The features are kept in DIR. Every site is tested once, in five folds,
on the best box of each boxed frame.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold

import fieldtune
from data_prep.shards.reading import Shards
from trainer.config.recipe import MachineSection
from trainer.data.forward import ForwardPass
from trainer.finishing.cards import Answered, Cards
from trainer.finishing.holding import Aim
from trainer.finishing.planning import make_plan
from trainer.models.classifier import Classifier, Encoder
from trainer.models.few_labels import Pool
from trainer.models.heads import zero_shot_head
from trainer.models.loading import load_pretrained
from trainer.runs.locating import load_recipe
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine
from trainer.stages.learners import pool_of

_COUNTS, _BATCH, _SEEDS = (0, 15, 30, 45, 60, 90, 120), 15, 3
"""The model learns after each batch of answers. A random choice is the mean of some seeds."""
Rows = NDArray[np.integer]


@dataclass(frozen=True)
class Frames:
    pool: Pool
    labels: NDArray[np.str_]
    sites: NDArray[np.str_]

    def at(self, rows: Rows) -> "Frames":
        names = self.pool.names and self.pool.names._replace(logits=self.pool.names.logits[rows])
        return Frames(Pool(self.pool.features[rows], names), self.labels[rows], self.sites[rows])

    def folds(self) -> Iterator[tuple["Frames", "Frames"]]:
        return ((self.at(own), self.at(other)) for own, other in GroupKFold(5).split(self.labels, groups=self.sites))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="+", metavar="RECIPE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--backbone", default="transformers:facebook/dinov2-base")
    parser.add_argument("--namer", default="transformers:google/siglip-base-patch16-224")
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options, curves = parser.parse_args(), {}
    for recipe in options.recipes:
        name = load_recipe(recipe)[0].name
        frames = _frames(recipe, options.out / name, options.backbone, options.namer)
        unnamed = replace(frames, pool=Pool(frames.pool.features))
        curves[name] = {
            "as asked, with names": _curve(frames, [None]),
            "at random, with names": _curve(frames, range(_SEEDS)),
            "as asked, without names": _curve(unnamed, [None]),
            "at random, without names": _curve(unnamed, range(_SEEDS)),
        }
        every = [(other.labels, _answers(own, other, np.arange(len(own.labels)))) for own, other in frames.folds()]
        print(f"{name}: {len(frames.labels)} frames; with every label, {_accuracy(every):.1f}; at {_COUNTS} labels:")
        for method, curve in curves[name].items():
            print(f"  {method:<26}", *(f"{value:5.1f}" for value in curve))
    if options.plot:
        _plot(curves, options.plot)
    return 0


def _frames(recipe: str, out: Path, backbone: str, namer: str) -> Frames:
    shards = Shards(fieldtune.prepare(recipe, overrides={"data.clean": None}, out=out))
    rows = shards.index.query("domain == 'field' and boxed and box_number == 0 and not background and label != ''")
    own, naming, stored = load_pretrained(backbone), load_pretrained(namer), RunFolder(out).stored()
    assert naming.text and stored
    head = zero_shot_head(naming.text, sorted(set(rows["label"])), stored.taxonomy)
    forward = ForwardPass(shards, Machine.detect(MachineSection()), out.parent / "features")
    pool = pool_of(
        rows,
        Encoder(own.backbone, own.preprocessing),
        Classifier(Encoder(naming.backbone, naming.preprocessing), head),
        forward,
    )
    return Frames(pool, rows["label"].to_numpy(str), rows["site"].to_numpy(str))


def _asked(frames: Frames, seed: int | None, most: int = _COUNTS[-1]) -> Rows:
    """The rows in the order in which they are asked about: by `review`, or with a seed, at random."""
    if seed is not None:
        return np.random.default_rng(seed).permutation(len(frames.labels))[:most]
    size, pool = len(frames.labels), frames.pool
    start = pool.fit([""] * size) if pool.names else None
    cards = Cards(
        looks=pool.looks,
        classes=start.classes if start else [],
        logits=start.logits(pool.features) if start else pool.features[:, :0],
        sites=np.unique(frames.sites, return_inverse=True)[1],
        minutes=np.full(size, np.nan),
        is_empty=np.zeros(size, dtype=bool),
        motion=np.full(size, np.nan),
        draw=np.random.default_rng(0).permutation(size),
        main=np.arange(size),
        reasons=np.full(size, "", dtype=object),
        species=[()] * size,
    )
    answered, asked = Answered(np.full(size, "", dtype=object), np.ones(size, bool), np.zeros(size, bool)), list[int]()
    while len(asked) < most and not (plan := make_plan(cards, answered, Aim(0.95))).is_finished:
        rows = plan.questions[:_BATCH]
        answered.labels[rows], answered.is_open[rows] = frames.labels[rows], False
        answered.is_checked[rows] = np.isin(rows, plan.drawn)
        asked += rows.tolist()
    return np.array(asked)


def _answers(own: Frames, other: Frames, labelled: Rows) -> NDArray[np.str_]:
    probe = own.pool.fit(np.where(np.isin(np.arange(len(own.labels)), labelled), own.labels, "").tolist())
    return np.array(probe.classes)[probe.logits(other.pool.features).argmax(axis=1)]


def _accuracy(parts: list[tuple[NDArray[np.str_], NDArray[np.str_]]]) -> float:
    truth, answers = (np.concatenate(own) for own in zip(*parts, strict=True))
    return 100 * float(np.mean([(answers[truth == label] == label).mean() for label in set(truth)]))


def _curve(frames: Frames, seeds: "range | list[None]") -> list[float]:
    curves, pairs = [], list(frames.folds())
    for seed in seeds:
        orders = [_asked(own, seed) for own, _ in pairs]
        scored = [
            [
                (other.labels, _answers(own, other, order[:count]))
                for (own, other), order in zip(pairs, orders, strict=True)
            ]
            for count in _COUNTS
        ]
        curves.append(list(map(_accuracy, scored)))
    return list(np.mean(curves, axis=0))


def _plot(curves: dict[str, dict[str, list[float]]], target: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (name, own) in zip(
        figure.subplots(1, len(curves), sharey=True, squeeze=False)[0], curves.items(), strict=True
    ):
        for method, curve in own.items():
            first, colour = int("without" in method), "#1b6e5a" if "asked" in method else "#8a8f98"
            axes.plot(
                _COUNTS[first:], curve[first:], "--o" if first else "-o", color=colour, label=method, markersize=4
            )
        axes.set(title=name, xlabel="Labelled bursts", ylim=(45, 95), xticks=_COUNTS)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e6e6e6")
    figure.axes[0].set_ylabel("Balanced accuracy at new sites (%)")
    figure.axes[-1].legend(frameon=False, loc="lower right")
    figure.savefig(target, dpi=110)


if __name__ == "__main__":
    sys.exit(main())
