"""Decodes the frames that an image's or a clip's boxes are in, and names the crops."""

import hashlib
from collections.abc import Mapping, Sequence

from data_prep.imaging.images import Frame, open_frame
from data_prep.schema.records import Box


def frame_numbers(boxes: Sequence[Box | None]) -> set[int]:
    """Return the frames of a clip that some boxes are in. Without a box, that is the first."""
    return {box.frame if box else 0 for box in boxes} or {0}


def open_frames(stills: Mapping[int, bytes], boxes: Sequence[Box | None]) -> dict[int, Frame]:
    """Decode what the crops of these boxes need of each still. None stands for the whole first frame."""
    return {
        number: open_frame(content, [box.rect if box else None for box in boxes if frame_numbers([box]) == {number}])
        for number, content in stills.items()
    }


def crop_digest(jpeg: bytes, box_in_crop: Sequence[float] | None) -> str:
    """Return a hash of all that a model's view of a crop depends on."""
    return hashlib.sha256(jpeg + repr(box_in_crop and tuple(box_in_crop)).encode()).hexdigest()[:20]
