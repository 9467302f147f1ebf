"""The forward pass over shards. Probes, validation, selection, tests and exports all take their numbers from it."""

import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.common.throughput import Throughput
from data_prep.io.array_cache import ArrayCache
from data_prep.io.folders import Location
from data_prep.io.storage import fingerprint
from data_prep.shards.reading import CROP_COLUMNS, PATCH, Shards
from trainer.data.batches import Model, outputs_in_turn
from trainer.data.datasets import PLAIN, PlainDataset, ViewDataset
from trainer.data.loader import loader
from trainer.inference.features import BY_DIGEST
from trainer.models.classifier import Encoder
from trainer.models.loading import encoder_digest
from trainer.models.sending import receive_encoder, send_encoder
from trainer.runtime.machine import Machine
from trainer.runtime.process_group import ProcessGroup

_Work = Callable[["ForwardPass", Sequence[Encoder]], object]


@dataclass(frozen=True)
class ForwardPass:
    """Computes each model's output for each crop once, and saves it in pieces as it goes."""

    shards: Shards
    machine: Machine
    cache: Path
    group: ProcessGroup = field(default_factory=ProcessGroup)
    on_saved: Callable[[Path], None] = lambda _: None
    """Given each new piece, to upload it."""
    throughput: Throughput = field(default_factory=Throughput)

    def features(self, encoder: Encoder, rows: pd.DataFrame, description: str, digest: str | None = None) -> Tensor:
        """Return these samples' features, with the work shared among the ranks. `digest` spares hashing the weights."""

        def compute(new: pd.DataFrame) -> Generator[Tensor, None, None]:
            encoder.to(self.machine.device).eval()
            crops = new.filter([*CROP_COLUMNS, PATCH])
            with self.with_other_ranks(partial(_join_features, crops), [encoder]):
                yield from self._features_in_turn(encoder, crops)

        return self._cached(digest or encoder_digest(encoder), rows, compute, description)

    def outputs(
        self,
        model: Model,
        identity: str,
        dataset_of: Callable[[pd.DataFrame], ViewDataset],
        rows: pd.DataFrame,
        description: str,
    ) -> Tensor:
        """Return the outputs of a model that only this process can run. `identity` must change when they would."""

        def compute(new: pd.DataFrame) -> Generator[Tensor, None, None]:
            yield from outputs_in_turn(model, dataset_of(new), self.machine, ProcessGroup(), self.throughput)

        return self._cached(identity, rows, compute, description)

    @contextmanager
    def with_other_ranks(self, work: _Work, encoders: Sequence[Encoder]) -> Iterator[None]:
        """Have every other rank call `work`, with its own pass and these encoders, while rank 0 runs the block."""
        job = partial(_join, work, len(encoders), self.shards.folder, self.machine, self.cache)
        with self.group.together(job, on_gpu=self.machine.device.type == "cuda"):
            for encoder in encoders:
                send_encoder(encoder, self.group, self.machine.device)
            yield

    def _features_in_turn(self, encoder: Encoder, rows: pd.DataFrame) -> Iterator[Tensor]:
        dataset = PlainDataset(self.shards, rows, encoder.preprocessing)
        if self.machine.cluster and self.group.size == 1:
            items = dataset.prefetching((position, PLAIN) for position in range(len(dataset)))
            batches = loader(dataset, items, self.machine.micro_batch, self.machine, dataset.is_remote)
            return self.machine.runner_of(encoder)(batches)
        return outputs_in_turn(encoder, dataset, self.machine, self.group, self.throughput)

    def _cached(
        self,
        identity: str,
        rows: pd.DataFrame,
        compute: Callable[[pd.DataFrame], Generator[Tensor, None, None]],
        description: str,
    ) -> Tensor:
        cache = ArrayCache(self.cache / fingerprint(identity, self.machine.precision) / BY_DIGEST)
        if len(new := rows[[digest not in cache for digest in rows["digest"]]].drop_duplicates("digest")):
            with progress(description, total=len(new)) as bar, closing(compute(new)) as outputs:
                self._fill(cache, list(new["digest"]), outputs, bar.update)
        return torch.from_numpy(cache.get(list(rows["digest"])))

    def _fill(
        self, cache: ArrayCache, keys: list[str], outputs: Iterator[Tensor], advance: Callable[[int], object]
    ) -> None:
        """Save at each checkpoint interval and on the way out. A piece is whole batches, so a resume makes the same."""
        piece: list[Tensor] = []
        saved, saved_at = 0, time.monotonic()

        def save() -> None:
            nonlocal saved, saved_at, piece
            if piece:
                # Moved on first, so that a signal during the write cannot pair these rows with later keys.
                values, first, piece = torch.cat(piece).numpy(), saved, []
                saved, saved_at = first + len(values), time.monotonic()
                cache.put(keys[first:saved], values, self.on_saved)

        try:
            for output in outputs:
                piece.append(output)
                advance(len(output))
                if time.monotonic() - saved_at > 60 * self.machine.wanted.checkpoint_minutes:
                    save()
        finally:
            save()


def _join(
    work: _Work, encoder_count: int, shards: Location, machine: Machine, cache: Path, group: ProcessGroup
) -> None:
    """Do another rank's part of a job. It needs the shards, but no backbone or run folder."""
    machine = machine.on_this_rank()
    encoders = [receive_encoder(group, machine.device) for _ in range(encoder_count)]
    with tempfile.TemporaryDirectory(prefix="fieldtune-") as scratch:
        cache = cache if cache.is_dir() else Path(scratch)
        work(ForwardPass(shards_on_this_rank(shards, machine), machine, cache, group), encoders)


def _join_features(rows: pd.DataFrame, forward: ForwardPass, encoders: Sequence[Encoder]) -> None:
    for _ in forward._features_in_turn(encoders[0], rows):
        pass


def shards_on_this_rank(location: Location, machine: Machine) -> Shards:
    """Open the shards that rank 0 has named."""
    try:
        return Shards(location, machine.wanted.shard_cache())
    except UserError as error:
        raise UserError(f"{error} Every machine must reach the shards, in a bucket or on a shared disk.") from error
