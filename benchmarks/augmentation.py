"""Measure what field-style augmentation adds to tuning, on the same frames with and without it.

    python -m benchmarks.augmentation RECIPE --out DIR [--by-day] [--set KEY=VALUE]

The sites and the clean photos are dealt into two halves. Each half is tuned on, from the same probe and in the same
order of samples, and `blend-75` is tested on the other half's frames. There is no selection and no refit. With
--by-day, night frames are left out of training and of the camera's fit, and only night frames are tested.
"""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fieldtune
from data_prep.io.tables import write_table
from data_prep.shards.reading import Shards
from trainer.config.recipe_files import parse_assignments
from trainer.config.section import Keys
from trainer.config.settings import Settings
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass
from trainer.data.samples import training_samples
from trainer.evaluation.tables import predictions_table
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules, SecondLook
from trainer.models.classifier import Encoder
from trainer.models.head_cache import HeadCache
from trainer.models.loading import load_backbone
from trainer.reporting.text import with_bounds
from trainer.runs.locating import locate_run
from trainer.runs.resolving import resolve
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine
from trainer.schema.training import BLENDS
from trainer.stages.learners import Probe
from trainer.stages.tuner import Blend, Tuner

ARMS: dict[str, Keys] = {
    "framing": {"train.augment": "framing"},
    "field": {"train.augment": "field"},
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--by-day", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    keys = {"machine.cache": options.out / "cache"} | parse_assignments(options.set)
    recipe = resolve(locate_run(options.recipe, keys, options.out)[0], None)
    shards = Shards(fieldtune.prepare(options.recipe, overrides=keys, out=options.out / recipe.name))
    tables = {arm: options.out / f"{recipe.name}-{arm}{'-by-day' * options.by_day}.csv" for arm in ARMS}
    for arm, table in tables.items():
        if not table.exists():
            halves = (_tested(recipe.with_keys(ARMS[arm]), _halved(shards, half, options.by_day)) for half in (0, 1))
            write_table(table, pd.concat(halves))
    scores = fieldtune.score(tables["field"], baseline=tables["framing"], min_images=5, min_sites=2)
    cells = (scores["baseline"]["field"], scores["tuned"]["field"], scores["field_gain"])
    print("| corpus | frames | framing | field | gain |\n|---|---|---|---|---|")
    print(f"| {recipe.name} | {scores['counts']['field_images']} | {' | '.join(map(with_bounds, cells))} |")
    return 0


def _halved(shards: Shards, half: int, by_day: bool) -> Shards:
    """Return the shards with one half as the training split, and the other half's field frames as the test split."""
    index = shards.index
    is_field = index["domain"] == "field"
    units, names = pd.factorize(index["site"].where(is_field, index["observation"] + index["file"]), sort=True)
    is_trained = (np.random.default_rng(0).permutation(len(names)) % 2 == half)[units]
    is_tested = ~is_trained & is_field
    if by_day:
        is_trained, is_tested = is_trained & ~(is_field & index["night"]), is_tested & index["night"]
    halved = copy.copy(shards)
    halved.index = index.assign(split=np.where(is_trained, "train", "test"))[is_trained | is_tested]
    return halved


def _tested(recipe: Settings, shards: Shards) -> pd.DataFrame:
    pretrained, machine = load_backbone(recipe.model), Machine.detect(recipe.machine)
    encoder = Encoder(pretrained.backbone, pretrained.preprocessing).to(machine.device)
    assert recipe.machine.cache
    data = DataModule(encoder, recipe, ForwardPass(shards, machine, recipe.machine.cache))
    rows, tested = training_samples(shards, recipe.train), shards.samples("test")
    with tempfile.TemporaryDirectory() as scratch:
        probe = Probe(data, HeadCache(Path(scratch, "heads")))
        blend = Blend(data, Tuner(recipe, RunFolder(Path(scratch)), data, probe, probe, None), BLENDS["blend-75"])
        head = blend.fit(rows)
    logits = blend.logits(head, tested)
    return predictions_table(tested, logits, Decider(head.classes, Rules(second_look=SecondLook(), pools_boxes=True)))


if __name__ == "__main__":
    sys.exit(main())
