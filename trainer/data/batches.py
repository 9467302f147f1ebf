"""Runs a model over a dataset in batches, which the ranks take in turn."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from data_prep.common.throughput import Throughput
from trainer.data.datasets import PLAIN, Item, ViewDataset
from trainer.data.loader import loader
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup
from trainer.runtime.stopping import Stopped

Model = Callable[[Tensor], Tensor]
_BATCHES_BETWEEN_GATHERS = 8


def outputs_in_turn(
    model: Model,
    dataset: ViewDataset,
    machine: Machine,
    group: ProcessGroup,
    throughput: Throughput | None = None,
    items: Sequence[Item] | None = None,
) -> Iterator[Tensor]:
    """Yield the model's outputs for `items`, or else for every plain view, in order and a few whole batches at a time.

    Every rank gets them all, and any number of ranks makes the same batches. All raise Stopped once one is signalled.
    """
    if items is None:
        items = [(position, PLAIN) for position in range(len(dataset))]
    size, throughput = machine.micro_batch, throughput or Throughput()
    starts = range(0, len(items), size)
    own = [item for start in starts[group.rank :: group.size] for item in items[start : start + size]]
    batches = iter(loader(dataset, dataset.prefetching(own), size, machine, dataset.is_remote) if own else ())
    turn = _BATCHES_BETWEEN_GATHERS if group.size > 1 else 1

    def timed() -> Iterator[Tensor]:
        while True:
            with throughput.timing():
                batch = next(batches, None)
            if batch is None:
                return
            with throughput.timing(len(batch) * group.size):
                output = machine.output_of(model, batch)
            yield output

    outputs = timed()
    for _ in starts[:: turn * group.size]:
        parts, signals = zip(*group.gathered((list(islice(outputs, turn)), group.was_signalled)), strict=True)
        yield torch.cat([part[number] for number in range(turn) for part in parts if number < len(part)])
        if any(signals):
            raise Stopped
