"""The training stage: make the baseline and the candidates, choose one, and refit it with the validation sites."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.schema.labels import BLANK, is_animal, label_key
from data_prep.schema.taxonomy import Taxon
from trainer.config.recipe import Recipe
from trainer.data.data_module import DataModule
from trainer.data.forward import ForwardPass
from trainer.data.samples import (
    first_bursts,
    labelled_samples,
    selection_samples,
    training_samples,
    with_unlabelled_frames,
)
from trainer.evaluation.evidence import Evidence, calibration_samples
from trainer.evaluation.judging import answers
from trainer.evaluation.selection import Selection, keep_unless_beaten, keep_unless_costly
from trainer.evaluation.tables import predictions_table
from trainer.evaluation.thresholds import second_look_for
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules, Scores
from trainer.models.backbone import Pretrained
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.description import EVIDENCE
from trainer.models.head_cache import HeadCache
from trainer.models.heads import zero_shot_head
from trainer.models.saved import SavedModel, load_model, save_model
from trainer.models.tuning import Tuning
from trainer.runs.run_folder import FORMAT_VERSION, RunFolder
from trainer.schema.training import BaselineKind, Point, TrainingOutcome
from trainer.stages.prober import Prober
from trainer.stages.tuner import Tuner
from trainer.training.callbacks import BASELINE_IS_RIGHT

BLENDS = {"blend-50": 0.5, "blend-75": 0.75, "tuned": 1.0}
_CURVE_SAMPLES = 600


class TrainingStage:
    """Trains the candidates of one run, and saves the chosen one."""

    def __init__(
        self,
        recipe: Recipe,
        pretrained: Pretrained,
        forward: ForwardPass,
        taxonomy: Mapping[str, Taxon],
        run: RunFolder,
    ) -> None:
        self._recipe, self._forward, self._taxonomy, self._run = recipe, forward, taxonomy, run
        self._shards = shards = forward.shards
        self._text = pretrained.text
        if self._text and recipe.model.prompts != "auto":
            self._text = replace(self._text, prompts=recipe.model.prompts or "taxonomic")
        self._encoder = Encoder(pretrained.backbone, pretrained.preprocessing).to(self._forward.machine.device)
        settings = recipe.train
        self._labelled = training_samples(shards, settings.labels, settings.boxless)
        self._added = labelled_samples(shards, "val", settings.labels, settings.boxless).head(
            None if settings.refit else 0
        )
        """The samples that a refit adds."""
        self._all = pd.concat([self._labelled, self._added])
        self._validation_rows = selection_samples(shards, settings.labels)
        self.throughput = forward.throughput
        """Of the training steps; for a probe, of reading its features."""
        self._data = DataModule(self._encoder, recipe, forward)
        self._heads = HeadCache(run.heads, run.push_soon)
        self._inherited_sites: set[str] = set()
        self._validation_sites_learned_before = 0
        self._teacher = self._earlier_model("train.teacher", settings.teacher)
        self._training_rows = with_unlabelled_frames(self._labelled, shards) if self._teacher else self._labelled
        self._validated: dict[str, tuple[list[str], Scores]] = {}
        """Each candidate's classes, and its logits on the validation images, simplest candidate first."""

    def run(self, report: Callable[[Point], None]) -> TrainingOutcome:
        """Save the baseline and the shipped model. Returns how they came about."""
        recipe, baseline_kind = self._recipe, self._baseline_kind()
        if recipe.model.namer and recipe.train.labels == "clean":
            caveat("model.namer is not used with `train.labels: clean`. Remove one of the two keys.")
        untuned = self._baseline(baseline_kind, self._labelled)
        self._enter("untuned", untuned, self._data.frozen_features(self._validation_rows))
        # The baseline gets the same labels as the shipped model, or their number would pass for a gain.
        adds_nothing = self._added.empty or (self._text and set(self._added["label"]) <= set(untuned.classes))
        baseline = untuned if adds_nothing else self._baseline(baseline_kind, self._all)
        save_model(self._saved(baseline, self._rules("untuned", baseline.classes)), self._run.baseline)

        if recipe.model.stretch or recipe.train.init_from:
            self._encoder.preprocessing = replace(self._encoder.preprocessing, stretch=recipe.model.stretch)
            self._start_from_earlier_model()
            self._data = DataModule(self._encoder, recipe, self._forward)
        names = baseline if self._text and not recipe.train.init_from else None
        prober = Prober.of(recipe.train, self._data, self._heads, names)
        probe = prober.fit(self._labelled)
        self._enter("probe", probe, self._data.frozen_features(self._validation_rows))

        tuner = Tuner(
            recipe, self._run, self._encoder, self._data, self._teacher, report, self._rules("tuned", probe.classes)
        )
        head = copy.deepcopy(untuned if names and not recipe.train.use_names else probe)
        tuning = None if recipe.model.tune == "probe" else self._tune(tuner, head)
        selection = self._select(untuned, probe)
        if tuning:
            tuning.blend(BLENDS.get(selection.name, 0.0))

        if selection.name == "untuned":
            shipped = load_model(self._run.baseline)
            encoder = shipped.classifier.encoder
            evidence = self._evidence(untuned, lambda rows: self._forward.features(encoder, rows, "Calibrating"))
            evidence = evidence and evidence.widened(untuned.classes, baseline.classes)
        elif selection.name == "probe":
            head, evidence = probe if self._added.empty else prober.fit(self._all), None
            shipped = self._saved(head, self._rules(selection.name, head.classes))
            # An earlier model's backbone may have learned the training sites, whatever the probe has seen.
            if len(self._added) and recipe.train.labels == "all" and not recipe.train.init_from:
                evidence = prober.cross_fitted(self._all, head.classes)
            if evidence is None and (evidence := self._evidence(probe, self._data.frozen_features)):
                evidence = evidence.widened(probe.classes, head.classes)
        else:
            evidence = self._evidence(head, lambda rows: self._data.tuned_features(rows, "Calibrating"))
            if len(self._added):
                log.info("Refitting the '%s' candidate with the validation sites.", selection.name)
                own, share = head.classes, BLENDS[selection.name]
                head = tuner.refit(head, self._training_rows, self._added, share, self._run.refit_checkpoints)
                evidence = evidence and evidence.widened(own, head.classes)
            shipped = self._saved(head, self._rules(selection.name, head.classes))
        classes = shipped.classifier.head.classes
        save_model(shipped, self._run.model, lambda folder: evidence.save(folder / EVIDENCE) if evidence else None)
        return {
            "format_version": FORMAT_VERSION,
            "selected": selection.name,
            "candidates": selection.scores,
            "selection_rule": selection.rule,
            "baseline_kind": baseline_kind,
            "classes": {"baseline": baseline.classes, "tuned": classes},
            "training_samples": len(self._training_rows),
            "refit_samples": 0 if selection.name == "untuned" and self._text else len(self._added),
            "validation_sites_learned_before": self._validation_sites_learned_before,
            "test_sites_seen_before": self._test_sites_seen_before(),
            "history": tuner.history,
        }

    def _baseline_kind(self) -> BaselineKind:
        if self._text:
            return "zero-shot"
        return "clean-probe" if self._labelled.query("domain == 'clean'")["label"].nunique() > 1 else "field-probe"

    def _baseline(self, kind: BaselineKind, rows: pd.DataFrame) -> Head:
        """Return a head for the backbone before it has seen a field image, where it can classify at all."""
        if not self._text:
            return Prober(self._data, self._heads).fit(
                rows.query("domain == 'clean'") if kind == "clean-probe" else rows
            )
        classes = sorted(set(rows["label"]))
        if unnamed := [label for label in classes if is_animal(label) and label_key(label) not in self._taxonomy]:
            caveat(
                f"data.taxonomy has no row for {name_some(unnamed)}. "
                "Prompts with the bare label may make a weaker baseline."
            )
        identity = self._recipe.model.backbone, self._data.digest, self._text.prompts, self._taxonomy
        fit = partial(zero_shot_head, self._text, classes, self._taxonomy, self._forward.machine.device)
        return self._heads.get(identity, classes, fit)

    def _tune(self, tuner: Tuner, head: Head) -> Tuning:
        """Tune the encoder and this head, and enter each blend as a candidate."""
        rows = self._validation_rows
        if self._recipe.train.labels == "all":
            classes, logits = self._validated["untuned"]
            predictions = answers(rows, logits, self._decider("untuned", classes))["prediction"]
            is_right = predictions.reindex(rows.index) == rows["image_label"]
            rows = rows.assign(**{BASELINE_IS_RIGHT: is_right.astype(float).where(rows["image_label"].isin(classes))})
        curve_rows = first_bursts(rows, _CURVE_SAMPLES)
        tuning = tuner.tune(head, self._training_rows, curve_rows)
        self.throughput = tuner.throughput
        for name, share in BLENDS.items():
            tuning.blend(share)
            self._enter(name, head, self._data.tuned_features(rows, f"Validating {name}"))
        return tuning

    @torch.no_grad()
    def _enter(self, candidate: str, head: Head, features: Tensor) -> None:
        self._validated[candidate] = head.classes, head(features.to(head.weight.device)).cpu().numpy()

    def _select(self, untuned: Head, probe: Head) -> Selection:
        tables = {
            name: predictions_table(self._validation_rows, logits, self._decider(name, classes))
            for name, (classes, logits) in self._validated.items()
        }
        if self._recipe.train.labels == "clean":
            if self._text and self._recipe.model.tune == "probe" and not self._recipe.train.init_from:
                # Where the names already tell the photos apart, a probe on them did no better in the field, or worse.
                return keep_unless_beaten(tables, expected="untuned")
            return keep_unless_costly(tables)
        # A baseline made from clean photos can never name a class that only the field has.
        return keep_unless_beaten(tables, ["untuned"] if untuned.classes != probe.classes else [])

    @torch.no_grad()
    def _evidence(self, head: Head, features_of: Callable[[pd.DataFrame], Tensor]) -> Evidence | None:
        """Return a candidate's answers at the validation sites, which a refitted model can no longer give."""
        if (rows := calibration_samples(self._recipe, self._shards)).empty:
            return None
        return Evidence.of(rows, head(features_of(rows).to(head.weight.device)).cpu().numpy(), head.classes)

    def _decider(self, candidate: str, classes: list[str]) -> Decider:
        return Decider(classes, self._rules(candidate, classes))

    def _rules(self, candidate: str, classes: list[str]) -> Rules:
        """Return a candidate's rules, before any threshold is fitted."""
        model, look = self._recipe.model, None
        if model.second_look and self._recipe.train.labels == "all":
            # A prompt for blanks is no match for the detector, and a weak baseline would inflate the gain.
            learned = [] if candidate == "untuned" and self._text else classes
            look = second_look_for(self._shards.index.query("split != 'test' and not background"), learned)
        return Rules(second_look=look, pools_boxes=bool(model.pool_boxes), pools_bursts=bool(model.pool_bursts))

    def _earlier_model(self, key: str, where: Path | None) -> SavedModel | None:
        if where is None:
            return None
        earlier = load_model(where)
        self._inherited_sites |= set(earlier.seen_sites)
        if leaked := [site for site in self._test_sites_seen_before() if site in earlier.seen_sites]:
            log.warning(
                "The model in %s has seen the test site(s) %s, which will flatter the scores. "
                "Set data.split.earlier to that run's split.csv.",
                key,
                name_some(leaked),
            )
        return earlier

    def _start_from_earlier_model(self) -> None:
        if (earlier := self._earlier_model("train.init_from", self._recipe.train.init_from)) is None:
            return
        if earlier.learned_from != "train":
            learned = set(earlier.seen_sites) & set(self._validation_rows["site"])
            self._validation_sites_learned_before = len(learned)
        own, theirs = self._encoder.preprocessing, earlier.classifier.encoder.preprocessing
        if earlier.backbone_name == self._recipe.model.backbone and (own.mean, own.std) != (theirs.mean, theirs.std):
            raise UserError(
                f"train.init_from was trained with model.mean {list(theirs.mean)} and model.std {list(theirs.std)}. "
                "Give this recipe the same."
            )
        try:
            self._encoder.backbone.load_state_dict(earlier.classifier.encoder.backbone.state_dict())
        except RuntimeError as error:
            raise UserError(
                f"train.init_from is a model of {earlier.backbone_name}, whose weights do not fit "
                f"{self._recipe.model.backbone}. Use the same model.backbone and model.size."
            ) from error

    def _test_sites_seen_before(self) -> list[str]:
        return sorted(self._inherited_sites & set(self._shards.samples("test")["site"]))

    def _saved(self, head: Head, rules: Rules) -> SavedModel:
        frames = self._shards.samples("train").query("domain == 'field' and detector_answer == ''")
        on_crops = bool(frames.loc[frames["label"] != BLANK, "boxed"].mean() > 0.5)
        sites = self._inherited_sites | set(self._shards.index.query("split != 'test' and site != ''")["site"])
        return SavedModel(
            Classifier(self._encoder, head),
            self._recipe.model.backbone,
            self._taxonomy,
            on_crops,
            tuple(sorted(sites)),
            rules,
            "train" if self._added.empty else "train+val",
            "fp32" if self._recipe.machine.precision == "fp32" else "auto",
        )
