"""Finds the files that hold the same picture, and the sites that are one card copied twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from data_prep.common.caveats import caveat


class Filed(NamedTuple):
    """A picture, and where it is filed. A file that could not be read has no picture."""

    picture: str
    site: str
    file: str
    is_labelled: bool = False


@dataclass
class Copies:
    """The copies among some files."""

    original_of: dict[int, int] = field(default_factory=dict)
    """The place of each copy's original."""
    same_sites: dict[str, str] = field(default_factory=dict)
    """The site that each copied folder really is."""
    related_sites: dict[str, str] = field(default_factory=dict)
    """Sites that share so many pictures with another that they may be its camera."""


def find_copies(files: Sequence[Filed], known_sites: Collection[str] = ()) -> Copies:
    """Choose one original for each picture, and warn of the others.

    A labelled file comes first, then one at a known site, and then the shorter name, since copying lengthens names.
    """

    def rank(place: int) -> tuple[bool, bool, int, str, int]:
        _, site, file, is_labelled = files[place]
        return not is_labelled, site not in known_sites, len(site), site, len(file.rpartition("/")[2])

    uses = Counter(file.picture for file in files)
    places_of = defaultdict(list)
    for place, file in enumerate(files):
        if file.picture and uses[file.picture] > 1:
            places_of[file.picture].append(place)

    copies = Copies()
    for places in places_of.values():
        original = min(places, key=rank)
        copies.original_of |= {place: original for place in places if place != original}
    if copies.original_of:
        _match_sites(files, copies)
        copy, original = next(iter(copies.original_of.items()))
        caveat(
            f"{len(copies.original_of)} file(s) are copies of others, and count once. "
            f"For one, '{files[copy].file}' is a copy of '{files[original].file}'."
        )
    return copies


def _match_sites(files: Sequence[Filed], copies: Copies) -> None:
    sizes = Counter(file.site for file in files)
    shared = Counter((files[copy].site, files[original].site) for copy, original in copies.original_of.items())
    for (site, other), count in shared.items():
        if site == other or not (site and other):
            continue
        if 2 * count > max(sizes[site], sizes[other]):
            copies.same_sites[site] = other
        elif 2 * count > min(sizes[site], sizes[other]):  # as for a card that went into another camera's folder too
            copies.related_sites[site] = other
