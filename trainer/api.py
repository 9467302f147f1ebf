"""The public functions, one for each command. Heavy imports wait until a function is called."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from data_prep.common.errors import UserError
from data_prep.schema.bursts import BURST_GAP_SECONDS
from trainer.config.builtin import builtin_recipes
from trainer.runtime.rank_zero import on_rank_zero
from trainer.schema.results import Results, TableResults
from trainer.schema.studies import Ablation, Comparison, Ranking
from trainer.schema.survey import SurveySummary
from trainer.schema.training import Preview

if TYPE_CHECKING:
    import pandas as pd
    import webdataset

    from data_prep.corpus.inspection import CorpusSummary
    from trainer.config.recipe import Recipe
    from trainer.runs.run_folder import RunFolder
    from trainer.schema.model import BundleDescription
    from trainer.stages.cross_validation import CrossValidation
    from trainer.stages.pipeline import Pipeline

Location = str | Path
COMPARISON = "checkpoints/comparison"
Overrides = Mapping[str, Any] | None


@on_rank_zero
def run(recipe: Location, *, overrides: Overrides = None, out: Location | None = None) -> Results:
    """Prepare, train, evaluate and report, skipping what is up to date. Returns what results.json holds.

    `recipe` is a file, a built-in name, or a run's folder or URL. `overrides` maps dotted keys to values, like `--set`.
    For a run of cards whose test sites have too few labels yet, `tuned` is None and most other keys are absent.
    """
    with open_pipeline(recipe, overrides, out) as pipeline:
        pipeline.train()
        results = pipeline.evaluate()
        pipeline.fit_final()
        pipeline.distil()
        return cast(Results, results)


@on_rank_zero
def prepare(recipe: Location, *, overrides: Overrides = None, out: Location | None = None) -> Location:
    """Split the data and write its shards. Returns their folder."""
    with open_pipeline(recipe, overrides, out) as pipeline:
        return pipeline.prepare().folder


@on_rank_zero
def train(recipe: Location, *, overrides: Overrides = None, out: Location | None = None) -> Location:
    """Train, or resume, preparing the data first if need be. Returns the shipped model's folder."""
    with open_pipeline(recipe, overrides, out) as pipeline:
        pipeline.train()
        return pipeline.run.location_of(pipeline.run.model)


@on_rank_zero
def evaluate(recipe: Location, *, overrides: Overrides = None, out: Location | None = None) -> Results:
    """Score a trained run on its test split, and write its report. Returns what results.json holds."""
    with open_pipeline(recipe, overrides, out) as pipeline:
        results = pipeline.evaluate()
        pipeline.fit_final(may_train=False)
        pipeline.distil(may_train=False)
        return cast(Results, results)


@on_rank_zero
def ablate(
    recipe: Location, *, overrides: Overrides = None, out: Location | None = None, skip: Sequence[str] = ()
) -> Ablation:
    """Add each ingredient to the baseline in turn, under `ablation/` in the run's folder. Returns ablation.json."""
    loaded, folder = locate_run(recipe, overrides, out)
    from trainer.commands import ablate as command

    return command.ablate(loaded, folder, skip)


@on_rank_zero
def preview(recipe: Location, *, overrides: Overrides = None, out: Location | None = None) -> Preview:
    """Fit the camera model, and draw preview.png in the run's folder. Returns what preview.json holds."""
    loaded, folder = locate_run(recipe, overrides, out)
    from trainer.commands.preview import write_preview

    return write_preview(loaded, folder)


def predict(
    model: Location,
    images: Location,
    *,
    detections: Location | None = None,
    detection_threshold: float | None = None,
    out: Location | Sequence[Location] | None = None,
    detector: str | None = None,
    precision: float | None = None,
    species: Location | Sequence[str] | None = None,
    burst_seconds: float = BURST_GAP_SECONDS,
    camtrap_dp: Location | None = None,
    utc_offset: float | None = None,
    weights: str | None = None,
    site_pattern: str | None = None,
) -> "pd.DataFrame":
    """Classify every image under a folder with a run or a bundle. Returns one row per image, and writes each `out`."""
    import pandas as pd

    from trainer.commands import predict as command
    from trainer.inference.job import Job
    from trainer.inference.rows import COLUMNS, row_of

    job = Job(
        Path(images),
        [Path(file) for file in ([out] if isinstance(out, str | os.PathLike) else out or [])],
        detections=Path(detections) if detections else None,
        detector=detector,
        detection_threshold=detection_threshold,
        species=Path(species) if isinstance(species, str | os.PathLike) else species,
        burst_seconds=burst_seconds,
        camtrap_dp=Path(camtrap_dp) if camtrap_dp else None,
        utc_offset=utc_offset,
        site_pattern=site_pattern,
    )
    rows: list[dict[str, Any]] = []
    command.predict(model, job, precision, weights, lambda seen: rows.append(row_of(seen)))
    table = pd.DataFrame(rows, columns=COLUMNS).sort_values("file", ignore_index=True)
    return table.astype({"confidence": float, "decision_confidence": float})


def review(
    run: Location,
    images: Location | None = None,
    *,
    answers: Location | None = None,
    list: int | None = None,
    out: Location | None = None,
    import_: Location | None = None,
    queue: str | None = None,
    port: int = 0,
    browser: bool = True,
    reviewer: str | None = None,
) -> str:
    """Serve the review page until Ctrl-C; or save the labels of `import_`, and write the next `list` bursts to `out`.

    With `images` and `answers`, the bursts are a season's. Returns a summary in words.
    """
    from trainer.commands import review as command

    folder, table, target, labels = (
        Path(path).absolute() if path else None for path in (images, answers, out, import_)
    )
    return command.review(run, command.Request(folder, table, list, target, labels, queue, port, browser, reviewer))


def summarise(
    answers: Location,
    *,
    out: Location,
    deployments: Location | None = None,
    gap_minutes: float = 30,
    occasion_days: int = 7,
    independence: str = "lastRecord",
    taxonomy: Location | None = None,
    utc_offset: float | None = None,
    day_first: bool | None = None,
) -> SurveySummary:
    """Write a season's events, counts, effort and detection histories in the folder `out`. Returns summary.json."""
    from trainer.commands import summarise as command

    spells, taxa = (Path(path) if path else None for path in (deployments, taxonomy))
    return command.summarise(
        Path(answers), Path(out), spells, gap_minutes, occasion_days, independence, taxa, utc_offset, day_first
    )


def sort(answers: Location, images: Location, *, out: Location, link: bool = False) -> dict[str, int]:
    """Copy or link a season's files into `out`, by species and site. Returns the number of files for each label."""
    from trainer.commands import sort as command

    return command.sort(Path(answers), Path(images), Path(out), link)


def export(
    run: Location, *, out: Location, precision: float | None = None, detector: str | None = None
) -> "BundleDescription":
    """Write a finished run's model as a bundle, in the folder or zip `out`. Returns what bundle.json holds."""
    from trainer.export.bundling import export_run

    return export_run(run, out, precision, detector)


def score(
    predictions: Location,
    *,
    baseline: Location | None = None,
    min_images: int = 10,
    min_sites: int = 3,
    taxonomy: Location | None = None,
) -> TableResults:
    """Score any model's predictions table, in the form of results.json. With `taxonomy`, at each rank too."""
    from trainer.commands import score as command

    paths = {"tuned": Path(predictions)} | ({"baseline": Path(baseline)} if baseline else {})
    return command.score(paths, Path(taxonomy) if taxonomy else None, min_images, min_sites)


def compare(runs: Sequence[Location], *, overrides: Overrides = None, out: Location | None = None) -> Comparison:
    """Pair finished runs with the first, in a folder (checkpoints/comparison) and in W&B. Returns comparison.json."""
    from trainer.commands import compare as command
    from trainer.config.recipe_files import local_path

    return command.compare(runs, local_path(out or COMPARISON, Path.cwd()), dict(overrides or {}))


@on_rank_zero
def probe(
    recipe: Location,
    backbones: Sequence[str] = (),
    *,
    seeds: int = 5,
    overrides: Overrides = None,
    out: Location | None = None,
) -> Ranking:
    """Compare frozen backbones, or try the recipe's own, away from the test sites. Returns what probe.json holds."""
    if seeds < 1:
        raise UserError(f"`probe` cannot run with {seeds} seeds. Give 1 or more.")
    loaded, folder = locate_run(recipe, overrides, out)
    names = [
        locate_run(recipe, {**(overrides or {}), "model": {"backbone": name}}, out)[0].model.backbone
        for name in backbones
    ]
    from trainer.commands import probe as command

    return command.probe(loaded, folder, list(dict.fromkeys(names)) or [loaded.model.backbone], seeds)


def inspect(labels: Location, *, overrides: Overrides = None) -> "CorpusSummary":
    """Describe a labels file or folder, or all the sources of a recipe. The images need not be there."""
    from trainer.config.recipe_files import is_recipe, load_recipe, recipe_for

    return _summary(load_recipe(labels, overrides)[0] if is_recipe(labels) else recipe_for(labels, overrides))


def init(
    labels: Location,
    *,
    overrides: Overrides = None,
    out: Location | None = None,
    species: Location | Sequence[str] | None = None,
) -> str:
    """Return a commented recipe for a labels file, a folder or cards, and write it to `out`, which must not exist."""
    from data_prep.io.storage import write_text
    from trainer.commands.init import initial_recipe, keys_for_cards
    from trainer.config.recipe_files import RECIPE_FILE, local_path, recipe_for

    target = local_path(out or RECIPE_FILE, Path.cwd())
    if out is not None and target.exists():
        raise UserError(f"{target} exists already, and is left as it is. Choose another name with --out.")
    given = {**(overrides or {}), **({"data.species": species} if species else {})}
    recipe = recipe_for(labels, keys_for_cards(recipe_for(labels, given)) | given)
    text = initial_recipe(recipe, _summary(recipe), target, not {"model", "model.backbone"} & set(overrides or {}))
    if out is not None:
        write_text(target, text)
    return text


def shards(run: Location, split: str = "train", **options: Any) -> "webdataset.WebDataset":
    """Return one split of a prepared run's samples as a stock WebDataset, to which `options` are passed."""
    from trainer.commands.shards import shards_of_run

    return shards_of_run(run, split, options)


def recipes() -> dict[str, str]:
    """Return the text of each built-in recipe, by name."""
    return {name: path.read_text(encoding="utf-8") for name, path in builtin_recipes().items()}


def locate_run(recipe: Location, overrides: Overrides, out: Location | None) -> tuple["Recipe", "RunFolder"]:
    """Load a recipe with its overrides, and find the folder of its run."""
    from trainer.config.recipe_files import load_recipe, locate
    from trainer.runs.run_folder import RunFolder

    loaded, own_folder = load_recipe(recipe, overrides)
    return loaded, RunFolder(locate(out or own_folder or Path("checkpoints", loaded.name)))


def open_pipeline(
    recipe: Location, overrides: Overrides, out: Location | None
) -> AbstractContextManager["Pipeline | CrossValidation"]:
    """Claim a run's folder, and yield its stages."""
    located = locate_run(recipe, overrides, out)
    from trainer.runs.run_folder import STUDENT

    if located[0].is_a_runs_student and Path(located[1].location).name == STUDENT:
        raise UserError("This student is run along with its teacher. Give the folder above it, and any distill keys.")
    from trainer.runs.defaults import as_begun
    from trainer.stages.cross_validation import open_stages

    if str(recipe) in builtin_recipes() and not Path(recipe).is_file():
        return open_stages(*located, partial(as_begun, overridden=list(overrides or {})))
    return open_stages(*located)


def _summary(recipe: "Recipe") -> "CorpusSummary":
    from data_prep.corpus.inspection import inspect_corpus
    from trainer.stages.preparation import corpus_plan

    with tempfile.TemporaryDirectory() as scratch:
        plan = corpus_plan(recipe, Path(scratch, "synthetic"))
        return inspect_corpus(plan, Path(scratch), **recipe.evaluate.floor())
