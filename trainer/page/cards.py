"""Describes a burst for the page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from data_prep.catalogue.answer import CHECK
from data_prep.imaging.video import is_video
from data_prep.schema.labels import SEPARATOR
from data_prep.schema.records import Box, Rect
from trainer.review.browsing import BROWSE
from trainer.review.bursts import Frame
from trainer.review.session import Question, Session


def card_of(session: Session, queue: str, asked: Question) -> dict[str, Any]:
    """Return all that the page needs of a question. A burst is known by its picture, which no restart changes."""
    burst, label = session.bursts[asked.number], session.book.label(asked.number)
    present = [frame for frame in burst.frames if frame.name] or burst.frames
    if queue == BROWSE:  # it shows what a burst was called, so the clearest crop serves best
        present = [frame._replace(doubted=()) for frame in present]
    clearest = next(frame for frame in present if frame.picture == burst.frame.picture)
    shown = next((frame for frame in present if frame.doubted_boxes), clearest)
    best, accepts, why = _best_box(shown), asked.suggestion, asked.why
    if queue == CHECK:  # most doubted labels are right, so the quickest key keeps them
        accepts, why = label or burst.frame.listed, f"the model thinks {asked.suggestion or 'otherwise'}"
    return {
        "id": burst.frame.picture,
        "site": burst.frame.site,
        "suggestion": accepts.split(SEPARATOR) if accepts else [],
        "why": why,
        "files": [_file(frame) for frame in present],
        "shown": present.index(shown),
        "crop": best and best.rect,
        "stage": _around([box for frame in present for box in frame.outlines]),
        **answer_of(session, asked.number),
    }


def answer_of(session: Session, number: int) -> dict[str, Any]:
    """Return the label that a burst has now, with any counts, sexes and ages."""
    label, answer = session.book.label(number), session.book.of_burst.get(number)
    details = answer.details if answer and label else {}
    return {"label": label, "details": {name: own._asdict() for name, own in details.items()}}


def _best_box(frame: Frame) -> Box | None:
    return next(iter(frame.doubted_boxes or frame.outlines), None)


def _file(frame: Frame) -> dict[str, Any]:
    best = _best_box(frame)
    number = best.frame if best else 0
    return {
        "picture": frame.picture,
        "name": frame.file,
        "time": frame.time,
        "isClip": is_video(frame.file),
        "frame": number,
        "boxes": [
            {"rect": box.rect, "isDoubted": box in frame.doubted_boxes} for box in frame.outlines if box.frame == number
        ],
    }


def _around(boxes: Sequence[Box]) -> Rect | None:
    """Return the part of the scene in which a burst plays."""
    if not boxes:
        return None
    rects = np.array([box.rect for box in boxes])
    (left, top), (right, bottom) = rects[:, :2].min(axis=0), (rects[:, :2] + rects[:, 2:]).max(axis=0)
    return round(left, 4), round(top, 4), round(right - left, 4), round(bottom - top, 4)
