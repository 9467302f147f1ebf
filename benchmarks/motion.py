"""How well the bursts without a box are judged from crops of their motion, and from a whole frame.

    python -m benchmarks.motion RUN TRUTH

RUN was made from cards, and TRUTH is a table of their files and labels. Each burst is judged by what review learns
from the true labels of all the others.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from data_prep.schema.labels import BLANK
from trainer.finishing.cards import Answered
from trainer.finishing.learning import learn
from trainer.project.memory import open_memory
from trainer.review.bursts import Burst
from trainer.review.gathering import cards_of, sights_of
from trainer.review.opening import open_own
from trainer.review.run_model import RunModel
from trainer.runs.run_folder import RunFolder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("truth", type=Path)
    options = parser.parse_args()
    truth = pd.read_csv(options.truth).set_index("file")["label"]
    with open_memory(RunFolder(options.run.absolute())) as memory:
        bursts = [burst for burst in open_own(memory, "", memory.recipe.machine).bursts if sights_of(burst)]
        model, is_empty = RunModel(memory, memory.recipe.machine), np.array([burst.is_empty for burst in bursts])
        shown = (truth[[frame.file for frame in burst.frames]] for burst in bursts)
        labels = np.array([next(iter(own[own != BLANK].mode()), BLANK) for own in shown], dtype=object)
        nobody, is_occupied = np.zeros(len(bursts), dtype=bool), labels[is_empty] != BLANK
        strengths = [burst.frame.motion for burst in bursts if burst.is_empty]
        print(f"{is_occupied.sum()} of {is_empty.sum()} bursts without a box are occupied.")
        print(f"the strength of the motion alone: AUROC {roc_auc_score(is_occupied, strengths):.2f}")
        for name, seen in (("crops of the motion", bursts), ("a whole frame", list(map(_without_motion, bursts)))):
            model.look_at([sight for burst in seen for sight in sights_of(burst)])
            cards = cards_of(seen, model.looker.store, model.without_field_labels(), (), seed=0)
            beliefs = learn(cards, Answered(labels, nobody, nobody))
            auroc = roc_auc_score(is_occupied, -beliefs.probabilities[is_empty, beliefs.classes.index(BLANK)])
            print(f"{name}: AUROC {auroc:.2f}, {(beliefs.best == beliefs.truth)[is_empty].sum()} named correctly")
    return 0


def _without_motion(burst: Burst) -> Burst:
    frames = [frame._replace(moved=None) for frame in burst.frames]
    return replace(burst, frames=frames, frame=burst.frame._replace(moved=None))


if __name__ == "__main__":
    sys.exit(main())
