"""`compare`: finished runs side by side, each paired with the first."""

import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.common.progress import say
from data_prep.io.buckets import fetched
from data_prep.io.storage import write_json
from trainer.config.recipe import Recipe
from trainer.config.recipe_files import RECIPE_FILE, local_path, locate
from trainer.config.section import Keys
from trainer.evaluation import scores
from trainer.evaluation.comparison import against
from trainer.evaluation.scored_set import ScoredSet
from trainer.evaluation.tables import on_shared_images, read_predictions
from trainer.reporting import plots
from trainer.reporting.comparison_text import describe_comparison, verdict
from trainer.reporting.report import render_page, write_page
from trainer.reporting.tracking import Tracker
from trainer.reporting.wandb_records import validation_accuracy
from trainer.runs.names import run_names
from trainer.runs.run_folder import RunFolder
from trainer.schema.results import Results
from trainer.schema.studies import ComparedRun, Comparison

FORMAT_VERSION = 1
_FILES = (RECIPE_FILE, "results.json", "predictions/tuned.csv", "predictions/baseline.csv")
_NOT_A_RUN = "evaluated run. Give the folder or URL of one that `fieldtune run` has finished"


@dataclass(frozen=True)
class _Run:
    location: str
    recipe: Recipe
    backbone: str
    wandb_id: str | None
    results: Results
    tuned: pd.DataFrame
    baseline: pd.DataFrame


def compare(locations: Sequence[str | Path], where: str | Path, overrides: Keys) -> Comparison:
    """Write comparison.json and comparison.html in a folder, and log to the first run's W&B project."""
    if len(places := list(dict.fromkeys(map(locate, locations)))) < 2:
        raise UserError("A comparison needs two different runs. Give their folders or URLs.")
    if others := [key for key in overrides if not key.startswith(("wandb.", "evaluate.min_"))]:
        raise UserError(f"A comparison cannot change {others[0]}. Only wandb.* and evaluate.min_* can be set.")
    out = local_path(where, Path.cwd())
    runs = dict(zip(run_names(places), map(_read, places), strict=True))
    first = next(iter(runs.values()))
    recipe = first.recipe.with_keys(overrides | {"name": "comparison"})
    comparison = _paired(runs, recipe)
    write_json(out / "comparison.json", comparison)
    plot = plots.comparison_plot(list(comparison["runs"].values()))
    write_page(out / "comparison.html", "comparison.html", title="Comparison", comparison=comparison, plot=plot)
    rows = [{"run": name, **row} for name, row in comparison["runs"].items()]
    plot = plots.comparison_plot(rows, ("closure", "field_gain", "clean_change"))
    view = render_page("closure.html", title="Gap closed", comparison=comparison, plot=plot)
    with Tracker(recipe, uuid.uuid4().hex[:12], RunFolder(out), "comparison", comparison["test_set_id"]) as tracker:
        tracker.tabulate("comparison", rows, {"closure": view})
    say(f"{describe_comparison(comparison)}\n\nReport: {where}/comparison.html")
    return comparison


def _paired(runs: dict[str, _Run], recipe: Recipe) -> Comparison:
    tables = {f"{kind} of {name}": getattr(run, kind) for name, run in runs.items() for kind in ("tuned", "baseline")}
    shared = on_shared_images(tables)
    test = ScoredSet(shared, **recipe.evaluate.floor())

    def changes(name: str) -> dict[str, scores.Figure]:
        before, after = (scores.accuracies(test, test.answers[f"{kind} of {name}"]) for kind in ("baseline", "tuned"))
        return scores.changes(before, after)

    reference, changed = next(iter(runs)), {name: changes(name) for name in runs}
    settings = {name: run.recipe.data_keys() | run.recipe.training_keys() for name, run in runs.items()}
    differing = [
        key for key, value in settings[reference].items() if any(own[key] != value for own in settings.values())
    ]
    rows: dict[str, ComparedRun] = {}
    for name, run in runs.items():
        row = against(test, test.answers[f"tuned of {name}"], test.answers[f"tuned of {reference}"])
        lead = scores.minus(changed[name]["closure"], changed[reference]["closure"])
        row["difference"] |= scores.intervals({"closure": lead})
        gains = scores.intervals(changed[name])
        rows[name] = {
            **row,
            "closure": gains["closure"],
            "field_gain": gains["field_gain"] or gains["field_all_gain"],
            "clean_change": gains["clean_change"],
            "gap_reduction": gains["gap_reduction"],
            "validation": validation_accuracy(run.results),
            "location": run.location,
            "wandb_id": run.wandb_id,
            "keys": {key: settings[name][key] for key in differing},
        }
    caveats = [
        *_about_shared_images(runs, test),
        *scores.site_caveats(test),
        "Choosing among many runs by these test figures flatters the winner. Choose by validation, and confirm here.",
    ]
    if isinstance(closure := changed[reference]["closure"], scores.Missing):
        every_class = "" if test.gap_classes else "The field figures are over every class. "
        caveats.append(f"{every_class}The gap closed is not measured. {closure.reason}")
    if len({run.backbone for run in runs.values()}) > 1:
        caveats.append("Each closure is a share of that run's own baseline's gap, and these baselines differ.")
    if any(run.recipe.data.split.by == "random" for run in runs.values()):
        caveats.append("The split is random, not by site, so these figures overstate accuracy at a new site.")
    return {
        "format_version": FORMAT_VERSION,
        "test_set_id": test.id,
        "gap_classes": test.gap_classes,
        "sites": test.units["field"],
        "reference": reference,
        "runs": rows,
        "verdict": " ".join(verdict(name, reference, row) for name, row in rows.items() if name != reference),
        "caveats": caveats,
    }


def _about_shared_images(runs: dict[str, _Run], test: ScoredSet) -> list[str]:
    if all(len(run.tuned) == len(test.everything[f"tuned of {name}"]) for name, run in runs.items()):
        return []
    own = ", ".join(f"{name} has {run.results['counts']['field_images']:,}" for name, run in runs.items())
    return [
        f"The runs have different test sets, so they are compared on the {test.rows['field'].sum():,} frames and "
        f"{test.rows['clean'].sum():,} photos that all of them were tested on. Of frames, {own}."
    ]


def _read(location: Path | str) -> _Run:
    with fetched(location, _FILES, _NOT_A_RUN) if isinstance(location, str) else nullcontext(location) as folder:
        run = RunFolder(folder)
        if run.results.exists() and run.read_any_results()["tuned"] is None:
            raise UserError(f"{location} has no score yet. Answer in `fieldtune review`, and then use `fieldtune run`.")
        if not all((folder / name).exists() for name in _FILES):
            raise UserError(f"{location} holds no {_NOT_A_RUN}.")
        tables = (read_predictions(folder / name) for name in _FILES[2:])
        record = run.record()
        backbone = record.with_chosen_backbone(record.settings).model.backbone
        return _Run(str(location), record.settings, backbone, record.wandb_id, run.read_results(), *tables)
