"""What `predict` tells its user: what the model lacks, and what came of the job."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_prep.common.progress import log
from data_prep.common.throughput import Throughput
from data_prep.detection.detections import Detected
from data_prep.schema.labels import BLANK
from trainer.inference.choosing import is_unseen
from trainer.inference.observation import Observation
from trainer.inference.predictor import Predictor


@dataclass
class Tally:
    """A running count of a job's rows."""

    rows: int = 0
    reviewed: int = 0
    unread: int = 0
    views: int = 0
    reused: int = 0
    by_file_time: int = 0
    unchecked_blanks: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    def add(self, observation: Observation) -> None:
        self.rows += 1
        self.reviewed += observation.is_reviewed
        self.unread += bool(observation.error)
        self.by_file_time += observation.time_source == "file"
        if not observation.copy_of:
            views = int((~is_unseen(observation.logits)).sum())
            self.views += views
            self.reused += max(views - observation.newly_classified, 0)
        is_accepted = not (observation.is_reviewed or observation.needs_review)
        self.unchecked_blanks += is_accepted and observation.detected.answer == BLANK and not observation.ruling
        self.reasons.update([observation.review_reason] if observation.needs_review else [])


def whole_frames(observations: Sequence[Observation]) -> int:
    """Return the number of files in which no detector has looked."""
    return sum(observation.detected == Detected() and not observation.error for observation in observations)


def warn_of_whole_frames(whole: int, model: Predictor) -> None:
    """Say so if a model of crops is about to be shown this many whole frames."""
    if model.trained_on_crops and whole:
        log.warning(
            "This model was trained on crops. Whole frames cost it much of its accuracy, so %d go to review. "
            "Give MegaDetector's JSON with --detections, or have `fieldtune predict` run it with --detector.",
            whole,
        )


def warn_of_what_is_lacking(model: Predictor) -> None:
    """Say before the work begins why many frames will go to review."""
    look = model.rules.second_look
    if not model.rules.options:
        log.warning(
            "This model has no thresholds, so every animal's `decision` is review, and `prediction` is its best guess. "
            "`fieldtune review` asks about some of them, learns from your answers, and decides the rest."
        )
    elif look and look.threshold is None and not look.trusts_detector:
        log.warning(
            "Bursts in which the detector finds nothing go to review. In this model's labels, too many of them held an "
            "animal, or too few were blank, to set a threshold. `fieldtune review` learns to decide them. "
            "Or accept the detector's word with `fieldtune evaluate RUN --set decide.blanks=detector`."
        )


def warn_of_what_is_unchecked(tally: Tally, model: Predictor) -> None:
    """Say how many files could not be read or timed, and how many blanks rest on the detector alone."""
    if tally.unread:
        log.warning("%d of %d images could not be read; the `error` column says why.", tally.unread, tally.rows)
    if tally.by_file_time:
        log.warning(
            "%d clip(s) hold no time, and copying may have changed their files' times. So each is a burst of its own, "
            "and enters no event. If those times are right, empty the column `time_source` before `summarise`.",
            tally.by_file_time,
        )
    look = model.rules.second_look
    if not tally.unchecked_blanks or (look and not look.trusts_detector):
        return
    cause = (
        "The run has `decide.blanks: detector`. With `calibrated`, they are checked."
        if look
        else "`fieldtune review` looks for motion in them, and checks a sample."
    )
    log.warning(
        "%d of %d images are `blank` on the detector's word alone, so any animal that it missed is among them. %s",
        tally.unchecked_blanks,
        tally.rows,
        cause,
    )


def summary(tally: Tally, targets: Sequence[Path], throughput: Throughput) -> str:
    """Return what `predict` prints when it ends."""
    to_review, reused = tally.reasons.total(), tally.reused
    lines = [
        f"Wrote {tally.rows} rows to {', '.join(map(str, targets))}",
        f"Decided: {tally.rows - to_review}. To review: {to_review}.",
        *(f"  {count}: {reason}" for reason, count in tally.reasons.most_common()),
    ]
    if tally.reviewed:
        lines.append(f"{tally.reviewed} of the decisions are answers from review.")
    if reused:
        lines.append(f"{reused} of {tally.views} classifications were known already.")
    if throughput.images:
        lines.append(f"Speed: {throughput}.")
    if throughput.is_held_back:
        lines.append("Reading is the limit. Copy the images to a faster disk, or use a machine with more cores.")
    return "\n".join(lines)
