"""Count the frames that are decided blank, with and without the second look.

    python -m benchmarks.blanks RECIPE --out DIR [--folds N] [--set KEY=VALUE]

RECIPE gives a corpus with labelled blanks and a detector's boxes. Every frame is tested once.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

import fieldtune
from data_prep.io.tables import read_table
from data_prep.schema.labels import BLANK
from data_prep.shards.reading import Shards
from trainer.config.recipe_files import parse_assignments
from trainer.inference.decisions import REVIEW
from trainer.reporting.text import with_bounds
from trainer.runs.run_folder import RunFolder

ARMS = {"without the second look": False, "with it": True}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", metavar="RECIPE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options, columns = parser.parse_args(), {}
    shared = {"data.store": options.out / "shards", "machine.cache": options.out / "cache", "wandb.mode": "disabled"}
    shared |= {"data.split.folds": options.folds} | parse_assignments(options.set)
    for arm, second_look in ARMS.items():
        out = options.out / f"second-look-{'on' if second_look else 'off'}"
        results = fieldtune.run(options.recipe, overrides=shared | {"model.second_look": second_look}, out=out)
        columns[arm] = _counts(RunFolder(out))
        print(f"Precision {arm}: {with_bounds(results['decisions'] and results['decisions']['precision'])}")
    print(pd.concat(columns, axis=1).to_string())
    return 0


def _counts(run: RunFolder) -> pd.DataFrame:
    """Count the decisions on blank frames and on the others, by whether the detector drew a box."""
    stored = run.stored()
    assert stored
    index = Shards(run.shards_of(stored)).index.query("box_number == 0 and not background")
    frames = read_table(run.decisions, ["file"]).merge(index[["source", "file", "boxed"]], on=["source", "file"])
    decided = frames["decision"].where(frames["decision"].isin([BLANK, REVIEW]), "an animal")
    return pd.crosstab([(frames["label"] == BLANK).rename("is blank"), frames["boxed"]], decided)


if __name__ == "__main__":
    sys.exit(main())
