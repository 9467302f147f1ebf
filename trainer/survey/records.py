"""Turns frames into records: one for each frame and each thing that it shows."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from data_prep.schema.labels import BLANK, is_animal, label_key
from data_prep.schema.taxonomy import Taxon
from trainer.inference.decisions import LABEL, ROLLED_UP
from trainer.survey.frames import UNDECIDED, by_label, names_in

OPEN = "is_open"
"""The column that says whether a record still needs a person, and so is in no count."""
_VAGUE = re.compile(r"\?|^(unknown|unidentified|unid|possibl[ey]|probabl[ey]|maybe)\b| or ")


def records_of(frames: pd.DataFrame, taxa: Mapping[str, Taxon], gap_minutes: float) -> pd.DataFrame:
    """Return a row for each frame and label but for blanks, under the frame's index.

    A genus, family or order is not another species. It takes the name of the one species within it that its visit
    shows, and otherwise stays open.
    """
    used = frames.filter(["site", "time", "file", "labels", "prediction"])
    records = by_label(used[used["labels"] != BLANK]).drop(columns="labels")
    is_coarse = records["label"].isin(_coarse_names(frames, taxa))
    is_open = is_coarse | records["label"].isin(UNDECIDED)
    if is_coarse.any():
        species = _species_of_visits(records.reset_index(drop=True), is_coarse.to_numpy(), taxa, gap_minutes)
        records["label"] = species.fillna(records["label"].reset_index(drop=True)).to_numpy()
        is_open &= species.isna().to_numpy()
    records = records.assign(**{OPEN: is_open.to_numpy()})
    return records.drop_duplicates(["site", "file", "time", "label"])[["site", "time", "file", "label", OPEN]]


def could_be(label: str, name: str, taxa: Mapping[str, Taxon]) -> bool:
    """Return whether an open record of this `name` could be of that label."""
    taxon = taxa.get(label_key(label), {})
    is_within = "order" not in taxon or label_key(name) in (label_key(taxon.get(rank, "")) for rank in ROLLED_UP)
    return name in UNDECIDED or (is_animal(label) and is_within)


def is_vague(name: str) -> bool:
    """Return whether a label owns up to a doubt, as `fox?` and `unknown mammal` do."""
    return bool(_VAGUE.search(label_key(name)))


def vague_name_fits(label: str, name: str, species: Iterable[str]) -> bool:
    """Return whether a vague name could mean an animal: it names that one, or none that the survey has."""
    named = [own for own in species if not is_vague(own) and label_key(own) in label_key(name)]
    return label in named or (is_animal(label) and not named)


def _coarse_names(frames: pd.DataFrame, taxa: Mapping[str, Taxon]) -> set[str]:
    """Return the names that were rolled up to, and those of the families and orders of the taxonomy's classes."""
    # A genus such as Lynx or Puma is also a common name, so only a decision's level can say that one is meant.
    above = {taxon[rank] for taxon in taxa.values() for rank in ROLLED_UP[1:] if rank in taxon}
    keys = set(map(label_key, above)) - set(taxa)
    if "decision_level" in frames:
        level, decision = frames["decision_level"], frames["decision"]
        classes = set(map(label_key, decision[level == LABEL].unique()))
        keys |= set(map(label_key, decision[level.isin(ROLLED_UP)].unique())) - classes
    names = {name for cell in frames["labels"].unique() for name in names_in(cell)}
    return {name for name in names if label_key(name) in keys}


def _species_of_visits(
    records: pd.DataFrame, is_coarse: pd.Series, taxa: Mapping[str, Taxon], gap_minutes: float
) -> pd.Series:
    """Return the species that each coarse record joins, or NaN."""
    ordered = records.sort_values(["site", "time"])
    goes_on = ordered.groupby("site")["time"].diff() <= pd.Timedelta(minutes=gap_minutes)
    records = records.assign(visit=(~goes_on).cumsum(), prediction=records.get("prediction", ""))
    seen = records.loc[~is_coarse & ~records["label"].isin(UNDECIDED), ["visit", "label"]].drop_duplicates()
    pairs = records[is_coarse].reset_index().merge(seen.rename(columns={"label": "species"}), on="visit")

    def is_within(species: str, name: str, prediction: str) -> bool:
        taxon = taxa.get(label_key(species), {})
        lineage = [label_key(taxon.get(rank, "")) for rank in ROLLED_UP]
        return label_key(name) in lineage if taxon else species == prediction

    within = pairs.loc[list(map(is_within, pairs["species"], pairs["label"], pairs["prediction"]))]
    return within.drop_duplicates("index", keep=False).set_index("index")["species"].reindex(records.index)
