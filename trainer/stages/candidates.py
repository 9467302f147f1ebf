"""Makes the learners that a run's settings ask for."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
from torch import Tensor

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.schema.labels import is_animal, label_key
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass
from trainer.data.samples import background_samples, labelled_samples, training_samples, unlabelled_field_samples
from trainer.models.alignment import mixed_with, shifted_to
from trainer.models.backbone import Pretrained
from trainer.models.classifier import Encoder
from trainer.models.head_cache import HeadCache
from trainer.models.loading import load_pretrained
from trainer.models.saved import load_model
from trainer.runs.record import RunRecord
from trainer.runs.run_folder import RunFolder
from trainer.schema.training import BLENDS, NAMER, BaselineKind
from trainer.stages.learners import FewLabelsProbe, Learner, Namer, Probe, ZeroShot
from trainer.stages.rare_species import RareSpecies
from trainer.stages.tuner import Blend, Tuner

_ALIGNING_CROPS, _ALIGNING_BACKGROUNDS = 2000, 64


class Candidates:
    """A run's learners by name, from the simplest to the most tuned. The first is the baseline."""

    def __init__(
        self, record: RunRecord, pretrained: Pretrained, forward: ForwardPass, run: RunFolder, splits: Sequence[str]
    ) -> None:
        """Make learners that may be given the labels of these splits."""
        self._record, self._pretrained, self._forward, self._run = record, pretrained, forward, run
        self._settings = record.settings
        self._heads = HeadCache(run.activations / record.id / "heads", run.push_soon)
        train = record.settings.train
        self._labels = sorted(set(labelled_samples(forward.shards, splits, train)["label"]))
        self.earlier = load_model(train.init_from) if train.init_from else None
        self.teacher = load_model(train.teacher) if train.teacher else None
        self.tuner: Tuner | None = None
        self.has_few_labels = self._has_few_labels()
        self.learners = self._for_few_labels() if self.has_few_labels else self._for_many_labels()

    @property
    def baseline_kind(self) -> BaselineKind:
        baseline = next(iter(self.learners.values()))
        if isinstance(baseline, ZeroShot):
            return "zero-shot"
        return "clean-probe" if isinstance(baseline, Probe) and baseline.only_photos else "field-probe"

    def _has_few_labels(self) -> bool:
        """Tuning needs labelled frames of every listed species, and some to validate on."""
        species, train, shards = self._record.species, self._settings.train, self._forward.shards
        if species is None or train.teacher or train.labels == "clean":
            return False
        if self._settings.model.tune == "probe":
            return True
        labelled = set(labelled_samples(shards, ["train"], train)["label"])
        is_validated = (labelled_samples(shards, ["val"], train)["domain"] == "field").any()
        if len(labelled) > 1 and labelled.issuperset(species) and is_validated:
            return False
        caveat("The backbone is not tuned yet: that needs labels of every species, and some at the validation sites.")
        return True

    def _for_few_labels(self) -> dict[str, Learner]:
        model, train = self._settings.model, self._settings.train
        self._settings = self._settings.with_keys({"train.views": 0})  # review needs whole features again
        naming = load_pretrained(model.namer) if model.namer and model.namer != model.backbone else self._pretrained
        if model.namer and not naming.text:
            raise UserError(f"model.namer, {model.namer}, has no text tower. Give a CLIP or a SigLIP, or remove it.")
        species = sorted({*(self._record.species or ()), *filter(is_animal, self._labels)})
        namer = self._zero_shot(Namer, naming, species) if len(species) > 1 else None
        data = self._data_for(self._own_encoder())
        probe = FewLabelsProbe(data, namer if train.use_names else None, self._rare_species(data))
        return {NAMER: namer, "probe": probe} if namer else {"probe": probe}

    def _for_many_labels(self) -> dict[str, Learner]:
        settings, train = self._settings, self._settings.train
        photos = training_samples(self._forward.shards, train).query("domain == 'clean'")
        zero_shot = self._zero_shot(ZeroShot, self._pretrained, self._labels)
        unnamed = [label for label in filter(is_animal, self._labels) if label_key(label) not in self._record.taxonomy]
        if zero_shot and unnamed:
            caveat(
                f"data.taxonomy has no row for {name_some(unnamed)}. "
                "Prompts with the bare label may make a weaker baseline."
            )
        baseline = zero_shot or Probe(
            self._data_for(_encoder_of(self._pretrained)), self._heads, only_photos=photos["label"].nunique() > 1
        )
        is_changed = settings.model.stretch or self.earlier
        data = self._data_for(self._own_encoder()) if is_changed else baseline.data
        names = None if self.earlier else zero_shot  # another model's features no longer match the text tower's
        rare = self._rare_species(data)
        probe = Probe(data, self._heads, names if train.use_names else None, self._alignment(data), rare=rare)
        learners: dict[str, Learner] = {"untuned": baseline, "probe": probe}
        if settings.model.tune == "probe":
            return learners
        start = names if names and not train.use_names else probe
        teacher = self.teacher.classifier if self.teacher else None
        self.tuner = Tuner(settings, self._run, data.with_own_encoder(), start, baseline, teacher, probe.lifts)
        return learners | {name: Blend(self.tuner.data, self.tuner, share) for name, share in BLENDS.items()}

    def _zero_shot(self, kind: type[ZeroShot], pretrained: Pretrained, classes: list[str]) -> ZeroShot | None:
        if pretrained.text is None:
            return None
        prompts = self._settings.model.prompts
        text = pretrained.text if prompts == "auto" else replace(pretrained.text, prompts=prompts)
        return kind(self._data_for(_encoder_of(pretrained)), text, self._record.taxonomy, self._heads, classes)

    def _rare_species(self, data: DataModule) -> RareSpecies | None:
        train = self._settings.train
        rare = RareSpecies(data, train, self._heads, labelled_samples(self._forward.shards, ["train"], train))
        return rare if rare.can_be_helped else None

    def _data_for(self, encoder: Encoder) -> DataModule:
        return DataModule(encoder, self._settings, self._forward)

    def _own_encoder(self) -> Encoder:
        """Return the encoder that learning starts from. Unlike the baseline's, it may be an earlier model's."""
        model = self._settings.model
        backbone, own = self._pretrained.backbone, replace(self._pretrained.preprocessing, stretch=model.stretch)
        if self.earlier is None:
            return Encoder(backbone, own)
        earlier = self.earlier.classifier.encoder
        mean, std = earlier.preprocessing.mean, earlier.preprocessing.std
        if self.earlier.backbone_name == model.backbone and (own.mean, own.std) != (mean, std):
            raise UserError(
                f"train.init_from was trained with model.mean {list(mean)} and model.std {list(std)}. "
                "Give this recipe the same."
            )
        backbone = copy.deepcopy(backbone)
        try:
            backbone.load_state_dict(earlier.backbone.state_dict())
        except RuntimeError as error:
            raise UserError(
                f"train.init_from is a model of {self.earlier.backbone_name}, whose weights do not fit "
                f"{model.backbone}. Use the same model.backbone and model.size."
            ) from error
        return Encoder(backbone, own)

    def _alignment(self, data: DataModule) -> Callable[[Tensor], Tensor] | None:
        train, shards = self._settings.train, self._forward.shards
        if not train.align:
            return None
        if train.align_to == "crops":
            return _toward(shifted_to, unlabelled_field_samples(shards).head(_ALIGNING_CROPS), data)
        # Backgrounds show the cameras and no species, so a species that fills most frames is not taken for the camera.
        backgrounds = background_samples(shards).head(_ALIGNING_BACKGROUNDS)
        if backgrounds.empty:
            caveat(
                "Nothing is aligned, since no background can be seen. That needs sites, and frames that are blank or "
                "have one small box. Add those, or if no species fills most of the frames, set train.align_to: crops."
            )
        return _toward(mixed_with, backgrounds, data)


def _toward(
    align: Callable[[Tensor, Tensor], Tensor], field: pd.DataFrame, data: DataModule
) -> Callable[[Tensor], Tensor] | None:
    return partial(align, data.frozen_features(field)) if len(field) else None


def _encoder_of(pretrained: Pretrained) -> Encoder:
    return Encoder(pretrained.backbone, pretrained.preprocessing)
