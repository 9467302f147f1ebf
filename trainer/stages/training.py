"""The one driver: it fits each candidate, chooses one, gathers its held-out answers, refits it and saves it."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from data_prep.common.errors import name_some
from data_prep.common.progress import log
from data_prep.corpus.splits import SPLITS
from data_prep.io.storage import remove, write_json
from data_prep.io.text import read_json
from data_prep.schema.labels import BLANK
from trainer.data.examples import a_fair_sample, examples_of
from trainer.data.forward import ForwardPass
from trainer.data.samples import labelled_samples, selection_samples, with_unlabelled_frames
from trainer.data.tested import has_test_frames, random_sample, tested_scene
from trainer.evaluation.evidence import Evidence, calibration_samples, evidence_rows, logits_as_needed
from trainer.evaluation.selection import Selection, keep_unless_beaten, keep_unless_costly
from trainer.evaluation.tables import predictions_table
from trainer.evaluation.thresholds import unfitted_rules
from trainer.inference.deciding import Decider
from trainer.inference.decisions import Rules
from trainer.models.backbone import Pretrained
from trainer.models.classifier import Classifier, Head
from trainer.models.description import EVIDENCE
from trainer.models.learning_curves import learning_curves
from trainer.models.saved import SavedModel, load_model, save_model
from trainer.runs.record import RunRecord
from trainer.runs.run_folder import FORMAT_VERSION, RunFolder
from trainer.schema.training import NAMER, LearningCurves, Point, TrainingOutcome
from trainer.stages.candidates import Candidates
from trainer.stages.cross_validation import OutOfSite, held_out_evidence
from trainer.stages.learners import Probe
from trainer.stages.rare_species import rare_species_in
from trainer.stages.testing import write_held_out


class Training:
    """Trains one run's models. Every fold and every student is a run."""

    def __init__(
        self, record: RunRecord, pretrained: Pretrained, forward: ForwardPass, run: RunFolder, is_final: bool = False
    ) -> None:
        self._record, self._settings, self._shards, self._run = record, record.settings, forward.shards, run
        self._splits = SPLITS if is_final else SPLITS[:2] if record.settings.train.refit else SPLITS[:1]
        """Those that the saved model learns from."""
        self._labelled = labelled_samples(forward.shards, self._splits, record.settings.train)
        self.candidates = Candidates(record, pretrained, forward, run, SPLITS if is_final else SPLITS[:2])
        self._learners, self._pools = self.candidates.learners, record.settings.model.pool_bursts
        earlier = filter(None, (self.candidates.earlier, self.candidates.teacher))
        self._inherited_sites = {site for model in earlier for site in model.seen_sites}

    def train(self, show: Callable[[Point], None]) -> TrainingOutcome:
        """Save the baseline and the chosen model, and return how they came about. `show` is given the curves."""
        candidates, run, known = self.candidates, self._run, self._samples(["train"])
        leaked = sorted(self._inherited_sites & set(tested_scene(self._shards)["site"]))
        if leaked:
            log.warning(
                "The earlier model has seen the test site(s) %s, which will flatter the scores. "
                "Set data.split.earlier to that run's split.csv.",
                name_some(leaked),
            )
        if candidates.tuner:
            candidates.tuner.show = show
        first, *others = self._learners
        heads = {first: self._learners[first].fit(known)}
        # The baseline gets the same labels as the shipped model, or their number would pass for a gain.
        baseline = self._refitted(first, heads[first], ["train"])
        self._save(first, baseline, None, run.baseline)

        curves = self._learning_curves(known)
        heads |= {name: self._learners[name].fit(known) for name in others}
        selection = self._select(heads)
        name, head = selection.name, heads[selection.name]
        evidence = self._validation_evidence(name, head)
        if candidates.has_few_labels and evidence is None:
            evidence = self._cross_validate(first, baseline, name, head)
        shipped = self._finish(name, head, ["train"], evidence, run.model)
        unlearned = sorted(set(self._record.species or ()) - set(shipped.classes))
        if unlearned:
            log.info("Without a text tower, these species wait for a labelled frame: %s.", name_some(unlearned, 20))
        return {
            "format_version": FORMAT_VERSION,
            "selected": name,
            "candidates": selection.scores,
            "backbone_scores": self._record.backbone_scores,
            "selection_rule": selection.rule,
            "baseline_kind": candidates.baseline_kind,
            "classes": {"baseline": baseline.classes, "tuned": shipped.classes},
            "training_samples": len(with_unlabelled_frames(known, self._shards) if candidates.teacher else known),
            "refit_samples": len(self._samples(self._splits)) - len(known) if self._learns(name) else 0,
            "validation_sites_learned_before": self._validation_sites_learned_before(),
            "test_sites_seen_before": leaked,
            "learns_from_names": candidates.has_few_labels,
            "rare_species": rare_species_in(known) if self._settings.train.labels == "all" else [],
            "learning_curves": curves,
            "history": candidates.tuner.history if candidates.tuner else [],
            "caveats": [],
        }

    def train_final(self) -> None:
        """Let the chosen model learn from every site, and save it in `final/`. It has no test score of its own."""
        run, name = self._run, self._run.read_training()["selected"]
        shipped = load_model(run.model)
        if not self._learns(name):
            log.warning("The shipped model knows the classes by their names alone, so more labels teach it nothing.")
        self._learners[name].encoder().load_state_dict(shipped.classifier.encoder.state_dict())
        evidence = Evidence.load(run.model / EVIDENCE) if (run.model / EVIDENCE).exists() else None
        self._finish(name, shipped.classifier.head, shipped.learned_from.split("+"), evidence, run.final)

    def description(self, name: str, classes: list[str]) -> Callable[[Classifier], SavedModel]:
        """Return what makes a candidate's classifier into a model that can be saved."""
        model, index = self._settings.model, self._shards.index
        seen = index[index["split"].isin([*self._splits, "val"])]
        animals = seen[(seen["domain"] == "field") & (seen["detector_answer"] == "") & (seen["label"] != BLANK)]
        learned = [split for split in self._splits[1:] if len(self._samples([split])) and self._learns(name)]
        return partial(
            SavedModel,
            backbone_name=model.namer if name == NAMER and model.namer else model.backbone,
            taxonomy=self._record.taxonomy,
            trained_on_crops=bool(animals.query("not background")["boxed"].mean() > 0.5),
            seen_sites=tuple(sorted({*self._inherited_sites, *seen["site"]} - {""})),
            rules=self._rules(name, classes),
            learned_from="train+val+test" if "test" in self._splits else "train+val" if learned else "train",
            precision="fp32" if self._settings.machine.precision == "fp32" else "auto",
        )

    def _finish(self, name: str, head: Head, learned: Sequence[str], evidence: Evidence | None, folder: Path) -> Head:
        """Refit a candidate that has `learned` some splits, and save it with the best evidence for its thresholds."""
        learner, train = self._learners[name], self._settings.train
        refitted = self._refitted(name, head, learned)
        # Look-alike groups that have since been given names leave no answers to judge the model by.
        is_comparable = set(head.classes) <= set(refitted.classes)
        evidence = evidence.widened(head.classes, refitted.classes) if evidence and is_comparable else None
        # An earlier model's backbone may have learned the training sites, whatever the probe has seen.
        can_hold_out = name == "probe" and isinstance(learner, Probe) and train.labels == "all" and not train.init_from
        if can_hold_out and refitted is not head:
            evidence = (
                held_out_evidence(learner, self._samples(self._splits), refitted.classes, self._pools) or evidence
            )
        self._save(name, refitted, evidence, folder)
        return refitted

    def _refitted(self, name: str, head: Head, learned: Sequence[str]) -> Head:
        new = self._samples([split for split in self._splits if split not in learned])
        return self._learners[name].refit(head, self._samples(learned), new) if len(new) else head

    def _select(self, heads: dict[str, Head]) -> Selection:
        settings, train = self._settings, self._settings.train
        rows = selection_samples(self._shards, train.labels, may_be_empty=self.candidates.has_few_labels)
        if rows.empty:
            return Selection("probe", {}, "probe, since no validation frame has a label")
        tables = {}
        for name, head in heads.items():
            logits = self._learners[name].logits(head, rows)
            tables[name] = predictions_table(rows, logits, Decider(head.classes, self._rules(name, head.classes)))
        if train.labels == "all":
            # A baseline made from clean photos can never name a class that only the field has.
            lacks_a_class = "untuned" in heads and heads["untuned"].classes != heads["probe"].classes
            return keep_unless_beaten(tables, ["untuned"] if lacks_a_class else [])
        if self.candidates.baseline_kind == "zero-shot" and settings.model.tune == "probe" and not train.init_from:
            # Where the names already tell the photos apart, a probe on them did no better in the field, or worse.
            return keep_unless_beaten(tables, expected="untuned")
        return keep_unless_costly(tables)

    def _learning_curves(self, known: pd.DataFrame) -> LearningCurves | None:
        """Return what labels and cameras are worth to the probe. Answers that review chose are no fair sample."""
        probe, train, shards = self._learners["probe"], self._settings.train, self._shards
        if not isinstance(probe, Probe) or shards.manifest["split_by"] != "site" or train.labels != "all":
            return None
        kept = self._run.activations / self._record.id / "learning_curves.json"
        if not kept.exists():
            # These are the samples whose features the run reads anyway, and it reads them in its usual batches.
            validation = selection_samples(shards, train.labels)
            probe.fit(known)
            probe.features(validation)
            usable = validation[validation.index.isin(labelled_samples(shards, ["val"], train).index)]
            rows = a_fair_sample(pd.concat([a_fair_sample(known), usable]))
            write_json(kept, {"curves": learning_curves(probe.fit_examples, examples_of(rows, probe.data))})
        return read_json(kept)["curves"]

    def _validation_evidence(self, name: str, head: Head) -> Evidence | None:
        """Return a candidate's answers at the validation sites, which a refitted model can no longer give."""
        rows = calibration_samples(self._settings, self._shards)
        logits_of = partial(self._learners[name].logits, head)
        return Evidence.gathered(rows, logits_of, head.classes, self._pools) if len(rows) else None

    def _cross_validate(self, first: str, baseline: Head, name: str, head: Head) -> Evidence | None:
        """Answer the labelled cards out of site. Store a random sample for any score, and return the rest."""
        shards, labelled = self._shards, self._samples(["train"])
        folds = {own: OutOfSite(self._learners[own], labelled) for own in (first, name)}
        remove(self._run.held_out)
        if not folds[name].is_possible:
            return None
        sample = labelled.head(0)
        if not has_test_frames(shards):
            with self._run.open_answers(self._settings.data.labels.people) as answers:
                sample = random_sample(shards, {answer.picture for answer in answers}, self._settings.data.split.seed)
        if len(sample):
            logits = {}
            for model, own, classes in (("baseline", first, baseline.classes), ("tuned", name, head.classes)):
                needed = logits_as_needed(sample, partial(folds[own].logits, classes=classes), classes, self._pools)
                logits[model] = pd.DataFrame(needed, sample.index, classes)
            write_held_out(self._run, sample, logits)
        rows = evidence_rows(shards.samples("train").drop(sample.index))
        logits_of = partial(folds[name].logits, classes=head.classes)
        return Evidence.gathered(rows, logits_of, head.classes, self._pools) if len(rows) else None

    def _validation_sites_learned_before(self) -> int:
        earlier = self.candidates.earlier
        if earlier is None or earlier.learned_from == "train":
            return 0
        return len(set(earlier.seen_sites) & set(self._shards.samples("val")["site"]))

    def _samples(self, splits: Sequence[str]) -> pd.DataFrame:
        return self._labelled[self._labelled["split"].isin(splits)]

    def _learns(self, name: str) -> bool:
        return self._learners[name].learns_from_labels

    def _rules(self, name: str, classes: list[str]) -> Rules:
        return unfitted_rules(self._settings, self._shards, classes if self._learns(name) else [])

    def _save(self, name: str, head: Head, evidence: Evidence | None, folder: Path) -> None:
        saved = self.description(name, head.classes)(Classifier(self._learners[name].encoder(), head))
        save_model(saved, folder, lambda unfinished: evidence.save(unfinished / EVIDENCE) if evidence else None)
