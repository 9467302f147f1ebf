"""The images that some models all answered, which classes can be scored on them, and their bootstrap."""

import hashlib
from collections import Counter

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.schema.labels import has_one_label, is_animal
from trainer.evaluation.bootstrap import Bootstrap
from trainer.evaluation.tables import paired


class ScoredSet:
    """Several models' tables on the same images, with the classes that have enough of them to be scored."""

    def __init__(self, tables: dict[str, pd.DataFrame], min_images: int = 10, min_sites: int = 3) -> None:
        self.min_images, self.min_sites = min_images, min_sites
        self.everything = paired(tables)
        first = next(iter(self.everything.values()))
        if not (single := has_one_label(first["label"])).any():
            raise UserError("No test image has exactly one label, so there is nothing to score. Fill in the labels.")
        self.answers = {
            name: table.assign(is_right=table["prediction"] == table["label"])[single]
            for name, table in self.everything.items()
        }
        """Each model's rows for the images with one label, and whether each `is_right`."""
        self.table = table = next(iter(self.answers.values()))
        self.id = _hash(first)
        self.bootstrap = Bootstrap(table)
        self.rows = {domain: (table["domain"] == domain).to_numpy() for domain in ("field", "clean")}
        labels, units, field = table["label"], self.bootstrap.unit_name, self.rows["field"]
        self.units = {domain: units[rows].nunique() for domain, rows in self.rows.items()}
        self.images = {domain: Counter(labels[rows].value_counts().to_dict()) for domain, rows in self.rows.items()}
        self.sites = Counter(units[field].groupby(labels[field]).nunique().to_dict())
        self.classes: list[str] = sorted(self.images["field"])
        """Every label of the field frames."""
        reasons = {label: self._why_left_out(label) for label in sorted(labels.unique())}
        self.gap_classes = [label for label, reason in reasons.items() if not reason]
        self.left_out = {label: reason for label, reason in reasons.items() if reason}
        self.species = list(filter(is_animal, self.classes))
        """Every animal of the field frames."""

    def meets_floor(self, label: str) -> bool:
        return self.images["field"][label] >= self.min_images and self.sites[label] >= self.min_sites

    def answers_photos(self, answers: pd.DataFrame) -> bool:
        """Return whether a model answered the clean photos. Another tool's file may lack them."""
        listed = answers["answer_kind"] != "absent" if "answer_kind" in answers else True
        return bool((self.rows["clean"] & listed).any())

    def _why_left_out(self, label: str) -> str | None:
        if not is_animal(label):
            return "not an animal"
        if self.images["field"][label] < self.min_images:
            return f"fewer than {self.min_images} field test images"
        if self.sites[label] < self.min_sites:
            return f"at fewer than {self.min_sites} test sites"
        if self.rows["clean"].any() and label not in self.images["clean"]:
            return "no clean test photos"
        return None


def id_of_samples(samples: pd.DataFrame) -> str:
    """Return the id that these rows of a shards' index will have as a test set, before any model has answered."""
    images = samples[samples["box_number"] == 0]
    table = images[["domain", "file", "site"]].assign(label=images["image_label"], prediction="")
    return _hash(paired({"labels": table})["labels"])


def _hash(table: pd.DataFrame) -> str:
    lines = table["domain"].str.cat([table["file"], table["site"], table["label"]], sep="\t")
    return hashlib.sha256("\n".join(sorted(lines.tolist())).encode()).hexdigest()[:12]
