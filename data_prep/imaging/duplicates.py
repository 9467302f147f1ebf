"""Find clean photos that are the same picture: resaved, resized, slightly trimmed or mirrored."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import fft
from scipy.cluster.hierarchy import DisjointSet

from data_prep.schema.records import Record

_MOST_BITS_APART = 10
"""Of 64. Unrelated photos are about 32 apart, and a false match costs only a slightly coarser split."""


def perceptual_hashes(image: Image.Image) -> str:
    """Return the DCT hash of the image and of its mirror image, as 32 hex digits."""
    grey = np.asarray(image.convert("L").resize((32, 32), Image.Resampling.LANCZOS), dtype=np.float32)
    coarse = [fft.dctn(side, norm="ortho")[:8, :8] for side in (grey, grey[:, ::-1])]
    return np.packbits([waves > np.median(waves) for waves in coarse]).tobytes().hex()


def group_duplicates(records: Sequence[Record], looks: Sequence[str]) -> list[Record]:
    """Give one `observation` to photos that share an observation already, or that look alike."""
    groups = DisjointSet(range(len(records)))
    first_with: dict[object, int] = {}
    by_label = defaultdict(list)
    for number, (record, look) in enumerate(zip(records, looks, strict=True)):
        groups.merge(number, first_with.setdefault(look, number))
        if record.observation:
            groups.merge(number, first_with.setdefault((record.source, record.observation), number))
        by_label[record.labels].append(number)
    # Comparing within a label keeps the cost down. Equal hashes under different labels were joined above.
    for members in by_label.values():
        hashes = np.frombuffer(bytes.fromhex("".join(looks[number] for number in members)), np.uint64).reshape(-1, 2)
        for position, number in enumerate(members):
            bits_apart = np.bitwise_count(hashes[:position] ^ hashes[position, 0]).min(axis=1)
            for earlier in np.flatnonzero(bits_apart <= _MOST_BITS_APART):
                groups.merge(number, members[earlier])
    names = {groups[min(group)]: min(records[number].name for number in group) for group in groups.subsets()}
    return [record._replace(observation=names[groups[number]]) for number, record in enumerate(records)]
