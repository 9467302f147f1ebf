"""Turn another model's names into a run's classes. The true label plays no part."""

import re
from collections.abc import Mapping, Sequence

from data_prep.labels import BLANK, VEHICLE, is_vehicle, label_key, parse_label
from data_prep.taxonomy import RANKS, Taxon, contains, lowest_rank, scientific_name


class Vocabulary:
    def __init__(self, classes: Sequence[str], taxa: Mapping[str, Taxon]) -> None:
        self.classes = list(classes)
        self.taxa = {label: taxa.get(label_key(label), {}) for label in classes}
        self._of_name = {
            label_key(name): label
            for label, taxon in self.taxa.items()
            for name in (scientific_name(taxon), taxon.get("common_name"))
            if name
        } | {label_key(label): label for label in classes}

    def class_of(self, name: str, taxon: Taxon) -> str:
        """The class of that name, else the narrowest that holds the taxon, else the name as it is."""
        if not (label := parse_label(name) or scientific_name(taxon)) or label == BLANK:
            return label
        for known in (label, scientific_name(taxon)):
            if found := self._of_name.get(label_key(known)):
                return found
        holders = [label for label, own in self.taxa.items() if contains(own, taxon)]
        narrowest = max(holders, key=lambda label: RANKS.index(str(lowest_rank(self.taxa[label]))), default=None)
        return narrowest or (VEHICLE if is_vehicle(label) else label)

    def named_in(self, text: str) -> str | None:
        """The one class that a sentence names. `Red fox` names the red fox, and not also the fox."""
        rest, found = label_key(text), set()
        for name in sorted(self._of_name, key=len, reverse=True):
            rest, count = re.subn(rf"(?<!\w){re.escape(name)}(e?s)?(?!\w)", " ", rest)
            if count:
                found.add(self._of_name[name])
        return found.pop() if len(found) == 1 else None
