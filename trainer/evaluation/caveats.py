"""Signs that a table's figures say more about the table than about the model."""

from collections.abc import Collection

import pandas as pd

from data_prep.common.errors import name_some
from trainer.evaluation.scored_set import ScoredSet
from trainer.evaluation.tables import numbers

_WORTH_A_WORD = 0.2


def caveats_about(name: str, test: ScoredSet, answers: pd.DataFrame, classes: Collection[str]) -> list[str]:
    """Return a sentence for each sign that a model's table is not what it claims to be."""
    notes, frames = [], answers[test.rows["field"]]
    if "confidence" in answers and (numbers(answers["confidence"]) > 1).any():
        notes.append(f"The confidences of {name} go above 1, so it has no calibration. Give them from 0 to 1.")
    if "answer_kind" not in answers or frames.empty:
        return notes
    kinds = answers["answer_kind"] if test.answers_photos(answers) else frames["answer_kind"]
    if absent := (kinds == "absent").sum():
        notes.append(f"The file of {name} lacks {absent} of {len(kinds)} test images, which count as wrong.")
    if (unparsable := (kinds == "unparsable").mean()) > _WORTH_A_WORD:
        notes.append(
            f"{unparsable:.0%} of the answers of {name} are unparsable, and count as wrong. Its table has their words; "
            "if they are empty or cut short, raise its max_tokens."
        )
    said = frames["prediction"].value_counts()
    foreign = [answer for answer in said.index if answer and answer not in classes]
    if foreign and (unsaid := [label for label in test.gap_classes if label not in said]):
        notes.append(
            f"{name} never answers {name_some(unsaid)}, but does answer {name_some(foreign)}. "
            "If those are the same animals, its score is too low: pair them in its `rename`."
        )
    return notes
