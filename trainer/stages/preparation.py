"""The preparation stage: from a recipe's `data` section to a corpus, its split and its shards."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pandas as pd

from data_prep.catalogue.answers import Answers
from data_prep.common.caveats import caveat, collecting_caveats
from data_prep.common.cores import usable_cores
from data_prep.common.errors import SourceAbsentError, UserError, name_some
from data_prep.common.progress import log
from data_prep.corpus.absent import StoredFrames
from data_prep.corpus.caps import Caps
from data_prep.corpus.classes import LabelRules
from data_prep.corpus.listing import CorpusPlan
from data_prep.corpus.loading import Corpus, Workspace, load_corpus
from data_prep.corpus.splits import SPLITS, Split, SplitPlan, read_split, split_records
from data_prep.corpus.synthetic import draw_corpus
from data_prep.io.buckets import local_cache
from data_prep.io.folders import Location, open_folder
from data_prep.io.user_files import is_file, is_folder
from data_prep.schema.records import Record, SkipReason
from data_prep.schema.taxonomy import Taxon
from data_prep.shards.layout import reusable_rows
from data_prep.shards.reading import SKIPPED, Index, Shards
from data_prep.shards.samples import describe_samples
from data_prep.shards.stored import samples_fingerprint, stored_records
from data_prep.shards.writing import borrow_shards, data_fingerprint, write_shards
from data_prep.sources import gbif
from data_prep.sources.source import PhotoRequest, Source
from trainer.config.builtin import builtin_taxonomy
from trainer.config.data_section import BUILTIN, SYNTHETIC_SOURCES, SourceSection
from trainer.config.recipe import Recipe
from trainer.data.samples import selection_samples, training_samples
from trainer.models.detectors import open_detector
from trainer.reporting.caveats import repeated_crops
from trainer.runs.migration import with_pictures
from trainer.runs.resolving import resolve
from trainer.runs.run_folder import RunFolder
from trainer.stages.intake import Intake


@dataclass(frozen=True)
class DataPlan:
    """A corpus and its split, before any shard is written."""

    corpus: Corpus
    split: Split
    caveats: list[str]

    def records_in(self, split: str) -> list[Record]:
        placed = zip(self.corpus.records, self.split.of_record, strict=True)
        return [record for record, name in placed if name == split]


@dataclass(frozen=True)
class RunData:
    """Where a run's shards are, and how to write them if they are missing."""

    fingerprint: str
    taxa: dict[str, Taxon]
    location: Location
    plan: DataPlan | None
    """None if the sources are not at hand, and the stored shards stand in for them."""
    earlier: Location | None = None
    """Other shards of this run, from which crops can be copied."""
    first_fold: "RunData | None" = None
    """The same corpus under another split, whose tars serve this one too."""
    samples_fingerprint: str = ""
    caveats: list[str] = field(default_factory=list)
    species: list[str] | None = None

    @property
    def is_written(self) -> bool:
        """Whether the shards are there. Erased samples are written again if their marks have been taken back."""
        return (Shards.holds_all_of if self.plan else Shards.holds)(self.location, self.fingerprint)

    def shards(self, recipe: Recipe) -> Shards:
        """Open the shards, writing them first if need be."""
        if self.plan and not self.is_written:
            corpus, split, is_shared = self.plan.corpus, self.plan.split, recipe.data.store is not None
            if self.first_fold:
                borrow_shards(corpus, split, self.location, self.first_fold.shards(recipe), is_shared)
            else:
                workers, scheduler = preparation_workers(recipe), recipe.machine.scheduler
                write_shards(corpus, split, self.location, workers, scheduler, is_shared, earlier=self.earlier)
        return Shards(self.location, recipe.machine.shard_cache())


def find_data(
    recipe: Recipe, run: RunFolder, first_fold: RunData | None = None, intake: Intake | None = None
) -> RunData:
    """Find the data that a run needs. A later fold takes the corpus of the first.

    The sources are checked for changes wherever they are present. Elsewhere, the run's shards stand in for them.
    """
    if first_fold and first_fold.plan:
        plan = _split(first_fold.plan.corpus, recipe, run, first_fold.caveats)
        return replace(_located(plan, recipe, run), first_fold=first_fold)
    stored = _stored_data(recipe, run)
    if stored and _lacks_a_source(recipe, run) and not _may_have_more_to_learn(stored, run):
        return _trusted(stored)
    try:
        plan = plan_data(recipe, run, has_shards=stored is not None, intake=intake)
    except SourceAbsentError as error:
        if stored:
            log.info("%s", error)
            return _trusted(stored)
        raise
    data = _located(plan, recipe, run)
    if not (stored and plan.corpus.lacks_a_source):
        return data
    is_unchanged = run.record().has_the_samples_of(data.fingerprint, data.samples_fingerprint)
    return _trusted(stored) if is_unchanged else data


def check_trainable(recipe: Recipe, data: RunData) -> None:
    """Raise the UserError that training would raise for these data, before any shard is written."""
    if data.plan is None or data.species is not None:
        return
    rows = [
        {**about, "split": split, "burst": record.burst}
        for split in SPLITS
        for record in data.plan.records_in(split)
        for about in describe_samples(record, as_background=False)
    ]
    planned = Index(pd.DataFrame(rows))
    training_samples(planned, recipe.train)
    selection_samples(planned, recipe.train.labels)


def describe_shards(shards: Shards) -> None:
    """Say what has been prepared, and warn of what is amiss."""
    manifest = shards.manifest
    sizes = ", ".join(f"{len(shards.samples(split))} {split}" for split in SPLITS if len(shards.samples(split)))
    log.info("Prepared %s crops in %s.", sizes, shards.folder)
    for note in repeated_crops(shards.index):
        log.warning("%s", note)
    warn_of_uncovered(manifest["uncovered"])
    skipped = {reason: count for reason, count in manifest["skipped_by_reason"].items() if reason != SkipReason.WAITING}
    if skipped:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in skipped.items())
        share = f"{sum(skipped.values())} of {manifest['listed']}"
        listing = f"{shards.folder}/{SKIPPED}"
        log.warning(
            "%s images were skipped (%s), so no model learns from them; %s lists them.", share, reasons, listing
        )


@contextmanager
def shards_beside(recipe: Recipe, run: RunFolder) -> Iterator[tuple[Shards, dict[str, Taxon]]]:
    """Yield the recipe's shards and taxa, without replacing shards of other data that the run holds."""
    recipe = recipe.of_one_split()
    with tempfile.TemporaryDirectory(dir=run.root, prefix=".", suffix=".partial") as scratch:
        data = data_beside(resolve(recipe, run.stored()), run, Path(scratch))
        yield data.shards(recipe), data.taxa


def data_beside(recipe: Recipe, run: RunFolder, spare: Path) -> RunData:
    """Find a recipe's data. If the run holds shards of other data, these are to be written under `spare`."""
    data = find_data(recipe, run)
    is_taken = not recipe.data.store and open_folder(data.location).listing()
    if is_taken and not Shards.holds(data.location, data.fingerprint):
        return replace(data, location=spare / data.fingerprint)
    return data


def plan_data(
    recipe: Recipe,
    run: RunFolder,
    scratch: RunFolder | None = None,
    has_shards: bool = False,
    intake: Intake | None = None,
) -> DataPlan:
    """Read, check and split the sources. With `scratch`, what this writes goes there, and no image is downloaded."""
    with collecting_caveats() as caveats:
        corpus = read_corpus(recipe, run, scratch, has_shards, intake)
    return _split(corpus, recipe, run, caveats)


def read_corpus(
    recipe: Recipe,
    run: RunFolder,
    scratch: RunFolder | None = None,
    has_shards: bool = False,
    intake: Intake | None = None,
) -> Corpus:
    """Read and check the sources, and tell the run's catalogue of their files."""
    home, machine = scratch or run, recipe.machine
    workspace = Workspace(
        home.cache,
        machine.downloads or run.cache / "downloads",
        preparation_workers(recipe),
        machine.connections,
        fetch=scratch is None,
        retry_failures=not run.has_begun_training,
        may_start_downloading=not has_shards,
        open_detector=partial(open_detector, machine=machine),
        digests=_shared_digests(),
        scheduler=machine.scheduler,
    )
    people = recipe.data.labels.people
    with run.open_answers(people, is_a_copy=scratch is not None) as answers:
        plan = replace(
            corpus_plan(_with_what_the_run_kept(recipe, run), home.synthetic),
            answers=answers,
            stored=_stored_frames(recipe, run, answers),
        )
        admitted = partial(intake.admitted, recipe, answers) if intake else None
        corpus = load_corpus(plan, replace(workspace, admitted=admitted))
    stored = run.stored()
    if corpus.lacks_a_source and stored:  # it may have been the cards, or have stated taxa
        species = stored.species if corpus.species is None else corpus.species
        corpus = replace(corpus, species=species, taxa=stored.taxonomy | corpus.taxa)
    return corpus


def _with_what_the_run_kept(recipe: Recipe, run: RunFolder) -> Recipe:
    """Put the run's own taxonomy and list of species in the place of files that have gone."""
    stored, data = run.stored(), recipe.data
    if stored is None:
        return recipe
    keys: dict[str, object] = {}
    if data.taxonomy == stored.settings.data.taxonomy and _is_absent(data.taxonomy) and run.taxonomy.exists():
        keys["data.taxonomy"] = run.taxonomy
    if data.species == stored.settings.data.species and isinstance(data.species, Path) and _is_absent(data.species):
        keys["data.species"] = stored.species
    return recipe.with_keys(keys)


def _stored_frames(recipe: Recipe, run: RunFolder, answers: Answers) -> StoredFrames:
    """Return the frames of the run's shards, even if the last attempt to write them was cut short."""
    stored = run.stored()
    rows = reusable_rows(open_folder(run.shards_of(stored))) if stored else None
    if stored is None or rows is None or rows.empty:
        return StoredFrames()

    def other_than(pictures: Collection[str]) -> list[Record]:
        index = with_pictures(rows, answers)
        return stored_records(index[~index["picture"].isin(pictures)])

    unmoved = _source_paths(recipe).items() & _source_paths(stored.settings).items()
    return StoredFrames(other_than, {name for name, _ in unmoved}, recipe.data.missing)


def corpus_plan(recipe: Recipe, synthetic: Path) -> CorpusPlan:
    """Turn the recipe's `data` section into a plan. The demo's corpus is drawn into `synthetic` if it is used."""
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
        data.species or (),
        reads_videos=data.videos != "skip",
    )


def preparation_workers(recipe: Recipe) -> int:
    """Return the number of threads that prepare the data."""
    return usable_cores() if recipe.machine.workers is None else max(recipe.machine.workers, 1)


def warn_of_uncovered(uncovered: dict[str, list[str]]) -> None:
    """Warn of the classes that a split has no image of."""
    for split, classes in uncovered.items():
        if classes:
            log.warning("The %s split has no field image of %s: too few sites have any.", split, name_some(classes, 20))


def _split(corpus: Corpus, recipe: Recipe, run: RunFolder, caveats: list[str]) -> DataPlan:
    with collecting_caveats() as more:
        settings = recipe.data.split.model_dump(exclude={"earlier"})
        earlier = _earlier_split(recipe, run, corpus)
        # A site that has been placed stays where it is.
        kin = {site: other for site, other in corpus.kin.items() if earlier.get(site) in (None, earlier.get(other))}
        plan = SplitPlan(**settings, earlier=earlier, ties=kin | corpus.ties)
        split = split_records(corpus.records, plan)
    planned = DataPlan(corpus, split, list(dict.fromkeys(caveats + more)))
    is_tested = plan.test or any(record.domain == "field" for record in planned.records_in("test"))
    if corpus.species is None and not is_tested:
        raise UserError("A labelled corpus needs test sites. Raise data.split.test, or name data.split.test_sites.")
    return planned


def _source_paths(recipe: Recipe) -> dict[str, Path]:
    return {name: source.path for name, source in recipe.data.named_sources().items()}


def _located(plan: DataPlan, recipe: Recipe, run: RunFolder) -> RunData:
    identity, store = data_fingerprint(plan.corpus, plan.split), recipe.data.store
    location = (open_folder(store) / identity).location if store else run.location_of(run.data)
    stored = run.stored()
    samples = samples_fingerprint(plan.corpus.records, plan.split.of_record)
    earlier = run.shards_of(stored) if stored else None
    return RunData(
        identity, plan.corpus.taxa, location, plan, earlier, None, samples, plan.caveats, plan.corpus.species
    )


def _shared_digests() -> Path | None:
    """Return the file in which all of this user's runs keep the images' digests, if it can be written."""
    with suppress(OSError):
        local_cache().mkdir(parents=True, exist_ok=True)
    return local_cache() / "digests.sqlite" if os.access(local_cache(), os.W_OK) else None


def _stored_data(recipe: Recipe, run: RunFolder) -> RunData | None:
    stored = run.stored()
    is_same_data = stored and stored.settings.data_keys() == recipe.data_keys()
    if not (stored and is_same_data and stored.settings.data.store == recipe.data.store):
        return None
    data = RunData(stored.data_fingerprint, stored.taxonomy, run.shards_of(stored), None, caveats=stored.caveats)
    data = replace(data, samples_fingerprint=stored.samples_fingerprint, species=stored.species)
    return data if Shards.holds(data.location, data.fingerprint) else None


def _lacks_a_source(recipe: Recipe, run: RunFolder) -> bool:
    data = recipe.data
    paths = [data.taxonomy, data.split.earlier, data.species if isinstance(data.species, Path) else None]
    paths += [run.synthetic] * recipe.is_synthetic
    for source in (*data.field, *data.clean):
        paths += [source.path, source.detections, source.images if isinstance(source.images, Path) else None]
    return any(map(_is_absent, paths))


def _is_absent(path: Path | None) -> bool:
    return path is not None and path.is_absolute() and not (is_file(path) or is_folder(path))


def _may_have_more_to_learn(stored: RunData, run: RunFolder) -> bool:
    """Return whether there are answers, or whether people have been erased from the shards."""
    return run.corrections.exists() or not Shards.holds_all_of(stored.location, stored.fingerprint)


def _trusted(stored: RunData) -> RunData:
    log.info("Not all of the sources are on this machine, so the shards in %s are used as they are.", stored.location)
    return stored


def _source(section: SourceSection, synthetic: Path) -> Source:
    drawn = SYNTHETIC_SOURCES.get(str(section.path))
    keys = section.model_dump(exclude={"path", "images", "credit"})
    request = {key: keys.pop(key) for key in ("per_class", "licences", "api")}
    keys["online"] = PhotoRequest(**request) if section.is_online else None
    keys["base_url" if isinstance(section.images, str) else "images"] = section.images
    return Source(synthetic / drawn if drawn else section.path, **keys)


def _earlier_split(recipe: Recipe, run: RunFolder, corpus: Corpus) -> dict[str, str]:
    """Return the sites that are already placed, so that new data never moves a test site."""
    earlier = {}
    if (stored := run.stored()) and stored.settings.data.split == recipe.data.split and not recipe.data.split.folds:
        earlier = read_split(run.split) if run.split.exists() else {}
    path = recipe.data.split.earlier
    if path and not (earlier and _is_absent(path)):
        given, sites = read_split(path), {record.site for record in corpus.records}
        # A spreadsheet may have turned site 007 into 7, which would silently set it free.
        absent = sorted(given.keys() - sites)
        if len(absent) == len(given):
            raise UserError(f"No site in {path} has images here (it has: {name_some(absent)}). Check the sites' names.")
        if absent:
            caveat(f"{path} lists sites that have no images here: {name_some(absent)}.")
        earlier |= given
    return earlier
