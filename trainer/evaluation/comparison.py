"""Models side by side on one test set, with paired differences."""

import pandas as pd

from trainer.evaluation.bootstrap import Tally, p_value, share_interval
from trainer.evaluation.findings import Findings
from trainer.evaluation.scored_set import ScoredSet
from trainer.schema.results import Paired


def against(test: ScoredSet, answers: pd.DataFrame, reference: pd.DataFrame) -> Paired:
    """Return one model's `clean`, `field` and `gap`, each minus the reference's, and the gaps' p-value.

    Without gap classes there is only `field`, over every class.
    """
    row = Paired(
        clean=None, field=None, gap=None, difference=dict.fromkeys(("clean", "field", "gap")), gaps_differ_p=None
    )
    classes = test.gap_classes or list(test.images["field"].index)
    if not classes:
        return row
    findings, bootstrap = Findings(test.bootstrap), test.bootstrap

    def tally(table: pd.DataFrame, domain: str) -> Tally:
        return bootstrap.tally(test.rows[domain], table["prediction"] == table["label"], classes)

    field, their_field = tally(answers, "field"), tally(reference, "field")
    row["field"] = share_interval(bootstrap.mean(field))
    row["difference"]["field"] = findings.difference(field, their_field)
    if test.gap_classes and test.answers_photos(answers):
        clean = tally(answers, "clean")
        row["clean"], row["gap"] = share_interval(bootstrap.mean(clean)), findings.difference(clean, field)
        if test.answers_photos(reference):
            their_clean = tally(reference, "clean")
            gaps = findings.combination((1, clean), (-1, field), (-1, their_clean), (1, their_field))
            row["difference"] |= {
                "clean": findings.difference(clean, their_clean),
                "gap": findings.repeated(gaps, most=2),
            }
            estimate = gaps(findings.everywhere)
            differing = int((field.hits - their_field.hits + clean.hits - their_clean.hits).any(axis=1).sum())
            row["gaps_differ_p"] = None if estimate is None else p_value(estimate, differing)
    return row
