"""Thin commands. Each docstring is its help, and heavy imports wait so that `--help` is quick."""

import json
import os
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from data_prep.common.errors import UserError, did_you_mean
from trainer import api
from trainer.inference.options import job_keywords
from trainer.reporting.bundle_text import describe_bundle
from trainer.reporting.comparison_text import describe_comparison, describe_ranking
from trainer.reporting.corpus_text import describe_corpus
from trainer.reporting.headline import describe_run, next_step
from trainer.reporting.text import (
    describe_ablation,
    describe_camera,
    describe_results,
    describe_student,
    describe_unscored,
)
from trainer.runtime.rank_zero import on_rank_zero


@on_rank_zero
def run(options: Namespace) -> None:
    """prepare, train, evaluate and report; resumes, and skips what is up to date"""
    if options.dry_run:
        recipe, folder = api.locate_run(*_recipe(options))
        from trainer.commands.dry_run import dry_run

        print(f"{dry_run(recipe, folder)}\n\nNext: the same command without --dry-run")
    else:
        _through_to_report(options, train_first=True)


@on_rank_zero
def prepare(options: Namespace) -> None:
    """split the data by site and write WebDataset shards"""
    with api.open_pipeline(*_recipe(options)) as pipeline:
        print(f"Shards: {pipeline.prepare().folder}")
    print(f"Next:   fieldtune run {shlex.quote(_as_typed(pipeline.run.location))}")


@on_rank_zero
def train(options: Namespace) -> None:
    """train or resume, and choose the model that ships"""
    with api.open_pipeline(*_recipe(options)) as pipeline:
        pipeline.train()
    print(f"Model: {pipeline.run.location_of(pipeline.run.model)}")
    print(f"Next:  fieldtune evaluate {shlex.quote(_as_typed(pipeline.run.location))}")


@on_rank_zero
def evaluate(options: Namespace) -> None:
    """score a trained run at its test sites, and write the report"""
    _through_to_report(options, train_first=False)


@on_rank_zero
def preview(options: Namespace) -> None:
    """draw clean photos through the fitted camera, beside real crops"""
    recipe, overrides, out = _recipe(options)
    print(describe_camera(api.preview(recipe, overrides=overrides, out=out)))
    print(f"\nContact sheet: {api.locate_run(recipe, overrides, out)[1].location}/preview.png")


@on_rank_zero
def ablate(options: Namespace) -> None:
    """add each ingredient to the baseline in turn, and score every step"""
    recipe, overrides, out = _recipe(options)
    print(describe_ablation(api.ablate(recipe, overrides=overrides, out=out, skip=options.skip)))
    print(f"\nReport: {api.locate_run(recipe, overrides, out)[1].location}/ablation/report.html")


def predict(options: Namespace) -> None:
    """name the animal in each image of a folder"""
    from trainer.commands import predict as command
    from trainer.inference.job import Job
    from trainer.models.description import DESCRIPTION

    job = Job(**job_keywords(options), detector=options.detector)
    print(command.predict(options.model, job, options.precision, options.weights))
    if table := next((str(out) for out in job.outs if out.suffix.lower() == ".csv"), None):
        model = Path(options.model)
        run = model.parent if model.name in ("model", "final") and (model / DESCRIPTION).exists() else model
        if (run / "recipe.yaml").exists():
            print(f"Next: {shlex.join(['fieldtune', 'review', str(run), str(job.images), '--answers', table])}")
        print(f"For counts and histories: fieldtune summarise {shlex.quote(table)} --out tables")


def review(options: Namespace) -> None:
    """label the bursts that teach most, or check a season's doubtful ones"""
    names = ("answers", "list", "out", "import_", "queue", "port", "browser", "reviewer")
    print(api.review(options.run, options.images, **{name: getattr(options, name) for name in names}))


def summarise(options: Namespace) -> None:
    """turn a season's answers into events, counts and detection histories"""
    names = (
        "out",
        "deployments",
        "gap_minutes",
        "occasion_days",
        "independence",
        "taxonomy",
        "utc_offset",
        "day_first",
    )
    summary = api.summarise(options.answers, **{name: getattr(options, name) for name in names})
    events = sum(summary["events"].values())
    print(f"{events:,} events at {summary['sites']} sites, in {summary['camera_days']:,.0f} camera days.")
    print(f"Tables: {options.out}\nPage:   {Path(options.out, 'summary.html')}")


def sort(options: Namespace) -> None:
    """copy or link a season's files into folders by species and site"""
    counts = api.sort(options.answers, options.images, out=options.out, link=options.link)
    print("\n".join([*(f"{count:>9,}  {label}" for label, count in counts.items()), f"Sorted into {options.out}"]))


def export(options: Namespace) -> None:
    """write a bundle that runs offline without torch, and a model for AddaxAI"""
    print(
        describe_bundle(
            api.export(options.run, out=options.out, precision=options.precision, detector=options.detector)
        )
    )
    print(f"\nBundle: {options.out}. Its GUIDE.txt says how to run it.")


def score(options: Namespace) -> None:
    """score any model's predictions table"""
    results = api.score(
        options.predictions,
        baseline=options.baseline,
        min_images=options.min_images,
        min_sites=options.min_sites,
        taxonomy=options.taxonomy,
    )
    print(json.dumps(results, indent=2) if options.json else describe_results(results))


def compare(options: Namespace) -> None:
    """set finished runs side by side, with paired intervals"""
    comparison = api.compare(options.runs, overrides=_overrides(options), out=options.out)
    page = f"\n\nReport: {options.out}/comparison.html"
    print(json.dumps(comparison, indent=2) if options.json else describe_comparison(comparison) + page)


@on_rank_zero
def probe(options: Namespace) -> None:
    """compare frozen backbones, zero-shot and on few labels"""
    recipe, overrides, out = _recipe(options)
    print(describe_ranking(api.probe(recipe, options.backbone, seeds=options.seeds, overrides=overrides, out=out)))
    print(f"\nReport: {api.locate_run(recipe, overrides, out)[1].location}/probe.html")


@on_rank_zero
def trial(options: Namespace) -> None:
    """train one trial of a W&B sweep, without a look at the test sites"""
    from data_prep.io.folders import open_folder
    from data_prep.io.storage import fingerprint
    from trainer.reporting.tracking import sweep_run_id

    options.set += options.keys
    recipe, overrides, out = _recipe(options)
    loaded, home = api.locate_run(recipe, overrides, out)
    if loaded.data.split.folds and not loaded.data.split.fold:
        raise UserError(
            "A trial is one W&B run, and data.split.folds makes several. Remove it, or set data.split.fold."
        )
    trials = open_folder(home.location) / "trials"
    overrides["data.store"] = loaded.data.store or (trials / "shards").location
    overrides["machine.downloads"] = loaded.machine.downloads or home.cache / "downloads"
    overrides["machine.cache"] = loaded.machine.cache or home.cache / "embeddings"
    overrides["train.refit"] = False  # it would not change the validation score
    model = api.train(recipe, overrides=overrides, out=(trials / (sweep_run_id() or fingerprint(options.set))).location)
    print(f"Model: {model}")


def inspect(options: Namespace) -> None:
    """show classes by site, the long tail, and what would be skipped"""
    summary = api.inspect(options.labels, overrides=_overrides(options))
    print(json.dumps(summary, indent=2) if options.json else describe_corpus(summary))


def init(options: Namespace) -> None:
    """write a commented recipe for a labels file, a folder per label, or cards"""
    out = None if options.out == "-" else options.out
    text = api.init(options.labels, overrides=_overrides(options), out=out, species=options.species)
    print(f"Wrote {out}. Read it, then try `fieldtune run {shlex.quote(out)} --dry-run`." if out else text.rstrip())


def recipes(options: Namespace) -> None:
    """list the built-in recipes, or print one"""
    texts = api.recipes()
    if options.name is None:
        for name, text in texts.items():
            print(f"{name:<20}{text.splitlines()[0].removeprefix('# ')}")
    elif options.name in texts:
        print(texts[options.name], end="")
    else:
        raise UserError(f"There is no built-in recipe '{options.name}'. {did_you_mean(options.name, texts)}")


def _through_to_report(options: Namespace, train_first: bool) -> None:
    with api.open_pipeline(*_recipe(options)) as pipeline:
        if train_first:
            pipeline.train()
        results = pipeline.evaluate()
        pipeline.fit_final(may_train=train_first)
        student = pipeline.distil(may_train=train_first)
    if not pipeline.did_work:
        print(f"Nothing to do: {pipeline.run.location} is up to date.")
    model, report = map(pipeline.run.location_of, (pipeline.run.model, pipeline.run.report))
    stored = pipeline.run.stored()
    location, is_synthetic = _as_typed(pipeline.run.location), bool(stored and stored[0].is_synthetic)
    if results["tuned"] is None:
        said, command = describe_unscored(results), f"fieldtune review {shlex.quote(location)}"
    else:
        said = describe_run(results) if train_first else describe_results(results)
        command = next_step(results, location + "/final" * pipeline.run.final.exists(), is_synthetic).command
    print(f"\n{said}\n\nModel:  {model}\nReport: {report}")
    if pipeline.run.final.exists():
        final = pipeline.run.location_of(pipeline.run.final)
        print(f"Final:  {final} has also learned from the test sites, so it has no test score of its own.")
    if student and student["tuned"] is not None and results["tuned"] is not None:
        print(f"\nStudent: {pipeline.run.location}/student\n{describe_student(student, results)}")
    print(f"Next:   {command}")


def _as_typed(location: Path | str) -> str:
    is_below = isinstance(location, Path) and location.is_relative_to(Path.cwd())
    return os.path.relpath(location) if is_below else str(location)


def _recipe(options: Namespace) -> tuple[str, dict[str, Any], str | None]:
    return options.recipe, _overrides(options), options.out


def _overrides(options: Namespace) -> dict[str, Any]:
    from trainer.config.recipe_files import parse_assignments

    return parse_assignments(options.set)
