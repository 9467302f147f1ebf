"""The training stage of a run with few labels or none: a probe that learns from the species' names too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.schema.labels import BLANK, is_animal
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.reading import Index
from trainer.config.recipe import Recipe
from trainer.data.forward import ForwardPass
from trainer.data.samples import labelled_samples, teaching_samples
from trainer.evaluation.evidence import Evidence, calibration_samples
from trainer.evaluation.selection import Selection, keep_unless_beaten
from trainer.evaluation.tables import predictions_table
from trainer.evaluation.thresholds import second_look_for
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules
from trainer.models.backbone import Pretrained
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.description import EVIDENCE
from trainer.models.few_labels import NameLogits, Pool
from trainer.models.heads import zero_shot_head
from trainer.models.loading import load_pretrained
from trainer.models.saved import SavedModel, save_model
from trainer.runs.run_folder import FORMAT_VERSION, RunFolder
from trainer.schema.training import Point, TrainingOutcome

NAMER = "namer"
_FEWEST_TO_CHOOSE_BY = 10
_RULE = "the probe, which learns from the names, the labels and the unlabelled frames"


def learns_from_names(recipe: Recipe, species: Sequence[str] | None, shards: Index) -> bool:
    """Return whether a run takes this stage. Tuning needs labelled frames of every species, and some to validate on."""
    if species is None or recipe.train.teacher or recipe.train.labels == "clean":
        return False
    if recipe.model.tune == "probe":
        return True
    labelled = set(labelled_samples(shards, "train", "all", recipe.train.boxless)["label"])
    is_validated = (labelled_samples(shards, "val", "all")["domain"] == "field").any()
    return len(labelled) < 2 or not labelled.issuperset(species) or not is_validated


@dataclass(frozen=True)
class NamedProber:
    """Fits probes to an encoder's frozen features, with the help of a zero-shot model if there is one."""

    encoder: Encoder
    namer: Classifier | None
    forward: ForwardPass

    def features(self, rows: pd.DataFrame) -> Tensor:
        return self.forward.features(self.encoder, rows, "Reading features")

    @torch.no_grad()
    def pool(self, rows: pd.DataFrame) -> Pool:
        """Return these samples' features, with the namer's logits for them."""
        names = None
        if self.namer:
            logits = self.namer.head(self.forward.features(self.namer.encoder, rows, "Naming"))
            names = NameLogits(self.namer.head.classes, logits.numpy())
        return Pool(self.features(rows).numpy(), names)

    def fit(self, splits: Sequence[str], boxless: str) -> Head:
        """Fit a probe to the labelled and the unlabelled samples of these splits."""
        rows = teaching_samples(self.forward.shards, splits, boxless)
        if len(rows) < 2:
            raise UserError(
                "The training sites have fewer than two bursts with an animal. Add cards, or lower the source's "
                "detection_threshold."
            )
        probe = self.pool(rows).fit(list(rows["label"]))
        return Head(probe.classes, torch.from_numpy(probe.weight), torch.from_numpy(probe.bias))


class NamingStage:
    """Saves a run's baseline and its model, from whatever names and labels it has."""

    def __init__(
        self,
        recipe: Recipe,
        pretrained: Pretrained,
        forward: ForwardPass,
        taxonomy: Mapping[str, Taxon],
        run: RunFolder,
        species: Sequence[str],
    ) -> None:
        self._recipe, self._pretrained, self._forward = recipe, pretrained, forward
        self._taxonomy, self._run, self._species = taxonomy, run, species
        self._labelled = {
            name: labelled_samples(forward.shards, name, "all", recipe.train.boxless) for name in ("train", "val")
        }
        self.throughput = forward.throughput

    def run(self, report: Callable[[Point], None]) -> TrainingOutcome:
        """Save the baseline and the shipped model. Returns how they came about."""
        recipe = self._recipe
        if recipe.model.tune != "probe":
            caveat(
                "The backbone is not tuned yet: that needs labels of every species, and some at the validation sites."
            )
        encoder = Encoder(
            self._pretrained.backbone, replace(self._pretrained.preprocessing, stretch=recipe.model.stretch)
        )
        prober = NamedProber(encoder, namer := self._namer(), self._forward)
        head = first = prober.fit(["train"], recipe.train.boxless)
        selection, evidence = self._validate(Classifier(encoder, first), namer)
        ships_namer = selection.name == NAMER
        if is_refitted := bool(recipe.train.refit and len(self._labelled["val"]) and not ships_namer):
            head = prober.fit(["train", "val"], recipe.train.boxless)
        if evidence and not ships_namer:
            # A model of look-alike groups that has since been given its names has no answers to judge it by.
            evidence = evidence.widened(first.classes, head.classes) if {*first.classes} <= {*head.classes} else None
        if unlearned := sorted({*self._species} - {*head.classes}):
            log.info("Without a text tower, these species wait for a labelled frame: %s.", name_some(unlearned, 20))
        probe = self._saved(Classifier(encoder, head), recipe.model.backbone, is_refitted, has_learned=True)
        baseline = self._saved(namer, recipe.model.namer or recipe.model.backbone, False, False) if namer else probe
        save_model(baseline, self._run.baseline)
        shipped = baseline if ships_namer else probe
        save_model(shipped, self._run.model, lambda folder: evidence.save(folder / EVIDENCE) if evidence else None)
        return {
            "format_version": FORMAT_VERSION,
            "selected": selection.name,
            "candidates": selection.scores,
            "selection_rule": selection.rule,
            "baseline_kind": "zero-shot" if namer else "field-probe",
            "classes": {"baseline": baseline.classifier.head.classes, "tuned": shipped.classifier.head.classes},
            "training_samples": len(self._labelled["train"]),
            "refit_samples": len(self._labelled["val"]) * is_refitted,
            "test_sites_seen_before": [],
            "learns_from_names": True,
            "history": [],
        }

    def _validate(self, probe: Classifier, namer: Classifier | None) -> tuple[Selection, Evidence | None]:
        """Choose the probe, or the namer if validation clearly favours it. Return the evidence of the one chosen.

        A probe knows a species only from the training sites' frames, which may be few or none.
        """
        if not len(rows := calibration_samples(self._recipe, self._forward.shards)):
            return Selection("probe", {}, _RULE), None
        candidates, rule = {"probe": probe}, _RULE
        if namer and (rows["box_number"] == 0).sum() >= _FEWEST_TO_CHOOSE_BY:
            candidates[NAMER] = namer
            rule += ", unless the namer alone is clearly better on the validation frames"
        tables, evidence = {}, {}
        for name, own in candidates.items():
            logits = own.head(self._forward.features(own.encoder, rows, "Validating")).detach()
            decider = Decider(own.head.classes, self._rules(own.head.classes, has_learned=name != NAMER))
            tables[name] = predictions_table(rows, logits.numpy(), decider)
            evidence[name] = Evidence.of(rows, logits.numpy(), own.head.classes)
        chosen = keep_unless_beaten(tables)
        return replace(chosen, rule=rule), evidence[chosen.name]

    def _namer(self) -> Classifier | None:
        """Return the zero-shot model of the listed and the labelled animals, if there is a text tower."""
        model = self._recipe.model
        pretrained = load_pretrained(model.namer) if model.namer and model.namer != model.backbone else self._pretrained
        if model.namer and not pretrained.text:
            raise UserError(f"model.namer, {model.namer}, has no text tower. Give a CLIP or a SigLIP, or remove it.")
        labelled = {label for rows in self._labelled.values() for label in rows["label"].unique() if is_animal(label)}
        if not pretrained.text or len(classes := sorted({*self._species, *labelled})) < 2:
            return None
        text = (
            pretrained.text
            if model.prompts == "auto"
            else replace(pretrained.text, prompts=model.prompts or "taxonomic")
        )
        head = zero_shot_head(text, classes, self._taxonomy, self._forward.machine.device)
        return Classifier(Encoder(pretrained.backbone, pretrained.preprocessing), head)

    def _rules(self, classes: Sequence[str], has_learned: bool) -> Rules:
        model, outside = self._recipe.model, self._forward.shards.index.query("split != 'test' and not background")
        look = second_look_for(outside, classes if has_learned else ()) if model.second_look else None
        return Rules(second_look=look, pools_boxes=bool(model.pool_boxes), pools_bursts=bool(model.pool_bursts))

    def _saved(self, classifier: Classifier, name: str, is_refitted: bool, has_learned: bool) -> SavedModel:
        outside = self._forward.shards.index.query("split != 'test' and not background")
        frames = outside[
            (outside["domain"] == "field") & (outside["detector_answer"] == "") & (outside["label"] != BLANK)
        ]
        return SavedModel(
            classifier,
            name,
            self._taxonomy,
            bool(frames["boxed"].mean() > 0.5),
            tuple(sorted(set(outside["site"]) - {""})),
            self._rules(classifier.head.classes, has_learned),
            "train+val" if is_refitted else "train",
            "fp32" if self._recipe.machine.precision == "fp32" else "auto",
        )
