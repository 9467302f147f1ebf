"""A progress bar that counts the time of the stages that follow it too."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from tqdm import tqdm

from data_prep.common.durations import in_words

_LINE = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{in_all}"
_FEWEST_TO_TIME = 32
"""The first items wait for a model to load, and would make the rest seem slow."""


class Step(NamedTuple):
    """How far a job has come."""

    stage: str
    done: int
    total: int
    seconds_left: float | None


class Bar(tqdm):
    """With `seconds_after`, it is one of several that take turns on one line."""

    watcher: ClassVar[Callable[[Step], None] | None] = None
    """Is told of each step, in the place of the terminal."""

    def __init__(self, seconds_after: float | None, **options: Any) -> None:
        self._seconds_after = seconds_after
        is_shared = seconds_after is not None
        super().__init__(**options, leave=not is_shared, bar_format=_LINE if is_shared else None)

    @property
    def format_dict(self) -> Any:
        left = self._seconds_left()
        return {**super().format_dict} | {"in_all": "" if left is None else f", about {in_words(left)} left in all"}

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if Bar.watcher is None:
            return super().display(msg, pos)
        return Bar.watcher(Step(self.desc, int(self.n), int(self.total or 0), self._seconds_left()))

    def _seconds_left(self) -> float | None:
        figures = super().format_dict
        done = figures["n"] - figures.get("initial", 0)
        if not figures["total"] or done < min(_FEWEST_TO_TIME, figures["total"] / 4):
            return None
        return float((figures["total"] - figures["n"]) * figures["elapsed"] / done + (self._seconds_after or 0))
