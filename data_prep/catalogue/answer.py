"""One answer about one file, and the queues in which answers are asked for."""

from typing import NamedTuple

from data_prep.schema.details import Details, in_cells
from data_prep.schema.labels import NO_PERSON, SEPARATOR

SCORE, AUDIT, SAMPLE = "score", "audit", "the random check"
"""The random samples: of a run's own bursts, of a season's visits, and of what the model would decide."""
TEACH, CHECK, DOUBTFUL = "teach", "check", "doubtful"
OWN_QUEUES = (TEACH, SCORE, CHECK)
"""Those of the run's own frames."""


class Answer(NamedTuple):
    """What a person said of one file."""

    file: str
    site: str
    label: str
    """Several are joined by `|`. An empty one takes the earlier answer back."""
    queue: str
    answered_at: str
    time: str
    burst: str
    boxes: str
    copy: str
    """Where the run keeps the image, if it does."""
    bytes: str
    digest: str
    """Of the file's bytes."""
    reviewer: str
    picture: str
    inferred_from: str = ""
    """The picture that was shown in its place, if no model had yet said whether the two show one species."""
    count: str = ""  # type: ignore[assignment]
    sex: str = ""
    age: str = ""
    """Like the count and the sex, it has a part for each of the `labels`."""
    number: int = 0
    """Its place among all the answers. The catalogue gives it."""

    @property
    def labels(self) -> tuple[str, ...]:
        """What it says that the file shows."""
        return tuple(name for name in self.label.split(SEPARATOR) if name and name != NO_PERSON)

    @property
    def details(self) -> dict[str, Details]:
        return in_cells(self.labels, (self.count, self.sex, self.age)) if self.count or self.sex or self.age else {}

    @property
    def denies_a_person(self) -> bool:
        return NO_PERSON in self.label.split(SEPARATOR)
