"""The protocol of every way of learning, and the learners that leave the backbone frozen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import pandas as pd
import torch
from torch import Tensor

from data_prep.common.errors import UserError
from data_prep.schema.taxonomy import Taxon
from trainer.data.data_module import DataModule
from trainer.data.examples import MOST_OF_A_CLASS, examples_of
from trainer.data.forward import ForwardPass
from trainer.data.samples import at_most, teaching_samples
from trainer.inference.decisions import Scores
from trainer.models.backbone import TextTower
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.examples import Examples
from trainer.models.few_labels import NameLogits, Pool
from trainer.models.head_cache import HeadCache
from trainer.models.heads import probe_head, with_names, zero_shot_head
from trainer.models.logistic import Linear, fit_logistic
from trainer.stages.rare_species import RareSpecies


@dataclass
class Learner(ABC):
    """Turns labelled samples, which are rows of the shards' index, into a head for its encoder."""

    data: DataModule
    learns_from_labels: ClassVar[bool] = True

    @abstractmethod
    def fit(self, rows: pd.DataFrame) -> Head: ...

    def refit(self, head: Head, known: pd.DataFrame, new: pd.DataFrame) -> Head:
        """Return a head that has learned the `new` samples too, given the one that learned the `known` ones."""
        return self.fit(pd.concat([known, new]))

    def blind_to(self, samples: pd.Index) -> Self:
        """Return a learner that takes nothing from these samples, even without their labels."""
        return self

    def encoder(self) -> Encoder:
        return self.data.encoder

    def features(self, rows: pd.DataFrame) -> Tensor:
        return self.data.frozen_features(rows)

    @torch.no_grad()
    def logits(self, head: Head, rows: pd.DataFrame) -> Scores:
        return head(self.features(rows).to(head.weight.device)).cpu().numpy()


@dataclass
class ZeroShot(Learner):
    """Knows each class by its name. The samples say only which classes there are."""

    text: TextTower
    taxonomy: Mapping[str, Taxon]
    heads: HeadCache
    classes: Sequence[str]
    """All that it may be asked to name."""
    learns_from_labels = False

    @cached_property
    def every_name(self) -> Head:
        embed = partial(zero_shot_head, self.text, self.classes, self.taxonomy, self.data.forward.machine.device)
        return self.heads.get((self.data.digest, self.text.prompts, self.taxonomy), self.classes, embed)

    def fit(self, rows: pd.DataFrame) -> Head:
        return self.head_for(sorted(set(rows["label"])))

    def head_for(self, classes: Sequence[str]) -> Head:
        places = [self.every_name.classes.index(label) for label in classes]
        return Head(classes, self.every_name.weight[places], self.every_name.bias[places])


class Namer(ZeroShot):
    """Names every listed species, whether or not a sample shows it."""

    def fit(self, rows: pd.DataFrame) -> Head:
        return self.every_name


@dataclass
class Probe(Learner):
    """A logistic regression on the frozen features of a capped number of samples."""

    heads: HeadCache
    names: ZeroShot | None = None
    """Its logits are added to the probe's."""
    align: Callable[[Tensor], Tensor] | None = None
    """Makes clean photos' features look like the field's."""
    only_photos: bool = False
    rare: RareSpecies | None = None

    def fit(self, rows: pd.DataFrame) -> Head:
        rows = self._capped(rows)
        samples = rows[["digest", "domain", "label"]].to_numpy().tolist()
        identity = self.data.digest, samples, bool(self.align), bool(self.names), *["rare"] * bool(self.rare)
        return self.heads.get(identity, sorted(set(rows["label"])), partial(self._fit, rows))

    def lifts(self, rows: pd.DataFrame) -> Mapping[str, float]:
        """Return what is added to each rare species' logit, when these samples are learned."""
        return self.rare.boost(self._capped(rows), self.fit_examples).lifts if self.rare else {}

    def fit_examples(self, examples: Examples) -> Linear:
        if self.align and examples.is_photo.any():
            # One head then serves both domains, so prediction need not know which an image is from.
            aligned = self.align(torch.from_numpy(examples.photos.features))
            examples += replace(examples.photos, features=aligned.numpy())
        probe = probe_head(torch.from_numpy(examples.features), examples.labels.tolist())
        if self.names is None:
            return probe.linear()
        # Each class weighs the same in the centre, so that a common species does not move it.
        centre = pd.DataFrame(examples.features).groupby(examples.labels).mean().mean().to_numpy()
        return with_names(probe, self.names.head_for(probe.classes), torch.tensor(centre, dtype=torch.float32)).linear()

    def _capped(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows["domain"] == "clean"] if self.only_photos else rows
        return at_most(rows, MOST_OF_A_CLASS, per=["domain", "label"])

    def _fit(self, rows: pd.DataFrame) -> Head:
        examples = examples_of(rows, self.data)
        if self.rare is None:
            return Head.of(self.fit_examples(examples))
        boost = self.rare.boost(rows, self.fit_examples)
        return Head.of(boost.lifted(self.fit_examples(examples + boost.stand_ins)))


@dataclass
class FewLabelsProbe(Learner):
    """A probe that also learns from the unlabelled frames, and from what a namer calls them."""

    namer: ZeroShot | None
    rare: RareSpecies | None = None
    unseen: Collection[int] = ()

    def blind_to(self, samples: pd.Index) -> Self:
        return replace(self, unseen=samples)

    def fit(self, rows: pd.DataFrame) -> Head:
        rows = teaching_samples(self.data.forward.shards, rows).drop(self.unseen, errors="ignore")
        if len(rows) < 2:
            raise UserError(
                "The training sites have fewer than two bursts with an animal. Add cards, or lower the source's "
                "detection_threshold."
            )
        namer = Classifier(self.namer.encoder(), self.namer.every_name) if self.namer else None
        pool = pool_of(rows, self.encoder(), namer, self.data.forward)
        boost = self.rare.boost(rows[rows["label"] != ""], _plain_probe) if self.rare else None
        return Head.of(replace(pool, boost=boost).fit(list(rows["label"])))


def _plain_probe(examples: Examples) -> Linear:
    return fit_logistic(examples.features, examples.labels.tolist())


@torch.no_grad()
def pool_of(rows: pd.DataFrame, encoder: Encoder, namer: Classifier | None, forward: ForwardPass) -> Pool:
    """Return these samples' features, with any namer's logits for them."""
    names = None
    if namer:
        names = NameLogits(namer.head.classes, namer.head(forward.features(namer.encoder, rows, "Naming")).numpy())
    return Pool(forward.features(encoder, rows, "Reading features").numpy(), names)
