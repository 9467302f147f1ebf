"""The species that can be chosen, and their number keys, which never change in a project's life."""

import json
from collections.abc import Sequence

from data_prep.catalogue.database import Catalogue
from data_prep.catalogue.files import listed_labels
from data_prep.schema.labels import UNKNOWN, is_animal, is_group
from trainer.project.memory import Memory

_NOTE, _KEYS = "the species of the number keys", 9


def lasting_species(memory: Memory) -> list[str]:
    """Return the run's classes, without any that only an answer named. That may have been a slip."""
    listed = [*(memory.run.record().species or ()), *sorted(listed_labels(memory.catalogue))]
    answered = {label for answer in memory.answers.every() for label in answer.labels}
    lasting = [name for name in memory.classes if name in listed or name not in answered]
    return sorted(lasting, key=lambda name: [*listed, name].index(name))  # so that the list's first get the keys


def animals_among(names: Sequence[str]) -> list[str]:
    """Return each of these names that is a species, once."""
    return [name for name in dict.fromkeys(names) if is_animal(name) and name != UNKNOWN and not is_group(name)]


def keys_of(species: Sequence[str], catalogue: Catalogue) -> list[str]:
    """Return the species of the keys 1 to 9. A new species gets the next free key, if there is one."""
    keys: list[str] = json.loads(catalogue.note(_NOTE) or "[]")
    if len(keys) < _KEYS and not set(species) <= set(keys):
        with catalogue.transaction():  # another process may be giving out keys too
            keys = list(dict.fromkeys([*json.loads(catalogue.note(_NOTE) or "[]"), *species]))[:_KEYS]
            catalogue.set_note(_NOTE, json.dumps(keys))
    return keys
