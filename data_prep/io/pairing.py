"""Pairs the paths of our images with those in another tool's file, which may have been written on another machine.

Every camera has an IMG_0001.JPG, so a pair that is not the only one possible is left unmade.
"""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from data_prep.common.caveats import caveat
from data_prep.schema.labels import label_key
from data_prep.schema.names import (
    are_of_a_series,
    is_common_folder,
    is_counted,
    looks_like_a_camera,
    looks_like_a_label,
)

_DEEPEST_SPECIES_FOLDER = 6


@dataclass
class Pairs:
    """Their path for each of ours that has one."""

    theirs: dict[str, str] = field(default_factory=dict)
    doubtful: set[str] = field(default_factory=set)
    """Those of ours whose folders do not bear the pairing out."""

    def warn_of_doubts(self, path: Path) -> None:
        if self.doubtful:
            file = min(self.doubtful)
            caveat(
                f"{len(self.doubtful)} image(s) are paired with entries of {path} that are in other folders, as "
                f"'{file}' is with '{self.theirs[file]}'. If they are the same images, give the folders those names."
            )


def path_key(path: str) -> str:
    """Return the one spelling of a path that Windows, macOS and Linux share."""
    return (path if path.isascii() else unicodedata.normalize("NFC", path)).casefold()


def pair_paths(
    ours: Sequence[str],
    theirs: Collection[str],
    folder: str = "",
    labels: Collection[str] = (),
) -> Pairs:
    """Pair paths by their tails; or else without a folder that ours were sorted into, or by their names alone.

    `folder` is the one that ours start in. Its name tells one camera's images from a whole season's.
    `labels` are the `label_key`s of the species, if they are known.
    """
    pairs = Pairs({file: file for file in ours if file in theirs})
    if len(pairs.theirs) in (len(ours), len(theirs)):
        return pairs
    home = path_key(folder).strip("/")
    our_keys = _unambiguous((path_key(path), path) for path in ours)
    their_keys = _unambiguous((path_key(path), path) for path in theirs)
    repeated = {name for keys in (our_keys, their_keys) for name, uses in Counter(map(_name, keys)).items() if uses > 1}

    def is_species(name: str) -> bool:
        return label_key(name) in labels if labels else looks_like_a_label(name)

    def may_be_species(name: str) -> bool:
        return is_species(name) if labels else not looks_like_a_camera(name)

    def attempt(shortened: Callable[[str], str | None], is_doubtful: bool = False, only_sure: bool = False) -> None:
        taken = set(pairs.theirs.values())
        left = ((shortened(key), file) for key, file in our_keys.items() if file not in pairs.theirs)
        file_of = _unambiguous((short, file) for short, file in left if short)
        free = {key for key, other in their_keys.items() if other not in taken}
        for short, key in _by_tails(list(file_of), free, _name(home)).items():
            is_sure = _verdict(f"{home}/{short}", key, _name(key) in repeated, path_key(file_of[short]))
            if is_sure or (is_sure is False and not only_sure):
                pairs.theirs[file_of[short]] = their_keys[key]
                if is_doubtful or not is_sure:
                    pairs.doubtful.add(file_of[short])

    attempt(lambda key: key)
    for depth in range(min(max((key.count("/") for key in our_keys), default=0), _DEEPEST_SPECIES_FOLDER)):
        for test in (is_species, may_be_species):
            if len(pairs.theirs) < min(len(ours), len(theirs)):
                attempt(partial(_without_folder, depth=depth, is_species=test), only_sure=test is may_be_species)
    attempt(lambda key: None if is_counted(name := _name(key)) or name in repeated else name)
    shared = posixpath.commonprefix([key.rpartition("/")[0] for key in our_keys]).rpartition("/")[0]
    if shared and not pairs.theirs:  # as for `images/A/1.JPG` and `/mnt/data/A/1.JPG`
        attempt(partial(_below, shared), is_doubtful=True)
    return pairs


def _verdict(whole: str, theirs: str, is_repeated: bool, ours: str) -> bool | None:
    """Return True for a sure pair, False for a doubtful one, and None for one that may be another camera's."""
    own, other = whole.split("/"), theirs.split("/")
    shared = []
    while own and other and own[-1] == other[-1]:
        shared.append(own.pop())
        other.pop()
    is_a_series = bool(own and other) and are_of_a_series(own[-1], other[-1])
    if not (is_counted(shared[0]) and all(map(is_common_folder, shared[1:]))):
        return not is_a_series
    # All that the two share, any camera could have written.
    if theirs == ours:
        return True
    if is_a_series or is_repeated:
        return None
    return not any(other)


def _by_tails(ours: Sequence[str], theirs: set[str], folder: str) -> dict[str, str]:
    """Pair paths of which one is the tail of the other."""
    inside = {f"{folder}/{file}": file for file in ours} if folder else {}
    if theirs.isdisjoint(ours) and any(tail in inside for other in theirs for tail in _tails(other)):
        return {inside[longer]: other for longer, other in _by_tails(list(inside), theirs, "").items()}
    matches = {file: file for file in ours if file in theirs}
    unmatched = theirs - matches.keys()
    ending_in = defaultdict(list)
    for other in unmatched:
        for tail in _tails(other):
            ending_in[tail].append(other)
    claims = []
    for file in ours:
        if file not in matches:
            candidates = ending_in.get(file) or [tail for tail in _tails(file) if tail in unmatched][:1]
            if len(candidates) == 1:
                claims.append((candidates[0], file))
    return matches | {file: other for other, file in _unambiguous(claims).items()}


def _unambiguous(keyed: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return paths by their keys. Those that share a key cannot be told apart by it, and are left out."""
    listed = list(keyed)
    uses = Counter(key for key, _ in listed)
    return {key: path for key, path in listed if uses[key] == 1}


def _without_folder(path: str, depth: int, is_species: Callable[[str], bool]) -> str | None:
    parts = path.split("/")
    return "/".join(parts[:depth] + parts[depth + 1 :]) if depth < len(parts) - 1 and is_species(parts[depth]) else None


def _below(folder: str, path: str) -> str | None:
    """Return the rest of a path, unless any camera could have written it."""
    rest = path.removeprefix(f"{folder}/")
    return None if all(map(is_common_folder, rest.split("/")[:-1])) else rest


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
