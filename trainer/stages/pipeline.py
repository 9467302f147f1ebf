"""The stages of one run, in order. Each is skipped if it is up to date.

torch is imported only by the stages that run, so a finished run answers in seconds.
"""

import uuid
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from data_prep.common.caveats import collecting_caveats
from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.folders import relative_location
from data_prep.io.storage import fingerprint, remove, write_json, write_text
from data_prep.shards.reading import SPLIT, Shards
from data_prep.sources.taxonomy_files import write_taxonomy
from trainer.config.recipe import Recipe
from trainer.data.tested import can_be_scored, tested_samples
from trainer.evaluation.scored_set import id_of_samples
from trainer.reporting.tracking import Tracker, sweep_run_id
from trainer.reporting.wandb_records import speed_summary, validation_summary
from trainer.runs.inputs import code_digests, input_digests, keep_inputs, with_inputs_at_hand, without_places
from trainer.runs.migration import migrating
from trainer.runs.record import RunRecord
from trainer.runs.resolving import defaults_in, resolve
from trainer.runs.run_folder import STUDENT, RunFolder
from trainer.runs.weights import shares_its_backbone
from trainer.schema.training import BLENDS
from trainer.stages.calibration import calibrate
from trainer.stages.external import check_external_files, write_external_tables
from trainer.stages.intake import Intake
from trainer.stages.preparation import RunData, check_trainable, describe_shards, find_data
from trainer.stages.testing import write_test_probabilities, write_test_tables

if TYPE_CHECKING:
    from trainer.data.forward import ForwardPass
    from trainer.models.backbone import Pretrained
    from trainer.stages.training import Training


class Pipeline:
    """The stages of one run, whose folder the caller has claimed."""

    def __init__(
        self,
        recipe: Recipe,
        run: RunFolder,
        first_fold: "Pipeline | None" = None,
        data: RunData | None = None,
        intake: Intake | None = None,
    ) -> None:
        self.run, self.did_work = run, False
        self._recipe, self._open = recipe, ExitStack()
        # A later fold takes the first one's defaults, whatever machine or release trains it.
        self._begun = first_fold.run if first_fold and not run.has_begun_training else run
        shared = first_fold.data if first_fold else None
        with migrating(run):
            self.data: RunData = data or find_data(resolve(recipe, self._begun.stored()), run, shared, intake)
        self._compare()

    def carry_out(self, trains: bool, evaluates: bool) -> bool:
        """Prepare the data, then train and evaluate as asked. Return whether anything had to be done."""
        with self._open:
            if trains:
                self._train()
            if evaluates:
                self._evaluate()
            if trains and evaluates and self._settings.train.final and not self.run.final.exists():
                log.info("Fitting the final model to every site.")
                self._training(self._load_backbone(), is_final=True).train_final()
                calibrate(self.run, self._record)
            if not evaluates:
                self._prepare()
        if self._is_trained:
            remove(self.run.activations)
        self.run.push()
        if evaluates and self._settings.distill.student:
            self._distil(trains)
        return self.did_work

    def check_change(self) -> None:
        """Raise a UserError if what is asked for could not take the place of the folder's training."""
        self.run.refuse_to_abandon_training(self.changed)
        if self.changed:
            self._settings.refuse_to_ignore(self._recipe, self._begun.begun_settings())
            check_trainable(self._settings, self.data)

    def _compare(self) -> None:
        """Work out which training is asked for, and how it differs from the one that the folder holds."""
        run, data, stored = self.run, self.data, self.run.stored()
        self._settings = settings = resolve(self._recipe, self._begun.stored())
        self._usable = with_inputs_at_hand(settings, run.inputs)
        training, inputs = without_places(settings), input_digests(self._usable, run.model)
        code = code_digests(settings)
        self._record = RunRecord(
            settings,
            defaults_in(settings, self._recipe),
            str(data.location) if settings.data.store else relative_location(data.location, run.location),
            data.fingerprint,
            data.samples_fingerprint,
            training,
            inputs,
            data.species,
            data.taxa,
            data.caveats,
            id=fingerprint(data.fingerprint, data.taxa, data.species, training, inputs, code),
            code=code,
        )
        changes = run.changes_in(self._record)
        self.changed = f"Something changed: {', '.join(changes)}" if changes else None
        if stored and not changes:
            self._record = self._record.continuing(stored)

    @property
    def _is_trained(self) -> bool:
        return self.run.has_finished_training and self.run.recipe.exists() and not self.run.changes_in(self._record)

    def _prepare(self) -> Shards:
        run, stored = self.run, self.run.stored()
        is_recorded = run.split.exists() and stored and stored.data_fingerprint == self.data.fingerprint
        if is_recorded and self.data.is_written:
            if self.changed or not run.has_begun_training:  # the folder alone must train what was last asked for
                self._make_way()
                self._store()
            return self.data.shards(self._settings)
        self._make_way()
        self.did_work = True
        shards = self.data.shards(self._settings)
        # Removed first, so that it is never read as the split of another recipe.
        run.split.unlink(missing_ok=True)
        self._store()
        write_text(run.split, shards.files.read(SPLIT).decode())
        run.push()
        describe_shards(shards)
        return shards

    def _train(self) -> None:
        run, settings = self.run, self._settings
        run.refuse_to_abandon_training(self.changed)
        settings.refuse_to_ignore(self._recipe, self._begun.begun_settings())
        for earlier in run.earlier() if self.changed else []:
            if earlier.has_finished_training and not earlier.changes_in(self._record):
                if run.model.exists():
                    run.set_aside(str(self.changed))
                self._bring_back(earlier)
                self._compare()
                break
        if self._is_trained:
            return
        from trainer.models.loading import load_pretrained
        from trainer.runtime.gpu_check import check_gpu
        from trainer.training.own_parts import check_own_code

        # All of this comes before anything is moved or written, so that a mistake costs nothing.
        check_external_files(settings)
        check_gpu(settings.machine)
        check_own_code(settings.train)
        if self._usable.distill.student:
            load_pretrained(self._usable.distill.student, settings.distill.size)
        if self._usable.model.alternative and not self._record.backbone_scores:
            load_pretrained(self._usable.model.alternative, settings.model.size)
        pretrained = self._load_backbone()
        kept = self._make_way()
        try:
            self._fit(pretrained)
        except UserError:
            if kept and not (run.model.exists() or run.checkpoints[0].exists()):
                self._bring_back(kept)
            raise

    def _bring_back(self, earlier: RunFolder) -> None:
        from trainer.models.shared_backbones import share_backbones

        self.run.bring_back(earlier)
        share_backbones(self.run)

    def _fit(self, pretrained: "Pretrained") -> None:
        from trainer.training.speed import report_speed

        run = self.run
        self._prepare()
        run.begin_training()
        tracker = self._tracker  # before the ranks, which then stop first, so that none waits for W&B
        if self._settings.model.alternative and not self._record.backbone_scores:
            pretrained = self._choose_backbone()
        with collecting_caveats() as caveats:
            training = self._training(pretrained)
            outcome = training.train(tracker.log)
        tuner = training.candidates.tuner
        speed = report_speed((tuner or self._forward).throughput, self._forward.machine, self._settings)
        tracker.summarise(validation_summary(outcome) | speed_summary(speed))
        write_json(run.speed, speed)
        write_json(run.training, {**outcome, "caveats": caveats})
        run.push()
        log.info("Saved the chosen model (%s) in %s.", outcome["selected"], run.location_of(run.model))
        if tuner and outcome["selected"] not in BLENDS:
            log.info("The tuned weights were clearly worse in validation. More epochs or more data may help.")

    def _choose_backbone(self) -> "Pretrained":
        from trainer.stages.backbone_choice import probe_both

        scores = probe_both(replace(self._record, settings=self._usable), self._forward, self.run)
        self._record = replace(self._record, backbone_scores=scores)
        pretrained = self._load_backbone()
        self._store()
        self.run.push()
        return pretrained

    def _training(self, pretrained: "Pretrained", is_final: bool = False) -> "Training":
        from trainer.stages.training import Training

        self.did_work = True
        record = replace(self._record, settings=self._record.with_chosen_backbone(self._usable))
        return Training(record, pretrained, self._forward, self.run, is_final)

    def _evaluate(self) -> None:
        run, settings, taxa = self.run, self._settings, self.data.taxa
        if not self._is_trained:
            cause = f"{self.changed} since the model was trained" if run.model.exists() else "There is no model yet"
            raise UserError(f"{cause} in {run.location}. Use `fieldtune run`, which trains first.")
        shards = self._prepare()
        self._store()
        if self.data.species is not None and not can_be_scored(tested_samples(shards, run)):
            from trainer.reporting.unscored import publish_unscored

            if settings.data.split.fold:
                raise UserError("data.split.folds needs labels at every site. Remove it until there are some.")
            calibrate(run, self._record)
            publish_unscored(run, shards)
            return

        probabilities = [table.with_suffix(".parquet") for table in run.own_tables]
        if not run.is_done("predict", self._record.id, *probabilities):
            remove(run.results)
            self._tracker.summarise(validation_summary(run.read_training()))  # W&B then learns of a failure here too
            write_test_probabilities(run, self._forward)
            run.mark_done("predict", self._record.id, *probabilities)
            run.push()
        external = write_external_tables(settings, run, shards, taxa, lambda: self._forward)
        report_id = fingerprint(self._record.id, settings.reporting_keys(), external)
        if not run.is_done("report", report_id, run.results, run.report, *run.own_tables):
            from trainer.reporting.publishing import publish

            self.did_work = True
            calibrate(run, self._record)
            write_test_tables(run, shards, taxa)
            self._tracker.log_results(publish(run, shards), run)
            run.mark_done("report", report_id, run.results, run.report, *run.own_tables)

    def _distil(self, trains: bool) -> None:
        folder = self.run.child(STUDENT)
        if trains or folder.model.exists():
            with folder.claimed():
                student = Pipeline(self._usable.of_the_student(self.run.model), folder, data=self.data)
                if trains or student._is_trained:
                    self.did_work |= student.carry_out(trains, evaluates=True)

    def _make_way(self) -> RunFolder | None:
        """Set aside a finished model that is not the one asked for, and return where it is."""
        run = self.run
        run.refuse_to_abandon_training(self.changed)
        # A model of this very training without its training.json was cut off while it was being saved.
        was_finished = self.changed or not run.stored() or run.training.exists()
        if not (run.model.exists() and was_finished) or self._is_trained:
            return None
        check_trainable(self._settings, self.data)
        return run.set_aside(self.changed or "Part of the finished run is missing")

    def _load_backbone(self) -> "Pretrained":
        from trainer.models.loading import load_backbone, weights_digest
        from trainer.models.tuning import frozen_blocks
        from trainer.runtime.ranks import world_size
        from trainer.training.loop import check_batch_divides

        check_batch_divides(self._settings.train.batch_size, world_size(self._settings.machine))
        model = self._record.with_chosen_backbone(self._usable).model
        log.info("Loading %s (tune: %s).", model.backbone, model.tune)
        pretrained = load_backbone(model)
        frozen_blocks(pretrained.backbone, model)  # raises if it cannot be tuned this way
        digest = weights_digest(pretrained.backbone)
        has_learned = self.run.checkpoints[0].exists() or self._is_trained
        if has_learned and self._record.backbone_digest not in (None, digest):
            raise UserError(
                f"The weights of {model.backbone} are not those that this run was trained from "
                f"(revision {self._record.backbone_revision}). Restore them, or start again with another --out."
            )
        self._record = replace(self._record, backbone_revision=pretrained.revision, backbone_digest=digest)
        return pretrained

    @cached_property
    def _tracker(self) -> Tracker:
        wandb_id = sweep_run_id() or self._record.wandb_id or uuid.uuid4().hex[:12]
        self._record = replace(self._record, wandb_id=wandb_id)
        self._store()
        self.run.push()  # so that the next machine carries on with the same W&B run
        if self._settings.wandb.upload_weights and shares_its_backbone(self.run.model):
            from trainer.models.shared_backbones import make_whole

            make_whole(self.run.model)
        test_set = id_of_samples(tested_samples(self.data.shards(self._settings), self.run))
        tracker = self._open.enter_context(Tracker(self._settings, wandb_id, self.run, "train", test_set))
        for point in self.run.read_training()["history"] if self.run.training.exists() else []:
            tracker.log(point)
        return tracker

    @cached_property
    def _forward(self) -> "ForwardPass":
        """The forward pass. Its first use starts any other ranks."""
        from trainer.data.forward import ForwardPass
        from trainer.runtime.machine import Machine
        from trainer.runtime.ranks import process_group

        wanted, run = self._settings.machine, self.run
        group, is_a_probe = self._open.enter_context(process_group(wanted)), self._settings.model.tune == "probe"
        machine = Machine.detect(wanted, only_infers=is_a_probe and group.size == 1)
        devices = f"{group.size} x {machine.device_name}" if group.size > 1 else machine.device_name
        log.info("Computing on %s, in %s.", devices, machine.precision)
        # A frozen backbone's features serve review, `predict` and the next run too.
        is_kept = is_a_probe or self.data.species is not None
        cache = run.feature_cache(wanted.cache or (run.kept_features if is_kept else None))
        return ForwardPass(self.data.shards(self._settings), machine, cache, group, run.push_soon)

    def _store(self) -> None:
        if self.run.stored() != self._record:
            keep_inputs(self._settings, self.run.inputs)
            write_taxonomy(self.run.taxonomy, self.data.taxa)
            self._record.write(self.run.recipe)
