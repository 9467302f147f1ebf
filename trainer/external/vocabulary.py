"""Turn another model's names into a run's classes. The true label plays no part."""

import re
from collections.abc import Mapping, Sequence

from data_prep.common.errors import UserError, did_you_mean
from data_prep.schema.labels import BLANK, VEHICLE, is_vehicle, label_key, parse_label
from data_prep.schema.taxonomy import RANKS, Taxon, contains, lowest_rank, scientific_name

_NOT_A_KIND_OF = re.compile(
    r"(^|[^\w\s-]|\b(an?|the|is|are|of|one|two|some|several|probably|likely|young|adult|male|female|wild))\s*$"
)


class Vocabulary:
    """A run's classes, with the other names and taxa that lead to each."""

    def __init__(self, classes: Sequence[str], taxa: Mapping[str, Taxon], renames: Mapping[str, str] = {}) -> None:
        self.classes = list(classes)
        self.taxa = {label: taxa.get(label_key(label), {}) for label in classes}
        self._of_name = {
            label_key(name): label
            for label, taxon in self.taxa.items()
            for name in (scientific_name(taxon), taxon.get("common_name"))
            if name
        } | {label_key(label): label for label in classes}
        for theirs, ours in renames.items():
            if label_key(ours) not in self._of_name:
                raise UserError(
                    f"`rename` in evaluate.others leads to '{ours}', which is no class. {did_you_mean(ours, classes)}"
                )
            self._of_name[label_key(theirs)] = self._of_name[label_key(ours)]

    def class_of(self, name: str, taxon: Taxon) -> str:
        """Return the class of that name, else the narrowest that holds the taxon, else the name as it is."""
        if not (label := parse_label(name) or scientific_name(taxon)) or label == BLANK:
            return label
        for known in (label, scientific_name(taxon)):
            if found := self._of_name.get(label_key(known)):
                return found
        holders = [label for label, own in self.taxa.items() if contains(own, taxon)]
        narrowest = max(holders, key=lambda label: RANKS.index(str(lowest_rank(self.taxa[label]))), default=None)
        return narrowest or (VEHICLE if is_vehicle(label) else label)

    def named_in(self, text: str, strictly: bool = False) -> str | None:
        """Return the one class that a sentence names. `Red fox` names the red fox, and not also the fox.

        Among the classes alone an `arctic fox` must be the fox. `strictly`, it is not.
        """
        rest, found = label_key(text), set()
        for name in sorted(self._of_name, key=len, reverse=True):
            pattern = re.compile(rf"(?<!\w){re.escape(name)}(e?s)?(?!\w)")
            for before in (rest[: match.start()] for match in pattern.finditer(rest)):
                is_denied = re.search(r"(\bnot?|n't)( an?)? $", before)
                if not is_denied and (not strictly or _NOT_A_KIND_OF.search(before)):
                    found.add(self._of_name[name])
            rest = pattern.sub("#", rest)
        return found.pop() if len(found) == 1 else None
