"""What a run tells `predict` of a season's pictures, and what it keeps of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from data_prep.catalogue.files import Boxed, Entry, boxes_known, record_files, stated_files, with_outdated_boxes
from data_prep.catalogue.people import find_people, record_bursts, record_detected_people
from data_prep.catalogue.rulings import Asked
from data_prep.catalogue.sites import meet_sites, site_spellings
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.detection.detecting import CACHE_FILE
from data_prep.detection.detections import Detected, Doubt, Entries, detections_version
from data_prep.io.disk_cache import open_cache
from data_prep.schema.bursts import BURST_GAP_SECONDS
from data_prep.schema.paths import as_text
from data_prep.schema.records import boxes_as_text
from trainer.inference.observation import Observation
from trainer.inference.project import Project
from trainer.inference.season import Stated, bursts_of
from trainer.project.memory import Memory

_AT_ONCE = 5000


class RunProject(Project):
    """The project of a run's model. Unless it `recalls_boxes`, a picture has none but those that the job gives it."""

    def __init__(self, memory: Memory, run: Path | None, recalls_boxes: bool, asked: Asked) -> None:
        self.run, self._asked = run, asked
        patterns = (source.site_pattern for source in memory.recipe.data.field if source.site_pattern)
        # A season has no folder for each label.
        self.site_patterns = [pattern for pattern in dict.fromkeys(patterns) if "{label}" not in pattern]
        self._memory, self._catalogue, self._recalls_boxes = memory, memory.catalogue, recalls_boxes
        self._detections, self._recalled = "", set[str]()

    def known_sites(self) -> Mapping[str, str]:
        return site_spellings(self._catalogue)

    def stated(self, pictures: Sequence[str]) -> Mapping[str, Stated]:
        parts = (pictures[start : start + _AT_ONCE] for start in range(0, len(pictures), _AT_ONCE))
        entries = (entry for part in parts for entry in stated_files(self._catalogue, part).values())
        return {entry.picture: Stated(entry.site, entry.time, entry.burst) for entry in entries}

    def detector_entries(self) -> Mapping[str, Entries]:
        path = (self._memory.recipe.machine.downloads or self._memory.run.cache / "downloads") / CACHE_FILE
        with suppress(UserError), open_cache(path if path.exists() else None) as cache:  # in use, or read-only
            return cache.items()
        return {}

    def answered_labels(self) -> Sequence[str]:
        return sorted({label for answer in self._memory.answers for label in self._memory.classes_in(answer)})

    def meet(self, season: Sequence[Observation], detections: Path | None) -> None:
        read = [observation for observation in season if observation.picture]
        self._memory.answers.recognise((file.identity.content, file.picture) for file in _files_read(season))
        if detections:
            self._detections = detections_version(detections)
            self._disown_outdated_boxes(read, detections)
        if self._recalls_boxes:
            self._recall_boxes(read)

        # The labels' own bursts are known already, and a job's --burst-seconds must not part a person from theirs.
        bursts = enumerate(bursts_of(season, BURST_GAP_SECONDS, as_stated=False))
        with self._catalogue.transaction():
            meet_sites(self._catalogue, {own.picture: as_text(own.site) for own in read})
            record_bursts(self._catalogue, ((own.picture, number) for number, burst in bursts for own in burst))
            record_detected_people(self._catalogue, (own.picture for own in read if own.detected.shows_person))

        people = find_people(self._memory.answers)
        rulings = self._memory.rulings((observation.picture for observation in read), self._asked)
        for observation in read:
            ruling = rulings.get(observation.picture)
            observation.ruling = ruling if ruling and ruling.fits(observation.detected.boxes) else None
            observation.answer = self._memory.reviewed(observation.picture)
            observation.person_in_burst = observation.picture in people.marked
            if observation.picture in people.found:
                observation.detected = replace(observation.detected, shows_person=True)

    def record(self, folder: Path, part: Sequence[Observation]) -> None:
        folder = folder.resolve()
        entries = (
            entry_of(file, folder, "" if file.picture in self._recalled else self._detections)
            for file in _files_read(part)
        )
        record_files(self._catalogue, entries)

    def _disown_outdated_boxes(self, observations: Sequence[Observation], detections: Path) -> None:
        files = [Boxed(as_text(own.file), own.picture, own.time, boxes_as_text(own.boxes)) for own in observations]
        outdated = with_outdated_boxes(self._catalogue, self._detections, files)
        for observation in observations:
            if as_text(observation.file) in outdated:
                observation.detected = Detected(doubt=Doubt.PAIRING)
        if outdated:
            log.warning(
                "%s was made for other pictures with the names of %d of these (%s). Run the detector on these.",
                detections,
                len(outdated),
                name_some(sorted(outdated), 3),
            )

    def _recall_boxes(self, observations: Sequence[Observation]) -> None:
        lacking = [
            observation
            for observation in observations
            if observation.detected.doubt in (Doubt.NOT_LISTED, Doubt.PAIRING) or observation.detected == Detected()
        ]
        for start in range(0, len(lacking), _AT_ONCE):
            part = lacking[start : start + _AT_ONCE]
            known = boxes_known(self._catalogue, (observation.picture for observation in part))
            self._recalled.update(known)
            for observation in part:
                if observation.picture in known:
                    shows_person = observation.detected.shows_person
                    observation.detected = replace(known[observation.picture], shows_person=shows_person)


def entry_of(observation: Observation, folder: Path, detections: str = "") -> Entry:
    """Return what the catalogue keeps of a file. `detections` is the version of the file that its boxes came from."""
    return Entry(
        folder=as_text(str(folder)),
        file=as_text(observation.file),
        content=observation.identity.content,
        source="",
        picture=observation.picture,
        site=as_text(observation.site),
        time=observation.time,
        burst=as_text(observation.burst),
        boxes=boxes_as_text(observation.boxes),
        detector_answer=observation.detected.answer or "",
        detector_confidence=observation.detected.confidence,
        doubt=str(observation.detected.doubt or ""),
        detections=detections,
        verdict=observation.verdict.to_json(),
    )


def _files_read(observations: Iterable[Observation]) -> Iterator[Observation]:
    """Yield each file that could be read. Copies come before their original, since the catalogue's latest counts."""
    for observation in observations:
        if observation.picture:
            yield from (*observation.of_copies(), observation)
