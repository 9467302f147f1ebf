"""An open run: its answers, and the words in which every command reads them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from data_prep.catalogue.answer import Answer
from data_prep.catalogue.answers import Answers
from data_prep.catalogue.database import Catalogue
from data_prep.catalogue.rulings import Asked, asked_of, rulings_on
from data_prep.common.errors import UserError
from data_prep.corpus.classes import LabelRules, classes_of
from data_prep.io.storage import fingerprint
from data_prep.schema.details import NO_DETAILS, Details
from data_prep.schema.labels import UNKNOWN
from data_prep.schema.records import frame_labels
from trainer.config.recipe import MachineSection, Recipe
from trainer.inference.observation import Reviewed, Ruling
from trainer.models.description import read_description
from trainer.runs.run_folder import RunFolder
from trainer.runs.weights import DESCRIPTION


@dataclass
class Memory:
    """What one run knows."""

    run: RunFolder
    recipe: Recipe
    answers: Answers
    classes: list[str]
    """Those of its model, and those of its list of species."""
    model: str
    """Stands for the weights of its model."""
    _classes_of: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)

    @property
    def catalogue(self) -> Catalogue:
        return self.answers.catalogue

    @property
    def people(self) -> tuple[str, ...]:
        """The recipe's own words for a person."""
        return tuple(self.recipe.data.labels.people)

    def feature_cache_on(self, machine: MachineSection) -> Path | None:
        """Return the folder that keeps the features of crops, unless the run cannot be written to."""
        return None if self.catalogue.is_a_copy else machine.cache or self.run.kept_features

    def asked_of(self, table: Path | None) -> Asked:
        """Return what `predict` was asked for when it wrote a table, or else what the recipe asks."""
        noted = asked_of(self.catalogue, table) if table else None
        return noted or Asked(self.recipe.decide.precision, self.recipe.decide.species)

    def aim_of(self, asked: Asked) -> str:
        return fingerprint(asked, self.recipe.decide.blanks)

    def rulings(self, pictures: Iterable[str], asked: Asked) -> dict[str, Ruling]:
        """Return review's rulings on those of these pictures for which it was asked the same."""
        stored = rulings_on(self.catalogue, pictures, self.aim_of(asked), self.model)
        return {own.picture: Ruling(own.label, own.confidence, own.reason, own.box) for own in stored}

    def classes_in(self, answer: Answer) -> tuple[str, ...]:
        """Return an answer's labels under the recipe's rules. One that it drops from training is still counted."""
        labels = answer.labels
        if labels not in self._classes_of:
            classes = classes_of(labels, self.classes, LabelRules(**self.recipe.data.labels.model_dump()))
            named = frame_labels(classes[label] or label for label in labels if label != UNKNOWN)
            self._classes_of[labels] = named or labels
        return self._classes_of[labels]

    def reviewed(self, picture: str, as_of: int | None = None) -> Reviewed | None:
        """Return a picture's last answer, or its last up to the one with that number."""
        answer = self.answers.last(picture, as_of)
        if answer is None:
            return None
        labels, details = self.classes_in(answer), dict[str, Details]()
        for label, own in answer.details.items():  # the recipe may merge two labels
            (name,) = self.classes_in(answer._replace(label=label))
            details[name] = details.get(name, NO_DETAILS).beside(own)
        return Reviewed(labels, answer.number, answer.reviewer, answer.denies_a_person, answer.inferred_from, details)


@contextmanager
def open_memory(run: RunFolder, is_a_copy: bool = False) -> Iterator[Memory]:
    """Open a run's catalogue. Nothing that is told to a copy is kept."""
    stored = run.stored()
    if stored is None:
        raise UserError(f"{run.location} is not a run. Give the folder that `fieldtune run` wrote.")
    about = read_description(run.model) if (run.model / DESCRIPTION).exists() else None
    classes = sorted({*(about["classes"] if about else ()), *(stored.species or ())})
    with run.open_answers(stored.settings.data.labels.people, is_a_copy) as answers:
        yield Memory(run, stored.settings, answers, classes, fingerprint(about and about["weights_digest"]))
