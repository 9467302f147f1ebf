"""Models side by side on one test set, with paired differences."""

import pandas as pd

from trainer.evaluation.bootstrap import Estimate, Tally, p_value, share_interval
from trainer.evaluation.findings import difference, repeated
from trainer.evaluation.scored_set import ScoredSet
from trainer.schema.results import Paired


def against(test: ScoredSet, answers: pd.DataFrame, reference: pd.DataFrame) -> Paired:
    """Return one model's `clean`, `field` and `gap`, each minus the reference's, and the gaps' p-value.

    Without gap classes there is only `field`, over every class.
    """
    row = Paired(
        clean=None, field=None, gap=None, difference=dict.fromkeys(("clean", "field", "gap")), gaps_differ_p=None
    )
    bootstrap, classes = test.bootstrap, test.gap_classes or test.classes
    if not classes:
        return row

    def tallies(domain: str) -> list[Tally]:
        return [bootstrap.tally(test.rows[domain], table["is_right"], classes) for table in (answers, reference)]

    def gap_minus_theirs(clean: Tally, field: Tally, their_clean: Tally, their_field: Tally) -> Estimate | None:
        gap, their_gap = bootstrap.difference(clean, field), bootstrap.difference(their_clean, their_field)
        return gap - their_gap if gap and their_gap else None

    field, their_field = tallies("field")
    row["field"] = share_interval(bootstrap.mean(field))
    row["difference"]["field"] = difference(bootstrap, field, their_field)
    if not (test.gap_classes and test.answers_photos(answers)):
        return row
    clean, their_clean = tallies("clean")
    row["clean"], row["gap"] = share_interval(bootstrap.mean(clean)), difference(bootstrap, clean, field)
    if test.answers_photos(reference) and (gaps := gap_minus_theirs(clean, field, their_clean, their_field)):
        row["difference"]["clean"] = difference(bootstrap, clean, their_clean)
        row["difference"]["gap"] = repeated(bootstrap, gap_minus_theirs, clean, field, their_clean, their_field, most=2)
        differing = int((field.hits - their_field.hits + clean.hits - their_clean.hits).any(axis=1).sum())
        row["gaps_differ_p"] = p_value(gaps, differing)
    return row
