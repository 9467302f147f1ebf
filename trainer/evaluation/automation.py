"""Scores the decisions in a predictions table: how often they are right, and how many need no review."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.io.tables import flags
from data_prep.schema.labels import BLANK, SEPARATOR, is_animal, label_key
from data_prep.schema.taxonomy import Taxon
from trainer.evaluation.bootstrap import Bootstrap, share_interval
from trainer.evaluation.calibration import reliability
from trainer.evaluation.events import is_empty_in_a_burst
from trainer.evaluation.tables import numbers
from trainer.inference.decisions import DETECTOR, ROLLED_UP, Rules
from trainer.schema.results import Automation, DecidedName, Interval
from trainer.survey.frames import names_in


def is_right(table: pd.DataFrame, taxa: Mapping[str, Taxon]) -> NDArray[np.bool_]:
    """Return whether all that is decided of each frame is true. A genus or family is if it holds a label."""

    def judged(decisions: str, labels: str) -> bool:
        true = set(labels.split(SEPARATOR))
        true |= {taxa.get(label_key(label), {}).get(rank, "") for label in true for rank in ROLLED_UP}
        return set(names_in(decisions)) <= true

    pairs = list(zip(table["all_decisions"].tolist(), table["label"].tolist(), strict=True))
    verdicts = {pair: judged(*pair) for pair in set(pairs)}
    return np.array([verdicts[pair] for pair in pairs], dtype=bool)


def automation(table: pd.DataFrame, rules: Rules, taxa: Mapping[str, Taxon]) -> Automation | None:
    """Score the decisions about a table's labelled field frames. Return None if it has none."""
    table = table[(table["domain"] == "field") & (table["label"] != "")].reset_index(drop=True)
    if table.empty or rules.precision is None or "decision" not in table:
        return None
    bootstrap, every = Bootstrap(table), np.ones(len(table), dtype=bool)
    said = table["all_decisions"].map(names_in)
    decided, right, level = ~flags(table["needs_review"]), is_right(table, taxa), table["decision_level"]
    is_blank = decided & np.array([names == (BLANK,) for names in said])
    is_empty = is_empty_in_a_burst(table["label"], is_blank, bootstrap.burst)
    judged = decided & ~is_empty
    names_an_animal = np.array([any(map(is_animal, names)) for names in said])

    def share(rows: Any, of_interest: Any) -> Interval | None:
        return share_interval(bootstrap.share(rows, of_interest)) if rows.any() else None

    def of_name(name: str, kind: str, threshold: float | None) -> DecidedName:
        # Each name counts wherever `summarise` would count it: for any box, even beside one that needs review.
        rows = np.array([name in names for names in said]) & ((level == DETECTOR) == (kind == DETECTOR)).to_numpy()
        is_true = is_right(table.assign(all_decisions=name), taxa)
        precision = share(rows & ~is_empty, is_true)
        return DecidedName(name=name, level=kind, threshold=threshold, images=int(rows.sum()), precision=precision)

    names = [of_name(option.name, option.level, option.threshold) for option in rules.options]
    look = rules.second_look
    thresholds = {BLANK: look.threshold} if look and not look.trusts_detector else {}
    by_detector = sorted(table.loc[level == DETECTOR, "decision"].unique())
    names += [of_name(name, DETECTOR, thresholds.get(name)) for name in by_detector]
    is_top_right = (table["prediction"] == table["label"]).to_numpy()
    return {
        "precision_asked": rules.precision,
        "temperature": rules.temperature,
        "images": len(table),
        "precision": share(judged, right),
        "species_precision": share(judged & names_an_animal, right),
        "blank_precision": share(judged & is_blank, right),
        "empty_in_bursts": int(is_empty.sum()),
        "top1_of_the_others": share(~is_empty, is_top_right),
        "automated": share(every, decided),
        "rolled_up": share(every, level.isin(ROLLED_UP)),
        "review_reasons": dict(table.loc[~decided, "review_reason"].value_counts().to_dict()),
        "calibration_error": reliability(numbers(table["calibrated_confidence"]), is_top_right)[0],
        "names": names,
    }
