"""The stages in order. Each is skipped if the fingerprint of its inputs is the one that it last finished with.

torch is imported only by the stages that run, so a finished run answers in seconds.
"""

import uuid
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_prep.errors import UserError
from data_prep.progress import log
from data_prep.sharding import write_shards
from data_prep.shards import SKIPPED, SPLIT, Shards
from data_prep.storage import file_digest, fingerprint, read_versioned_json, remove, write_json, write_text
from data_prep.taxonomy import write_taxonomy
from data_prep.user_files import read_text
from trainer.defaults import resolve
from trainer.evaluation import scores
from trainer.preparation import plan_data, preparation_workers, shards_folder, warn_of_uncovered
from trainer.recipe import Recipe
from trainer.reporting.tracking import Tracker
from trainer.run_folder import FORMAT_VERSION, Provenance, RunFolder

if TYPE_CHECKING:
    from trainer.models.backbone import Pretrained


_BACKBONE_FILES = (".json", ".safetensors", ".bin", ".pt", ".pth")


class Pipeline:
    """Use it inside `RunFolder.claimed`, and close it."""

    def __init__(self, recipe: Recipe, run: RunFolder) -> None:
        self.run = run
        self.did_work = False
        self._stored = run.stored()
        self._plan = plan_data(recipe, run)
        self._taxonomy = self._plan.corpus.taxa
        self._recipe, defaults = resolve(recipe, self._stored)
        self._training_id = self._fingerprint_training()
        self._shards_folder = shards_folder(recipe, run, self._plan)
        shards = str(self._shards_folder) if recipe.data.store else run.data.name

        self._provenance = Provenance(self._plan.fingerprint, shards, defaults, self._training_id)
        if self._stored and not self._changed:
            # The same training goes on, under the backbone, versions and W&B run that it began with.
            wandb_id = self._stored[1].wandb_id if self._stored[0].wandb == recipe.wandb else None
            self._provenance = replace(self._stored[1], shards=shards, defaults=defaults, wandb_id=wandb_id)
        self._tracker: Tracker | None = None

    def close(self) -> None:
        if self._tracker:
            self._tracker.finish()

    def prepare(self) -> Shards:
        stored = self.run.stored()
        has_data = Shards.holds(self._shards_folder, self._plan.fingerprint)
        if has_data and self.run.split.exists() and stored and stored[1].data_fingerprint == self._plan.fingerprint:
            return Shards(self._shards_folder)
        self._make_way()
        self.did_work = True
        shards = write_shards(
            self._plan.corpus, self._plan.split, self._shards_folder, preparation_workers(self._recipe)
        )
        # Removed first, so that it is never read as the split of another recipe.
        self.run.split.unlink(missing_ok=True)
        self._record()
        write_text(self.run.split, read_text(shards.folder / SPLIT))
        sizes = ", ".join(f"{len(shards.samples(split))} {split}" for split in ("train", "val", "test"))
        log.info("Prepared %s samples in %s.", sizes, shards.folder)
        warn_of_uncovered(shards.manifest["uncovered"])
        if reasons := shards.manifest["skipped_by_reason"]:
            log.warning(
                "%d of %d images were skipped (%s); %s lists them.",
                shards.manifest["skipped"],
                shards.manifest["listed"],
                ", ".join(f"{reason}: {count}" for reason, count in reasons.items()),
                shards.folder / SKIPPED,
            )
        return shards

    def train(self) -> None:
        if self._is_trained:
            self.prepare()
            return
        self.run.refuse_to_abandon_training(self._changed)
        # Before anything is moved or written, so that a mistyped name costs nothing.
        pretrained = self._load_backbone()
        self._make_way()
        shards = self.prepare()
        self.did_work = True
        from trainer.training.stage import TrainingStage

        self.run.begin_training()
        stage = TrainingStage(self._recipe, pretrained, shards, self._taxonomy, self.run)
        outcome = stage.run(self._open_tracker(history=[]).log)
        write_json(self.run.training, {"format_version": FORMAT_VERSION} | outcome)
        remove(self.run.activations)
        log.info("Shipped the '%s' candidate to %s.", outcome["selected"], self.run.model)

    def evaluate(self) -> dict[str, Any]:
        run, recipe = self.run, self._recipe
        if not self._is_trained:
            cause = f"{self._changed} since the model was trained" if run.model.exists() else "There is no model yet"
            raise UserError(f"{cause} in {run.root}. Use `fieldtune run`, which trains first.")
        shards = self.prepare()
        if not run.is_done("predict", self._training_id, run.table("baseline"), run.table("tuned")):
            from trainer.deploy.testing import write_test_predictions
            from trainer.machine import Machine

            remove(run.results)
            write_test_predictions(run, shards, Machine.detect(recipe.machine), recipe.machine.cache or run.activations)
            run.mark_done("predict", self._training_id)
            remove(run.activations)

        report_id = fingerprint(self._training_id, recipe.reporting_keys())
        if run.is_done("report", report_id, run.results, run.report):
            self._record()
            return read_versioned_json(run.results, scores.FORMAT_VERSION)
        self.did_work = True
        results = self._report(shards)
        run.mark_done("report", report_id)
        return results

    def _report(self, shards: Shards) -> dict[str, Any]:
        from trainer.reporting.publishing import publish

        results, history = publish(self.run, self._recipe, shards)
        self._open_tracker(history).summarise(results)
        return results

    @property
    def _is_trained(self) -> bool:
        stored = self.run.stored()
        return (
            stored is not None
            and stored[1].training_fingerprint == self._training_id
            and self.run.has_finished_training
        )

    @cached_property
    def _changed(self) -> str | None:
        """What makes this training differ from the one that the folder holds."""
        if not self._stored or self._stored[1].training_fingerprint == self._training_id:
            return None
        before, after = self._stored[0].training_keys(), self._recipe.training_keys()
        changes = [f"{key} ({before[key]} to {after[key]})" for key in after if before[key] != after[key]]
        if self._stored[1].data_fingerprint != self._plan.fingerprint:
            changes.insert(0, "the data or its split")
        return f"Something changed: {', '.join(changes) or 'the taxonomy, or the weights that training starts from'}"

    def _fingerprint_training(self) -> str:
        # Without the keys that are at their defaults, so that a release which adds one retrains no finished run.
        keys = self._recipe.training_keys(exclude_defaults=True)
        library, is_local, folder = self._recipe.model.backbone.partition("local-dir:")
        if is_local:  # known by what it holds, wherever it is
            files = sorted(file for file in Path(folder).glob("*") if file.suffix in _BACKBONE_FILES)
            keys["model.backbone"] = [library, *map(file_digest, files)]
        if where := self._recipe.train.init_from:
            weights = next(
                (file for folder in (where, where / "model") if (file := folder / "model.safetensors").exists()), None
            )
            if weights is None:
                raise UserError(f"train.init_from: {where} holds no finished model. Give an earlier run's folder.")
            if weights.parent == self.run.model:
                raise UserError("train.init_from is this run itself. Give the new run its own name or --out.")
            keys["train.init_from"] = file_digest(weights)
        return fingerprint(self._plan.fingerprint, self._taxonomy, keys)

    def _make_way(self) -> None:
        self.run.refuse_to_abandon_training(self._changed)
        # A model of this very training without its training.json was cut off while it was being saved.
        was_finished = self._changed or not self._stored or self.run.training.exists()
        if self.run.model.exists() and was_finished and not self._is_trained:
            self.run.set_aside(self._changed or "Part of the finished run is missing")

    def _load_backbone(self) -> "Pretrained":
        from trainer.models.loading import load_pretrained, weights_digest
        from trainer.models.tuning import frozen_blocks

        model = self._recipe.model
        log.info("Loading %s (tune: %s).", model.backbone, model.tune)
        pretrained = load_pretrained(model.backbone, model.size)
        frozen_blocks(pretrained.backbone, model)  # raises if it cannot be tuned this way
        digest = weights_digest(pretrained.backbone)
        if self._provenance.backbone_digest not in (None, digest) and self.run.checkpoints[0].exists():
            raise UserError(
                f"The weights of {model.backbone} are not those that this run's checkpoint was trained from "
                f"(revision {self._provenance.backbone_revision}). Restore them, or start again with another --out."
            )
        self._provenance = replace(self._provenance, backbone_revision=pretrained.revision, backbone_digest=digest)
        return pretrained

    def _open_tracker(self, history: list[dict[str, float]]) -> Tracker:
        """A W&B run that is new is given the curves so far."""
        if self._tracker is None:
            is_new = self._provenance.wandb_id is None
            wandb_id = self._provenance.wandb_id or uuid.uuid4().hex[:12]
            self._provenance = replace(self._provenance, wandb_id=wandb_id)
            self._record()
            self._tracker = Tracker(self._recipe, wandb_id, self.run.root)
            for point in history if is_new else []:
                self._tracker.log(point)
        return self._tracker

    def _record(self) -> None:
        if self.run.stored() != (self._recipe, self._provenance):
            write_taxonomy(self.run.taxonomy, self._taxonomy)
            self.run.store(self._recipe, self._provenance)
