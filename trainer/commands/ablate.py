"""`ablate`: add the ingredients to the baseline one at a time, and score each step on the same images."""

import uuid
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from data_prep.common.errors import UserError, did_you_mean
from data_prep.common.progress import log, say
from data_prep.io.folders import Location, open_folder
from data_prep.io.storage import read_versioned_json, remove, write_json
from trainer.commands.run import carry_out
from trainer.config.recipe import Recipe
from trainer.config.section import Keys
from trainer.config.settings import VARYING, with_defaults
from trainer.evaluation.rare_species import score_rare_species
from trainer.evaluation.scores import score_tables
from trainer.evaluation.tables import read_predictions
from trainer.reporting.report import write_page
from trainer.reporting.text import describe_ablation, shipped_candidates
from trainer.reporting.tracking import Tracker, saying_how_to_sync
from trainer.runs.locating import Overrides, locate_run
from trainer.runs.run_folder import RunFolder
from trainer.schema.results import Interval, Scores
from trainer.schema.studies import Ablation, AblationStep

FORMAT_VERSION = 1
STEPS = {
    "probe": "A linear probe on the labels",
    "boxed": "Not learning from boxless frames",
    "stretch": "Contrast stretched",
    "align": "Feature means aligned",
    "rare": "Rare species learned from their photos, shifted and lifted",
    "rare-camera": "Rare species' photos through the fitted camera",
    "tuning": "Tuning, with framing and flips",
    "camera": "Tuning, clean photos through the fitted camera",
    "other-cameras": "Tuning, field crops carried to other cameras and to night",
}
_STRETCH_IS_APART = "The steps after `stretch` do without it, so the next one's gain is on the step before `stretch`."


@saying_how_to_sync()
def ablate(where: Location, overrides: Overrides, out: Location | None, skip: Sequence[str]) -> Ablation:
    """Train and score a run for each step, and write ablation.json."""
    recipe, home = locate_run(where, overrides, out)
    folder = RunFolder((open_folder(home.location) / "ablation").location)
    if home.corrections.exists() and isinstance(home.location, Path):
        folder.home = home.home  # its steps learn from the run's answers, and leave out the same people
    if recipe.train.teacher:
        raise UserError(
            "`ablate` has no step for a teacher. Remove train.teacher, or set the runs side by side with `compare`."
        )
    shared: Keys = {
        "wandb.mode": "disabled",
        "evaluate.others": (),
        "train.final": False,
        "model.alternative": None,
        "distill": None,
        "data.store": recipe.data.store or folder.location_of(folder.root / "shards"),
        "machine.cache": recipe.machine.cache or folder.activations,
        "machine.downloads": recipe.machine.downloads or home.cache / "downloads",
    }
    runs: dict[str, RunFolder] = {}
    has_rare_species = True
    with folder.claimed():
        for name, keys in _steps(recipe, skip).items():
            if name.startswith("rare") and runs:
                has_rare_species = bool(list(runs.values())[-1].read_training()["rare_species"])
            if not has_rare_species:
                if name.startswith("rare"):
                    continue
                keys = keys | {"train.rare_species": None}
            log.info("Step '%s': %s.", name, STEPS[name])
            step = recipe.with_keys(shared | keys)
            if runs:  # a default that has changed since the first step must not pass for a later step's gain
                first = next(iter(runs.values())).record().defaults
                left_out = first.keys() - VARYING.keys() - step.given_keys()
                step = step.with_keys({key: first[key] for key in left_out if first[key] != step.by_key()[key]})
            runs[name] = folder.child(name)
            ignored = with_defaults(step).ignored_in(step)
            carry_out(step.with_keys(dict.fromkeys(ignored)), runs[name], trains=True, evaluates=True)
        remove(folder.activations)

        ablation = _compare(recipe, runs)
        record = folder.root / "ablation.json"
        is_new = not record.exists() or read_versioned_json(record, FORMAT_VERSION) != ablation
        write_json(record, ablation)
        write_page(folder.report, "ablation.html", title=recipe.name, recipe=recipe, ablation=ablation)
        if is_new:
            with Tracker(recipe, uuid.uuid4().hex[:12], folder, "ablation", ablation["test_set_id"]) as tracker:
                tracker.tabulate("ablation", ablation["steps"])
    say(f"{describe_ablation(ablation)}\n\nReport: {folder.location_of(folder.report)}")
    return ablation


def _steps(recipe: Recipe, skip: Sequence[str]) -> dict[str, Keys]:
    """Each step's overrides, which include those of the steps before it, skipped or not."""
    for name in skip:
        if name not in STEPS:
            raise UserError(f"'{name}' is not a step of the ablation. {did_you_mean(name, STEPS)}")
    has_field_labels = recipe.train.labels == "all"
    settings = with_defaults(recipe)
    usual = with_defaults(
        recipe.with_keys(dict.fromkeys(["model.tune", "model.namer", "train.labels", "data.species"]))
    )
    tune = usual.model.tune if settings.model.tune == "probe" else settings.model.tune
    other_cameras = {"train.augment": "field", "train.other_cameras": recipe.train.other_cameras or None}
    helps_rare = has_field_labels and bool(recipe.data.clean)
    plainest: Keys = {"model.tune": "probe", "model.stretch": False, "train.boxless": "learn", "train.align": False}
    additions: dict[str, Keys | None] = {
        "probe": plainest | ({"train.rare_species": "none"} if helps_rare else {}),
        "boxed": {"train.boxless": "skip"} if has_field_labels else None,
        "stretch": {"model.stretch": True},
        "align": {"train.align": True} if settings.train.align or not has_field_labels else None,
        "rare": {"train.rare_species": "photos"} if helps_rare else None,
        "rare-camera": {"train.rare_species": "camera"} if helps_rare else None,
        "tuning": {"model.tune": tune, "train.augment": "framing"},
        "camera": {"train.augment": "field", "train.other_cameras": 0} if recipe.data.clean else None,
        "other-cameras": other_cameras if has_field_labels else None,
    }
    steps, so_far = {}, Keys()
    for name, keys in additions.items():
        so_far = so_far | (keys or {})
        if keys and name not in skip:
            steps[name] = so_far
        if name == "stretch":  # it is off by default, so the later steps have it only if the recipe does
            so_far = so_far | {"model.stretch": recipe.model.stretch}
    if not steps:
        raise UserError("Every step of the ablation is skipped. Skip fewer.")
    return steps


def _compare(recipe: Recipe, runs: dict[str, RunFolder]) -> Ablation:
    floor = recipe.evaluate.floor()
    baseline = before = read_predictions(next(iter(runs.values())).table("baseline"))
    rare = list(runs.values())[-1].read_training()["rare_species"]

    def rare_f1(table: pd.DataFrame) -> Interval | None:
        scores = score_rare_species(table, baseline, rare)
        return scores["tuned"]["macro_f1"] if scores else None

    rows = [_row("baseline", "The baseline", score_tables(baseline, **floor), rare_f1(baseline))]
    for name, run in runs.items():
        table, results = read_predictions(run.table("tuned")), run.read_results()
        row = _row(name, STEPS[name], score_tables(table, baseline, **floor), rare_f1(table))
        row["shipped"] = shipped_candidates(results)
        row["step_gain"] = score_tables(table, before, **floor)["field_gain"]
        rows.append(row)
        if name != "stretch" or recipe.model.stretch:
            before = table
    return {
        "format_version": FORMAT_VERSION,
        "test_set_id": results["test_set_id"],
        "gap_classes": results["gap_classes"],
        "counts": results["counts"],
        "caveats": results["caveats"] + ([_STRETCH_IS_APART] if "stretch" in runs and not recipe.model.stretch else []),
        "steps": rows,
    }


def _row(step: str, description: str, scores: Scores, rare_f1: Interval | None) -> AblationStep:
    figures = scores["tuned"]
    return {
        "step": step,
        "description": description,
        "clean": figures["clean"],
        "field": figures["field"],
        "field_boxed": figures["field_boxed"],
        "field_own_boxes": figures["field_own_boxes"],
        "field_detector_boxes": figures["field_detector_boxes"],
        "rare_f1": rare_f1,
        "shipped": None,
        "step_gain": None,
        "field_gain": scores["field_gain"],
        "closure": scores["closure"],
    }
