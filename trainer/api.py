"""The public functions. The command line is made from their signatures and docstrings, and calls nothing else.

Heavy imports wait until a function is called, so that `--help` is quick.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from cyclopts import Parameter

from data_prep.common.errors import UserError, did_you_mean
from data_prep.common.progress import say
from data_prep.schema.bursts import BURST_GAP_SECONDS
from trainer.config.builtin import builtin_recipes
from trainer.runtime.rank_zero import on_rank_zero
from trainer.schema.results import Results, TableResults
from trainer.schema.studies import Ablation, Comparison, Ranking
from trainer.schema.survey import SurveySummary
from trainer.schema.training import Preview

if TYPE_CHECKING:
    from pandas import DataFrame
    from webdataset import WebDataset

    from data_prep.corpus.inspection import CorpusSummary
    from trainer.schema.model import BundleDescription
else:  # the command line evaluates the annotations
    DataFrame = WebDataset = CorpusSummary = BundleDescription = Any


def _assignments(_: type, tokens: Sequence[Any]) -> dict[str, Any]:
    from trainer.config.recipe_files import parse_assignments

    return parse_assignments([token.value for token in tokens])


_SEVERAL = Parameter(consume_multiple=True, show_default=False)
Location = Annotated[str | Path, Parameter(metavar="PATH")]
Recipe = Annotated[Location, Parameter(help="A YAML file, a built-in recipe's name, or a run's folder or URL.")]
Out = Annotated[Location | None, Parameter(help="The run's folder or URL. By default it is checkpoints/NAME.")]
Overrides = Annotated[
    Mapping[str, Any] | None,
    Parameter(
        "--set",
        help="Keys of the recipe to override, as in train.epochs=3. Give the flag once for each.",
        metavar="KEY=VALUE",
        converter=_assignments,
        accepts_keys=False,
        n_tokens=-1,
    ),
]


@on_rank_zero
def run(recipe: Recipe, *, overrides: Overrides = None, out: Out = None, dry_run: bool = False) -> Results:
    """Prepare, train, evaluate and report. It resumes, and skips what is up to date.

    Args:
        dry_run: Only show the split, the disk needed and the time.

    Returns:
        What results.json holds. `tuned` is None after a dry run, and for cards with too few labels for a score.
    """
    from trainer.commands import run as command

    if dry_run:
        from trainer.commands.dry_run import estimate

        estimate(recipe, overrides, out)
        return cast(Results, {"tuned": None})
    return command.run_and_report(recipe, overrides, out, trains=True)


@on_rank_zero
def prepare(recipe: Recipe, *, overrides: Overrides = None, out: Out = None) -> Location:
    """Split the data by site, and write WebDataset shards."""
    from trainer.commands import run as command

    return command.prepare(recipe, overrides, out)


@on_rank_zero
def train(recipe: Recipe, *, overrides: Overrides = None, out: Out = None) -> Location:
    """Train or resume, and choose the model that ships."""
    from trainer.commands import run as command

    return command.train(recipe, overrides, out)


@on_rank_zero
def evaluate(recipe: Recipe, *, overrides: Overrides = None, out: Out = None) -> Results:
    """Score a trained run at its test sites, and write its report and results.json."""
    from trainer.commands import run as command

    return command.run_and_report(recipe, overrides, out, trains=False)


@on_rank_zero
def trial(recipe: Recipe, *keys: str, overrides: Overrides = None, out: Out = None) -> Location:
    """Train one trial of a W&B sweep, without a look at the test sites.

    Args:
        keys: More overrides, each as KEY=VALUE, as a sweep's agent gives them.
    """
    from trainer.commands import run as command

    return command.trial(recipe, keys, overrides, out)


@on_rank_zero
def preview(recipe: Recipe, *, overrides: Overrides = None, out: Out = None) -> Preview:
    """Draw clean photos through the fitted camera, beside real crops, and write preview.json."""
    from trainer.commands import preview as command

    return command.preview(recipe, overrides, out)


@on_rank_zero
def ablate(
    recipe: Recipe, *, overrides: Overrides = None, out: Out = None, skip: Annotated[Sequence[str], _SEVERAL] = ()
) -> Ablation:
    """Add each ingredient to the baseline in turn, score every step, and write ablation.json.

    Args:
        skip: Steps to do without: probe, boxed, stretch, align, tuning, camera or other-cameras.
    """
    from trainer.commands import ablate as command

    return command.ablate(recipe, overrides, out, skip)


@on_rank_zero
def probe(
    recipe: Recipe,
    backbones: Annotated[Sequence[str], Parameter("--backbone"), _SEVERAL] = (),
    *,
    seeds: int = 5,
    overrides: Overrides = None,
    out: Out = None,
) -> Ranking:
    """Compare frozen backbones away from the test sites, zero-shot and on few labels, and write probe.json.

    Args:
        backbones: Names as in model.backbone. By default, the recipe's own.
        seeds: How many times the folds and the labelled examples are drawn.
    """
    from trainer.commands import probe as command

    return command.probe(recipe, backbones, seeds, overrides or {}, out)


def compare(runs: Sequence[Location], *, overrides: Overrides = None, out: Location | None = None) -> Comparison:
    """Set finished runs side by side, with paired intervals, and write comparison.json.

    Args:
        runs: The runs' folders or URLs. The first is the reference.
        out: The folder to write in. By default it is checkpoints/comparison.
    """
    from trainer.commands import compare as command

    return command.compare(runs, out or "checkpoints/comparison", dict(overrides or {}))


def predict(
    model: Location,
    images: Location,
    *,
    out: Annotated[Sequence[Location] | Location | None, Parameter(required=True, metavar="FILE")] = None,
    detections: Location | None = None,
    detector: str | None = None,
    detection_threshold: float | None = None,
    precision: float | None = None,
    species: Annotated[Location | Sequence[str] | None, Parameter(n_tokens=1, metavar="FILE")] = None,
    site_pattern: str | None = None,
    burst_seconds: float = BURST_GAP_SECONDS,
    camtrap_dp: Location | None = None,
    utc_offset: float | None = None,
    weights: str | None = None,
    keep_rows: Annotated[bool, Parameter(parse=False)] = True,
) -> DataFrame:
    """Name the animal in each image of a folder.

    Args:
        model: A run's folder or URL, its model/ folder, or a bundle.
        images: A folder, searched at any depth.
        out: A .csv file, or a .json file in MegaDetector's format. Give two for both.
        detections: A file of boxes, in MegaDetector's or SpeciesNet's JSON.
        detector: megadetector, onnx:FILE, transformers:NAME or none. By default, the run's.
        detection_threshold: Less confident boxes are ignored. By default, the detector's usual one.
        precision: Fit the thresholds for this precision, not for the run's own.
        species: A file of those in the region, one on each line. No other is a decision.
        site_pattern: Where the site is in a path, as in '*/{site}/*'. By default, the run's, or the top folder.
        burst_seconds: The most between a burst's frames. With 0, nothing is averaged.
        camtrap_dp: A folder in which to write Camtrap DP observations and media too.
        utc_offset: The hours by which the cameras' clocks are ahead of UTC, as in -8 or 5.5, for Camtrap DP.
        weights: int8 is a bundle's small model. fp32 keeps a run's model from using a faster precision.
        keep_rows: Whether to return a row for each image. Without them, a large season takes much less memory.
    """
    from trainer.commands import predict as command
    from trainer.inference.job import Job

    job = Job(
        Path(images),
        [Path(file) for file in ([out] if isinstance(out, str | os.PathLike) else out or [])],
        detections=_path(detections),
        detector=detector,
        detection_threshold=detection_threshold,
        species=Path(species) if isinstance(species, str | os.PathLike) else species,
        burst_seconds=burst_seconds,
        camtrap_dp=_path(camtrap_dp),
        utc_offset=utc_offset,
        site_pattern=site_pattern,
    )
    return command.predict(model, job, precision, weights, keep_rows)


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
    browser: Annotated[bool, Parameter(negative="--no-browser")] = True,
    reviewer: str | None = None,
) -> str:
    """Finish some cards: answer the bursts that need a person, on a page or in a table.

    Args:
        run: A finished run's folder.
        images: A season's folder. By default, the run's own frames are reviewed.
        answers: The CSV file that `predict` wrote for that season.
        list: In place of the page, write this many bursts to `out`.
        out: The CSV file for `list`.
        import_: In place of the page, save the labels of this table, which has the columns file and label.
        queue: For `list`: next (the default), teach, score, check or people. A season has doubtful and audit.
        port: The page's port. With 0, it is any free one.
        browser: Whether to open the page, or only to give its address.
        reviewer: Who answers. By default, your user name.
    """
    from trainer.commands import review as command

    files = (Path(path).absolute() if path else None for path in (images, answers, out, import_))
    images, answers, out, import_ = files
    return command.review(run, command.Request(images, answers, list, out, import_, queue, port, browser, reviewer))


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
    day_first: Annotated[bool | None, Parameter(negative="--no-day-first")] = None,
) -> SurveySummary:
    """Turn a season's answers into events, counts, effort and detection histories, and write summary.json.

    Args:
        answers: A CSV file with file, site, time and decision, as `predict` writes it.
        out: The folder for the tables.
        deployments: A table with site, start and end, or Camtrap DP's.
        gap_minutes: A longer pause ends an event.
        occasion_days: The length of an occasion in the histories.
        independence: Whether a pause counts from the lastRecord or from the lastIndependentRecord.
        taxonomy: A taxonomy, or a run's folder, for Camtrap DP's scientific names.
        utc_offset: The hours by which the cameras' clocks are ahead of UTC, for Camtrap DP.
        day_first: Whether 03/05/2024 is in May. By default, that is inferred.
    """
    from trainer.commands import summarise as command

    rules = gap_minutes, occasion_days, independence
    return command.summarise(
        Path(answers), Path(out), _path(deployments), *rules, _path(taxonomy), utc_offset, day_first
    )


def sort(answers: Location, images: Location, *, out: Location, link: bool = False) -> dict[str, int]:
    """Copy or link a season's files into folders by species and site.

    Args:
        answers: The CSV file that `predict` wrote.
        images: The folder that it was given.
        out: The folder to sort into.
        link: Make symbolic links, which take no room, in place of copies.
    """
    from trainer.commands import sort as command

    return command.sort(Path(answers), Path(images), Path(out), link)


def export(
    run: Location, *, out: Location, precision: float | None = None, detector: str | None = None
) -> BundleDescription:
    """Write a bundle that runs offline without torch, with its bundle.json and a model for AddaxAI.

    Args:
        run: A finished run's folder or URL.
        out: The bundle's folder, or a .zip file.
        precision: Fit the thresholds for this precision, not for the run's own.
        detector: megadetector, onnx:FILE or none. By default, the run's.
    """
    from docstring_parser import parse

    from trainer.export.bundling import export_run

    flags = {flag.arg_name: flag.description or "" for flag in parse(predict.__doc__).params}
    return export_run(run, out, precision, detector, flags)


def score(
    predictions: Location,
    *,
    baseline: Location | None = None,
    min_images: int = 10,
    min_sites: int = 3,
    taxonomy: Location | None = None,
) -> TableResults:
    """Score any model's predictions table, in the form of results.json.

    Args:
        predictions: A CSV file with file, domain, site, label and prediction.
        baseline: Another model's table of the same images.
        min_images: The field images that a gap class needs.
        min_sites: The sites that a gap class needs.
        taxonomy: A taxonomy, to score at each rank too.
    """
    from trainer.commands import score as command

    paths = {"tuned": Path(predictions)} | ({"baseline": Path(baseline)} if baseline else {})
    return command.score(paths, _path(taxonomy), min_images, min_sites)


def inspect(labels: Location, *, overrides: Overrides = None) -> CorpusSummary:
    """Show classes by site, the long tail, and what would be skipped. The images need not be there.

    Args:
        labels: An export, a labels file, a folder per label, or a recipe. An override may be a source's key alone.
    """
    from trainer.commands import init as command

    return command.inspect(labels, overrides)


def init(
    labels: Location,
    *,
    overrides: Overrides = None,
    out: Annotated[Location | None, Parameter(allow_leading_hyphen=True)] = None,
    species: Annotated[Location | Sequence[str] | None, Parameter(n_tokens=1, metavar="FILE")] = None,
) -> str:
    """Write a commented recipe for labels or for cards.

    Args:
        labels: An export, a labels file, a folder per label, or cards. An override may be a source's key alone.
        out: The new file. With -, the recipe is only shown.
        species: A file of the region's species, one on each line. They need no labels.
    """
    from trainer.commands import init as command

    return command.init(labels, overrides or {}, None if out == "-" else out, species)


def shards(run: Location, split: str = "train", **options: Any) -> WebDataset:
    """Return one split of a prepared run's samples as a stock WebDataset.

    Args:
        run: A prepared run's folder or URL, or a folder of shards.
        split: train, val or test.
        options: They are passed to `webdataset.WebDataset`.
    """
    from trainer.commands.shards import shards_of_run

    return shards_of_run(run, split, options)


def recipes(name: str | None = None) -> dict[str, str]:
    """List the built-in recipes, or show one.

    Args:
        name: The only one to show.
    """
    texts = {builtin: path.read_text(encoding="utf-8") for builtin, path in builtin_recipes().items()}
    if name is None:
        say("\n".join(f"{builtin:<20}{text.splitlines()[0].removeprefix('# ')}" for builtin, text in texts.items()))
        return texts
    if name not in texts:
        raise UserError(f"There is no built-in recipe '{name}'. {did_you_mean(name, texts)}")
    say(texts[name].rstrip())
    return {name: texts[name]}


def _path(location: Location | None) -> Path | None:
    return Path(location) if location else None
