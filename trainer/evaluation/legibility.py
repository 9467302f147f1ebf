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


def legibility_groups(table: pd.DataFrame, field: Any) -> tuple[dict[str, dict[str, Any]], Any]:
    """Return the field frames in each band of each measure of legibility, and the legible ones.

    Those have an animal that is whole, and in the worst fifth for no measure. They are None without measures.
    """
    groups, measured, verdicts = {}, field, []
    # Without a box the measures are the whole frame's, and do not compare with an animal's.
    if "boxed" in table and (field & table["boxed"]).any():
        measured = field & table["boxed"].to_numpy()
    if not measured[field].all():
        groups["box"] = {"with a box": measured, "without": ~measured}
    for column, names in MEASURES.items():
        values = np.where(measured, numbers(table[column]), np.nan) if column in table else np.array([])
        if np.isnan(values).all():
            continue
        low, high = np.nanquantile(values, [1 / 3, 2 / 3])
        digits = 0 if column == "size_px" else 2
        groups[column] = {
            f"{names[0]} (to {low:.{digits}f})": values <= low,
            names[1]: (values > low) & (values <= high),
            f"{names[2]} (over {high:.{digits}f})": values > high,
        }
        merit = -np.abs(values - 0.5) if column == "exposure" else values
        verdicts.append(merit >= np.nanquantile(merit, _WORST_SHARE))
    whole = measured
    if "truncated" in table:
        whole = measured & ~flags(table["truncated"])
        groups["truncated"] = {"whole": whole, "at the frame's edge": measured & ~whole}
    return groups, np.logical_and.reduce([whole, *verdicts]) if verdicts else None
