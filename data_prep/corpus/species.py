"""The classes that a recipe lists by name, which need no labelled image."""

import re
from collections.abc import Sequence
from pathlib import Path

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError
from data_prep.io.species_lists import BINOMIAL, species_rows
from data_prep.schema.labels import is_person, label_key, parse_label
from data_prep.schema.taxonomy import Taxon, make_taxon

_WITH_BRACKETS = re.compile(r"(.+?) ?\((.+)\)")


def listed_species(given: Path | Sequence[str]) -> dict[str, Taxon]:
    """Return each name of a list or a file, with its taxon if a scientific name stands beside it."""
    species: dict[str, tuple[str, Taxon]] = {}
    for first, *others in species_rows(given) if isinstance(given, Path) else ([name] for name in given):
        if (both := _WITH_BRACKETS.fullmatch(first)) and BINOMIAL.fullmatch(both[2]):
            first, others = both[1], [both[2], *others]
        if (label := parse_label(first)) and not is_person(label):
            latin = next(filter(BINOMIAL.fullmatch, others), "")
            taxon = make_taxon({"common_name": label}, latin) if latin else {}
            if species.setdefault(label_key(label), (label, taxon))[1] != taxon:
                caveat(f"Two rows of the list of species are both called {label}, and are one class. Rename one.")
    if given and not species:
        where = f" in {given}" if isinstance(given, Path) else ""
        raise UserError(f"data.species names no species{where}. Put one on each line.")
    return dict(species.values())
