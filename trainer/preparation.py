"""From a recipe's `data` section to a corpus and its split."""

from dataclasses import dataclass
from pathlib import Path

from data_prep import gbif
from data_prep.caps import Caps
from data_prep.classes import LabelRules
from data_prep.cores import usable_cores
from data_prep.corpus import Corpus, Workspace, load_corpus
from data_prep.errors import UserError, name_some
from data_prep.listing import CorpusPlan
from data_prep.progress import log
from data_prep.sharding import data_fingerprint
from data_prep.sources import Source
from data_prep.splits import Split, SplitPlan, read_split, split_records
from data_prep.synthetic import draw_corpus
from trainer.builtin import builtin_taxonomy
from trainer.recipe import BUILTIN, SYNTHETIC_SOURCES, Recipe, SourceSection
from trainer.run_folder import RunFolder


@dataclass(frozen=True)
class DataPlan:
    corpus: Corpus
    split: Split
    fingerprint: str


def plan_data(recipe: Recipe, run: RunFolder, scratch: RunFolder | None = None) -> DataPlan:
    """Read, check and split the sources. With `scratch`, what this writes goes there, and no image is downloaded."""
    home, machine = scratch or run, recipe.machine
    workspace = Workspace(
        home.cache,
        machine.downloads or run.cache / "downloads",
        preparation_workers(recipe),
        machine.connections,
        fetch=scratch is None,
        retry_downloads=not run.has_begun_training,
    )
    corpus = load_corpus(corpus_plan(recipe, home.synthetic), workspace)
    settings = recipe.data.split.model_dump(exclude={"earlier"})
    plan = SplitPlan(**settings, earlier=_earlier_split(recipe, run, corpus), ties=corpus.ties)
    split = split_records(corpus.records, plan)
    return DataPlan(corpus, split, data_fingerprint(corpus, split))


def corpus_plan(recipe: Recipe, synthetic: Path) -> CorpusPlan:
    """The demo's corpus is drawn into `synthetic`, if the recipe asks for it."""
    if recipe.is_synthetic and not synthetic.exists():
        draw_corpus(synthetic)
    data, taxonomy = recipe.data, recipe.data.taxonomy
    if str(taxonomy).startswith(BUILTIN):
        taxonomy = builtin_taxonomy(str(taxonomy).removeprefix(BUILTIN))
    return CorpusPlan(
        [_source(item, synthetic) for item in data.field],
        [_source(item, synthetic) for item in data.clean],
        LabelRules(**data.labels.model_dump()),
        Caps(**data.caps.model_dump()),
        taxonomy,
        gbif.API if data.gbif is True else data.gbif or None,
    )


def shards_folder(recipe: Recipe, run: RunFolder, plan: DataPlan) -> Path:
    return recipe.data.store / plan.fingerprint if recipe.data.store else run.data


def preparation_workers(recipe: Recipe) -> int:
    return usable_cores() if recipe.machine.workers is None else max(recipe.machine.workers, 1)


def warn_of_uncovered(uncovered: dict[str, list[str]]) -> None:
    for split, classes in uncovered.items():
        if classes:
            log.warning("The %s split has no field image of %s: too few sites have any.", split, name_some(classes, 20))


def _source(section: SourceSection, synthetic: Path) -> Source:
    drawn = SYNTHETIC_SOURCES.get(str(section.path))
    keys = section.model_dump(exclude={"path", "images"})
    keys["base_url" if isinstance(section.images, str) else "images"] = section.images
    return Source(synthetic / drawn if drawn else section.path, **keys)


def _earlier_split(recipe: Recipe, run: RunFolder, corpus: Corpus) -> dict[str, str]:
    """A run keeps its sites where they are while `data.split` stays the same, so new data never moves a test site."""
    earlier = {}
    if (stored := run.stored()) and stored[0].data.split == recipe.data.split and not recipe.data.split.folds:
        earlier = read_split(run.split) if run.split.exists() else {}
    if path := recipe.data.split.earlier:
        given, sites = read_split(path), {record.site for record in corpus.records}
        # A spreadsheet may have turned site 007 into 7, which would silently set it free.
        absent = sorted(given.keys() - sites)
        if len(absent) == len(given):
            raise UserError(f"No site in {path} has images here (it has: {name_some(absent)}). Check the sites' names.")
        if absent:
            log.warning("%s lists sites that have no images here: %s.", path, name_some(absent))
        earlier |= given
    return earlier
