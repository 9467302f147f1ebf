"""A run's folder: where each thing is, which stages are up to date, and how a finished model is kept safe."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.corrections import CORRECTIONS
from data_prep.catalogue.database import Catalogue
from data_prep.catalogue.sites import add_sites
from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.corpus.splits import read_split
from data_prep.io.buckets import is_bucket
from data_prep.io.folders import Location
from data_prep.io.storage import (
    copy_whole,
    file_digest,
    read_versioned_json,
    remove,
    remove_partials,
    write_json,
    write_text,
)
from data_prep.io.text import read_json
from trainer.config import recipe_files
from trainer.config.settings import Settings
from trainer.runs import migration
from trainer.runs.record import RunRecord
from trainer.runs.remote_sync import RemoteSync
from trainer.runs.weights import DESCRIPTION
from trainer.schema import results
from trainer.schema.results import Results
from trainer.schema.training import Speed, TrainingOutcome

FORMAT_VERSION = 1
STUDENT, PREVIOUS, STAGES = "student", "previous", "stages.json"


class BusyError(UserError):
    """Another process is working in a run's folder."""


class RunFolder:
    """The paths of a run's files, and the operations on them."""

    def __init__(self, location: Location, parent: "RunFolder | None" = None) -> None:
        """For a run in a bucket, `root` is this machine's copy of it."""
        self._sync: RemoteSync | None = parent._sync if parent else None
        self._owns_sync = isinstance(location, str)
        if isinstance(location, str):
            self._sync = RemoteSync(location)
            location = self._sync.root
        self.root = root = location
        self.inputs = self._sync.root / "inputs" if self._sync else None
        self.recipe = root / recipe_files.RECIPE_FILE
        self.data = root / "data"
        self.split = root / "split.csv"
        """A copy of the shards' own, so that deleting them to free the disk moves no site."""
        self.camera = root / "camera.json"
        self.synthetic = root / "synthetic"
        self.taxonomy = root / "classes.csv"
        self.cache = root / "cache"
        self.activations = self.cache / "activations"
        """Features, heads and cached views. They are removed when a command has done all its work."""
        self.checkpoints = (root / "last.ckpt", root / "before-last.ckpt")
        self.refit_checkpoints = (root / "refit.ckpt", root / "before-refit.ckpt")
        self.final_checkpoints = (root / "final.ckpt", root / "before-final.ckpt")
        self._all_checkpoints = (*self.checkpoints, *self.refit_checkpoints, *self.final_checkpoints)
        self.baseline = root / "baseline"
        self.model = root / "model"
        self.final = root / "final"
        self.training = root / "training.json"
        self.held_out = root / "held_out.parquet"
        """In a run without test sites, the cross-validated probabilities of a random sample of its cards."""
        self.predictions = root / "predictions"
        self.own_tables = (self.table("baseline"), self.table("tuned"))
        self.answers = root / "answers"
        self.decisions = root / "decisions.csv"
        self.home: Path = parent.home if parent else root
        """The folder of the catalogue, which a run shares with its folds and its student."""
        self.corrections = self.home / CORRECTIONS
        # Of a run's caches, only the activations reach its bucket, where the next machine needs them.
        self.kept_features = self.activations if self._sync else self.cache / "features"
        """Those that review and the next run need again."""
        self.speed = root / "speed.json"
        self.results = root / "results.json"
        self.report = root / "report.html"
        self._stages = root / STAGES
        self._descriptions = [self.recipe, self.split, self.taxonomy]
        self._products = [self.model, self.final, self.baseline, self.held_out, self.training, self.speed]
        self._products += [self.predictions, self.decisions, self.results, self.report]
        self._products += [self.camera, *self._all_checkpoints]

    def child(self, name: str) -> "RunFolder":
        return RunFolder(self.root / name, self)

    def location_of(self, path: Path) -> Location:
        """Return where users find a file, which is in the bucket if the run is."""
        if not self._sync:
            return path
        return "/".join([self._sync.bucket.location, *path.relative_to(self._sync.root).parts])

    @property
    def location(self) -> Location:
        return self.location_of(self.root)

    @property
    def as_typed(self) -> str:
        """The location, from the working folder if it is below that."""
        is_below = isinstance(self.location, Path) and self.location.is_relative_to(Path.cwd())
        return os.path.relpath(self.location) if is_below else str(self.location)

    def shards_of(self, record: RunRecord) -> Location:
        if is_bucket(record.shards):
            return record.shards
        home = self.root.parents[1] if self.was_set_aside else self.root
        place = Path(record.shards)
        return place if place.is_absolute() else self.location_of(Path(os.path.normpath(home / place)))

    def push(self) -> None:
        """Bring the bucket, if there is one, up to date."""
        if self._sync:
            self._sync.push()

    def push_soon(self, path: Path, keep_older_as: Path | None = None) -> None:
        if self._sync:
            self._sync.push_soon(path, keep_older_as)

    def feature_cache(self, wanted: Path | None) -> Path:
        """Return the folder for features. A run in a bucket keeps them in itself, so that they outlive the machine."""
        return wanted if wanted and (not self._sync or wanted.is_relative_to(self._sync.root)) else self.activations

    @property
    def has_few_labels(self) -> bool:
        """Whether the recipe lists species, or has cards, so that most frames may lack a label."""
        return self.record().species is not None

    @contextmanager
    def open_answers(self, people: Sequence[str], is_a_copy: bool = False) -> Iterator[Answers]:
        """Open the run's catalogue, and yield its answers. `people` are the recipe's own words for a person."""
        with Catalogue(self.home, is_a_copy) as catalogue:
            for split in filter(Path.exists, (self.split, self.root / "folds/1/split.csv")):
                add_sites(catalogue, read_split(split))
            yield Answers(catalogue, people)

    def table(self, model: str) -> Path:
        return self.predictions / f"{model}.csv"

    def read_training(self) -> TrainingOutcome:
        return migration.training(read_versioned_json(self.training, FORMAT_VERSION))

    def read_speed(self) -> Speed | None:
        return read_versioned_json(self.speed, FORMAT_VERSION) if self.speed.exists() else None

    def read_any_results(self) -> Results:
        """Return the content of results.json, in which `tuned` is None if no accuracy is known yet."""
        return migration.results(read_versioned_json(self.results, results.FORMAT_VERSION))

    def read_results(self) -> Results:
        """Return the run's scores, or raise a UserError if no accuracy is known yet."""
        content = self.read_any_results()
        if content["tuned"] is None:
            raise UserError(
                f"No accuracy is known for {self.location} yet. "
                "Give answers in `fieldtune review`, in its Score queue if it has one, and then use `fieldtune run`."
            )
        return content

    @contextmanager
    def claimed(self, waits: bool = False) -> Iterator[None]:
        """Become the folder's only writer. The system drops the lock if the process dies."""
        if not self._sync:
            self._refuse_if_not_ours()
        self.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / ".lock")
        try:
            lock.acquire(timeout=-1 if waits else 0)
        except Timeout as error:
            raise BusyError(
                f"Another process is working in {self.location}. Wait for it to end, or stop it."
            ) from error
        try:
            with self._sync.attached() if self._sync and self._owns_sync else nullcontext():
                if not self._stages.exists():
                    write_json(self._stages, {"format_version": FORMAT_VERSION})
                    self.push()
                for folder in (self.root, self.predictions, self.cache):
                    remove_partials(folder)
                yield
        finally:
            lock.release()

    @property
    def is_claimed(self) -> bool:
        """Whether a command is working in the folder."""
        lock = self.root / ".lock"
        try:
            with FileLock(lock, timeout=0) if lock.exists() else nullcontext():
                return False
        except Timeout:
            return True

    @property
    def ships_final(self) -> bool:
        """Whether `model/` is the one that has learned from every site, as it is by default with folds."""
        about = self.model / DESCRIPTION
        return about.exists() and migration.description(read_json(about))["learned_from"] == "train+val+test"

    @property
    def has_begun_training(self) -> bool:
        return any(path.exists() for path in (self.baseline, self.model, *self.checkpoints))

    @property
    def has_finished_training(self) -> bool:
        return all(path.exists() for path in (self.baseline, self.model, self.training))

    def refuse_to_abandon_training(self, change: str | None) -> None:
        unfinished = [path for path in self._all_checkpoints if path.exists() and not self.model.exists()]
        if change and unfinished:
            raise UserError(
                f"{change}; but {self.location} holds unfinished training. Undo the change to resume it, "
                f"use another --out, or delete {' and '.join(path.name for path in unfinished)} to start again."
            )

    def begin_training(self) -> None:
        """Remove training.json, which is written last, and the record of the stages that followed it."""
        self.training.unlink(missing_ok=True)
        write_json(self._stages, {"format_version": FORMAT_VERSION})

    def is_done(self, stage: str, fingerprint: str, *outputs: Path) -> bool:
        """Return whether a stage last finished with these inputs, and its outputs are still as it wrote them."""
        if self.done_with(stage) != fingerprint or not all(output.exists() for output in outputs):
            return False
        digests = self._done().get(f"{stage} outputs", {})
        altered = [path for path in outputs if digests.get(path.name) not in (None, file_digest(path))]
        for path in altered:
            log.warning("%s is damaged or was edited, so it is made again. It is kept as %s.altered.", path, path.name)
            path.replace(path.with_name(f"{path.name}.altered"))
        return not altered

    def done_with(self, stage: str) -> str | None:
        """Return the fingerprint of the inputs that a stage last finished with."""
        return self._done().get(stage)

    def mark_done(self, stage: str, fingerprint: str, *outputs: Path) -> None:
        digests = {f"{stage} outputs": {path.name: file_digest(path) for path in outputs}} if outputs else {}
        write_json(self._stages, self._done() | {stage: fingerprint} | digests)

    def amend(self, stage: str, output: Path, text: str) -> None:
        """Change an output in a way that does not make its stage due again."""
        digests, before = self._done().get(f"{stage} outputs", {}), file_digest(output)
        write_text(output, text)
        if digests.get(output.name) == before:
            write_json(self._stages, self._done() | {f"{stage} outputs": digests | {output.name: file_digest(output)}})

    def stored(self) -> RunRecord | None:
        """Return what the run was made from, or None if the folder holds no run."""
        return self.record() if self.recipe.exists() and (self._is_ours or self.was_set_aside) else None

    def record(self) -> RunRecord:
        return RunRecord.read(self.recipe)

    def begun_settings(self) -> Settings | None:
        stored = self.stored()
        return stored.settings if stored and stored.backbone_digest else None

    def changes_in(self, asked: RunRecord) -> list[str]:
        """Return how the training that is asked for differs from the one that the folder holds."""
        stored = self.stored()
        uses_names = not self.training.exists() or self.read_training()["baseline_kind"] == "zero-shot"
        return stored.changes_in(asked, uses_names) if stored else []

    def set_aside(self, why: str) -> "RunFolder":
        """Move a finished model, and all that describes it, to the next free `previous/<number>/`. Return that."""
        target = self.root / PREVIOUS / str(max((int(earlier.root.name) for earlier in self.earlier()), default=0) + 1)
        target.mkdir(parents=True)
        for copied in filter(Path.exists, self._descriptions):
            copy_whole(copied, target / copied.name)
        # The model goes last: until it has, a restart still sees a finished run to set aside.
        for path in filter(Path.exists, reversed(self._products)):
            path.replace(target / path.name)
        self.push()
        log.info("%s. The earlier model and its results are kept in %s.", why, self.location_of(target))
        return RunFolder(target, self)

    def folds(self) -> list["RunFolder"]:
        return [self.child(f"folds/{folder.name}") for folder in sorted(self.root.glob("folds/[0-9]*"))]

    def earlier(self) -> list["RunFolder"]:
        """Return the folders of the models that were set aside, newest first."""
        numbers = [int(folder.name) for folder in (self.root / PREVIOUS).glob("*") if folder.name.isdecimal()]
        return [self.child(f"{PREVIOUS}/{number}") for number in sorted(numbers, reverse=True)]

    def fetch(self) -> None:
        """Download a folder that was set aside in a bucket, which a machine otherwise does without."""
        if self._sync and self.was_set_aside:
            self._sync.fetch_folder(self.root)

    def bring_back(self, earlier: "RunFolder") -> None:
        """Undo `set_aside`, in place of whatever unfinished work the folder holds."""
        for path in self._products:
            remove(path)
        # Copied, with training.json last, so that a stop on the way leaves the earlier folder whole.
        for path in sorted(self._descriptions + self._products, key=lambda path: path == self.training):
            if (kept := earlier.root / path.name).exists():
                copy_whole(kept, path)
        remove(earlier.root)
        self.push()
        log.info("The model that was kept in %s is this run's again.", earlier.location)

    @property
    def was_set_aside(self) -> bool:
        return self.root.parent.name == PREVIOUS and self.root.name.isdecimal() and not self._is_ours

    @property
    def _is_ours(self) -> bool:
        return self._stages.exists()

    def _done(self) -> dict[str, Any]:
        return read_versioned_json(self._stages, FORMAT_VERSION) if self._is_ours else {}

    def _refuse_if_not_ours(self) -> None:
        if self.root.is_file():
            raise UserError(f"{self.root} is a file. Give --out a folder.")
        if self._is_ours:
            return
        for path in (*self._descriptions, self.data, self.synthetic, self.activations, *self._products):
            if path.exists():
                raise UserError(
                    f"{self.root} is not a fieldtune run (it has no stages.json), and a run would replace its "
                    f"{path.name}. Give --out a new or empty folder."
                )
