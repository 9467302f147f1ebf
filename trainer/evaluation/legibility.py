"""Group field frames by how easy their animal is to make out. The cuts come from the frames, never from answers."""

from typing import Any

import numpy as np
import pandas as pd

from data_prep.io.tables import flags
from trainer.evaluation.tables import numbers

MEASURES = {
    "size_px": ("small", "medium", "large"),
    "sharpness": ("blurred", "medium", "sharp"),
    "exposure": ("dark", "medium", "bright"),
    "contrast": ("flat", "medium", "strong"),
}
_WORST_SHARE = 0.2


def legibility_groups(table: pd.DataFrame, field: Any) -> dict[str, dict[str, Any]]:
    """Return the field frames in each band of each measure of legibility."""
    groups, measured = {}, _measured(table, field)
    if "boxed" in table and not measured[field].all():
        groups["box"] = {"with a box": measured, "without": ~measured}
    for column, names in MEASURES.items():
        if (values := _values(table, column, measured)) is not None:
            low, high = np.nanquantile(values, [1 / 3, 2 / 3])
            digits = 0 if column == "size_px" else 2
            groups[column] = {
                f"{names[0]} (to {low:.{digits}f})": values <= low,
                names[1]: (values > low) & (values <= high),
                f"{names[2]} (over {high:.{digits}f})": values > high,
            }
    if "truncated" in table:
        cut = flags(table["truncated"])
        groups["truncated"] = {"whole": measured & ~cut, "at the frame's edge": measured & cut}
    return groups


def legible_frames(table: pd.DataFrame, field: Any) -> Any:
    """Return the frames whose animal is whole, and in the worst fifth for no measure. None without measures."""
    legible, verdicts = _measured(table, field), []
    for column in MEASURES:
        if (values := _values(table, column, legible)) is not None:
            merit = -np.abs(values - 0.5) if column == "exposure" else values
            verdicts.append(merit >= np.nanquantile(merit, _WORST_SHARE))
    if "truncated" in table:
        legible = legible & ~flags(table["truncated"])
    return np.logical_and.reduce([legible, *verdicts]) if verdicts else None


def _measured(table: pd.DataFrame, field: Any) -> Any:
    """Without a box the measures are the whole frame's, and do not compare with an animal's."""
    boxed = field & table["boxed"].to_numpy() if "boxed" in table else field
    return boxed if boxed.any() else field


def _values(table: pd.DataFrame, column: str, rows: Any) -> Any:
    if column not in table:
        return None
    values = np.where(rows, numbers(table[column]), np.nan)
    return None if np.isnan(values).all() else values
