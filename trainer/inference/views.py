"""Cuts a file's views, and judges a clip without a box by all of its sampled frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_prep.imaging.crops import crop_digest, frame_numbers, open_frames
from data_prep.imaging.images import Pixels, Preprocessing, cut_crop, model_view, open_frame
from data_prep.imaging.video import is_video, sampled_frames, stills
from data_prep.schema.records import Box
from trainer.inference.decisions import Scores, log_softmax


class View(NamedTuple):
    """What a model is shown of one crop."""

    pixels: Pixels
    digest: str
    """The crop's, as shards have it."""


def is_whole_clip(file: str, boxes: Sequence[Box | None]) -> bool:
    """Return whether the classifier is to be shown a clip without any box."""
    return is_video(file) and list(boxes) == [None]


def views_of(
    path: Path, boxes: Sequence[Box | None], preprocessing: Preprocessing, beside: Sequence[Box | None] = ()
) -> list[View]:
    """Return a view of each box, or of the whole image. A whole clip has one for each sampled frame.

    The boxes `beside` them bear on how finely the frame is decoded, as they do when shards are written.
    """
    if is_whole_clip(path.name, boxes):
        crops = [cut_crop(open_frame(still, [None]), None) for still in stills(path, sampled_frames(path)).values()]
    else:
        frames = open_frames(stills(path, frame_numbers(boxes)), [*boxes, *beside])
        crops = [cut_crop(frames[box.frame], box.rect) if box else cut_crop(frames[0], None) for box in boxes]
    return [View(model_view(crop, preprocessing), crop_digest(crop.jpeg, crop.rect)) for crop in crops]


def telling_frames(logits: Scores, blank: int | None) -> slice:
    """Return the frames whose mean speaks for a whole clip: the least blank one, or all if none can be blank."""
    if blank is None:
        return slice(None)
    least_blank = int(np.argmin(log_softmax(logits)[:, blank]))
    return slice(least_blank, least_blank + 1)
