"""The stages in order. Each is skipped if the fingerprint of its inputs is the one that it last finished with.

torch is imported only by the stages that run, so a finished run answers in seconds.
"""

import uuid
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from data_prep.common.caveats import collecting_caveats
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.io.folders import relative_location
from data_prep.io.storage import fingerprint, remove, write_json, write_text
from data_prep.shards.reading import SKIPPED, SPLIT, Shards
from data_prep.sources.taxonomy_files import write_taxonomy
from trainer.config.recipe import Recipe
from trainer.data.samples import can_be_scored, tested_samples
from trainer.evaluation.scored_set import id_of_samples
from trainer.models.description import EVIDENCE
from trainer.reporting.caveats import repeated_crops
from trainer.reporting.tracking import Tracker, sweep_run_id
from trainer.reporting.wandb_records import speed_summary, validation_summary
from trainer.runs.defaults import resolve
from trainer.runs.inputs import input_digests, keep_inputs, with_inputs_at_hand
from trainer.runs.run_folder import STUDENT, Provenance, RunFolder
from trainer.schema.results import Results, Unscored
from trainer.stages.external import check_external_files, write_external_tables
from trainer.stages.preparation import RunData, find_data, reads_videos, warn_of_uncovered
from trainer.stages.reuse import check_trainable, learned_the_same, set_aside_with
from trainer.stages.testing import write_test_probabilities, write_test_tables

if TYPE_CHECKING:
    from trainer.data.forward import ForwardPass
    from trainer.models.backbone import Pretrained


class Pipeline:
    """The stages of one run. It is a context manager, for use inside `RunFolder.claimed`."""

    def __init__(
        self, recipe: Recipe, run: RunFolder, data: RunData | None = None, first_fold: RunFolder | None = None
    ) -> None:
        self.run = run
        self.did_work = False
        self._asked, self._first_fold = recipe, first_fold
        self._data = data or find_data(recipe, run)
        self._read_folder()
        self._tracker: Tracker | None = None
        self._forward: ForwardPass | None = None
        self._open = ExitStack()

    def _read_folder(self) -> None:
        """Work out which training is asked for, and how it relates to the one that the folder holds."""
        run, recipe, data = self.run, self._asked, self._data
        self._stored = run.stored()
        # A later fold takes the first one's defaults, whatever machine or release trains it.
        begun = self._first_fold.stored() if self._first_fold and not run.has_begun_training else self._stored
        self._recipe, defaults = resolve(recipe, begun)
        self._usable = with_inputs_at_hand(self._recipe, run)
        # Without the keys that are at their defaults, so that a release which adds one retrains no finished run.
        keys = self._recipe.training_keys(exclude_defaults=True) | input_digests(self._usable, run)
        keys |= {} if data.species is None else {"data.species": data.species}
        self._training_id = self._scoring_id = fingerprint(data.fingerprint, data.taxa, keys)
        if self._stored and learned_the_same(run, self._stored[1], data, keys):
            self._training_id = str(self._stored[1].training_fingerprint)
        self.changed = self._what_changed()
        """What makes this training differ from the one that the folder holds."""
        self._provenance = Provenance(
            data.fingerprint,
            str(data.location) if recipe.data.store else relative_location(data.location, run.location),
            defaults,
            self._training_id,
            taxonomy=data.taxa,
            samples_fingerprint=data.samples_fingerprint,
            settings_fingerprint=fingerprint(keys),
            caveats=data.caveats,
            species=data.species,
            reads_videos=reads_videos(recipe, run),
        )
        if self._stored and not self.changed:
            # The same training goes on, under the backbone, versions and W&B run that it began with.
            earlier, made = self._stored
            self._provenance = replace(
                self._provenance,
                backbone_revision=made.backbone_revision,
                backbone_digest=made.backbone_digest,
                versions=made.versions,
                wandb_id=made.wandb_id if earlier.wandb == recipe.wandb else None,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: Any) -> None:
        self._tracker = self._forward = None
        self._open.__exit__(kind, error, trace)
        if error is None and self._is_trained:
            remove(self.run.activations)

    def prepare(self) -> Shards:
        stored, data = self.run.stored(), self._data
        is_recorded = self.run.split.exists() and stored and stored[1].data_fingerprint == data.fingerprint
        if is_recorded and data.is_written:
            if self.changed or not self.run.has_begun_training:  # the folder alone must train what was last asked for
                self._make_way()
                self._record()
            return data.shards(self._recipe)
        self._make_way()
        self.did_work = True
        shards = data.shards(self._recipe)
        # Removed first, so that it is never read as the split of another recipe.
        self.run.split.unlink(missing_ok=True)
        self._record()
        write_text(self.run.split, shards.files.read(SPLIT).decode())
        self.run.push()
        sizes = ", ".join(f"{len(shards.samples(split))} {split}" for split in ("train", "val", "test"))
        log.info("Prepared %s crops in %s.", sizes, shards.folder)
        for note in repeated_crops(shards.index):
            log.warning("%s", note)
        warn_of_uncovered(shards.manifest["uncovered"])
        if reasons := shards.manifest["skipped_by_reason"]:
            log.warning(
                "%d of %d images were skipped (%s); %s lists them.",
                shards.manifest["skipped"],
                shards.manifest["listed"],
                ", ".join(f"{reason}: {count}" for reason, count in reasons.items()),
                f"{shards.folder}/{SKIPPED}",
            )
        return shards

    def train(self) -> None:
        if self.changed and (earlier := set_aside_with(self.run, self._scoring_id)):
            self.run.refuse_to_abandon_training(self.changed)
            if self.run.model.exists():
                self.run.set_aside(self.changed)
            self.run.bring_back(earlier)
            self._read_folder()
        if self._is_trained:
            self.prepare()
            return
        self.run.refuse_to_abandon_training(self.changed)
        check_external_files(self._recipe)
        from trainer.runtime.gpu_check import check_gpu

        check_gpu(self._recipe.machine)
        if student := self._usable.distill.student:  # its name is tried now, not after the teacher's hours
            from trainer.models.loading import load_pretrained

            load_pretrained(student, self._recipe.distill.size)
        # Before anything is moved or written, so that a mistyped name costs nothing.
        pretrained = self._load_backbone()
        kept = self._make_way()
        try:
            self._train(pretrained, self.prepare())
        except UserError:
            if kept and not (self.run.model.exists() or self.run.checkpoints[0].exists()):
                self.run.bring_back(kept)
            raise

    def _train(self, pretrained: "Pretrained", shards: Shards) -> None:
        self.did_work = True
        from trainer.stages.naming import NamingStage, learns_from_names
        from trainer.stages.training import BLENDS, TrainingStage
        from trainer.training.speed import report_speed

        self.run.begin_training()
        # The ranks stop first, so that none waits while W&B is told how the run ended.
        tracker, forward = self._open_tracker(shards), self._forward_pass(shards)
        given, species = (self._usable, pretrained, forward, self._data.taxa, self.run), self._data.species
        stage = (
            NamingStage(*given, species or [])
            if learns_from_names(self._recipe, species, shards)
            else TrainingStage(*given)
        )
        with collecting_caveats() as caveats:
            outcome = stage.run(tracker.log)
        speed = report_speed(stage.throughput, forward.machine, self._recipe)
        tracker.summarise(validation_summary(outcome) | speed_summary(speed))
        write_json(self.run.speed, speed)
        write_json(self.run.training, {**outcome, "caveats": caveats})
        self.run.push()
        log.info("Saved the chosen model (%s) in %s.", outcome["selected"], self.run.location_of(self.run.model))
        if (
            outcome["selected"] not in BLENDS
            and self._recipe.model.tune != "probe"
            and isinstance(stage, TrainingStage)
        ):
            log.info("The tuned weights were clearly worse in validation. More epochs or more data may help.")

    def evaluate(self) -> Results | Unscored:
        run, recipe = self.run, self._recipe
        if not self._is_trained:
            cause = f"{self.changed} since the model was trained" if run.model.exists() else "There is no model yet"
            raise UserError(f"{cause} in {run.location}. Use `fieldtune run`, which trains first.")
        shards = self.prepare()
        if self._data.species is not None and not can_be_scored(shards):
            return self._report_without_scores(shards)
        tables = [run.table(name) for name in ("baseline", "tuned")]
        probabilities = [table.with_suffix(".parquet") for table in tables]
        if not run.is_done("predict", self._scoring_id, *probabilities):
            remove(run.results)
            self._open_tracker(shards)
            write_test_probabilities(run, self._forward_pass(shards))
            run.mark_done("predict", self._scoring_id, *probabilities)
            run.push()

        external = write_external_tables(recipe, run, shards, self._data.taxa, partial(self._forward_pass, shards))
        report_id = fingerprint(self._scoring_id, recipe.reporting_keys(), external)
        if run.is_done("report", report_id, run.results, run.report, *tables):
            self._record()
            return run.read_results()
        self.did_work = True
        results = self._report(shards)
        run.mark_done("report", report_id, run.results, run.report, *tables)
        return results

    def fit_final(self, may_train: bool = True) -> None:
        """Fit `final/` if the recipe asks for it, and bring its thresholds up to date. Evaluate the run first."""
        run = self.run
        if may_train and self._recipe.train.final and not run.final.exists():
            from trainer.stages.final import fit_final

            log.info("Fitting the final model to every site.")
            self.did_work = True
            fit_final(self._usable, run, self._forward_pass(self.prepare()))
        if (run.final / EVIDENCE).exists():
            from trainer.stages.calibration import store_rules

            store_rules(run.final, self._recipe, self._data.taxa)
        run.push()

    def distil(self, may_train: bool = True) -> Results | Unscored | None:
        """Run the recipe's student, if it has one, on these shards, and return its results."""
        if not self._recipe.distill.student:
            return None
        self.__exit__(None, None, None)  # the student starts its own W&B run and its own ranks
        folder, recipe = self.run.child(STUDENT), self._usable.of_the_student(self.run.model)
        if not (may_train or folder.model.exists()):
            return None
        with folder.claimed(), Pipeline(recipe, folder, self._data) as student:
            if not (may_train or student._is_trained):
                return None
            student.train()
            results = student.evaluate()
        self.did_work |= student.did_work
        return results

    def _report_without_scores(self, shards: Shards) -> Unscored:
        from trainer.reporting.unscored import publish_unscored

        if self._recipe.data.split.fold:
            raise UserError("data.split.folds needs labels at every site. Remove it until there are some.")
        self._record()
        self._calibrate(shards)
        return publish_unscored(self.run, self._recipe, shards)

    def _calibrate(self, shards: Shards) -> None:
        from trainer.stages.calibration import calibrate, store_taxonomy

        for model in filter(Path.exists, (self.run.baseline, self.run.model, self.run.final)):
            store_taxonomy(model, self._data.taxa)
        calibrate(self.run, self._recipe, shards, self._data.taxa, partial(self._forward_pass, shards))

    def _report(self, shards: Shards) -> Results:
        from trainer.reporting.publishing import publish

        tracker = self._open_tracker(shards)
        self._calibrate(shards)
        write_test_tables(self.run, shards, self._data.taxa)
        results = publish(self.run, self._recipe, shards, self._data.taxa)
        tracker.log_results(results, self.run.table("tuned"))
        tracker.log_artifacts(shards.manifest, self.run, self._training_id)
        return results

    def check_change(self) -> None:
        """Raise a UserError if what is asked for could not take the place of the folder's training."""
        self.run.refuse_to_abandon_training(self.changed)
        if self.changed:
            check_trainable(self._recipe, self._data)

    @property
    def _is_trained(self) -> bool:
        stored = self.run.stored()
        return (
            stored is not None
            and stored[1].training_fingerprint == self._training_id
            and self.run.has_finished_training
        )

    def _what_changed(self) -> str | None:
        if not self._stored or self._stored[1].training_fingerprint == self._training_id:
            return None
        before, after = self._stored[0].training_keys(), self._recipe.training_keys()
        changes = [f"{key} ({before[key]} to {after[key]})" for key in after if before[key] != after[key]]
        if self._stored[1].data_fingerprint != self._data.fingerprint:
            before, after = self._stored[0].data_keys(), self._recipe.data_keys()
            keys = [key for key in after if before.get(key) != after[key]]
            changes.insert(0, f"the data ({name_some(keys) or 'its labels, answers, boxes or images'})")
        return f"Something changed: {', '.join(changes) or 'the taxonomy, or the weights that training starts from'}"

    def _make_way(self) -> RunFolder | None:
        """Set aside a finished model that is not the one asked for, and return where it is."""
        self.run.refuse_to_abandon_training(self.changed)
        # A model of this very training without its training.json was cut off while it was being saved.
        was_finished = self.changed or not self._stored or self.run.training.exists()
        if not (self.run.model.exists() and was_finished) or self._is_trained:
            return None
        check_trainable(self._recipe, self._data)
        return self.run.set_aside(self.changed or "Part of the finished run is missing")

    def _load_backbone(self) -> "Pretrained":
        from trainer.models.loading import load_backbone, weights_digest
        from trainer.models.tuning import frozen_blocks
        from trainer.runtime.ranks import world_size
        from trainer.training.loop import check_batch_divides

        check_batch_divides(self._recipe.train.batch_size or 1, world_size(self._recipe.machine))
        model = self._usable.model
        log.info("Loading %s (tune: %s).", model.backbone, model.tune)
        pretrained = load_backbone(model)
        frozen_blocks(pretrained.backbone, model)  # raises if it cannot be tuned this way
        digest = weights_digest(pretrained.backbone)
        if self._provenance.backbone_digest not in (None, digest) and self.run.checkpoints[0].exists():
            raise UserError(
                f"The weights of {model.backbone} are not those that this run's checkpoint was trained from "
                f"(revision {self._provenance.backbone_revision}). Restore them, or start again with another --out."
            )
        self._provenance = replace(self._provenance, backbone_revision=pretrained.revision, backbone_digest=digest)
        return pretrained

    def _open_tracker(self, shards: Shards) -> Tracker:
        if self._tracker is None:
            wandb_id = sweep_run_id() or self._provenance.wandb_id or uuid.uuid4().hex[:12]
            self._provenance = replace(self._provenance, wandb_id=wandb_id)
            self._record()
            self.run.push()  # so that the next machine carries on with the same W&B run
            test_set = id_of_samples(tested_samples(shards, self.run.has_few_labels))
            self._tracker = self._open.enter_context(Tracker(self._recipe, wandb_id, self.run.root, "train", test_set))
            if self.run.training.exists():
                for point in self.run.read_training()["history"]:
                    self._tracker.log(point)
        return self._tracker

    def _forward_pass(self, shards: Shards) -> "ForwardPass":
        """Return the forward pass, and on the first call start any other ranks."""
        if self._forward is None:
            from trainer.data.forward import ForwardPass
            from trainer.runtime.machine import Machine
            from trainer.runtime.ranks import process_group

            wanted, run = self._recipe.machine, self.run
            machine, group = Machine.detect(wanted), self._open.enter_context(process_group(wanted))
            log.info(
                "Computing on %s%s, in %s.",
                f"{group.size} x " * (group.size > 1),
                machine.device_name,
                machine.precision,
            )
            cache = run.feature_cache(wanted.cache or (None if self._data.species is None else run.kept_features))
            self._forward = ForwardPass(shards, machine, cache, group, run.push_soon)
        return self._forward

    def _record(self) -> None:
        if self.run.stored() != (self._recipe, self._provenance):
            keep_inputs(self._recipe, self.run)
            write_taxonomy(self.run.taxonomy, self._data.taxa)
            self.run.store(self._recipe, self._provenance)
