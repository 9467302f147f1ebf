"""Checks whether a scientific name exists, and what it is called now."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from data_prep.common.progress import log, progress
from data_prep.io.tables import Table
from data_prep.io.user_files import is_folder, walk
from data_prep.schema.labels import label_key
from data_prep.schema.taxonomy import RANKS, Taxon, make_taxon, scientific_name
from data_prep.sources import gbif
from data_prep.sources.taxonomy_files import read_taxonomy

LEAST_NAMES_IN_A_BACKBONE = 10**6
"""GBIF's has millions. A file with fewer is an extract, whatever its columns."""
_BACKBONE = ("taxonID", "canonicalName", "acceptedNameUsageID")
_OPTIONAL = ("taxonRank", *RANKS[:-1])


@dataclass(frozen=True)
class Checked:
    """The names that a checklist knows, and whether it is complete enough to rule the others out."""

    accepted: dict[str, Taxon]
    """For each name that exists. A synonym leads to the taxon that it stands for."""
    is_complete: bool


def check_names(names: Collection[str], checklist: Path | str | None, cache: Path) -> Checked:
    """Look names up in `checklist`, which is a file or the address of GBIF's API."""
    if checklist is None:
        return Checked({}, is_complete=False)
    if isinstance(checklist, str):
        known = gbif.match_names(names, checklist, cache)
        return Checked({name: known[name] for name in names if known[name]}, is_complete=True)
    if is_folder(checklist):
        checklist /= next((file for file in walk(checklist) if re.search(r"(^|/)Taxon\.(tsv|txt)$", file)), "Taxon.tsv")
    if (table := Table(checklist, _BACKBONE, quoted_tabs=False)).has(*_BACKBONE):
        return _in_backbone(table, set(names))
    taxa = read_taxonomy(checklist)
    found = {name: taxon for name in names if scientific_name(taxon := taxa.get(label_key(name), {}))}
    return Checked(found, is_complete=False)


def _in_backbone(table: Table, names: set[str]) -> Checked:
    """Look names up in a file. It is too large to keep, and is read twice since a synonym may follow its taxon."""
    id_of_name: dict[str, str] = {}
    rows = 0
    for _, row in progress("Reading the checklist", table.rows(_BACKBONE), unit="name"):
        rows += 1
        if (name := row["canonicalName"]) in names:
            is_accepted = row["acceptedNameUsageID"] in ("", row["taxonID"])
            if is_accepted or name not in id_of_name:  # a name in use outranks its homonym that is not
                id_of_name[name] = row["acceptedNameUsageID"] or row["taxonID"]
    wanted = set(id_of_name.values())
    of_id = {
        row["taxonID"]: make_taxon(row, row["canonicalName"], row["taxonRank"])
        for _, row in progress("Reading the checklist again", table.rows(_BACKBONE, _OPTIONAL), total=rows, unit="name")
        if row["taxonID"] in wanted
    }
    if not (is_complete := rows >= LEAST_NAMES_IN_A_BACKBONE):
        log.warning("%s has only %d names, so it is taken as a partial list.", table.path, rows)
    return Checked({name: of_id.get(key) or make_taxon({}, name) for name, key in id_of_name.items()}, is_complete)
