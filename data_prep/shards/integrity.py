"""The digests by which damage to a shard or its index is noticed."""

import hashlib
from collections.abc import Sequence
from itertools import product

from data_prep.common.errors import UserError
from data_prep.imaging.crops import crop_digest

_LENGTH = 20


def bytes_digest(content: bytes) -> str:
    """Return a short hash of some bytes."""
    return hashlib.sha256(content).hexdigest()[:_LENGTH]


def is_intact(jpeg: bytes, box_in_crop: Sequence[float] | None, digest: str) -> bool:
    """Return whether a crop has the digest that it was stored with."""
    # An edge that a source gave as 0 or 1 was hashed so, and the index holds it as 0.0 or 1.0.
    edges = ([edge, int(edge)] if edge in (0, 1) else [edge] for edge in box_in_crop or ())
    return any(crop_digest(jpeg, box or None) == digest[:_LENGTH] for box in product(*edges))


def check_crop(jpeg: bytes, box_in_crop: Sequence[float] | None, digest: str, shard: str) -> None:
    """Raise a UserError unless a crop is intact."""
    if not is_intact(jpeg, box_in_crop, digest):
        raise UserError(
            f"The shard {shard} is damaged: a crop differs from the one that was written. Restore it from a copy, "
            "or delete its folder and run the same command where the images are."
        )
