"""What becomes of a species that the model never saw: each class is left out in turn, and met at the test sites.

    python -m benchmarks.unseen_species RUN [--classes NAME...] [--set KEY=VALUE]

RUN is a finished run with every class. Its recipe is trained again on the same split, without one class.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd

import fieldtune
from data_prep.shards.reading import Shards
from trainer.config.recipe_files import parse_assignments
from trainer.data.forward import ForwardPass
from trainer.evaluation.automation import is_right
from trainer.evaluation.tables import predictions_table
from trainer.inference.deciding import Decider
from trainer.inference.decisions import ROLLED_UP
from trainer.models.saved import load_model
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--classes", nargs="+")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    run = RunFolder(options.run)
    if not (stored := run.stored()):
        parser.error(f"{options.run} is not a run's folder")
    shards, tables = Shards(run.shards_of(stored)), []
    frames = shards.samples("test").query("domain == 'field' and detector_answer == ''")
    print("| left out | frames | review | rolled up, rightly | given a wrong name | known species that need nobody |")
    with tempfile.TemporaryDirectory() as scratch:
        for number, label in enumerate(options.classes or load_model(run.model).classifier.head.classes):
            keys = {"data.labels.drop": [*stored.settings.data.labels.drop, label], "data.split.earlier": run.split}
            keys |= {"distill": None, "wandb.mode": "disabled", "machine.cache": Path(scratch, "cache")}
            out, unseen = Path(scratch, str(number)), frames[frames["image_label"] == label]
            known = fieldtune.run(run.root, overrides=keys | parse_assignments(options.set), out=out)["decisions"]
            model, forward = load_model(out), ForwardPass(shards, Machine.detect(), Path(scratch, "cache"))
            logits = model.classifier.head(
                forward.features(model.classifier.encoder, unseen, f"Showing it {label}")
            ).numpy()
            decider = Decider(model.classifier.head.classes, model.rules, model.trained_on_crops)
            table = predictions_table(unseen, logits, decider)
            tables.append(table.assign(right=is_right(table, stored.taxonomy)))
            automated = known["automated"]["value"] if known and known["automated"] else 0.0
            print(f"{_row(label, tables[-1])} {automated:.0%} |", flush=True)
    print(_row("all", pd.concat(tables)))
    return 0


def _row(name: str, table: pd.DataFrame) -> str:
    level = table["decision_level"]
    review, rightly = table["needs_review"] & ~level.isin(ROLLED_UP), level.isin(ROLLED_UP) & table["right"]
    wrong = ~review & ~rightly
    return f"| {name} | {len(table)} | {review.mean():.0%} | {rightly.mean():.0%} | {wrong.mean():.0%} |"


if __name__ == "__main__":
    sys.exit(main())
