"""A folder of cards before it is classified: which picture each file holds, its site, its copies and its burst."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, NamedTuple

from data_prep.detection.detections import Detected
from data_prep.imaging.identity import Identity, identify
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.disk_cache import DiskCache
from data_prep.io.storage import fingerprint
from data_prep.io.user_files import stamp
from data_prep.schema.bursts import Shot, burst_leaders
from data_prep.schema.copies import Filed, find_copies
from data_prep.schema.labels import common_spellings, label_key
from data_prep.schema.paths import camera_folder
from trainer.inference.observation import Observation

_READERS, _CHUNK, _FILES_IN_A_PART = 4, 256, 2000
_NOTHING_FOUND = Detected()


class Stated(NamedTuple):
    """What a labels file says of a picture."""

    site: str
    time: str
    burst: str


@dataclass
class Season:
    """The files of a folder. Each picture has one observation, which its copies share."""

    folder: Path
    observations: list[Observation]
    identities: dict[str, Identity]
    """Of each file that could be read."""
    copies: dict[str, list[str]] = field(default_factory=dict)
    """The other files with an observation's picture, by its own file."""
    stated: Mapping[str, Stated] = field(default_factory=dict)

    def bursts(self, most_seconds: float, as_stated: bool = True) -> list[list[Observation]]:
        """Return the bursts in the order of their first files. Unless `as_stated`, no labels file plays a part."""
        stated = self.stated if as_stated else {}
        shots = [self._shot(observation, stated.get(observation.picture)) for observation in self.observations]
        members = defaultdict(list)
        for observation, leader in zip(self.observations, burst_leaders(shots, most_seconds), strict=True):
            members[leader].append(observation)
        return list(members.values())

    def pictures(self) -> set[str]:
        return {identity.picture for identity in self.identities.values()}

    def parts(self, most_seconds: float) -> Iterator["Season"]:
        """Name each file's burst, and yield the season as smaller ones of whole bursts."""
        bursts, members = self.bursts(most_seconds), []
        for burst in bursts:
            for observation in burst:
                observation.burst = burst[0].file
            members += burst
            if len(members) >= _FILES_IN_A_PART or burst is bursts[-1]:
                copies = {own.file: self.copies[own.file] for own in members if own.file in self.copies}
                files = chain((own.file for own in members if own.picture), *copies.values())
                yield Season(self.folder, members, {file: self.identities[file] for file in files}, copies)
                members = []

    def _shot(self, observation: Observation, stated: Stated | None) -> Shot:
        if stated:
            return Shot(None, sequence=stated.burst)
        identity = self.identities.get(observation.file)
        if identity is None:
            return Shot(None)
        return Shot((observation.site, camera_folder(observation.file)), identity.camera_time, "", identity.seconds)


def put_away(parts: Iterable[Season], file: IO[bytes]) -> None:
    """Write a season's parts to a temporary file."""
    for part in parts:
        pickle.dump(part, file)


def taken_out(file: IO[bytes]) -> Iterator[Season]:
    """Yield the parts that this process has put away in a file."""
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


def identify_files(folder: Path, files: Iterable[str], cache: DiskCache) -> Iterator[tuple[str, Identity | str]]:
    """Yield each file's identity, or why it cannot be read. Only a file that is new to the cache is opened."""

    def read(file: str) -> Identity | str:
        try:
            return identify(folder / file)
        except UnreadableImageError as error:
            return str(error)

    upcoming = iter(files)
    with ThreadPoolExecutor(_READERS) as pool:
        while chunk := list(islice(upcoming, _CHUNK)):
            keys = {file: fingerprint("identity", stamp(folder / file)) for file in chunk}
            known = {file: cache.get(key) for file, key in keys.items()}
            reading = {file: pool.submit(read, file) for file in chunk if not known[file]}
            for file in chunk:
                identity = reading[file].result() if file in reading else Identity(*known[file])
                if file in reading and isinstance(identity, Identity):
                    cache.put(keys[file], identity)
                yield file, identity


def make_season(
    folder: Path,
    identified: Mapping[str, Identity | str],
    site_of: Callable[[str], str],
    known_sites: Mapping[str, str],
    stated: Mapping[str, Stated],
) -> Season:
    """Place each file at its site, and set the copies apart. `known_sites` has each site's name by its `label_key`."""
    identities = {file: identity for file, identity in identified.items() if isinstance(identity, Identity)}
    observations = [_observation(file, identity, stated) for file, identity in identified.items()]
    _give_sites(observations, site_of, known_sites, stated)
    copies = find_copies([Filed(own.picture, own.site, own.file) for own in observations], set(known_sites.values()))
    season = Season(folder, [], identities, stated=stated)
    for place, observation in enumerate(observations):
        observation.site = copies.same_sites.get(observation.site, observation.site)
        if place in copies.original_of:
            season.copies.setdefault(observations[copies.original_of[place]].file, []).append(observation.file)
        else:
            season.observations.append(observation)
    return season


def _observation(file: str, identity: Identity | str, stated: Mapping[str, Stated]) -> Observation:
    if isinstance(identity, str):
        return Observation(file, _NOTHING_FOUND, error=identity)
    time, time_source = identity.time, identity.time_source
    if not identity.camera_time and identity.picture in stated and stated[identity.picture].time:
        time, time_source = stated[identity.picture].time, "labels"
    return Observation(file, _NOTHING_FOUND, identity.picture, time=time, time_source=time_source)


def _give_sites(
    observations: Sequence[Observation],
    site_of: Callable[[str], str],
    known_sites: Mapping[str, str],
    stated: Mapping[str, Stated],
) -> None:
    """Take a site from the labels, or from the path. A folder whose labelled files are all at one site is that site."""
    by_path = [site_of(observation.file) for observation in observations]
    by_labels = [stated[own.picture].site if own.picture in stated else "" for own in observations]
    in_folder = defaultdict[str, set[str]](set)
    for folder, site in Counter(zip(by_path, by_labels, strict=True)):
        in_folder[folder] |= {site} - {""}
    names = {
        folder: min(in_folder[folder]) if len(in_folder[folder]) == 1 else known_sites.get(label_key(folder), spelling)
        for folder, spelling in common_spellings(by_path).items()
    }
    for observation, folder, site in zip(observations, by_path, by_labels, strict=True):
        observation.site = site or names[folder]
