"""The predictions table: one row per image. Every model, ours or not, is scored from one."""

from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.errors import UserError
from data_prep.imaging import legibility
from data_prep.io.tables import NOTHING, flags, read_table
from data_prep.schema.labels import SEPARATOR, VEHICLE, common_spellings, is_vehicle, parse_label, unlisted
from data_prep.schema.records import frame_labels
from trainer.evaluation.judging import answers
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Scores

REQUIRED = ("file", "domain", "site", "label", "prediction")
_CARRIED = ("sequence", "burst", "observation", "time", "night", "boxed", "box_origin", *legibility.COLUMNS)


def predictions_table(
    samples: pd.DataFrame, logits: Scores, model: Decider, scene: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Build a predictions table from the logits of rows of a shards' index, as `predict` would decide them."""
    return image_rows(samples, answers(samples, logits, model, scene))


def image_rows(samples: pd.DataFrame, answered: pd.DataFrame, in_order: bool = False) -> pd.DataFrame:
    """Build a predictions table from any model's columns. It is sorted by file, unless `in_order`."""
    about = samples[["source", "file", "domain", "site"]].assign(label=samples["image_label"])
    is_first = samples["box_number"] == 0
    table = pd.concat([about[is_first], answered, samples.loc[is_first, list(_CARRIED)]], axis=1)
    return (table if in_order else table.sort_values(["source", "file"])).reset_index(drop=True)


def read_predictions(path: Path) -> pd.DataFrame:
    """Read and check any model's predictions table."""
    table = read_table(path, REQUIRED)
    if table.empty:
        raise UserError(f"{path} has a header but no rows. Give a table with one row per image.")
    table["domain"] = table["domain"].str.lower()
    if len(wrong := table[~table["domain"].isin(["clean", "field"])]):
        raise UserError(
            f"{path}, line {wrong.index[0]}: the domain is '{wrong['domain'].iloc[0]}'. Use clean or field."
        )
    if len(repeats := table[table.duplicated(_key_columns([table]))]):
        raise UserError(
            f"{path}, line {repeats.index[0]}: '{repeats['file'].iloc[0]}' already has a row. Keep one row per image, "
            "or tell same-named images apart with a `source` column."
        )
    for column in {"label", "prediction", "sequence", "burst", "observation", "time", "night"} & set(table):
        table[column] = table[column].mask(table[column].isin(NOTHING), "")  # as R writes an empty cell
    table["site"] = table["site"].mask(table["site"].isin(NOTHING) & (table["domain"] == "clean"), "")
    if "night" in table:
        table["night"] = table["night"].str.lower().replace({"night": "true", "day": "false"})
    if "boxed" in table:
        table["boxed"] = flags(table["boxed"])
    return table


def numbers(cells: pd.Series) -> NDArray[np.float64]:
    """Parse a column of numbers, with NaN for a cell that is not one."""
    text = cells.astype("str").str.replace(",", ".", regex=False)
    is_number = text.str.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
    found = text.where(is_number, "nan").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(found), found, np.nan)


def paired(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the tables with their rows in one order and their labels in one spelling. Their images must match."""
    keys = _key_columns(list(tables.values()))
    spelled = _same_spellings(tables)
    ordered = {name: table.sort_values(keys).reset_index(drop=True) for name, table in spelled.items()}
    (first_name, first), *others = ordered.items()
    compared = [*keys, "site", "label"]
    for name, table in others:
        if not table[compared].equals(first[compared]):
            both = first[compared].merge(table[compared], how="outer", indicator=True)
            odd = both.loc[both["_merge"] != "both", "file"]
            example = f", such as '{odd.iloc[0]}'" if len(odd) else ""
            raise UserError(
                f"The {first_name} and {name} tables differ in their images, sites or labels{example}. "
                "Score both models on the same test set; leave `prediction` empty where a model gave no answer."
            )
    return ordered


def on_shared_images(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the rows of the images that all these runs' tables have, at the same site and with the same label."""
    spelled = _same_spellings(tables)
    keys = ["domain", "file", "site", "label"]
    # A source goes by its place in the recipe, which a new one may have changed.
    keys += ["source"] if any(table.duplicated(keys).any() for table in spelled.values()) else []
    first, *others = spelled.values()
    shared = reduce(pd.merge, [table[keys] for table in others], first[list({*keys, "source"})])
    if not (shared["domain"] == "field").any():
        raise UserError(
            "The runs share no test frame, so they cannot be compared. Give them the same data and data.split, "
            "or set one's data.split.earlier to the other's split.csv."
        )
    return {name: shared.merge(table, on=keys, suffixes=(None, " as listed")) for name, table in spelled.items()}


def independent_units(table: pd.DataFrame) -> pd.Series:
    """Return each row's independent unit, which an interval counts as one piece of evidence.

    That is a field site, or a clean observation. Where those are not known it is a burst, or else the image.
    """
    blank = pd.Series("", index=table.index, dtype="str")
    is_field = table["domain"] == "field"
    unit = table["site"].where(is_field, table.get("observation", blank))
    bursts = (table.get(name, blank).where(is_field, "") for name in ("sequence", "burst"))
    for fallback in (*bursts, table["file"]):
        unit = unit.where((unit != "") | (fallback == ""), table.get("source", blank) + "/" + fallback)
    return table["domain"] + "/" + unit


def _key_columns(tables: list[pd.DataFrame]) -> list[str]:
    return ["domain", "source", "file"] if all("source" in table for table in tables) else ["domain", "file"]


def _same_spellings(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    def names(cell: str) -> list[str]:
        labels = filter(None, map(parse_label, unlisted(cell).split(SEPARATOR)))
        return [VEHICLE if is_vehicle(name) else name for name in labels]

    columns = ("label", "prediction")
    cells = {column: {cell for table in tables.values() for cell in table[column].unique()} for column in columns}
    true, given = ([name for cell in cells[column] for name in names(cell)] for column in columns)
    # Repeating the labels makes their spelling win over a model's.
    spelling = common_spellings(true * (len(given) + 1) + given)
    tidy = {
        cell: SEPARATOR.join(frame_labels(spelling[name] for name in names(cell)))
        for cell in cells["label"] | cells["prediction"]
    }
    decided = {cell for table in tables.values() for cell in table.get("all_decisions", ())}
    respelled = {cell: SEPARATOR.join(spelling.get(name, name) for name in cell.split(SEPARATOR)) for cell in decided}
    sites = common_spellings(site for table in tables.values() for site in table["site"].tolist())
    changes = {"site": sites, "label": tidy, "prediction": tidy, "all_decisions": respelled}
    return {
        name: table.assign(**{key: table[key].map(changes[key]).astype("str") for key in changes if key in table})
        for name, table in tables.items()
    }
