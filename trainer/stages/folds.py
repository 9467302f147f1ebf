"""`data.split.folds`: one ordinary run for each fold. Their test predictions are pooled, so every site is tested."""

import shutil
import uuid
from dataclasses import replace
from pathlib import Path
from typing import cast

import pandas as pd

from data_prep.common.progress import log
from data_prep.io.storage import atomic, file_digest, fingerprint, remove, write_json
from data_prep.io.tables import read_table, write_table
from data_prep.shards.reading import Shards
from trainer.config.recipe import Recipe
from trainer.config.settings import with_defaults
from trainer.models.description import read_description
from trainer.reporting.tracking import Tracker
from trainer.runs.migration import migrating
from trainer.runs.record import RunRecord
from trainer.runs.resolving import defaults_in
from trainer.runs.run_folder import RunFolder
from trainer.runs.weights import shares_its_backbone
from trainer.schema.training import Choice
from trainer.stages.pipeline import Pipeline


def run_folds(recipe: Recipe, run: RunFolder, trains: bool, evaluates: bool) -> bool:
    """Do for each fold what `Pipeline.carry_out` does for a run.

    The first fold's model then learns from every site, and becomes the run's own.
    """
    folds = [run.child(f"folds/{number + 1}") for number in range(recipe.data.split.folds or 0)]
    with migrating(run), folds[0].claimed():
        first = Pipeline(_of_fold(recipe, run, 1), folds[0])
    recipe = recipe.with_keys({"train.final": _has_a_final_model(recipe, run)})

    def pipeline(fold: RunFolder, fits_final: bool = False) -> Pipeline:
        own = _of_fold(recipe, run, folds.index(fold) + 1, fits_final)
        return Pipeline(own, fold, data=first.data) if fold is folds[0] else Pipeline(own, fold, first)

    def in_every_fold(trains: bool, evaluates: bool, fits_final: bool = False) -> bool:
        did_work = False
        for number, fold in enumerate(folds, start=1):
            if trains and not fold.results.exists():
                log.info("Fold %d of %d.", number, len(folds))
            with fold.claimed():
                did_work |= pipeline(fold, fits_final and number == 1).carry_out(trains, evaluates)
        return did_work

    if trains or not evaluates:
        run.refuse_to_abandon_training("Something changed: data.split.folds")
        for fold in folds[1:]:
            if fold.has_begun_training and not fold.model.exists():
                pipeline(fold).check_change()
        first.check_change()
        if first.changed and run.model.exists():
            run.set_aside(first.changed)
        if not run.model.exists():  # so that the folder alone can resume it
            settings = with_defaults(recipe)
            RunRecord(settings, defaults_in(settings, recipe), "folds/1/data").write(run.recipe)
    if not (trains or evaluates):
        return in_every_fold(trains=False, evaluates=False)
    if trains and isinstance(run.location, str):  # the machine that trains a later fold may not have the images
        in_every_fold(trains=False, evaluates=False)
    did_work = in_every_fold(trains, evaluates=True, fits_final=recipe.train.final)
    _adopt_first_fold(recipe, run, folds)
    remove(run.activations)
    return (evaluates and _report(run, folds)) or did_work


def _has_a_final_model(recipe: Recipe, run: RunFolder) -> bool:
    """Return what the recipe says, or else what a finished run has, or else the default."""
    stored = run.stored()
    if stored and stored.settings.has_folds and run.has_finished_training and "train.final" not in recipe.given_keys():
        return stored.settings.train.final
    return with_defaults(recipe).train.final


def _of_fold(recipe: Recipe, run: RunFolder, number: int, fits_final: bool = False) -> Recipe:
    """Return a fold's recipe. All the folds share their downloads and their features."""
    is_a_probe = with_defaults(recipe).model.tune == "probe"
    return recipe.with_keys(
        {
            "name": f"{recipe.name} fold {number}",
            "data.split.fold": number,
            "train.final": fits_final,
            "wandb.group": recipe.wandb.group or recipe.name,
            "machine.cache": run.feature_cache(recipe.machine.cache or (run.kept_features if is_a_probe else None)),
            "machine.downloads": recipe.machine.downloads or run.cache / "downloads",
        }
    )


def _adopt_first_fold(recipe: Recipe, run: RunFolder, folds: list[RunFolder]) -> None:
    first, stored = folds[0], run.stored()
    source = first.record()
    settings = with_defaults(recipe).with_keys(source.defaults)
    shards = source.shards if settings.data.store else f"folds/1/{source.shards}"
    record = replace(source, settings=settings, shards=shards, wandb_id=uuid.uuid4().hex[:12])
    if stored and stored.settings.has_folds and run.has_finished_training and not run.changes_in(record):
        record = replace(record, wandb_id=stored.wandb_id)
    else:
        if run.model.exists():
            run.set_aside("The folds have changed")
        for outdated in (run.split, run.baseline, run.final):
            remove(outdated)
        run.begin_training()
    record.write(run.recipe)
    for model in filter(Path.exists, (first.baseline, first.final)):
        _copy_model(model, run.root / model.name)
    _copy_model(first.final if settings.train.final and first.final.exists() else first.model, run.model)
    trainings = [fold.read_training() for fold in folds]
    choices = [cast(Choice, {key: own.get(key, {}) for key in Choice.__annotations__}) for own in trainings]
    pooled = {
        "folds": choices,
        "test_sites_seen_before": sorted(site for own in trainings for site in own["test_sites_seen_before"]),
        "rare_species": sorted(set.intersection(*(set(own["rare_species"]) for own in trainings))),
    }
    write_json(run.training, trainings[0] | pooled)


def _copy_model(original: Path, copy: Path) -> None:
    """Copy a model's folder. Of one that is there already, only the thresholds may be new."""
    if copy.exists() and read_description(copy)["weights_digest"] != read_description(original)["weights_digest"]:
        remove(copy)
    if not copy.exists():
        with atomic(copy) as partial:
            shutil.copytree(original, partial)
            if shares_its_backbone(partial):
                from trainer.models.shared_backbones import make_whole

                make_whole(partial)
    for file in original.iterdir():
        if file.suffix != ".safetensors":
            with atomic(copy / file.name) as partial:
                shutil.copy2(file, partial)


def _report(run: RunFolder, folds: list[RunFolder]) -> bool:
    """Pool the folds' tables and report on them, unless that is up to date. Return whether it was not."""
    record = run.record()
    others = record.settings.evaluate.other_tables()
    predicted = fingerprint([fold.done_with("predict") for fold in folds])
    external = [file_digest(fold.table(name)) for name in others for fold in folds]
    report_id = fingerprint(predicted, record.settings.reporting_keys(), external, *["final"] * run.ships_final)
    if run.is_done("report", report_id, run.results, run.report, *run.own_tables):
        return False
    from trainer.reporting.publishing import publish

    for model in ("baseline", "tuned", *others):
        tables = [read_table(fold.table(model), ["file"]).assign(fold=fold.root.name) for fold in folds]
        write_table(run.table(model), pd.concat(tables).sort_values(["source", "file"]))
    for model in ("baseline", "tuned"):
        boxes = [pd.read_parquet(fold.table(model).with_suffix(".parquet")) for fold in folds]
        with atomic(run.table(model).with_suffix(".parquet")) as partial:
            pd.concat(boxes).to_parquet(partial, index=False)
    remove(run.decisions)
    if all(fold.decisions.exists() for fold in folds):
        write_table(run.decisions, pd.concat(read_table(fold.decisions, ["file"]) for fold in folds))
    results = publish(run, Shards(run.shards_of(record)))
    with Tracker(record.settings, str(record.wandb_id), run, "folds", results["test_set_id"]) as tracker:
        tracker.log_results(results, run)
    run.mark_done("report", report_id, run.results, run.report)
    return True
