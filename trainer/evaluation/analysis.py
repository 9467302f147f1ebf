"""Assembles all that results.json says about some models' tables: the scores, and what lies behind them."""

from collections.abc import Mapping, Sequence

import pandas as pd

from data_prep.schema.labels import BLANK, PERSON, VEHICLE
from data_prep.schema.taxonomy import Taxon
from trainer.evaluation.breakdown import break_down
from trainer.evaluation.calibration import calibration
from trainer.evaluation.caveats import caveats_about
from trainer.evaluation.census import census
from trainer.evaluation.comparison import against
from trainer.evaluation.events import Events
from trainer.evaluation.scored_set import ScoredSet
from trainer.evaluation.scores import score_models
from trainer.evaluation.trust import trust
from trainer.schema.results import Analysis

OWN_MODELS = ("tuned", "baseline")


def analyse(
    tables: dict[str, pd.DataFrame],
    taxa: Mapping[str, Taxon],
    min_images: int = 10,
    min_sites: int = 3,
    classes: Sequence[str] = (),
) -> Analysis:
    """Score the models' tables, and break the scores down.

    `tables` has `tuned`, perhaps `baseline`, and any others by name. `classes` are those that `tuned` can answer.
    """
    test = ScoredSet(tables, min_images, min_sites)
    scores, tuned = score_models(test), test.answers["tuned"]
    events = Events(test.everything["tuned"], taxa)
    known = {*classes, *test.table["label"].unique(), BLANK, PERSON, VEHICLE}
    for text in events.unread_times[:1]:
        scores["caveats"].append(f"The census cannot use times such as '{text}'. Write them like 2024-05-31 18:30:00.")
    for name, answers in test.answers.items():
        scores["caveats"] += caveats_about(name, test, answers, known)
    return {
        **scores,
        "trust": trust(test, tuned, list(classes)),
        "where": break_down(test, taxa),
        "calibration": {
            name: {domain: calibration(test, answers, domain) for domain in ("field", "clean")}
            for name, answers in test.answers.items()
        },
        "census": {
            name: census(events, table.assign(prediction=_identified(table, known)))
            for name, table in test.everything.items()
        },
        "against_tuned": {
            name: {**against(test, answers, tuned), "answers": _kinds(test, answers)}
            for name, answers in test.answers.items()
            if name != "tuned"
        },
    }


def _identified(table: pd.DataFrame, known: set[str]) -> pd.Series:
    """Without answers such as `canine family`, which a census would not list as a species."""
    if "predicted_taxon" not in table:
        return table["prediction"]
    is_coarse = (table["predicted_taxon"] != "") & (table["predicted_taxon"].str.count(";") < 4)
    return table["prediction"].mask(is_coarse & ~table["prediction"].isin(known), "")


def _kinds(test: ScoredSet, answers: pd.DataFrame) -> dict[str, dict[str, int]] | None:
    """How a language model's answers were sorted, in each domain."""
    if "answer_kind" not in answers:
        return None
    kinds = answers["answer_kind"]
    return {
        domain: dict(kinds[rows & (kinds != "").to_numpy()].value_counts().to_dict())
        for domain, rows in test.rows.items()
    }
