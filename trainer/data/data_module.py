"""Makes the datasets and the features for one encoder that is being tuned."""

import copy
import shutil
from collections.abc import Sequence
from functools import cache, partial
from itertools import islice
from typing import Self

import pandas as pd
from torch import Tensor

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.io.array_cache import ArrayCache
from data_prep.io.storage import fingerprint
from trainer.augment.camera import Shot
from trainer.config.recipe import TrainSection
from trainer.config.settings import Settings
from trainer.data.batches import outputs_in_turn
from trainer.data.cameras import fit_cameras
from trainer.data.datasets import PLAIN, ActivationDataset, CameraDataset, Item, PixelDataset, ViewDataset
from trainer.data.forward import ForwardPass
from trainer.models.classifier import Encoder
from trainer.models.loading import encoder_digest
from trainer.models.tuning import frozen_blocks
from trainer.runtime.process_group import ProcessGroup


class DataModule:
    """Belongs to an encoder's weights as they are when it is made. With `train.views`, it caches the frozen blocks."""

    def __init__(self, encoder: Encoder, settings: Settings, forward: ForwardPass) -> None:
        self.forward, self.digest = forward, encoder_digest(encoder)
        self.encoder, self._train = encoder, settings.train
        self.shots = cache(partial(fit_cameras, forward.shards, encoder.preprocessing, settings.train))
        """Returns the camera that is fitted to the training sites."""
        self._from_block = frozen_blocks(encoder.backbone, settings.model) if settings.train.views else None
        self._activations = ArrayCache(
            (settings.machine.cache or forward.cache) / fingerprint(self.digest, self._from_block)
        )

    def with_own_encoder(self) -> Self:
        """Return a copy whose encoder may be tuned. It shares the cached views."""
        copied = copy.copy(self)
        copied.encoder = copy.deepcopy(self.encoder)
        return copied

    def dataset(self, rows: pd.DataFrame, train: TrainSection | None = None, shots: Sequence[Shot] = ()) -> ViewDataset:
        """Return these samples' plain views and, given the settings of a training, their augmented ones too."""
        pixels = PixelDataset(self.forward.shards, rows, self.encoder.preprocessing, train or self._train, shots)
        if self._from_block is None:
            return pixels
        cached = ActivationDataset(self._activations, pixels, self._from_block, self._train)
        items = [(position, view) for view in (cached.views if train else [PLAIN]) for position in range(len(rows))]
        # Rounding depends on a view's batch, so a resumed run makes the same batches, and only skips whole ones.
        size = self.forward.machine.micro_batch
        batches = (items[start : start + size] for start in range(0, len(items), size))
        due = [batch for batch in batches if not all(pixels.name(item) in self._activations for item in batch)]
        self._fill(pixels, [item for batch in due for item in batch], self._from_block)
        return cached

    def frozen_features(self, rows: pd.DataFrame) -> Tensor:
        """Return the features of the first weights, which the encoder must hold."""
        return self._features(rows, "Reading features", self.digest)

    def tuned_features(self, rows: pd.DataFrame) -> Tensor:
        """Return the features of the weights that the encoder holds now."""
        return self._features(rows, "Reading tuned features", encoder_digest(self.encoder))

    def camera_features(self, photos: pd.DataFrame, view: int) -> Tensor:
        """Return the frozen features of one view of each photo, as the fitted camera shows it."""
        forward, shots = self.forward, self.shots()
        camera = fingerprint(repr(shots))
        names = [fingerprint(digest, camera, view) for digest in photos["digest"]]
        views = photos.assign(photo=photos["digest"], digest=names)
        dataset_of = partial(CameraDataset, forward.shards, preprocessing=self.encoder.preprocessing, shots=shots)
        encoder = self.encoder.to(forward.machine.device).eval()
        return forward.outputs(encoder, self.digest, dataset_of, views, "Reading photos through the camera")

    def _features(self, rows: pd.DataFrame, description: str, digest: str) -> Tensor:
        if self._from_block is None:
            return self.forward.features(self.encoder, rows, description, digest)
        rest = partial(self.encoder.to(self.forward.machine.device), from_block=self._from_block)
        return self.forward.outputs(rest, fingerprint(digest, self._from_block), self.dataset, rows, description)

    def _fill(self, pixels: PixelDataset, items: Sequence[Item], block: int) -> None:
        forward, waiting = self.forward, iter(items)
        frozen = partial(self.encoder.to(forward.machine.device).hidden_before, block=block)
        outputs = outputs_in_turn(frozen, pixels, forward.machine, ProcessGroup(), forward.throughput, items)
        with progress("Caching frozen layers", total=len(items)) as bar:
            for number, hidden in enumerate(outputs):
                if number == 0:
                    self._check_room(len(items) * hidden[0].numel() * 2)
                half, names = hidden.half(), [pixels.name(item) for item in islice(waiting, len(hidden))]
                self._activations.put(names, (half if half.isfinite().all() else hidden.float()).numpy())
                bar.update(len(hidden))

    def _check_room(self, needed: int) -> None:
        folder = self._activations.folder
        folder.mkdir(parents=True, exist_ok=True)
        if needed > (free := shutil.disk_usage(folder).free):
            raise UserError(
                f"Cached views need {needed / 1e9:.1f} GB in {folder.parent}, and {free / 1e9:.1f} GB is free. "
                "Point machine.cache at a larger disk, or lower train.views (0 caches nothing)."
            )
