"""`data.split.folds`: one ordinary run per fold, whose test predictions are pooled, so every site is tested once."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Self

import pandas as pd

from data_prep.catalogue.database import CATALOGUE
from data_prep.common.progress import log
from data_prep.io.storage import atomic, file_digest, fingerprint, remove, write_json
from data_prep.io.tables import read_table, write_table
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.models.description import DESCRIPTION, read_description
from trainer.project.purging import purge
from trainer.reporting.tracking import Tracker, saying_how_to_sync
from trainer.runs.run_folder import Provenance, RunFolder
from trainer.schema.results import Results
from trainer.schema.training import Choice
from trainer.stages.pipeline import Pipeline
from trainer.stages.preparation import RunData, find_data


class CrossValidation:
    """The stages of a `Pipeline`, run for each fold. The run's own model is the first fold's."""

    def __init__(self, recipe: Recipe, run: RunFolder) -> None:
        self.run = run
        self.did_work = False
        self._recipe = recipe
        self._folds = [run.child(f"folds/{fold + 1}") for fold in range(recipe.data.split.folds or 0)]
        self._data: dict[RunFolder, RunData] = {}
        self._are_folds_evaluated = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self.run.model.exists():
            remove(self.run.activations)

    def prepare(self) -> Shards:
        self._record()
        shards = []
        for fold in self._folds:
            with self._pipeline(fold) as pipeline:
                shards.append(pipeline.prepare())
        return shards[0]

    def train(self) -> None:
        self._record()
        if isinstance(self.run.location, str):  # the machine that trains a later fold may not have the images
            self.prepare()
        for number, fold in enumerate(self._folds, start=1):
            if not fold.results.exists():
                log.info("Fold %d of %d.", number, len(self._folds))
            with self._pipeline(fold) as pipeline:
                pipeline.train()
                pipeline.evaluate()
        self._are_folds_evaluated = True
        self._adopt_first_fold()

    def evaluate(self) -> Results:
        run, recipe = self.run, self._recipe
        for fold in [] if self._are_folds_evaluated else self._folds:
            with self._pipeline(fold) as pipeline:
                pipeline.evaluate()
        resolved, provenance = self._adopt_first_fold()
        others = recipe.evaluate.other_tables()
        external = [file_digest(fold.table(name)) for name in others for fold in self._folds]
        report_id = fingerprint(
            fingerprint([fold.done_with("predict") for fold in self._folds]), recipe.reporting_keys(), external
        )
        if run.is_done("report", report_id, run.results, run.report, run.table("baseline"), run.table("tuned")):
            return run.read_results()
        from trainer.reporting.publishing import publish

        self.did_work = True
        for model in ("baseline", "tuned", *others):
            pooled = [read_table(fold.table(model), ["file"]).assign(fold=fold.root.name) for fold in self._folds]
            write_table(run.table(model), pd.concat(pooled).sort_values(["source", "file"]))
        self._pool_decisions()
        for model in ("baseline", "tuned"):
            with atomic(run.table(model).with_suffix(".parquet")) as partial:
                boxes = [pd.read_parquet(fold.table(model).with_suffix(".parquet")) for fold in self._folds]
                pd.concat(boxes).to_parquet(partial, index=False)
        shards = Shards(run.shards_of(provenance))
        results = publish(run, resolved, shards, provenance.taxonomy)
        with Tracker(resolved, str(provenance.wandb_id), run.root, "folds", results["test_set_id"]) as tracker:
            tracker.log_results(results, run.table("tuned"))
            tracker.log_artifacts(shards.manifest, run, str(provenance.training_fingerprint))
        run.mark_done("report", report_id, run.results, run.report)
        return results

    def fit_final(self, may_train: bool = True) -> None:
        """Fit the first fold's `final/`, which learns from every site, and copy it to the run's own folder."""
        first = self._folds[0]
        if (may_train and self._recipe.train.final) or first.final.exists():
            with self._pipeline(first) as pipeline:
                pipeline.fit_final(may_train)
            if not self.run.final.exists():
                with atomic(self.run.final) as partial:
                    shutil.copytree(first.final, partial)
            write_json(self.run.final / DESCRIPTION, read_description(first.final))  # its thresholds may be new

    def distil(self, may_train: bool = True) -> None:
        """Do nothing, since a recipe with folds has no student."""

    def _record(self) -> None:
        """So that the folder alone can resume it."""
        self.run.refuse_to_abandon_training("Something changed: data.split.folds")
        first = self._folds[0]
        begun = [fold for fold in self._folds if fold.has_begun_training and (fold is first or not fold.model.exists())]
        changes = []
        for fold in begun:
            with self._pipeline(fold) as pipeline:
                pipeline.check_change()
                changes += [pipeline.changed] if pipeline.changed else []
        if changes and self.run.model.exists():
            self.run.set_aside(changes[0])
        if not self.run.model.exists():
            self.run.store(self._recipe, Provenance("", "folds/1/data", self._recipe.keys_left_out()))

    def _pool_decisions(self) -> None:
        remove(self.run.decisions)
        if all(fold.decisions.exists() for fold in self._folds):
            write_table(self.run.decisions, pd.concat(read_table(fold.decisions, ["file"]) for fold in self._folds))
        for file in self._folds[0].model.iterdir():  # its thresholds may be new
            if file.suffix != ".safetensors":
                with atomic(self.run.model / file.name) as partial:
                    shutil.copyfile(file, partial)

    @contextmanager
    def _pipeline(self, fold: RunFolder) -> Iterator[Pipeline]:
        """Give one fold's stages. All the folds share the first one's corpus, shards and features."""
        recipe, first = self._recipe, None if fold is self._folds[0] else self._folds[0]
        if first and first not in self._data:
            with self._pipeline(first):
                pass
        number = self._folds.index(fold) + 1
        keys = {
            "name": f"{recipe.name} fold {number}",
            "data.split.fold": number,
            "wandb.group": recipe.wandb.group or recipe.name,
            "machine.cache": self.run.feature_cache(recipe.machine.cache),
            "machine.downloads": recipe.machine.downloads or self.run.cache / "downloads",
        }
        with fold.claimed():
            own = recipe.with_keys(keys)
            if fold not in self._data:
                self._data[fold] = find_data(own, fold, self._data[first] if first else None)
            with Pipeline(own, fold, self._data[fold], first) as pipeline:
                yield pipeline
        self.did_work |= pipeline.did_work

    def _adopt_first_fold(self) -> tuple[Recipe, Provenance]:
        run, first = self.run, self._folds[0]
        records = [stored for fold in self._folds if (stored := fold.stored())]
        trained, source = records[0]
        resolved = self._recipe.with_keys(source.defaults)
        identity = fingerprint([provenance.training_fingerprint for _, provenance in records])
        stored = run.stored()
        shards = source.shards if trained.data.store else f"folds/1/{source.shards}"
        provenance = replace(source, shards=shards, training_fingerprint=identity, wandb_id=uuid.uuid4().hex[:12])
        if stored and stored[1].training_fingerprint == identity and run.has_finished_training:
            run.store(resolved, provenance := replace(provenance, wandb_id=stored[1].wandb_id))
            return resolved, provenance
        if run.model.exists():
            run.set_aside("The folds have changed")
        run.split.unlink(missing_ok=True)
        run.begin_training()
        run.store(resolved, provenance)
        for original, copy in ((first.baseline, run.baseline), (first.model, run.model)):
            with atomic(copy) as partial:
                shutil.copytree(original, partial)
        trainings = [fold.read_training() for fold in self._folds]
        folds = [Choice(selected=training["selected"], candidates=training["candidates"]) for training in trainings]
        leaked = sorted(site for training in trainings for site in training["test_sites_seen_before"])
        write_json(run.training, trainings[0] | {"folds": folds, "test_sites_seen_before": leaked})
        return resolved, provenance


@contextmanager
def open_stages(
    recipe: Recipe, run: RunFolder, adjust: Callable[[Recipe, RunFolder], Recipe] = lambda recipe, _: recipe
) -> Iterator[Pipeline | CrossValidation]:
    """Claim the run's folder, and give the recipe's stages. `adjust` may first suit the recipe to the folder."""
    split = recipe.data.split
    stages = CrossValidation if split.folds and not split.fold else Pipeline
    with saying_how_to_sync(), run.claimed():
        with stages(adjust(recipe, run), run) as opened:
            yield opened
        if (run.home / CATALOGUE).exists():
            with run.open_answers(recipe.data.labels.people) as answers:
                purge(answers, is_claimed=run.home == run.root)
