"""Where each label sits in the tree of life, and the prompt that BioCLIP knows it by."""

from pathlib import Path

from data_prep.errors import UserError
from data_prep.labels import BLANK, label_key
from data_prep.tables import read_table

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
Taxon = dict[str, str]
"""Names by rank, and `common_name`. Ranks that are not known are left out."""


def read_taxonomy(path: Path) -> dict[str, Taxon]:
    """Taxa by `label_key`."""
    table = read_table(path, ["label"])
    columns = [name for name in (*RANKS, "common_name") if name in table]
    if table.empty or not columns:
        raise UserError(
            f"{path} names no taxa. Give each label a row, with some of {', '.join(RANKS)} and common_name."
        )
    taxa: dict[str, Taxon] = {}
    for line, row in table.iterrows():
        if not row["label"]:
            raise UserError(f"{path}, line {line}: the label is empty. Fill it in, or delete the row.")
        taxon = {name: " ".join(row[name].split()) for name in columns if row[name] not in ("", "NA", "N/A")}
        if taxa.setdefault(label_key(row["label"]), taxon) != taxon:
            raise UserError(f"{path}, line {line}: '{row['label']}' already has another taxonomy. Keep one row.")
    return taxa


def taxonomic_name(label: str, taxon: Taxon) -> str:
    """'Kingdom Phylum Class Order Family Genus species with common name X', as far as it is known."""
    if label == BLANK:
        return "empty scene with no animal"
    words = [taxon[rank].capitalize() for rank in RANKS[:-1] if rank in taxon]
    if "species" in taxon:
        # The column may hold the binomial or the epithet alone.
        species = taxon["species"].lower().split()
        if "genus" not in taxon and len(species) > 1:
            words.append(species.pop(0).capitalize())
        elif len(species) > 1 and species[0] == taxon["genus"].lower():
            species.pop(0)
        words += species
    common = taxon.get("common_name", label.replace("_", " "))
    return f"{' '.join(words)} with common name {common}" if words else common
