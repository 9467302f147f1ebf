"""Taxa: each label's names by rank, and the prompt that BioCLIP knows it by."""

import re
from collections.abc import Iterable, Mapping

from data_prep.schema.labels import BLANK, label_key, tidy

RANKS = ("kingdom", "phylum", "class", "order", "family", "genus", "species")
Taxon = dict[str, str]
"""Names by rank, and `common_name`. The species is its epithet. Ranks that are not known are left out."""

_PHYLUM_OF_CLASS = dict.fromkeys(("Mammalia", "Aves", "Reptilia", "Squamata", "Amphibia"), "Chordata") | dict.fromkeys(
    ("Insecta", "Arachnida"), "Arthropoda"
)
_RANK_OF_ENDING = {"idae": "family", "iformes": "order"}
_NO_EPITHET = {"sp", "sp.", "spp", "spp.", "species"}


def make_taxon(names: Mapping[str, object], scientific_name: str = "", rank: str = "") -> Taxon:
    """Build a taxon from whatever a source gives: names by rank, a scientific name of the stated rank, or both."""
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
    """Return the finest rank that a taxon names."""
    return next((rank for rank in reversed(RANKS) if rank in taxon), None)


def scientific_name(taxon: Taxon) -> str:
    """Return a species' binomial, or a coarser taxon's name at its finest rank."""
    if (rank := lowest_rank(taxon)) == "species":
        return f"{taxon.get('genus', '')} {taxon['species']}".strip()
    return taxon[rank] if rank else ""


def contains(outer: Taxon, inner: Taxon) -> bool:
    """Return whether `inner` is a finer taxon within `outer`."""
    rank = lowest_rank(outer)
    return rank is not None and inner.get(rank) == outer[rank] and lowest_rank(inner) != rank


def common_ancestor(taxa: Iterable[Taxon]) -> Taxon:
    """Return the finest taxon that holds all of these."""
    first, *others = taxa
    shared: Taxon = {}
    for key in (*RANKS, "common_name"):
        if any(other.get(key) != first.get(key) for other in others):
            break
        if key in first:
            shared[key] = first[key]
    return shared


def common_name(label: str, taxon: Taxon) -> str:
    """Return a class's name in everyday words, which is its label if the taxon has none."""
    return "empty scene with no animal" if label == BLANK else taxon.get("common_name", label.replace("_", " "))


def taxonomic_name(label: str, taxon: Taxon) -> str:
    """Return 'Kingdom Phylum Class Order Family Genus species with common name X', as far as it is known."""
    lineage = " ".join(taxon[rank] for rank in RANKS if rank in taxon)
    common = common_name(label, taxon)
    if label == BLANK or not lineage:
        return common
    return lineage if label_key(common) == label_key(scientific_name(taxon)) else f"{lineage} with common name {common}"
