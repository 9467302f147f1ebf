"""The name that a run goes by, in W&B and in `compare` alike."""

import re
from collections import Counter
from collections.abc import Sequence

from data_prep.io.folders import Location

_OWN_NAME = re.compile(r"[^/]+(/((folds|previous)/\d+|(trials|ablation)/[^/]+|ablation|student))*$")
"""A folder's name. A run within another has the way to it from that one, too."""


def run_names(locations: Sequence[Location]) -> list[str]:
    """Return each run's name. Names that would be the same get the folders above them, until they differ."""
    paths = [str(location).replace("\\", "/").rstrip("/") for location in locations]
    names = [own[0] if (own := _OWN_NAME.search(path)) else path for path in paths]
    for _ in range(max(path.count("/") for path in paths)):
        counts = Counter(names)
        names = [_longer(name, path) if counts[name] > 1 else name for name, path in zip(names, paths, strict=True)]
    return names


def _longer(name: str, path: str) -> str:
    return "/".join(path.split("/")[-name.count("/") - 2 :])
