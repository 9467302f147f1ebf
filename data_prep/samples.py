"""Turn one record into the samples that shards store: a crop for each box, or the whole frame."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from data_prep import legibility
from data_prep.images import cut_crop, open_image
from data_prep.labels import SEPARATOR
from data_prep.records import Box, Record, ranked
from data_prep.storage import fingerprint


@dataclass(frozen=True)
class Sample:
    jpeg: bytes
    metadata: dict[str, Any]


def make_samples(record: Record, as_background: bool = False) -> Iterator[Sample]:
    """Box 0 answers for the image. A background is a further copy of the whole frame, with its box marked."""
    frame = open_image(record.path)
    # WebDataset ends a key at its first dot, so file names cannot serve as keys.
    stem = fingerprint(record.source, record.file)
    shared = {
        "source": record.source,
        "domain": record.domain,
        "file": record.file,
        "site": record.site or "",
        "sequence": record.sequence or "",
        "observation": record.observation or "",
        "time": record.time or "",
        "licence": record.licence or "",
        "credit": record.credit or "",
        "night": legibility.is_infrared(frame),
        "image_label": SEPARATOR.join(record.labels),
        "label_level": record.label_level,
        "detector_answer": record.detector_answer or "",
        "detector_confidence": record.detector_confidence,
        "jpeg_quality": frame.info.get("jpeg_quality"),
        "frame_width": frame.width,
        "frame_height": frame.height,
    }

    def sample(box: Box | None, number: int, is_background: bool) -> Sample:
        rect = box.rect if box else None
        crop = cut_crop(frame, None if is_background else rect)
        inner = rect if is_background else crop.rect
        own = {
            "key": f"{stem}-{'background' if is_background else number}",
            "background": is_background,
            "label": "" if is_background else record.label_of(box) or "",
            "box_number": number,
            "boxed": box is not None,
            "box_origin": box.origin if box else "",
            "box_confidence": box.confidence if box else None,
            "box_in_frame": rect,
            "box_in_crop": inner,
            "box_width_px": rect[2] * frame.width if rect else None,
            "box_height_px": rect[3] * frame.height if rect else None,
            "digest": hashlib.sha256(crop.jpeg + repr(inner).encode()).hexdigest()[:20],
        }
        return Sample(crop.jpeg, shared | own | legibility.measure(frame, rect))

    boxes: list[Box | None] = [*ranked(record.boxes)] or [None]
    for number, box in enumerate(boxes):
        yield sample(box, number, is_background=False)
    if as_background:
        yield sample(boxes[0], 0, is_background=True)
