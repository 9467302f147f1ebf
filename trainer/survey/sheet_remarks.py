"""Reads what the other columns of a table of deployments say about a camera, or names those that it cannot read."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.io.tables import column_key
from data_prep.schema.times import kind_of_times
from trainer.survey.sheet_headings import Names, tells_of_an_outage

_SPAN = r"\s+(?:to|until|-)\s+|\s*\N{EN DASH}\s*"
_OF_A_CLOCK = re.compile(r"clock|time(offset|shift|correction|error)|^offset|drift|(minutes?|hours?)(fast|slow|off)")
_OF_A_STATE = re.compile(r"status|(?<!mal)function|(?<!not)working|operational|condition|fate|outcome")
_OF_WORKING = re.compile(r"(?<!mal)function|(?<!not)working|operational")
_FAILED = r"(?i)^(?!no\b).*(?:stolen|theft|lost|missing|destroyed|fail|malfunction|broken|dead|flooded|not working)"


def with_spans_apart(cells: pd.DataFrame) -> pd.DataFrame:
    """Return a table in which each column of outages such as `2024-05-15 to 2024-05-21` has become two."""
    for name in filter(tells_of_an_outage, list(cells)):
        ends = cells[name].str.split(_SPAN, n=1, expand=True, regex=True).fillna("")
        if ends.shape[1] == 2 and all(kind_of_times(ends[side]) for side in ends):
            sides = {f"outage {len(cells.columns)}0 {side}": ends[place] for place, side in enumerate(("from", "to"))}
            cells = cells.drop(columns=name).assign(**sides)
    return cells


def failed_cameras(unused: pd.DataFrame) -> pd.Series:
    """Return the lines whose camera is said to have been lost, or not to have worked."""
    has_failed = pd.Series(False, unused.index)
    for name in unused:
        if _OF_A_STATE.search(column_key(name)):
            has_failed |= unused[name].str.contains(_FAILED)
        if _OF_WORKING.search(column_key(name)):
            has_failed |= unused[name].str.fullmatch("(?i)no?|false|0")
    return has_failed


def refuse_halves_of_the_day(path: Path, header: Iterable[str]) -> None:
    """Refuse a column of AM and PM, without which half of the times would be twelve hours out."""
    for name in header:
        if re.fullmatch("(start|end)?am(or)?pm", column_key(name)):
            raise UserError(f"{path} has the column '{name}'. Put AM or PM in the cell of its time, as in 2:30 PM.")


def refuse_what_is_misread(path: Path, unused: pd.DataFrame, of_times: Collection[str], has_corrections: bool) -> None:
    """Refuse a column that would change the times, if it were clear how."""
    refuse_halves_of_the_day(path, unused)
    for name in () if has_corrections else unused:
        is_a_date = name in of_times and kind_of_times(unused[name]) != "clock"
        if _OF_A_CLOCK.search(column_key(name)) and unused[name].str.contains("[1-9]").any() and not is_a_date:
            raise UserError(
                f"{path} has the column '{name}'. Give the minutes to add to each camera's clock, "
                "as clock_correction_minutes."
            )


def warn_of_unused(path: Path, unused: pd.DataFrame, of_times: Collection[str], names: Names) -> None:
    """Name the columns that may tell when a camera ran, or where."""
    says_something = ~unused.apply(lambda cells: cells.str.fullmatch("(?i)|no(ne)?|n|false|0|-")).all()
    missed = [name for name in unused if name in of_times or (tells_of_an_outage(name) and says_something[name])]
    if missed:
        caveat(
            f"The column(s) {name_some(missed, 12)} of {path} hold dates, times or outages, and are not used. "
            "A deployment's are start and end, and an outage's are Problem1_from and Problem1_to."
        )
    if names.cameras and not names.places and len(unused.columns):
        caveat(
            f"{path} has no column of sites, so each {names.cameras[0]} counts as one. "
            f"If the site is in {name_some(unused, 6)}, head that column `site`."
        )
