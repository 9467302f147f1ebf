"""Finds the columns that say when each frame was taken, whatever their headings."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.io.tables import NOTHING, column_key
from data_prep.schema.times import kind_of_times

_OF_SOMETHING_ELSE = re.compile(
    r"upload|import|export|modif|updat|review|classif|annotat|identif|label|verif|tagged|process|enter|answer|added"
    r"|deploy|setup|retriev|install"
)


def time_columns(cells: Mapping[str, Iterable[str]], path: Path, remedy: str) -> dict[str, str]:
    """Return the only column of dates and times as `time`, or else the only `date` and the only `time` of day.

    One whose heading says that it is of a later step, or of the deployment, is never taken.
    """
    kinds = {name: kind_of_times(cell for cell in own if cell not in NOTHING) for name, own in cells.items()}
    usable = {name: kind for name, kind in kinds.items() if not _OF_SOMETHING_ELSE.search(column_key(name))}
    times, dates, clocks = ([name for name in usable if usable[name] == kind] for kind in ("time", "date", "clock"))
    if len(times) == 1:
        return {"time": times[0]}
    if not times and len(dates) == len(clocks) == 1:
        return {"date": dates[0], "time": clocks[0]}
    if unused := [name for name, kind in kinds.items() if kind == "time"] + clocks:
        caveat(f"{path} has times in {name_some(unused)}, but it is not clear when each frame was taken. {remedy}")
    return {}
