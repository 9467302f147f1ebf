"""Where each label sits in the tree of life, and the prompt that BioCLIP knows it by."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from data_prep.errors import UserError
from data_prep.labels import BLANK, label_key, tidy
from data_prep.tables import Table, write_table
from data_prep.user_files import open_labels, read_text

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
Taxon = dict[str, str]
"""Names by rank, and `common_name`. The species is its epithet. Ranks that are not known are left out."""

_PHYLUM_OF_CLASS = dict.fromkeys(("Mammalia", "Aves", "Reptilia", "Squamata", "Amphibia"), "Chordata") | dict.fromkeys(
    ("Insecta", "Arachnida"), "Arthropoda"
)
_RANK_OF_ENDING = {"idae": "family", "iformes": "order"}
_SPECIESNET_LINE = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27};")
_NO_EPITHET = {"sp", "sp.", "spp", "spp.", "species"}


def make_taxon(names: Mapping[str, object], scientific_name: str = "", rank: str = "") -> Taxon:
    """From whatever a source gives: names by rank, a scientific name of the stated rank, or both."""
    taxon = {key: text for key in (*RANKS, "common_name") if (text := tidy(str(names.get(key) or "")))}
    # Authors and years follow the name, and a subgenus stands in brackets.
    words = re.sub(r"\(.*?\)", "", scientific_name).split()[:2]
    if re.search(r" [x\u00d7] ", scientific_name):  # a hybrid is neither of its parents
        taxon.setdefault("genus", words[0])
    elif len(words) == 2 and words[1].islower():
        taxon = {"genus": words[0], "species": words[1]} | taxon
    elif words:
        word = words[0].capitalize()
        by_ending = next((name for ending, name in _RANK_OF_ENDING.items() if word.endswith(ending)), "")
        if (rank := rank.lower() or ("class" if word in _PHYLUM_OF_CLASS else by_ending)) in RANKS[:-1]:
            taxon.setdefault(rank, word)
    if species := taxon.pop("species", "").split():  # the binomial, or the epithet alone
        genus = taxon.get("genus", species[0]).lower()
        if len(species) > 1 and species[0].lower() == genus:
            taxon["genus"] = species.pop(0)
        if species[0] not in _NO_EPITHET:
            taxon["species"] = " ".join(species).lower()
    taxon |= {key: taxon[key].capitalize() for key in RANKS[:-1] if key in taxon}
    if phylum := _PHYLUM_OF_CLASS.get(taxon.get("class", "")):
        taxon = {"kingdom": "Animalia", "phylum": phylum} | taxon
    return {key: taxon[key] for key in (*RANKS, "common_name") if key in taxon}


def lowest_rank(taxon: Taxon) -> str | None:
    return next((rank for rank in reversed(RANKS) if rank in taxon), None)


def scientific_name(taxon: Taxon) -> str:
    if (rank := lowest_rank(taxon)) == "species":
        return f"{taxon.get('genus', '')} {taxon['species']}".strip()
    return taxon[rank] if rank else ""


def contains(outer: Taxon, inner: Taxon) -> bool:
    """Whether `inner` is a finer taxon within `outer`."""
    rank = lowest_rank(outer)
    return rank is not None and inner.get(rank) == outer[rank] and lowest_rank(inner) != rank


def common_ancestor(taxa: Iterable[Taxon]) -> Taxon:
    first, *others = taxa
    shared: Taxon = {}
    for key in (*RANKS, "common_name"):
        if any(other.get(key) != first.get(key) for other in others):
            break
        if key in first:
            shared[key] = first[key]
    return shared


def read_taxonomy(path: Path) -> dict[str, Taxon]:
    """Taxa by the `label_key` of their labels, and of their scientific and common names where no label has it."""
    with open_labels(path) as file:
        opening = file.read(200).replace(b"\0", b"").decode("ascii", "ignore")
    taxa = _read_speciesnet(path) if _SPECIESNET_LINE.match(opening.lstrip()) else _read_table(path)
    for taxon in list(taxa.values()):
        for name in filter(None, (scientific_name(taxon), taxon.get("common_name"))):
            taxa.setdefault(label_key(name), taxon)
    return taxa


def write_taxonomy(target: Path, taxa: Mapping[str, Taxon]) -> None:
    rows = [{"label": label} | taxon for label, taxon in sorted(taxa.items())]
    write_table(target, pd.DataFrame(rows, columns=["label", *RANKS, "common_name"]))


def taxonomic_name(label: str, taxon: Taxon) -> str:
    """'Kingdom Phylum Class Order Family Genus species with common name X', as far as it is known."""
    if label == BLANK:
        return "empty scene with no animal"
    lineage = " ".join(taxon[rank] for rank in RANKS if rank in taxon)
    common = taxon.get("common_name", label.replace("_", " "))
    if not lineage or label_key(common) == label_key(scientific_name(taxon)):
        return lineage or common
    return f"{lineage} with common name {common}"


def _read_table(path: Path) -> dict[str, Taxon]:
    columns = (*RANKS, "common_name", "scientific_name")
    table = Table(path, ["label", *columns])
    taxa: dict[str, Taxon] = {}
    for line, row in table.rows(["label"], columns):
        if not row["label"]:
            raise UserError(f"{path}, line {line}: the label is empty. Fill it in, or delete the row.")
        taxon = make_taxon(row, row["scientific_name"])
        if taxa.setdefault(label_key(row["label"]), taxon) != taxon:
            raise UserError(f"{path}, line {line}: '{row['label']}' already has another taxonomy. Keep one row.")
    if not any(taxa.values()):
        raise UserError(f"{path} names no taxa. Give each label a row, with some of {', '.join(columns)}.")
    return taxa


def _read_speciesnet(path: Path) -> dict[str, Taxon]:
    columns = ("uuid", *RANKS[2:], "common_name")
    taxa: dict[str, Taxon] = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip():
            continue
        if len(cells := line.split(";")) != len(columns):
            raise UserError(f"{path}, line {number} is not '{';'.join(columns)}'. Correct it, or fetch the file again.")
        if lowest_rank(taxon := make_taxon(dict(zip(columns, cells, strict=True)))):
            taxa.setdefault(label_key(cells[-1]), taxon)
    return taxa
