"""Turns the sources' labels into the classes that are learned. docs/data.md states each policy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, did_you_mean, name_some
from data_prep.common.progress import log
from data_prep.schema.labels import (
    PERSON,
    VEHICLE,
    common_spellings,
    is_animal,
    is_person,
    is_vehicle,
    label_key,
    parse_label,
)
from data_prep.schema.records import Record, SkipReason
from data_prep.schema.taxonomy import Taxon, common_ancestor, contains, lowest_rank, scientific_name

Lookup = Callable[[Mapping[str, Taxon]], dict[str, Taxon]]
"""Given what is known of each label's taxon, which may be nothing, says what the recipe's taxonomy makes of it."""


@dataclass(frozen=True)
class LabelRules:
    """The recipe's rules for renaming, merging and dropping labels."""

    rename: Mapping[str, str] = field(default_factory=dict)
    merge: Mapping[str, Sequence[str]] = field(default_factory=dict)
    drop: Sequence[str] = ()
    min_images: int = 1
    above_species: Literal["unlabel", "keep"] = "unlabel"
    machine_made: Literal["unlabel", "keep"] = "unlabel"
    people: Sequence[str] = ()

    @property
    def new_names(self) -> list[tuple[str, str]]:
        """Each label that is renamed or merged, with its new name."""
        return [*self.rename.items(), *((old, new) for new, olds in self.merge.items() for old in olds)]


def to_classes(
    records: list[Record], stated: Mapping[str, Taxon], rules: LabelRules, look_up: Lookup
) -> tuple[list[Record], dict[str, Taxon]]:
    """Return the records under their classes, with those that a policy leaves out marked, and each class's taxon.

    `stated` holds the sources' own taxa. Both it and the taxa returned go by `label_key`.
    """
    spellings = common_spellings(label for record in records for label in record.labels)
    known = look_up({label: stated.get(label_key(label), {}) for label in set(spellings.values())})
    ruled = {label_key(old) for old, _ in rules.new_names}
    synonyms = _synonyms(records, spellings, known, ruled)
    for synonym, name in synonyms.items():
        known[name] = known[synonym] | known[name]
    by_recipe = _by_the_recipe(spellings, rules)
    same = {label: synonyms.get(spelling, spelling) for label, spelling in spellings.items()}
    names = {label: by_recipe[same[label]] for label in spellings}
    taxa = _inherited_taxa(same, names, known, look_up)

    dropped = {label_key(parse_label(label) or "") for label in rules.drop}
    people = {label for label, name in names.items() if _is_person(label, name, known[spellings[label]], rules)}
    unwanted = {
        label
        for label, name in names.items()
        if {label_key(item) for item in (label, same[label], name) if item} & dropped
    }

    def classified(record: Record) -> Record:
        if record.shows_person or not people.isdisjoint(record.labels):
            record = record._replace(skip=SkipReason.PERSON)
        if record.by_machine and rules.machine_made == "unlabel":
            record = record.renamed(dict.fromkeys(record.labels))
        renamed = record.renamed(names)
        is_unwanted = not unwanted.isdisjoint(record.labels) or (not renamed.labels and "" in dropped)
        return renamed.skipped("dropped by the recipe" if is_unwanted else None)

    records = list(map(classified, records))
    if rules.above_species == "unlabel":
        coarse = _too_coarse(_count(records), taxa)
        records = [record.renamed(coarse) for record in records]
    images = _count(records)
    rare = {label for label, count in images.items() if count < rules.min_images}
    records = [record.skipped(_reason_against(record, rare)) for record in records]
    return records, {label_key(label): taxa[label] for label in sorted(images.keys() - rare) if taxa[label]}


def classes_of(labels: Sequence[str], known: Collection[str], rules: LabelRules) -> dict[str, str | None]:
    """Return the class of each label that no source gave, by the same rules and in the `known` classes' spelling."""
    new_of = {label_key(old): new for old, new in rules.new_names}
    spelled = {label_key(name): name for name in known}
    dropped = set(map(label_key, rules.drop))

    def class_of(label: str) -> str | None:
        if is_person(label, tuple(rules.people)):
            return PERSON
        name = parse_label(label if label_key(label) in map(label_key, known) else new_of.get(label_key(label), label))
        if not name or {label_key(label), label_key(name)} & dropped:
            return None
        return VEHICLE if is_vehicle(name) else spelled.setdefault(label_key(name), name)

    return {label: class_of(label) for label in labels}


def _by_the_recipe(spellings: Mapping[str, str], rules: LabelRules) -> dict[str, str | None]:
    """Each label's new name. Rules look at the sources' labels, and do not chain."""
    new_of = {label_key(parse_label(old) or old): parse_label(new) for old, new in rules.new_names}
    targets = {label_key(new): new for new in new_of.values() if new}
    present = {label_key(label): spelling for label, spelling in spellings.items()}
    absent = [old for old, _ in rules.new_names if label_key(parse_label(old) or old) not in present]
    absent += [old for old in rules.drop if (label := parse_label(old)) and label_key(label) not in present | targets]
    if unknowns := [old for old in absent if not parse_label(old)]:
        raise UserError(
            f"data.labels cannot rename '{unknowns[0]}': such images have no label. Drop them, or leave them."
        )
    if absent and spellings:
        hint = did_you_mean(absent[0], present.values())[:300]
        caveat(f"data.labels names {name_some(absent)}, which no image has. {hint}")

    def new_name(key: str) -> str | None:
        name = new_of.get(key, targets.get(key, present[key]))
        return VEHICLE if name and is_vehicle(name) else name and targets.get(label_key(name), name)

    return {label: new_name(label_key(label)) for label in spellings}


def _inherited_taxa(
    spellings: Mapping[str, str], names: Mapping[str, str | None], known: Mapping[str, Taxon], look_up: Lookup
) -> dict[str, Taxon]:
    """Give a merged class the smallest taxon that holds its parts, unless the taxonomy has a row for it."""
    parts = defaultdict(list)
    for label, name in names.items():
        if name:
            parts[name].append(known[spellings[label]])
    return look_up({name: common_ancestor([taxon for taxon in taxa if taxon] or [{}]) for name, taxa in parts.items()})


def _synonyms(
    records: Sequence[Record], spellings: Mapping[str, str], taxa: Mapping[str, Taxon], ruled: set[str]
) -> dict[str, str]:
    """Map a later source's `Vulpes vulpes` to an earlier one's `red fox`. Within a source, labels differ on purpose."""
    of_source: dict[str, set[str]] = defaultdict(set)
    for source, labels in dict.fromkeys((record.source, record.labels) for record in records):
        of_source[source].update(spellings[label] for label in labels)

    def aliases(name: str) -> set[str]:
        is_species = lowest_rank(taxa[name]) == "species"  # two labels can share a family and differ
        others = (scientific_name(taxa[name]), taxa[name].get("common_name", "")) if is_species else ()
        return {label_key(alias) for alias in (name, *others) if alias}

    synonyms: dict[str, str] = {}
    earlier: dict[str, set[str]] = defaultdict(set)
    for classes in of_source.values():
        for name in sorted(name for name in classes if label_key(name) not in ruled):
            matches = set().union(*(earlier.get(alias, ()) for alias in aliases(name)))
            if len(matches) == 1 and matches.isdisjoint(classes):
                synonyms[name] = matches.pop()
        for name in classes - synonyms.keys():
            for alias in aliases(name):
                earlier[alias].add(name)
    if synonyms:
        log.info("Matched by taxon: %s.", name_some(f"{old} to {new}" for old, new in synonyms.items()))
    return synonyms


def _is_person(label: str, name: str | None, taxon: Taxon, rules: LabelRules) -> bool:
    return any(is_person(own, tuple(rules.people)) for own in (label, name or "")) or taxon.get("genus") == "Homo"


def _too_coarse(images: Mapping[str, int], taxa: Mapping[str, Taxon]) -> dict[str, None]:
    """Where most birds are named, `bird` only means that nobody could tell which. Where few are, it is a class."""
    coarse = [
        label
        for label in sorted(images)
        if is_animal(label)
        and lowest_rank(taxa[label]) not in (None, "species")
        and sum(count for other, count in images.items() if contains(taxa[label], taxa[other])) > images[label]
    ]
    if coarse:
        caveat(
            f"Images labelled {name_some(coarse, 10)} count as unlabelled, because finer classes within them have more "
            "images. To learn them as classes, set data.labels.above_species to keep."
        )
    return dict.fromkeys(coarse)


def _count(records: Sequence[Record]) -> Counter[str]:
    """Field images of each class; for a class that only clean photos have, those."""
    counts = Counter((record.domain, label) for record in records if not record.skip for label in record.labels)
    return Counter({label: counts["field", label] or count for (_, label), count in counts.items()})


def _reason_against(record: Record, rare: set[str]) -> str | None:
    if record.domain == "clean" and len(record.labels) != 1:
        return "a clean photo needs exactly one label"
    return "rare class" if not rare.isdisjoint(record.labels) else None
