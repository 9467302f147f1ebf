"""Turn one record into the samples that shards store: a crop for each box, or the whole frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from data_prep.imaging import legibility
from data_prep.imaging.crops import crop_digest, frame_numbers, open_frames
from data_prep.imaging.images import cut_crop, open_frame
from data_prep.imaging.video import is_video, stills
from data_prep.io.storage import fingerprint
from data_prep.schema.labels import SEPARATOR
from data_prep.schema.records import Box, Record, ranked

TEXT_FIELDS = ("site", "sequence", "observation", "time", "licence", "credit")
"""The fields of a record that a sample holds under the same name, as empty text where they are None."""


@dataclass(frozen=True)
class Sample:
    """One crop, with its row of the index."""

    jpeg: bytes
    metadata: dict[str, Any]


def make_samples(record: Record, as_background: bool = False) -> Iterator[Sample]:
    """Yield a sample for each box, or one for the whole frame.

    Box 0 answers for the image. A background is a further copy of the whole frame, with its box marked.
    """
    stated, boxes = describe_samples(record, as_background), list[Box | None](ranked(record.boxes)) or [None]
    contents = stills(record.path, frame_numbers(boxes))
    frames = open_frames(contents, boxes)
    for about in stated:
        (number,), rect = frame_numbers([boxes[about["box_number"]]]), about["box_in_frame"]
        width, height = (frame := frames[number]).original_size
        of_frame = {
            "night": legibility.is_infrared(frame.image),
            "jpeg_quality": frame.image.info.get("jpeg_quality"),
            "frame_width": width,
            "frame_height": height,
        }
        crop = cut_crop(open_frame(contents[number], [None]), None) if about["background"] else cut_crop(frame, rect)
        inner = rect if about["background"] else crop.rect
        of_crop = {
            "box_in_crop": inner,
            "box_width_px": rect[2] * width if rect else None,
            "box_height_px": rect[3] * height if rect else None,
            "digest": crop_digest(crop.jpeg, inner),
        }
        yield Sample(crop.jpeg, about | of_frame | of_crop | legibility.measure(frame, rect))


def describe_samples(record: Record, as_background: bool) -> list[dict[str, Any]]:
    """Return the metadata of each of a record's samples, as far as it is known without the pixels."""
    boxes: list[Box | None] = [*ranked(record.boxes)] or [None]
    # WebDataset ends a key at its first dot, so file names cannot serve as keys.
    stem = fingerprint(record.source, record.file)
    shared = {
        "source": record.source,
        "domain": record.domain,
        "file": record.file,
        **{name: getattr(record, name) or "" for name in TEXT_FIELDS},
        "image_label": SEPARATOR.join(record.labels),
        "label_level": record.label_level,
        "detector_answer": record.detector_answer or "",
        "detector_confidence": record.detector_confidence,
    }
    if record.listed_labels is not None:
        shared |= {"listed_label": SEPARATOR.join(record.listed_labels), "chosen": record.is_chosen}

    def describe(box: Box | None, number: int, is_background: bool) -> dict[str, Any]:
        return shared | {
            "key": f"{stem}-{'background' if is_background else number}",
            "background": is_background,
            "label": "" if is_background else record.label_of(box) or "",
            "box_number": number,
            "boxed": box is not None,
            "box_origin": box.origin if box else "",
            "box_confidence": box.confidence if box else None,
            "box_in_frame": box.rect if box else None,
            **({"box_frame": box.frame if box else 0} if is_video(record.file) else {}),
        }

    background = [describe(boxes[0], 0, True)] if as_background else []
    return [describe(box, number, False) for number, box in enumerate(boxes)] + background
