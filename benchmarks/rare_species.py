"""Measure how well a species is learned from its clean photos, with few of its field frames or none.

    python -m benchmarks.rare_species RECIPE... --out DIR [--bursts N...] [--tune SPECIES...] [--set KEY=VALUE]

In each of three folds of sites, each species in turn keeps only N of its training bursts, from as few sites as hold
them. The figures are over the best box of each boxed test frame: that species' F1, and the mean recall of the others.
With --tune, only those species are withheld, in the first fold alone and without the refit, and `blend-75` is scored
beside the probe.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import fieldtune
from data_prep.shards.reading import Shards
from trainer.config.recipe_files import parse_assignments
from trainer.config.settings import Settings
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass
from trainer.data.samples import burst_names, labelled_samples
from trainer.models.classifier import Encoder
from trainer.models.examples import balanced_accuracy
from trainer.models.head_cache import HeadCache
from trainer.models.loading import load_backbone
from trainer.reporting.text import percent
from trainer.runs.locating import load_recipe
from trainer.runs.resolving import resolve
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine
from trainer.schema.training import BLENDS
from trainer.stages.learners import Learner, Probe
from trainer.stages.rare_species import RareSpecies
from trainer.stages.tuner import Blend, Tuner

FOLDS = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipes", nargs="+", metavar="RECIPE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--bursts", type=int, nargs="+", default=[0])
    parser.add_argument("--ways", nargs="+", default=["none", "photos", "camera"], help="values of train.rare_species")
    parser.add_argument("--tune", nargs="+", default=[], metavar="SPECIES")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    shared = {"data.store": options.out / "shards", "machine.cache": options.out / "cache", "data.split.folds": FOLDS}
    print(
        "| corpus | learner | own bursts | rare_species | F1 | the others' recall | F1 of each |\n" + "|---" * 7 + "|"
    )
    for recipe in options.recipes:
        answers = defaultdict(list)
        for fold in range(1, 2 if options.tune else FOLDS + 1):
            keys = shared | {"data.split.fold": fold} | parse_assignments(options.set)
            settings = resolve(load_recipe(recipe, keys)[0], None)
            shards = Shards(fieldtune.prepare(recipe, overrides=keys, out=options.out / f"{settings.name}-{fold}"))
            for case, table in _trials(settings, shards, options):
                answers[case].append(table)
        for case, tables in answers.items():
            print(f"| {settings.name} | {' | '.join([*map(str, case), *_cells(pd.concat(tables))])} |", flush=True)
    return 0


def _trials(
    settings: Settings, shards: Shards, options: argparse.Namespace
) -> Iterator[tuple[tuple[str, int, str], pd.DataFrame]]:
    pretrained = load_backbone(settings.model)
    forward = ForwardPass(shards, Machine.detect(settings.machine), options.out / "cache")
    data = DataModule(Encoder(pretrained.backbone, pretrained.preprocessing), settings, forward)
    labelled = labelled_samples(shards, ["train"] if options.tune else ["train", "val"], settings.train)
    tested = shards.samples("test").query("domain == 'field' and boxed and box_number == 0 and label != ''")
    photographed = sorted(set(labelled.query("domain == 'clean'")["label"]))
    for species in [name for name in photographed if name in options.tune or not options.tune]:
        for bursts in options.bursts:
            rows = _with_few_bursts(labelled, species, bursts)
            for way in options.ways:
                for name, learner in _learners(settings.with_keys({"train.rare_species": way}), data, rows, options):
                    head = learner.fit(rows)
                    predictions = np.array(head.classes)[learner.logits(head, tested).argmax(axis=1)]
                    yield (name, bursts, way), tested[["label"]].assign(prediction=predictions, withheld=species)


def _learners(
    settings: Settings, data: DataModule, rows: pd.DataFrame, options: argparse.Namespace
) -> Iterator[tuple[str, Learner]]:
    with tempfile.TemporaryDirectory() as scratch:
        heads = HeadCache(Path(scratch, "heads"))
        rare = RareSpecies(data, settings.train, heads, rows[rows["split"] == "train"])
        probe = Probe(data, heads, rare=rare if rare.can_be_helped else None)
        yield "probe", probe
        if options.tune:
            tuner = Tuner(settings, RunFolder(Path(scratch)), data.with_own_encoder(), probe, probe, None, probe.lifts)
            yield settings.model.tune, Blend(tuner.data, tuner, BLENDS["blend-75"])


def _with_few_bursts(rows: pd.DataFrame, species: str, count: int) -> pd.DataFrame:
    frames = rows[(rows["domain"] == "field") & (rows["label"] == species)]
    own = burst_names(frames.sort_values(["split", "site", "key"]))
    return rows.drop(own.index[~own.isin(own.unique()[:count])])


def _cells(answers: pd.DataFrame) -> list[str]:
    f1, recalls = {}, []
    for species, own in answers.groupby("withheld"):
        is_true, is_named = own["label"] == species, own["prediction"] == species
        f1[species] = 2 * (is_true & is_named).sum() / (is_true.sum() + is_named.sum())
        recalls.append(balanced_accuracy(*own.loc[~is_true, ["label", "prediction"]].to_numpy(str).T))
    each = ", ".join(f"{species} {100 * value:.0f}" for species, value in f1.items())
    return [percent(np.mean(list(f1.values()))), percent(float(np.mean(recalls))), each]


if __name__ == "__main__":
    sys.exit(main())
