"""Finds the classes of a model that a list of the region's species leaves out."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.io.user_files import read_text
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.taxonomy import Taxon, lowest_rank, scientific_name

_MOST_LIST_BYTES = 10**8
_DENIALS = frozenset({"no", "false", "absent"})


def read_species(path: Path) -> list[str]:
    """Return the names in a list, or in any cells of a table, but for its rows that say no."""
    if path.suffix.lower() in (".xlsx", ".xls", ".zip"):
        raise UserError(f"{path} is not text. Save the species as CSV, or with one name on each line.")
    lines = re.sub(r"[;\t]", ",", read_text(path, _MOST_LIST_BYTES)).replace("\0", "").splitlines()
    try:
        rows = [[label_key(cell) for cell in row] for line in lines for row in csv.reader([line]) if row]
    except csv.Error as error:
        raise UserError(f"{path} is not a list of species ({error}). Put one name on each line.") from error
    if rows and {"genus", "species"} <= set(rows[0]):
        genus, species = rows[0].index("genus"), rows[0].index("species")
        for row in rows:  # a genus alone would pass for a label such as `lynx`
            if len(row) > max(genus, species) and row[species]:
                row[genus], row[species] = "", f"{row[genus]} {row[species].removeprefix(row[genus] + ' ')}"
    return [
        name for row in rows if _DENIALS.isdisjoint(row) for cell in row for name in (cell, *re.split("[()]", cell))
    ]


def absent_classes(present: Iterable[str], classes: Sequence[str], taxonomy: Mapping[str, Taxon]) -> tuple[int, ...]:
    """Return the animals that no name in `present` stands for, as a label, a common name or a scientific name."""
    names = {label_key(name) for name in present}
    binomials = {" ".join(name.split()[:2]) for name in names}  # without a subspecies or an author
    genera = {name.partition(" ")[0] for name in names}

    def is_listed(label: str) -> bool:
        taxon = taxonomy.get(label_key(label), {})
        if {label_key(label), label_key(taxon.get("common_name") or label)} & names:
            return True
        known = binomials if lowest_rank(taxon) == "species" else genera
        return bool(taxon) and label_key(scientific_name(taxon)) in known - {""}

    animals = [label for label in classes if is_animal(label)]
    absent = [label for label in animals if not is_listed(label)]
    if absent == animals:
        raise UserError(
            f"None of the species listed is among the model's classes ({name_some(animals, 8)}). "
            "List their labels, common names or scientific names."
        )
    if absent:
        log.info("Not in the list of species, and so never a decision: %s.", name_some(absent, 30))
    return tuple(classes.index(label) for label in absent)
