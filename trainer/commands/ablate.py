"""`ablate`: add the ingredients to the baseline one at a time, and score each step on the same images."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from data_prep.common.errors import UserError, did_you_mean
from data_prep.common.progress import log
from data_prep.io.folders import open_folder
from data_prep.io.storage import read_versioned_json, remove, write_json
from trainer.config.recipe import Keys, Recipe, Tune
from trainer.evaluation.scores import score_tables
from trainer.evaluation.tables import read_predictions
from trainer.reporting.report import write_page
from trainer.reporting.text import shipped_candidates
from trainer.reporting.tracking import Tracker, saying_how_to_sync
from trainer.runs.defaults import OTHER_CAMERAS, implied_keys, usual_tuning
from trainer.runs.run_folder import RunFolder
from trainer.schema.results import Scores
from trainer.schema.studies import Ablation, AblationStep
from trainer.stages.cross_validation import open_stages

FORMAT_VERSION = 1
STEPS = {
    "probe": "A linear probe on the labels",
    "boxed": "Not learning from boxless frames",
    "stretch": "Contrast stretched",
    "align": "Feature means aligned",
    "tuning": "Tuning, with framing and flips",
    "camera": "Tuning, clean photos through the fitted camera",
    "other-cameras": "Tuning, field crops carried to other cameras and to night",
}


@saying_how_to_sync()
def ablate(recipe: Recipe, home: RunFolder, skip: Sequence[str]) -> Ablation:
    """Train and score a run for each step, and write ablation.json."""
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
        "data.store": recipe.data.store or folder.location_of(folder.root / "shards"),
        "machine.cache": recipe.machine.cache or folder.activations,
        "machine.downloads": recipe.machine.downloads or home.cache / "downloads",
    }
    steps = _steps(recipe, skip, usual_tuning(recipe.model.backbone))
    with folder.claimed():
        begun = (run.stored() for run in map(folder.child, STEPS) if run.has_begun_training)
        if (first := next(filter(None, begun), None)) and (implied := implied_keys(first[0])):
            # The remaining steps of an earlier release's ablation must not gain from this one's defaults.
            shared |= {key: value for key, value in implied.items() if key in recipe.keys_left_out()}
            if "train.other_cameras" in implied:
                steps = _as_first_released(recipe, skip, folder.child("tuning"))
        runs = {name: folder.child(name) for name in steps}
        for name, keys in steps.items():
            log.info("Step '%s': %s.", name, STEPS[name])
            with open_stages(recipe.with_keys(shared | keys), runs[name]) as pipeline:
                pipeline.train()
                pipeline.evaluate()
        remove(folder.activations)

        ablation = _compare(recipe, runs)
        record = folder.root / "ablation.json"
        is_new = not record.exists() or read_versioned_json(record, FORMAT_VERSION) != ablation
        write_json(record, ablation)
        write_page(folder.report, "ablation.html", title=recipe.name, recipe=recipe, ablation=ablation)
        if is_new:
            named = recipe.with_keys({"name": f"{recipe.name} ablation"})
            with Tracker(named, uuid.uuid4().hex[:12], folder.root, "ablation", ablation["test_set_id"]) as tracker:
                tracker.tabulate("ablation", ablation["steps"])
    return ablation


def _as_first_released(recipe: Recipe, skip: Sequence[str], tuning: RunFolder) -> dict[str, Keys]:
    """Return the steps of an ablation that began with LoRA for every backbone, and without `other-cameras`."""
    steps = _steps(recipe, [*skip, "other-cameras"], "lora")
    if "camera" in steps and (stored := tuning.stored()):
        defaults = stored[1].defaults.keys() & recipe.keys_left_out().keys() & {"train.epochs", "train.lr"}
        steps["camera"] |= {key: stored[1].defaults[key] for key in defaults}
    return steps


def _steps(recipe: Recipe, skip: Sequence[str], usual: Tune) -> dict[str, Keys]:
    """Each step's overrides, which include those of the steps before it, skipped or not."""
    for name in skip:
        if name not in STEPS:
            raise UserError(f"'{name}' is not a step of the ablation. {did_you_mean(name, STEPS)}")
    has_field_labels = recipe.train.labels == "all"
    tune = recipe.model.tune if recipe.model.tune not in (None, "probe") else usual
    other_cameras = {"train.augment": "field", "train.other_cameras": recipe.train.other_cameras or OTHER_CAMERAS}
    additions: dict[str, Keys | None] = {
        "probe": {"model.tune": "probe", "model.stretch": False, "train.boxless": "learn", "train.align": False},
        "boxed": {"train.boxless": "skip"} if has_field_labels else None,
        "stretch": {"model.stretch": True},
        "align": None if has_field_labels else {"train.align": True},
        "tuning": {"model.tune": tune, "train.augment": "framing"},
        "camera": {"train.augment": "field", "train.other_cameras": 0} if recipe.data.clean else None,
        "other-cameras": other_cameras if has_field_labels else None,
    }
    steps, so_far = {}, Keys()
    for name, keys in additions.items():
        so_far = so_far | (keys or {})
        if keys and name not in skip:
            steps[name] = so_far
    if not steps:
        raise UserError("Every step of the ablation is skipped. Skip fewer.")
    return steps


def _compare(recipe: Recipe, runs: dict[str, RunFolder]) -> Ablation:
    floor = recipe.evaluate.floor()
    baseline = before = read_predictions(next(iter(runs.values())).table("baseline"))
    rows = [_row("baseline", "The baseline", score_tables(baseline, **floor))]
    for name, run in runs.items():
        table, results = read_predictions(run.table("tuned")), run.read_results()
        row = _row(name, STEPS[name], score_tables(table, baseline, **floor))
        row["shipped"], row["step_gain"] = (
            shipped_candidates(results),
            score_tables(table, before, **floor)["field_gain"],
        )
        rows.append(row)
        before = table
    return {
        "format_version": FORMAT_VERSION,
        "test_set_id": results["test_set_id"],
        "gap_classes": results["gap_classes"],
        "counts": results["counts"],
        "caveats": results["caveats"],
        "steps": rows,
    }


def _row(step: str, description: str, scores: Scores) -> AblationStep:
    figures = scores["tuned"]
    return {
        "step": step,
        "description": description,
        "clean": figures["clean"],
        "field": figures["field"],
        "field_boxed": figures["field_boxed"],
        "field_own_boxes": figures["field_own_boxes"],
        "field_detector_boxes": figures["field_detector_boxes"],
        "shipped": None,
        "step_gain": None,
        "field_gain": scores["field_gain"],
        "closure": scores["closure"],
    }
