"""Measures how fast a model gets through images, and how much of that time it waits for them."""

import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_WAITING_LIMIT = 0.2
_LEAST_SECONDS = 10
"""Any less, and starting the workers is most of the wait."""


@dataclass
class Throughput:
    """A running total of images, of seconds, and of the seconds spent waiting."""

    images: int = 0
    seconds: float = 0.0
    """In all, the waiting included."""
    waited: float = 0.0

    @property
    def images_per_second(self) -> float:
        return self.images / max(self.seconds, 1e-9)

    @property
    def waiting_share(self) -> float:
        return self.waited / max(self.seconds, 1e-9)

    @property
    def is_held_back(self) -> bool:
        return self.waiting_share > _WAITING_LIMIT and self.seconds > _LEAST_SECONDS

    def add(self, seconds: float, images: int = 0) -> None:
        """Add a stretch of time. Time that is spent on no image counts as waiting."""
        self.images += images
        self.seconds += seconds
        self.waited += 0 if images else seconds

    @contextmanager
    def timing(self, images: int = 0) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.add(time.perf_counter() - start, images)

    def __str__(self) -> str:
        return f"{self.images_per_second:,.1f} images a second, {self.waiting_share:.0%} of the time waiting for data"


def least_seconds(work: Callable[[], object], tries: int = 4) -> float:
    """Return the time of the quickest try, since the first also sets kernels up."""
    return min(timeit.repeat(work, repeat=tries, number=1))
