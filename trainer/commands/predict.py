"""`predict`, with a run's model under torch or with a bundle."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.catalogue.corrections import CORRECTIONS
from data_prep.catalogue.database import CATALOGUE
from data_prep.catalogue.outputs import PACKAGE, record_output
from data_prep.catalogue.rulings import Asked, record_asked
from data_prep.common.errors import UserError
from data_prep.common.progress import expect, log, one_job, progress, say
from data_prep.common.quoting import quoted
from data_prep.detection.detecting import DETECTING
from data_prep.detection.windows import Detector
from data_prep.io.buckets import Bucket, fetched, is_bucket
from data_prep.io.storage import fingerprint
from data_prep.sources.boxes import read_detections
from trainer.config.recipe import MachineSection, Recipe, check_precision
from trainer.config.recipe_files import RECIPE_FILE
from trainer.inference.bundle import bundled_detector, is_bundle, load_bundle
from trainer.inference.job import CLASSIFYING, Job, ReadDetections, run_job
from trainer.inference.observation import Observation
from trainer.inference.predictor import Predictor
from trainer.inference.project import Project
from trainer.inference.rows import COLUMNS, Write, row_of
from trainer.inference.species import read_species
from trainer.models.description import EVIDENCE, model_folder
from trainer.models.detectors import NO_DETECTOR, open_detector
from trainer.project.memory import Memory, open_memory
from trainer.project.purging import purge
from trainer.project.seasons import RunProject
from trainer.runs.locating import Overrides, machine_for_answering
from trainer.runs.run_folder import STAGES, STUDENT, RunFolder
from trainer.runs.weights import DESCRIPTION, WEIGHTS, digest_of_weights
from trainer.stages.estimates import USUAL_BURST, Pace


def predict(
    model: Path | str,
    job: Job,
    precision: float | None,
    weights: str | None,
    keeps_rows: bool,
    overrides: Overrides = None,
) -> pd.DataFrame:
    """Classify a folder of images, write the outputs, and return the rows that are kept."""
    rows: list[dict[str, Any]] = []
    needs_review = False

    def note(seen: Observation) -> None:
        nonlocal needs_review
        needs_review |= seen.needs_review
        if keeps_rows:
            rows.append(row_of(seen))

    with one_job():
        say(_predict(model, job, precision, weights, note, overrides))
    run = None if is_bucket(model) else _run_of(Path(model))
    for table in [str(out) for out in job.outs if out.suffix.lower() == ".csv"][:1]:
        if run and needs_review:
            say(f"Next: {quoted('fieldtune', 'review', run.as_typed, job.images, '--answers', table)}")
        say(f"For counts and histories: fieldtune summarise {quoted(table)} --out tables")
    answers = pd.DataFrame(rows, columns=COLUMNS).sort_values("file", ignore_index=True)
    return answers.astype({"confidence": float, "decision_confidence": float})


def _predict(
    model: Path | str, job: Job, precision: float | None, weights: str | None, also: Write | None, overrides: Overrides
) -> str:
    check_precision(precision)
    if is_bundle(Path(model)):
        if precision is not None:
            raise UserError("A bundle's thresholds are fixed. Export the run again with --precision.")
        if overrides:
            raise UserError("A bundle runs on this computer's CPU alone. Remove --set, or give the run's folder.")
    elif weights not in (None, "fp32"):
        raise UserError(f"Only a bundle has {weights} weights. Make one with `fieldtune export`, or remove --weights.")

    def load(setting: Setting) -> Predictor:
        if is_bundle(Path(model)):
            return load_bundle(Path(model), weights)
        with model_at_hand(model, precision is not None) as folder:
            machine = setting.machine.model_copy(update={"precision": "fp32"} if weights else {})
            predictor = torch_predictor(folder, str(model), machine, setting.feature_cache)
            return predictor if precision is None else _refitted(predictor, folder / EVIDENCE, precision)

    with setting_of(model, job, overrides, precision) as setting:
        bar = partial(_progress, setting)
        return run_job(setting.job, partial(load, setting), setting.read, bar, setting.detector, also, setting.project)


@dataclass(frozen=True)
class Setting:
    """Where a job's boxes come from, and what the model's run remembers."""

    job: Job
    read: ReadDetections
    detector: Detector | None
    project: Project
    machine: MachineSection
    feature_cache: Path | None = None
    backbone: str | None = None


def _progress(setting: Setting, description: str, files: Sequence[str]) -> Iterable[str]:
    if description == DETECTING and files and setting.backbone:
        seconds = Pace.of(setting.machine).classifying(setting.backbone, len(files) / USUAL_BURST)
        expect({DETECTING: 0, CLASSIFYING: seconds})
    return progress(description, files)


@contextmanager
def setting_of(model: Path | str, job: Job, overrides: Overrides, precision: float | None = None) -> Iterator[Setting]:
    """Open the model's detector and its run. Afterwards, any people who were found leave the run's outputs."""
    given = job.detector or job.detections
    bundled = bundled_detector(Path(model)) if is_bundle(Path(model)) and not given else None
    with _memory_of(model) as memory:
        machine = machine_for_answering(memory.recipe if memory else None, overrides)
        job = replace(job, scheduler=machine.scheduler)
        if job.detector == NO_DETECTOR:
            job = replace(job, detector=None)
        elif memory and not given:
            job = _with_the_runs_detector(job, memory.recipe)
        detector = open_detector(job.detector, machine) if job.detector else bundled
        if not (is_bucket(model) or is_bundle(Path(model))):
            model_folder(Path(model))  # for its error, since the model is loaded only after the images are checked
        if memory is None:
            yield Setting(job, read_detections, detector, Project(), machine, machine.cache)
            return

        home = None if is_bucket(model) else memory.run.home
        project = RunProject(memory, home, given != NO_DETECTOR, _noted(memory, job, precision))
        if job.camtrap_dp:
            record_output(memory.catalogue, PACKAGE, job.camtrap_dp)
        read, cache = partial(read_detections, people=memory.people), memory.feature_cache_on(machine)
        yield Setting(job, read, detector, project, machine, cache, memory.recipe.model.backbone)
        purge(memory.answers)


def _noted(memory: Memory, job: Job, precision: float | None) -> Asked:
    """Return what the job asks of its decisions, and note it, so that a review of its table asks the same."""
    usual = memory.asked_of(None)
    species = read_species(job.species) if isinstance(job.species, Path) else job.species
    asked = Asked(precision or usual.precision, tuple(species or usual.species))
    for table in job.outs:
        record_asked(memory.catalogue, table, asked)
    return asked


@contextmanager
def _memory_of(model: Path | str) -> Iterator[Memory | None]:
    """Open the run that a model is in, if any. One in a bucket is only read."""
    with ExitStack() as stack:
        if is_bucket(model):
            run = _fetched_run(str(model), Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fieldtune-"))))
        else:
            run = _run_of(Path(model))
        yield stack.enter_context(open_memory(run, is_a_copy=is_bucket(model))) if run else None


def _fetched_run(url: str, folder: Path) -> RunFolder | None:
    bucket, run = Bucket(re.sub(r"(/student)?(/model|/final)?/*$", "", url, count=1)), RunFolder(folder)
    for name in (RECIPE_FILE, STAGES, CATALOGUE, CORRECTIONS, f"model/{DESCRIPTION}"):
        with suppress(FileNotFoundError):
            bucket.fetch(name, folder / name)
    return run if run.stored() else None


def _run_of(model: Path) -> RunFolder | None:
    """Return the run that a model is in, be it the run's own, its student or one that was set aside."""
    folder = model.absolute()
    folder = (
        folder.parent if folder.name in ("model", "final", "baseline") and (folder / DESCRIPTION).exists() else folder
    )
    folder = folder.parents[1] if RunFolder(folder).was_set_aside else folder
    runs = map(RunFolder, [folder.parent, folder] if folder.name == STUDENT else [folder])
    return next((run for run in runs if run.stored()), None)


def _with_the_runs_detector(job: Job, recipe: Recipe) -> Job:
    source = next((source for source in recipe.data.field if source.detector), None)
    if source is None:
        return job
    log.info("Boxes come from the run's detector, %s. `--detector %s` does without.", source.detector, NO_DETECTOR)
    threshold = source.detection_threshold if job.detection_threshold is None else job.detection_threshold
    return replace(job, detector=source.detector, detection_threshold=threshold)


def torch_predictor(folder: Path, given: str, wanted: MachineSection, cache: Path | None = None) -> Predictor:
    """Load a saved model as a Predictor that runs under torch. Its features are kept under any `cache`."""
    from trainer.models.halves import halves_of
    from trainer.models.saved import load_model, machine_for

    saved = load_model(folder)
    machine = machine_for(saved, wanted)
    if saved.learned_from == "train+val+test":
        log.info("This model has learned from every site, so it has no test score. The run's are of earlier models.")
    classifier, preprocessing = saved.classifier, saved.classifier.encoder.preprocessing
    halves = halves_of(classifier, machine, cache)
    rounding = [] if machine.precision == "fp32" else [machine.precision]
    place = Path(given).absolute()
    return Predictor(
        name=(place.parent if place.name == "model" else place).name,
        identity=fingerprint(digest_of_weights(folder), preprocessing.to_json(), *rounding),
        classes=classifier.head.classes,
        taxonomy=saved.taxonomy,
        preprocessing=preprocessing,
        trained_on_crops=saved.trained_on_crops,
        rules=saved.rules,
        logits=lambda views: halves.head(halves.encode(views)),
        batch_size=machine.images_at_once,
        is_on_cpu=machine.device.type == "cpu" and not machine.cluster,
        halves=halves if cache else None,
    )


def _refitted(model: Predictor, evidence: Path, precision: float) -> Predictor:
    from trainer.evaluation.evidence import Evidence
    from trainer.evaluation.thresholds import fit_rules

    if not evidence.exists():
        raise UserError(
            f"--precision needs {evidence}. For a run with field labels, "
            f"`fieldtune evaluate RUN --set decide.precision={precision}` makes it."
        )
    rules = fit_rules(Evidence.load(evidence), model.classes, model.taxonomy, precision, model.rules)
    return replace(model, rules=rules)


@contextmanager
def model_at_hand(model: Path | str, with_evidence: bool = False) -> Iterator[Path]:
    """Yield the folder of a run's model, which is fetched if the run is in a bucket."""
    if is_bundle(Path(model)):
        raise UserError(f"{model} is a bundle, which holds only ONNX files. Give the run that it was exported from.")
    if not is_bucket(model):
        yield model_folder(Path(model))
        return
    url, names = str(model).rstrip("/"), [DESCRIPTION, WEIGHTS, *[EVIDENCE] * with_evidence]
    url = url if url.endswith(("/model", "/final")) else f"{url}/model"
    kind = "evaluated" if with_evidence else "finished"
    with fetched(url, names, f"{kind} model. Give the URL of a finished run") as folder:
        yield folder
