"""Finds the classes of a model that a list of the region's species leaves out."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.io.species_lists import species_rows
from data_prep.schema.labels import SEPARATOR, is_animal, label_key, parse_label
from data_prep.schema.taxonomy import Taxon, lowest_rank, scientific_name


def read_species(path: Path) -> list[str]:
    """Return an entry for each species of a list, with its names joined by `|`."""
    rows = species_rows(path)
    log.info("The list has %d species: %s.", len(rows), name_some([label for label, *_ in rows], 100))
    return [SEPARATOR.join(map(label_key, names)) for names in rows]


def absent_classes(present: Iterable[str], classes: Sequence[str], taxonomy: Mapping[str, Taxon]) -> tuple[int, ...]:
    """Return the animals that no entry of `present` stands for, as a label, a common name or a scientific name."""
    matches = {entry: _named_by(entry, classes, taxonomy) for entry in present}
    animals, listed = [label for label in classes if is_animal(label)], set[str]().union(*matches.values())
    absent = [label for label in animals if label not in listed]
    if absent == animals:
        raise UserError(
            f"None of the species listed is among the model's classes ({name_some(animals, 8)}). "
            "List their labels, common names or scientific names."
        )
    if unmatched := [entry.replace(SEPARATOR, " / ") for entry, found in matches.items() if not found]:
        log.warning(
            "The model has no class for these listed species, so check their spelling: %s.", name_some(unmatched, 30)
        )
    if absent:
        log.info("Not in the list of species, and so never a decision: %s.", name_some(absent, 30))
    return tuple(classes.index(label) for label in absent)


def _named_by(entry: str, classes: Sequence[str], taxonomy: Mapping[str, Taxon]) -> set[str]:
    spellings = [name for cell in entry.split(SEPARATOR) for name in (cell, *re.split("[()]", cell))]
    names = {label_key(label) for name in spellings if (label := parse_label(name))}
    binomials = {" ".join(name.split()[:2]) for name in names}  # without a subspecies or an author
    genera = {name.partition(" ")[0] for name in names}

    def is_named(label: str) -> bool:
        taxon = taxonomy.get(label_key(label), {})
        if {label_key(label), label_key(taxon.get("common_name") or label)} & names:
            return True
        known = binomials if lowest_rank(taxon) == "species" else genera
        return bool(taxon) and label_key(scientific_name(taxon)) in known - {""}

    return set(filter(is_named, classes))
