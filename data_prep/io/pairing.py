"""Pair the paths of our images with those in another tool's file."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from data_prep.common.progress import log


def match_paths(ours: Sequence[str], theirs: Iterable[str], folder: str = "") -> dict[str, str]:
    """Pair paths that may start from different folders, or machines: one must be the tail of the other.

    Every camera has an IMG_0001.JPG, so a pair that is not the only one possible is left unmade.
    `folder` is the name of the one that ours start in, which tells one camera's images from a whole season's.
    """
    others = set(theirs)
    inside = {f"{folder}/{file}": file for file in ours} if folder else {}
    if others.isdisjoint(ours) and any(tail in inside for other in others for tail in _tails(other)):
        return {inside[longer]: other for longer, other in match_paths(list(inside), others).items()}
    matches = {file: file for file in ours if file in others}
    unmatched = others - matches.keys()
    ending_in = defaultdict(list)
    for other in unmatched:
        for tail in _tails(other):
            ending_in[tail].append(other)
    claims = defaultdict(list)
    for file in ours:
        if file not in matches:
            candidates = ending_in.get(file) or [tail for tail in _tails(file) if tail in unmatched][:1]
            if len(candidates) == 1:
                claims[candidates[0]].append(file)
    return matches | {files[0]: other for other, files in claims.items() if len(files) == 1}


def pair_paths(ours: list[str], theirs: Iterable[str], path: Path) -> dict[str, str]:
    """Pair paths by their tails, or else below the folder that all of ours share."""
    return match_paths(ours, theirs) or below_the_shared_folder(ours, theirs, path)


def below_the_shared_folder(ours: list[str], theirs: Iterable[str], path: Path) -> dict[str, str]:
    """Pair `images/A/1.JPG` with `/mnt/data/A/1.JPG`, where all of ours start with `images/`."""
    shared = posixpath.commonprefix([file.rpartition("/")[0] for file in ours]).rpartition("/")[0] + "/"
    found = match_paths([file.removeprefix(shared) for file in ours], theirs) if shared != "/" else {}
    if found:
        file, other = next(iter(found.items()))
        log.warning("'%s%s' is taken to be '%s' in %s, and so on. Check that it is.", shared, file, other, path)
    return {shared + file: other for file, other in found.items()}


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
