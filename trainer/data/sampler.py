"""The order of the training samples. It is a function of (seed, step), so resuming needs no loader state."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

_SHARDS_PER_WINDOW = 16


class SampleOrder:
    """An endless stream of epochs.

    Each shuffles the shards, and then the samples within a window of them, so that reads stay local.
    """

    def __init__(self, shard_of_sample: Sequence[str], seed: int) -> None:
        _, shard = np.unique(np.asarray(shard_of_sample), return_inverse=True)
        self._shard = shard
        self._seed = seed

    def __len__(self) -> int:
        return len(self._shard)

    def epoch(self, number: int) -> NDArray[np.intp]:
        rng = np.random.default_rng([self._seed, number])
        shards = self._shard.max() + 1
        windows = -(-shards // _SHARDS_PER_WINDOW)
        window_of_shard = rng.permutation(shards) % windows
        return np.lexsort((rng.random(len(self._shard)), window_of_shard[self._shard]))

    def stream(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield (sample, epoch) for each place in the stream. Step s starts at s times the batch size."""
        size = len(self._shard)
        for number in range(start // size, -(-stop // size)):
            for sample in self.epoch(number)[max(start - number * size, 0) : stop - number * size]:
                yield int(sample), number
