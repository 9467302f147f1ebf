"""`ablate`: add the ingredients to the baseline one at a time, and score each step on the same images."""

import uuid
from collections.abc import Sequence
from typing import Any

from data_prep.common.errors import UserError, did_you_mean
from data_prep.common.progress import log
from data_prep.io.folders import open_folder
from data_prep.io.storage import read_versioned_json, remove, write_json
from trainer.config.recipe import Recipe
from trainer.evaluation import scores
from trainer.evaluation.scores import score_tables
from trainer.evaluation.tables import read_predictions
from trainer.reporting.report import write_page
from trainer.reporting.text import shipped_candidates
from trainer.reporting.tracking import Tracker
from trainer.runs.run_folder import RunFolder
from trainer.stages.cross_validation import open_stages

FORMAT_VERSION = 1
STEPS = {
    "probe": "A linear probe on the labels",
    "boxed": "Not learning from boxless frames",
    "stretch": "Contrast stretched",
    "align": "Feature means aligned",
    "tuning": "Tuning, with framing and flips",
    "camera": "Tuning, clean photos through the fitted camera",
}
_FIGURES = ("clean", "field", "field_boxed", "field_own_boxes", "field_detector_boxes")


def ablate(recipe: Recipe, home: RunFolder, skip: Sequence[str]) -> dict[str, Any]:
    folder = RunFolder((open_folder(home.location) / "ablation").location)
    if recipe.train.teacher:
        raise UserError(
            "`ablate` has no step for a teacher. Remove train.teacher, or set the runs side by side with `compare`."
        )
    shared = {
        "wandb.mode": "disabled",
        "evaluate.others": (),
        "data.store": recipe.data.store or folder.location_of(folder.root / "shards"),
        "machine.cache": recipe.machine.cache or folder.activations,
        "machine.downloads": recipe.machine.downloads or home.cache / "downloads",
    }
    steps = _steps(recipe, skip)
    with folder.claimed():
        runs = {name: folder.child(name) for name in steps}
        for name, keys in steps.items():
            log.info("Step '%s': %s.", name, STEPS[name])
            with open_stages(recipe.with_keys(keys | shared), runs[name]) as pipeline:
                pipeline.train()
                pipeline.evaluate()
        remove(folder.activations)

        ablation = _compare(recipe, runs)
        record = folder.root / "ablation.json"
        is_new = not record.exists() or read_versioned_json(record, FORMAT_VERSION) != ablation
        write_json(record, ablation)
        write_page(folder.report, "ablation.html", title=recipe.name, recipe=recipe, ablation=ablation)
        if is_new:
            tracker = Tracker(
                recipe.with_keys({"name": f"{recipe.name} ablation"}),
                uuid.uuid4().hex[:12],
                folder.root,
                "ablation",
                ablation["test_set_id"],
            )
            tracker.tabulate("ablation", ablation["steps"])
            tracker.finish()
    return ablation


def _steps(recipe: Recipe, skip: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each step's overrides, which include those of the steps before it, skipped or not."""
    for name in skip:
        if name not in STEPS:
            raise UserError(f"'{name}' is not a step of the ablation. {did_you_mean(name, STEPS)}")
    has_field_labels = recipe.train.labels == "all"
    tune = recipe.model.tune if recipe.model.tune not in (None, "probe") else "lora"
    additions: dict[str, dict[str, Any] | None] = {
        "probe": {"model.tune": "probe", "model.stretch": False, "train.boxless": "learn", "train.align": False},
        "boxed": {"train.boxless": "skip"} if has_field_labels else None,
        "stretch": {"model.stretch": True},
        "align": None if has_field_labels else {"train.align": True},
        "tuning": {"model.tune": tune, "train.augment": "framing"},
        "camera": {"train.augment": "field"} if recipe.data.clean else None,
    }
    steps, so_far = {}, dict[str, Any]()
    for name, keys in additions.items():
        so_far = so_far | (keys or {})
        if keys and name not in skip:
            steps[name] = so_far
    if not steps:
        raise UserError("Every step of the ablation is skipped. Skip fewer.")
    return steps


def _compare(recipe: Recipe, runs: dict[str, RunFolder]) -> dict[str, Any]:
    floor = recipe.evaluate.floor()
    baseline = before = read_predictions(next(iter(runs.values())).table("baseline"))
    figures = score_tables(baseline, **floor)["tuned"]
    rows: list[dict[str, Any]] = [
        {"step": "baseline", "description": "The baseline"} | {key: figures[key] for key in _FIGURES}
    ]
    rows[0] |= dict.fromkeys(("shipped", "step_gain", "field_gain", "closure"))
    for name, run in runs.items():
        table = read_predictions(run.table("tuned"))
        overall = score_tables(table, baseline, **floor)
        results = read_versioned_json(run.results, scores.FORMAT_VERSION)
        rows.append(
            {"step": name, "description": STEPS[name], "shipped": shipped_candidates(results)}
            | {key: overall["tuned"][key] for key in _FIGURES}
            | {"step_gain": score_tables(table, before, **floor)["field_gain"]}
            | {key: overall[key] for key in ("field_gain", "closure")}
        )
        before = table
    context = {key: results[key] for key in ("test_set_id", "gap_classes", "counts", "caveats")}
    return {"format_version": FORMAT_VERSION, **context, "steps": rows}
