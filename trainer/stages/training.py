"""The training stage: make the baseline, the probe and the tuned weights, and choose the model that ships."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.common.throughput import Throughput
from data_prep.io.storage import write_json
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.reading import Shards
from trainer.augment.camera import Shot
from trainer.config.recipe import Recipe
from trainer.data.cameras import describe_shots, fit_cameras
from trainer.data.datasets import DataModule, embed
from trainer.data.samples import (
    at_most,
    training_samples,
    unlabelled_field_samples,
    validation_samples,
    with_unlabelled_frames,
)
from trainer.evaluation.selection import keep_unless_costly, simplest_near_best
from trainer.evaluation.tables import predictions_table
from trainer.models.backbone import Pretrained
from trainer.models.classifier import Classifier, Encoder, Head
from trainer.models.heads import probe_head, zero_shot_head
from trainer.models.saved import SavedModel, load_model, save_model
from trainer.models.tuning import Tuning, frozen_blocks
from trainer.runs.run_folder import FORMAT_VERSION, RunFolder
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup, with_process_group
from trainer.runtime.stopping import on_stop_signal
from trainer.schema.training import BaselineKind, Point, TrainingOutcome
from trainer.training.callbacks import TrainingLogger, ValidationSet
from trainer.training.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from trainer.training.loop import TrainingPlan, fit
from trainer.training.module import total_steps
from trainer.training.rank_job import Packed, RankJob
from trainer.training.teacher import Teacher

BLENDS = {"blend-50": 0.5, "blend-75": 0.75, "tuned": 1.0}
_PROBE_SAMPLES_PER_CLASS = 1000
_ALIGNING_SAMPLES = 2000
_CURVE_SAMPLES = 600


class TrainingStage:
    """Trains the candidates of one run, and saves the chosen one."""

    def __init__(
        self, recipe: Recipe, pretrained: Pretrained, shards: Shards, taxonomy: Mapping[str, Taxon], run: RunFolder
    ) -> None:
        self._recipe, self._shards, self._taxonomy, self._run = recipe, shards, taxonomy, run
        self._text = pretrained.text
        self._machine = Machine.detect(recipe.machine)
        self._encoder = Encoder(pretrained.backbone, pretrained.preprocessing).to(self._machine.device)
        self._labelled = training_samples(shards, recipe.train.labels, recipe.train.boxless)
        self._validation_rows = validation_samples(shards, recipe.train.labels)
        self._cache = recipe.machine.cache or run.activations
        self.throughput = Throughput()
        """Of the training steps; for a probe, of reading its features."""
        self._data = self._new_data_module()
        self._inherited_sites: set[str] = set()
        self._teacher = self._earlier_model("train.teacher", recipe.train.teacher)
        self._training_rows = with_unlabelled_frames(self._labelled, shards) if self._teacher else self._labelled
        self._tables: dict[str, pd.DataFrame] = {}
        """Each candidate's answers on the validation images, simplest candidate first."""

    def run(self, report: Callable[[Point], None]) -> TrainingOutcome:
        """Save the baseline and the shipped model. Returns how they came about."""
        baseline_kind, baseline = self._baseline()
        self._enter("untuned", baseline, self._data.frozen_features(self._validation_rows))
        save_model(self._saved(baseline), self._run.baseline)

        self._encoder.preprocessing = replace(self._encoder.preprocessing, stretch=self._recipe.model.stretch)
        self._start_from_earlier_model()
        self._data = self._new_data_module()
        probe = self._probe(self._labelled, self._recipe.train.align)
        self._enter("probe", probe, self._data.frozen_features(self._validation_rows))

        history: list[Point] = []
        starts_from_text = self._text and not self._recipe.train.init_from
        head = copy.deepcopy(baseline if starts_from_text else probe).to(self._machine.device)
        tuning = None
        if self._recipe.model.tune != "probe":
            tuning, history = self._tune(head, report)

        if self._recipe.train.labels == "clean":
            selection = keep_unless_costly(self._tables)
        else:
            # A baseline made from clean photos can never name a class that only the field has.
            selection = simplest_near_best(self._tables, ["untuned"] if baseline.classes != probe.classes else [])
        if selection.name == "untuned":
            shipped = load_model(self._run.baseline)
        else:
            if tuning:
                tuning.blend(BLENDS.get(selection.name, 0.0))
            shipped = self._saved(probe if selection.name == "probe" else head)
        save_model(shipped, self._run.model)
        return {
            "format_version": FORMAT_VERSION,
            "selected": selection.name,
            "candidates": selection.scores,
            "selection_rule": selection.rule,
            "baseline_kind": baseline_kind,
            "classes": {"baseline": baseline.classes, "tuned": shipped.classifier.head.classes},
            "training_samples": len(self._training_rows),
            "test_sites_seen_before": self._test_sites_seen_before(),
            "history": history,
        }

    def _baseline(self) -> tuple[BaselineKind, Head]:
        """Return a head for the backbone before it has seen a field image, where it can classify at all."""
        classes = sorted(set(self._labelled["label"]))
        if self._text:
            if unnamed := [label for label in classes if is_animal(label) and label_key(label) not in self._taxonomy]:
                log.warning(
                    "data.taxonomy has no row for %s. Prompts with the bare label make a weaker baseline.",
                    name_some(unnamed),
                )
            return "zero-shot", zero_shot_head(self._text, classes, self._taxonomy, self._machine.device)
        photos = self._labelled[self._labelled["domain"] == "clean"]
        if photos["label"].nunique() > 1:
            return "clean-probe", self._probe(photos)
        return "field-probe", self._probe(self._labelled)

    def _probe(self, rows: pd.DataFrame, align: bool | None = False) -> Head:
        rows = at_most(rows, _PROBE_SAMPLES_PER_CLASS, per=["domain", "label"])
        features, labels = self._data.frozen_features(rows), list(rows["label"])
        is_clean = (rows["domain"] == "clean").to_numpy(copy=True)
        unlabelled = unlabelled_field_samples(self._shards).head(_ALIGNING_SAMPLES)
        if align and is_clean.any() and len(unlabelled):
            # Learning from a copy moved to the field's mean gives one head for both domains, so nothing at
            # prediction time needs to know which an image is from.
            shift = self._data.frozen_features(unlabelled).mean(dim=0) - features[is_clean].mean(dim=0)
            features = torch.cat([features, features[is_clean] + shift])
            labels += list(rows.loc[is_clean, "label"])
        return probe_head(features, labels)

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
        try:
            self._encoder.backbone.load_state_dict(earlier.classifier.encoder.backbone.state_dict())
        except RuntimeError as error:
            raise UserError(
                f"train.init_from is a model of {earlier.backbone_name}, whose weights do not fit "
                f"{self._recipe.model.backbone}. Use the same model.backbone and model.size."
            ) from error

    def _test_sites_seen_before(self) -> list[str]:
        return sorted(self._inherited_sites & set(self._shards.samples("test")["site"]))

    def _tune(self, head: Head, report: Callable[[Point], None]) -> tuple[Tuning, list[Point]]:
        recipe, encoder, machine = self._recipe, self._encoder, self._machine
        wants_camera = recipe.train.augment == "field"
        shots = fit_cameras(self._shards, encoder.preprocessing, recipe.train.seed) if wants_camera else []
        if shots:
            write_json(self._run.camera, describe_shots(shots))
        training, selection = (
            self._data.dataset(self._training_rows, True, shots),
            self._data.dataset(self._validation_rows),
        )
        curve_rows = at_most(self._validation_rows, max(_CURVE_SAMPLES // len(head.classes), 1), per=["image_label"])
        validation = self._data.dataset(curve_rows)

        teacher = Teacher(self._teacher.classifier, head.classes, machine.device) if self._teacher else None
        plan = TrainingPlan.of(
            training, self._training_rows, recipe.train, ValidationSet(validation, curve_rows), teacher
        )
        if not recipe.train.views:  # cached views are too large to send, and must be made along with their features
            for features in sorted(self._cache.glob("*/features/[!.]*.npy"), key=lambda path: path.stat().st_mtime_ns):
                self._run.push_soon(features)
        if saved := load_checkpoint(*self._run.checkpoints):
            log.info("Resuming from step %d of %d.", saved.step, total_steps(recipe.train, len(self._training_rows)))
        logger = TrainingLogger(
            self._save, report, recipe.train.checkpoint_every_steps, 60 * recipe.machine.checkpoint_minutes
        )

        def on_this_rank(group: ProcessGroup) -> tuple[Tuning, list[Point]]:
            with on_stop_signal(group.note_signal):
                if group.size > 1:
                    self._send_job(group, head, curve_rows, shots, saved)
                model = Classifier(encoder, head)
                tuning = Tuning(model, recipe.model, recipe.train.seed)
                return tuning, fit(model, plan, machine, group, saved, logger)

        tuning, history = with_process_group(recipe.machine, on_this_rank)
        self.throughput = logger.throughput
        tuning.finish()
        for name, share in BLENDS.items():
            tuning.blend(share)
            self._enter(name, head, embed(encoder, selection, machine, f"Validating {name}"))
        return tuning, history

    def _send_job(
        self, group: ProcessGroup, head: Head, validation: pd.DataFrame, shots: list[Shot], saved: Checkpoint | None
    ) -> None:
        teacher = self._teacher
        job = RankJob(
            recipe=self._recipe,
            shards=self._shards.folder,
            cache=self._cache,
            model=Packed.of(self._recipe.model.backbone, Classifier(self._encoder, head)),
            teacher=Packed.of(teacher.backbone_name, teacher.classifier) if teacher else None,
            training=self._training_rows,
            validation=validation,
            shots=shots,
            saved=saved,
        )
        group.broadcast_job(job, on_gpu=self._machine.device.type == "cuda")
        if problem := next(filter(None, group.gathered(None)), None):
            raise UserError(problem)

    def _save(self, checkpoint: Checkpoint) -> None:
        save_checkpoint(checkpoint, *self._run.checkpoints)
        self._run.push_soon(*self._run.checkpoints)

    def _enter(self, candidate: str, head: Head, features: Tensor) -> None:
        self._tables[candidate] = predictions_table(
            self._validation_rows, head.probabilities(features).numpy(), head.classes
        )

    def _new_data_module(self) -> DataModule:
        frozen = frozen_blocks(self._encoder.backbone, self._recipe.model)
        return DataModule(
            self._encoder, frozen, self._shards, self._recipe.train, self._machine, self._cache, self.throughput
        )

    def _saved(self, head: Head) -> SavedModel:
        on_crops = bool(self._shards.samples("train").query("domain == 'field'")["boxed"].mean() > 0.5)
        sites = self._inherited_sites | set(self._shards.index.query("split != 'test' and site != ''")["site"])
        model = Classifier(self._encoder, head)
        return SavedModel(model, self._recipe.model.backbone, self._taxonomy, on_crops, tuple(sorted(sites)))
