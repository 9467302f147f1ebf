"""A folder of cards before it is classified: which picture each file holds, its site, its copies and its burst."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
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


def bursts_of(season: Sequence[Observation], most_seconds: float, as_stated: bool = True) -> list[list[Observation]]:
    """Return the bursts in the order of their first files. Unless `as_stated`, no labels file plays a part."""
    shots = [_shot(observation, as_stated) for observation in season]
    members = defaultdict(list)
    for observation, leader in zip(season, burst_leaders(shots, most_seconds), strict=True):
        members[leader].append(observation)
    return list(members.values())


def put_away(bursts: Sequence[list[Observation]], file: IO[bytes]) -> None:
    """Name each file's burst, and write the bursts to a temporary file, in parts."""
    part = []
    for burst in bursts:
        for observation in burst:
            observation.burst = burst[0].file
        part += burst
        if len(part) >= _FILES_IN_A_PART or burst is bursts[-1]:
            pickle.dump(part, file)
            part = []


def taken_out(file: IO[bytes]) -> Iterator[list[Observation]]:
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
    identified: Mapping[str, Identity | str],
    site_of: Callable[[str], str],
    known_sites: Mapping[str, str],
    stated: Mapping[str, Stated],
) -> list[Observation]:
    """Return one observation for each picture, at its site. `known_sites` has each site's name by its `label_key`."""
    observations = [_observation(file, identity, stated) for file, identity in identified.items()]
    _give_sites(observations, site_of, known_sites)
    copies = find_copies([Filed(own.picture, own.site, own.file) for own in observations], set(known_sites.values()))
    copies_of = defaultdict(list)
    for copy, original in copies.original_of.items():
        copies_of[original].append((observations[copy].file, observations[copy].identity))
    for place, observation in enumerate(observations):
        observation.site = copies.same_sites.get(observation.site, observation.site)
        observation.copies = tuple(copies_of.get(place, ()))
    return [observation for place, observation in enumerate(observations) if place not in copies.original_of]


def _observation(file: str, identity: Identity | str, stated: Mapping[str, Stated]) -> Observation:
    if isinstance(identity, str):
        return Observation(file, _NOTHING_FOUND, error=identity)
    observation = Observation(file, _NOTHING_FOUND, identity.picture, identity=identity)
    observation.time, observation.time_source = identity.time, identity.time_source
    if identity.picture in stated:
        observation.site, time, observation.stated_burst = stated[identity.picture]
        if time and not identity.camera_time:
            observation.time, observation.time_source = time, "labels"
    return observation


def _give_sites(season: Sequence[Observation], site_of: Callable[[str], str], known_sites: Mapping[str, str]) -> None:
    """Take each site that the labels lack from the path. A folder with labels from one site alone is that site."""
    folders = [site_of(observation.file) for observation in season]
    in_folder = defaultdict[str, set[str]](set)
    for observation, folder in zip(season, folders, strict=True):
        if observation.site:
            in_folder[folder].add(observation.site)
    names = {
        folder: min(in_folder[folder]) if len(in_folder[folder]) == 1 else known_sites.get(label_key(folder), spelling)
        for folder, spelling in common_spellings(folders).items()
    }
    for observation, folder in zip(season, folders, strict=True):
        observation.site = observation.site or names[folder]


def _shot(observation: Observation, as_stated: bool) -> Shot:
    if as_stated and observation.stated_burst is not None:
        return Shot(None, sequence=observation.stated_burst)
    if not observation.picture:
        return Shot(None)
    camera = observation.site, camera_folder(observation.file)
    return Shot(camera, observation.identity.camera_time, seconds=observation.identity.seconds)
