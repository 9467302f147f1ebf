"""What a job asks of the run that its model belongs to. A bundle, or a model on its own, has none."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from data_prep.detection.detections import Entries
from trainer.inference.observation import Observation
from trainer.inference.season import Stated


class Project:
    """A job's memory of earlier commands. This one is empty, and `trainer.project` has the one of a run."""

    run: Path | None = None
    """The folder in which review saves its answers."""
    site_patterns: Sequence[str] = ()

    def known_sites(self) -> Mapping[str, str]:
        """Return each site's name by its `label_key`."""
        return {}

    def stated(self, pictures: Sequence[str]) -> Mapping[str, Stated]:
        """Return what labels files say of these pictures."""
        return {}

    def detector_entries(self) -> Mapping[str, Entries]:
        """Return the cache of the run's own detector."""
        return {}

    def answered_labels(self) -> Sequence[str]:
        """Return every label that people have used."""
        return ()

    def meet(self, season: Sequence[Observation], detections: Path | None) -> None:
        """Remember a season's sites, bursts and people, and give its files all that is known of their pictures."""

    def record(self, folder: Path, part: Sequence[Observation]) -> None:
        """Remember some of a season's files, with the model's verdicts."""
