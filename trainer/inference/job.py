"""One call of `predict`: check what is asked, classify the folder, and write every output as the answers come."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.common.throughput import Throughput
from data_prep.detection.detecting import Detector, KnownBoxes, detect
from data_prep.detection.detections import Detected, Doubt, detections_by_file
from data_prep.imaging.media_files import IMAGE_SUFFIXES, VIDEO_SUFFIXES, find_images
from data_prep.imaging.video import can_read_videos, is_video
from data_prep.io.disk_cache import DiskCache, open_cache
from data_prep.schema.labels import BLANK
from data_prep.schema.paths import camera_pattern, site_of
from data_prep.schema.records import BURST_GAP_SECONDS, Record
from trainer.inference import camtrap_dp
from trainer.inference.deciding import decided
from trainer.inference.decisions import REVIEW, ROLLED_UP
from trainer.inference.megadetector_json import megadetector_writer
from trainer.inference.observation import Observation
from trainer.inference.outputs import PROGRESS_SUFFIX, Outputs
from trainer.inference.predictor import Predictor
from trainer.inference.repeats import Repeat, find_repeats
from trainer.inference.rows import Write, csv_writer
from trainer.inference.species import absent_classes, read_species
from trainer.inference.stream import classified, version_of

ReadDetections = Callable[[Path, float | None], Mapping[str, Detected]]
Progress = Callable[[str, Sequence[str]], Iterable[str]]


class Answers(NamedTuple):
    """What people have said in review."""

    labels: Sequence[str]
    """Every label that they have used."""
    of_file: Callable[[str], Sequence[str]]
    """Their labels for an image, by its path under the job's folder. It is empty if they have given none."""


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
    known_boxes: KnownBoxes | None = None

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

    @cached_property
    def _folder(self) -> str:
        return self.images.resolve().name

    def site_of(self, file: str) -> str:
        return site_of(file, self._folder, self.site_pattern)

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
    answers: Answers | None = None,
) -> str:
    """Classify the folder, write every output, and return a summary. `also` is a further writer."""
    files, from_file = _find_frames(job.images), {}
    if job.detections:
        listed = read_detections(job.detections, job.detection_threshold)
        from_file = detections_by_file([Record(file, job.images) for file in files], listed, job.detections)
        del listed
    model, throughput = _for_the_region(load(), job), Throughput()
    counts, reasons = Counter[str](), Counter[str]()
    _warn_of_what_is_lacking(model, has_boxes=bool(job.detections or detector))
    _check_sites(job, files)
    with open_cache(job.progress_file) as cache:
        outputs = Outputs(job.targets, job.images, files, cache)
        outputs.make_way()
        unlisted = Detected(doubt=Doubt.NOT_LISTED if job.detections else None)

        def found(description: str | None) -> Iterator[tuple[str, Detected]]:
            results = (
                _detect(job, detector, files, cache) if detector else (from_file.get(file, unlisted) for file in files)
            )
            return zip(progress(description, files) if description else files, results, strict=True)

        # A pass of its own, so that each model has the machine to itself.
        repeats = find_repeats(found("Detecting" if detector else None), job.images, job.site_of)
        dismissed = _dismissed(repeats, answers)
        frames = (_observation(*own, model, repeats.get(own[0], ()), dismissed) for own in found("Classifying"))
        with ExitStack() as stack:
            writers = [
                *_open_writers(job, model, files, answers.labels if answers else (), stack),
                *filter(None, [also]),
            ]
            stream = stack.enter_context(closing(classified(frames, job.images, model, cache, throughput)))
            for observation in decided(stream, model, job.burst_seconds):
                observation.site = job.site_of(observation.file)
                if answers and (labels := answers.of_file(observation.file)):
                    observation.take_answer(labels)
                    counts["reviewed"] += 1
                for write in writers:
                    write(observation)
                counts[REVIEW if observation.needs_review else observation.decisions[0].level] += 1
                reasons[observation.review_reason] += observation.needs_review
                counts.update(unread=bool(observation.error), animals=len(observation.logits))
                counts["empty"] += observation.is_accepted_as_empty
        outputs.note()
    if counts["unread"]:
        log.warning("%d of %d images could not be read; the `error` column says why.", counts["unread"], len(files))
    if counts["empty"] and (cause := _why_blanks_are_unchecked(model)):
        log.warning(
            "%d of %d images are `blank` on the detector's word alone, so any animal that it missed is among them. %s",
            counts["empty"],
            len(files),
            cause,
        )
    return _summary(job, len(files), counts, +reasons, throughput)


def _why_blanks_are_unchecked(model: Predictor) -> str:
    if look := model.rules.second_look:
        return "The run has `decide.blanks: detector`. With `calibrated`, they are checked." * look.trusts_detector
    return (
        "This model takes no second look. For one, train with `train.labels: all` and a detector, on labels that "
        "include its empty frames."
    )


def _find_frames(images: Path) -> list[str]:
    files = find_images(images, IMAGE_SUFFIXES | VIDEO_SUFFIXES)
    if not can_read_videos() and (videos := sum(map(is_video, files))):
        log.warning("%d videos go to review unread. To classify them, run `pip install av`.", videos)
    return files


def _check_sites(job: Job, files: Sequence[str]) -> None:
    if job.site_pattern and (odd := next((file for file in files if not job.site_of(file)), None)):
        raise UserError(f"The site pattern '{job.site_pattern}' does not fit '{odd}'. Correct it, or move that file.")
    if not job.site_pattern and (pattern := camera_pattern(files)):
        log.warning("Each top folder is taken for a site. If the cameras lie deeper, add --site-pattern '%s'.", pattern)


def _dismissed(repeats: Mapping[str, Sequence[Repeat]], answers: Answers | None) -> set[str]:
    """Return the recurring boxes that a person has seen, and called blank."""
    if not answers:
        return set()
    return {repeat.name for file, own in repeats.items() if tuple(answers.of_file(file)) == (BLANK,) for repeat in own}


def _observation(
    file: str, detected: Detected, model: Predictor, repeats: Sequence[Repeat], dismissed: set[str]
) -> Observation:
    """Begin a file's observation. A box that was dismissed is left out beside another, and alone is asked about."""
    false = [repeat.box for repeat in repeats if repeat.name in dismissed]
    if false and (others := tuple(box for box in detected.boxes if box not in false)):
        detected, repeats = replace(detected, boxes=others), [repeat for repeat in repeats if repeat.box in others]
    gets_second_look = detected.answer == BLANK and model.rules.second_look is not None
    name, boxes = repeats[0].name if repeats else "", tuple(repeat.box for repeat in repeats)
    return Observation(file, detected, gets_second_look, repeated_box=name, repeated=boxes)


def _detect(job: Job, detector: Detector, files: Iterable[str], cache: DiskCache) -> Iterator[Detected]:
    """Run the detector. An image that cannot be read is reported when it is classified."""
    images = ((job.images / file, version_of(job.images, file)) for file in files)
    return detect(detector, images, job.detection_threshold, cache, known=job.known_boxes)


def _for_the_region(model: Predictor, job: Job) -> Predictor:
    if not job.species:
        return model
    present = read_species(job.species) if isinstance(job.species, Path) else job.species
    absent = absent_classes(present, model.classes, model.taxonomy)
    return replace(model, rules=model.rules.without(absent))


def _warn_of_what_is_lacking(model: Predictor, has_boxes: bool) -> None:
    if model.trained_on_crops and not has_boxes:
        log.warning(
            "This model was trained on crops. Whole frames cost it much of its accuracy, so they all go to review. "
            "Give MegaDetector's JSON with --detections, or have `fieldtune predict` run it with --detector."
        )
    if not model.rules.options:
        log.warning(
            "This model has no thresholds, so every animal's `decision` is review; `prediction` is its best guess. "
            "The Score queue of `fieldtune review RUN` gathers the labels for them. With such labels, "
            "`fieldtune evaluate RUN --set decide.precision=0.95` fits them. A run with `train.labels: clean` ignores "
            "such labels, so train it again with `all`."
        )
    elif (look := model.rules.second_look) and look.threshold is None and not look.trusts_detector:
        log.warning(
            "Frames in which the detector finds nothing go to review. In this model's labels, too many of them held an "
            "animal, or too few were blank, to set a threshold. Label more such frames, blank ones above all, and "
            "train again. Or accept the detector's word with `fieldtune evaluate RUN --set decide.blanks=detector`."
        )


def _open_writers(
    job: Job, model: Predictor, files: Sequence[str], answered: Sequence[str], stack: ExitStack
) -> list[Write]:
    detector = job.detections.name if job.detections else job.detector and Path(job.detector).name
    writers = [
        csv_writer(out) if out.suffix.lower() == ".csv" else megadetector_writer(out, model, detector, answered)
        for out in job.outs
    ]
    if job.camtrap_dp:
        writers.append(camtrap_dp.camtrap_dp_writer(job.camtrap_dp, model, job.images, files, job.utc_offset))
    return [stack.enter_context(writer) for writer in writers]


def _summary(job: Job, images: int, counts: Counter[str], reasons: Counter[str], throughput: Throughput) -> str:
    rolled_up, targets = sum(counts[rank] for rank in ROLLED_UP), [*job.outs, *filter(None, [job.camtrap_dp])]
    lines = [
        f"Wrote {images} rows to {', '.join(map(str, targets))}",
        f"Decided: {images - counts[REVIEW]} ({rolled_up} rolled up to a genus, family or order). "
        f"To review: {counts[REVIEW]}.",
        *(f"  {count}: {reason}" for reason, count in reasons.most_common()),
    ]
    if counts["reviewed"]:
        lines.append(f"{counts['reviewed']} of the decisions are answers from review.")
    if reused := counts["animals"] - throughput.images:
        lines.append(f"{reused} of {counts['animals']} classifications were taken from {job.progress_file}.")
    if throughput.images:
        lines.append(f"Speed: {throughput}.")
    if throughput.is_held_back:
        lines.append("Reading is the limit. Copy the images to a faster disk, or use a machine with more cores.")
    return "\n".join(lines)
