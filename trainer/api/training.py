"""The public functions that start, train and compare runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from cyclopts import Parameter

from data_prep.common.errors import UserError, did_you_mean
from data_prep.common.progress import say
from trainer.api.arguments import SEVERAL, Location, Out, Overrides, Recipe, path_of
from trainer.config.builtin import builtin_recipes
from trainer.runtime.rank_zero import on_rank_zero
from trainer.schema.results import Results, TableResults
from trainer.schema.studies import Ablation, Comparison, Ranking
from trainer.schema.training import Preview

if TYPE_CHECKING:
    from data_prep.corpus.inspection import CorpusSummary
else:  # the command line evaluates the annotations
    CorpusSummary = Any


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
    recipe: Recipe, *, overrides: Overrides = None, out: Out = None, skip: Annotated[Sequence[str], SEVERAL] = ()
) -> Ablation:
    """Add each ingredient to the baseline in turn, score every step, and write ablation.json.

    Args:
        skip: Steps to do without: probe, boxed, stretch, align, rare, rare-camera, tuning, camera or other-cameras.
    """
    from trainer.commands import ablate as command

    return command.ablate(recipe, overrides, out, skip)


@on_rank_zero
def probe(
    recipe: Recipe,
    backbones: Annotated[Sequence[str], Parameter("--backbone"), SEVERAL] = (),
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
    return command.score(paths, path_of(taxonomy), min_images, min_sites)
