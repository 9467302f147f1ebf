"""One call of `predict`: check what is asked, classify the folder, and write every output as the answers come."""

import gc
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryFile

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.common.quoting import quoted
from data_prep.common.throughput import Throughput
from data_prep.detection.detecting import Detecting, Progress, Shot
from data_prep.detection.detections import Detected, Doubt, detections_by_file
from data_prep.detection.windows import Detector
from data_prep.imaging.identity import Identity
from data_prep.imaging.media_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_images
from data_prep.imaging.video import can_read_videos, is_video
from data_prep.io.disk_cache import DiskCache, open_cache
from data_prep.schema.bursts import BURST_GAP_SECONDS
from data_prep.schema.labels import BLANK
from data_prep.schema.names import is_card_folder
from data_prep.schema.paths import camera_pattern, site_of
from data_prep.schema.records import Record
from trainer.inference import advice, camtrap_dp
from trainer.inference.deciding import decide, views_due
from trainer.inference.megadetector_json import megadetector_writer
from trainer.inference.observation import Observation
from trainer.inference.outputs import PROGRESS_SUFFIX, Outputs
from trainer.inference.predictor import Predictor
from trainer.inference.project import Project
from trainer.inference.repeats import mark_repeats
from trainer.inference.rows import Write, csv_writer
from trainer.inference.season import bursts_of, identify_files, make_season, put_away, taken_out
from trainer.inference.species import absent_classes, read_species
from trainer.inference.stream import Classifying, versions_of

ReadDetections = Callable[[Path, float | None], Mapping[str, Detected]]
CLASSIFYING = "Classifying"
_Part = list[Observation]


@dataclass(frozen=True)
class Job:
    """What one call of `predict` asks for. It is checked as it is made, before hours of work."""

    images: Path
    outs: Sequence[Path] = ()
    detections: Path | None = None
    detector: str | None = None
    detection_threshold: float | None = None
    species: Path | Sequence[str] | None = None
    burst_seconds: float = BURST_GAP_SECONDS
    camtrap_dp: Path | None = None
    utc_offset: float | None = None
    site_pattern: str | None = None
    scheduler: str | None = None
    """The address of a Dask cluster for the detector."""

    def __post_init__(self) -> None:
        for out in self.outs:
            if out.suffix.lower() not in (".csv", ".json") or out.is_dir():
                raise UserError(f"{out} is not a .csv or .json file. Give a name like answers.csv or answers.json.")
            if out.resolve() in [
                given.resolve() for given in (self.detections, self.species) if isinstance(given, Path)
            ]:
                raise UserError(f"{out} is one of the inputs, and would be written over. Give --out another name.")
        if (threshold := self.detection_threshold) is not None and not 0 <= threshold <= 1:
            raise UserError(f"The detection threshold is {threshold}. Give a confidence from 0 to 1, such as 0.2.")
        if not self.burst_seconds >= 0:
            raise UserError(f"A burst cannot have {self.burst_seconds} seconds between frames. Give 0 or more.")
        if not -14 <= (self.utc_offset or 0) <= 14:
            raise UserError(f"No clock is {self.utc_offset} hours from UTC. Give a number such as -8 or 5.5.")
        if self.site_pattern is not None and self.site_pattern.count("{site}") != 1:
            raise UserError(
                f"The site pattern '{self.site_pattern}' needs {{site}} exactly once, as in '*/{{site}}/*'."
            )
        if self.detections and self.detector:
            raise UserError("Boxes come from --detections or from --detector, not both. Remove one.")
        if self.camtrap_dp:
            camtrap_dp.check_folder(self.camtrap_dp)
        if len({target.resolve() for target in self.targets}) < len(self.targets):
            raise UserError("Two outputs would be one file. Give each a name of its own.")

    @property
    def targets(self) -> list[Path]:
        tables = [self.camtrap_dp / name for name in (camtrap_dp.MEDIA, camtrap_dp.OBSERVATIONS) if self.camtrap_dp]
        return [*self.outs, *tables]

    @property
    def progress_file(self) -> Path | None:
        """The file that lets a stopped job carry on. answers.csv and answers.json share one."""
        return self.outs[0].with_suffix(PROGRESS_SUFFIX) if self.outs else None


def run_job(
    job: Job,
    load: Callable[[], Predictor],
    read_detections: ReadDetections,
    progress: Progress,
    detector: Detector | None = None,
    also: Write | None = None,
    project: Project | None = None,
) -> str:
    """Classify the folder, write every output, and return a summary. `also` is a further writer."""
    project, throughput, tally = project or Project(), Throughput(), advice.Tally()
    files = _find_frames(job.images)
    # The detector may take hours, and a fault of the model should not wait for that.
    model = _loaded(load, job) if detector else None
    with open_cache(job.progress_file) as cache, TemporaryFile() as waiting, ExitStack() as stack:
        # A large season is laid out on disk first, so that it and the model are not in memory together.
        season = _season(job, files, read_detections, detector, cache, project, progress)
        outputs = Outputs(job.targets, (observation.picture for observation in season), cache)
        whole_frames = advice.whole_frames(season)
        was_reviewed = any(observation.ruling for observation in season)
        put_away(bursts_of(season, job.burst_seconds), waiting)
        del season
        gc.collect()
        outputs.make_way()

        model = model or _loaded(load, job)
        if not was_reviewed:
            advice.warn_of_what_is_lacking(model)
        advice.warn_of_whole_frames(whole_frames, model)
        writers = [*_open_writers(job, model, files, project, stack), *filter(None, [also]), tally.add]
        rows = stack.enter_context(closing(_decided(taken_out(waiting), job.images, model, cache, throughput, project)))
        for _, row in zip(progress(CLASSIFYING, files), rows, strict=True):
            for write in writers:
                write(row)
        stack.close()
        outputs.note()
    advice.warn_of_what_is_unchecked(tally, model)
    return advice.summary(tally, [*job.outs, *filter(None, [job.camtrap_dp])], throughput)


def laid_out(
    job: Job,
    read_detections: ReadDetections,
    progress: Progress,
    detector: Detector | None,
    project: Project,
    cache: DiskCache,
) -> list[Observation]:
    """Return the folder's pictures with their boxes, and with whether a person is in each one's burst."""
    season = _season(job, _find_frames(job.images), read_detections, detector, cache, project, progress)
    for burst in bursts_of(season, job.burst_seconds):
        decide(burst, None)
    return season


def _season(
    job: Job,
    files: Sequence[str],
    read_detections: ReadDetections,
    detector: Detector | None,
    cache: DiskCache,
    project: Project,
    progress: Progress,
) -> list[Observation]:
    """Return the files with all that can be known of them without the classifier."""
    from_file = {}
    if job.detections:
        listed = read_detections(job.detections, job.detection_threshold)
        from_file = detections_by_file([Record(file, job.images) for file in files], listed, job.detections)
    site_of_file = partial(site_of, folder=job.images.resolve().name, pattern=_site_pattern(job, files, project))
    identified = dict(identify_files(job.images, progress("Checking images", files), cache))
    pictures = [identity.picture for identity in identified.values() if isinstance(identity, Identity)]
    stated = {} if job.site_pattern else project.stated(pictures)
    season = make_season(identified, site_of_file, project.known_sites(), stated)

    # A pass of its own, so that each model has the machine to itself.
    if detector:
        # An image that cannot be decoded is reported when it is classified.
        readable = [observation for observation in season if not observation.error]
        bursts = bursts_of(readable, job.burst_seconds, as_stated=False)
        bursts = [sorted(burst, key=lambda observation: observation.time) for burst in bursts]
        shots = ((Shot(job.images / own.file, versions_of(own, job.images)) for own in burst) for burst in bursts)
        detecting = Detecting(detector, cache, progress, job.scheduler, project.detector_entries())
        results = detecting.detect(shots, job.detection_threshold)
        for observation, detected in zip(chain.from_iterable(bursts), results, strict=True):
            observation.detected = detected
    elif job.detections:
        _join(season, from_file)
    project.meet(season, job.detections)
    mark_repeats(season)
    return season


def _decided(
    parts: Iterable[_Part], folder: Path, model: Predictor, cache: DiskCache, throughput: Throughput, project: Project
) -> Generator[Observation, None, None]:
    """Yield each file with its decisions, and then its copies."""
    classifying = Classifying(folder, model, cache, throughput)
    for part in parts:
        for observation in part:
            is_in_doubt = observation.detected.answer == BLANK and observation.ruling is None
            observation.gets_second_look = is_in_doubt and bool(model.rules.second_look)
        bursts = (list(files) for _, files in groupby(part, lambda observation: observation.burst))
        with closing(classifying.stream(bursts, partial(views_due, model=model.decider))) as stream:
            for burst in stream:
                decide(burst, model.decider)
                for observation in burst:
                    yield observation
                    yield from observation.of_copies()
        project.record(folder, part)


def _find_frames(images: Path) -> list[str]:
    files = find_images(images, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    if not can_read_videos() and (videos := sum(map(is_video, files))):
        log.warning("%d videos go to review unread. To classify them, run `pip install av`.", videos)
    return files


def _site_pattern(job: Job, files: Sequence[str], project: Project) -> str | None:
    """Return the job's own pattern, or else the first of the run's that finds a camera in every path."""
    if job.site_pattern:
        odd = next((file for file in files if not site_of(file, "", job.site_pattern)), None)
        if odd:
            raise UserError(
                f"The site pattern '{job.site_pattern}' does not fit '{odd}'. Correct it, or move that file."
            )
        return job.site_pattern
    for pattern in project.site_patterns:
        sites = {site_of(file, "", pattern) for file in files}
        if all(site and not is_card_folder(site) for site in sites):
            return pattern
    if project.site_patterns:
        log.warning(
            "The run's site pattern '%s' does not fit these folders, so each top folder is taken for a site. "
            "If that is wrong, give --site-pattern.",
            project.site_patterns[0],
        )
    elif pattern_found := camera_pattern(files):
        log.warning(
            "Each top folder is taken for a site. If the cameras lie deeper, add --site-pattern %s.",
            quoted(pattern_found),
        )
    return None


def _join(season: Sequence[Observation], from_file: Mapping[str, Detected]) -> None:
    """Give each picture what a detections file says of it, under any of its names."""
    for observation in season:
        names = [*(file for file, _ in observation.copies), observation.file]
        entries = [from_file[name] for name in names if name in from_file]
        observation.detected = reduce(Detected.with_later, entries) if entries else Detected(doubt=Doubt.NOT_LISTED)


def _loaded(load: Callable[[], Predictor], job: Job) -> Predictor:
    """Return the model for the job's region."""
    model = load()
    if job.species:
        present = read_species(job.species) if isinstance(job.species, Path) else job.species
        absent = absent_classes(present, model.classes, model.taxonomy)
        model = replace(model, rules=model.rules.without(absent))
    return model


def _open_writers(job: Job, model: Predictor, files: Sequence[str], project: Project, stack: ExitStack) -> list[Write]:
    detector = job.detections.name if job.detections else job.detector and Path(job.detector).name
    writers = [
        csv_writer(out, project.run)
        if out.suffix.lower() == ".csv"
        else megadetector_writer(out, model, detector, project.answered_labels())
        for out in job.outs
    ]
    if job.camtrap_dp:
        writers.append(camtrap_dp.camtrap_dp_writer(job.camtrap_dp, model, job.images, files, job.utc_offset))
    return [stack.enter_context(writer) for writer in writers]
