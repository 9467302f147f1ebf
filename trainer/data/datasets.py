"""The datasets that give a model its inputs: pixels, or the frozen blocks' cached output for them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import Dataset

from data_prep.imaging.images import Crop, Pixels, Preprocessing, model_view
from data_prep.io.array_cache import ArrayCache
from data_prep.io.storage import fingerprint
from data_prep.shards.reading import Shards
from trainer.augment.camera import Shot
from trainer.augment.views import Augmenter
from trainer.config.own_code import digest_of, without_folder
from trainer.config.recipe import TrainSection
from trainer.data.own_transform import OwnTransform

PLAIN = -1
"""The view that prediction takes. Views from 0 up are augmented."""
Item = tuple[int, int]
"""A sample's position, and a view of it."""


class ViewDataset(Dataset[Tensor]):
    """A dataset that is indexed by a sample's position and a view of it."""

    from_block: int | None = None
    """The block at which its tensors enter the backbone. None for pixels."""
    is_remote = False

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitems__(self, items: Sequence[Item]) -> list[Tensor]:
        return [self[item] for item in items]

    def view_in_epoch(self, position: int, epoch: int) -> int:
        return epoch

    def prefetching(self, items: Iterable[Item]) -> Iterator[Item]:
        return iter(items)


class PlainDataset(ViewDataset):
    """The pixels of the one view of each sample that prediction takes."""

    def __init__(self, shards: Shards, rows: pd.DataFrame, preprocessing: Preprocessing) -> None:
        super().__init__(len(rows))
        self._crops = shards.crops(rows)
        self.is_remote = self._crops.is_remote
        self._preprocessing = preprocessing

    def prefetching(self, items: Iterable[Item]) -> Iterator[Item]:
        return self._crops.prefetching(items, lambda item: item[0])

    def __getitem__(self, item: Item) -> Tensor:
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Sequence[Item]) -> list[Tensor]:
        crops = self._crops.read_many([position for position, _ in items])
        return [torch.from_numpy(self._view(crop, item)) for crop, item in zip(crops, items, strict=True)]

    def _view(self, crop: Crop, item: Item) -> Pixels:
        return model_view(crop, self._preprocessing)


class PixelDataset(PlainDataset):
    """The pixels of each sample's plain or augmented views."""

    def __init__(
        self,
        shards: Shards,
        rows: pd.DataFrame,
        preprocessing: Preprocessing,
        settings: TrainSection,
        shots: Sequence[Shot] = (),
    ) -> None:
        super().__init__(shards, rows, preprocessing)
        self._augmenter = Augmenter(preprocessing, settings.augment, shots, settings.other_cameras)
        self._style: str = settings.augment
        self._seed = settings.seed
        self._transform = OwnTransform(settings.transform) if settings.transform else None
        if settings.transform:
            self._style = fingerprint(
                settings.augment, without_folder(settings.transform), digest_of(settings.transform)
            )
        self._camera = fingerprint(repr(shots), settings.other_cameras)
        self._other_cameras = settings.other_cameras
        self._digests = rows["digest"].to_numpy()
        self._is_clean, self._is_night = (rows["domain"] == "clean").to_numpy(), rows["night"].to_numpy()
        self._identity = np.array([int(fingerprint(key)[:15], 16) for key in rows["key"]])

    def name(self, item: Item) -> str:
        """Return a hash of all that the view's pixels depend on."""
        position, view = item
        if view == PLAIN:
            return str(self._digests[position])
        meets_camera = self._is_clean[position] or self._other_cameras
        camera = self._camera if meets_camera else None
        return fingerprint(
            self._digests[position], int(self._identity[position]), self._style, self._seed, camera, view
        )

    def _view(self, crop: Crop, item: Item) -> Pixels:
        position, view = item
        if view == PLAIN:
            return super()._view(crop, item)
        seed = (self._seed, int(self._identity[position]), view)
        pixels = self._augmenter.view(crop, self._is_clean[position], seed, self._is_night[position])
        return self._transform(pixels, seed) if self._transform else pixels


class CameraDataset(PlainDataset):
    """One view of each clean photo through the fitted camera. Its digest says which view that is."""

    def __init__(self, shards: Shards, rows: pd.DataFrame, preprocessing: Preprocessing, shots: Sequence[Shot]) -> None:
        super().__init__(shards, rows.assign(digest=rows["photo"]), preprocessing)
        self._augmenter = Augmenter(preprocessing, "field", shots, through_camera=1.0)
        self._seeds = [int(digest[:15], 16) for digest in rows["digest"]]

    def _view(self, crop: Crop, item: Item) -> Pixels:
        position, _ = item
        return self._augmenter.view(crop, is_clean=True, seed=[self._seeds[position]])


class ActivationDataset(ViewDataset):
    """The frozen blocks' output for a fixed number of views of each sample, read from a cache."""

    def __init__(self, cache: ArrayCache, pixels: PixelDataset, from_block: int, settings: TrainSection) -> None:
        super().__init__(len(pixels))
        self.from_block = from_block
        self.views = [PLAIN, *range(settings.views if settings.augment != "none" or settings.transform else 0)]
        self._cache, self._pixels = cache, pixels

    def view_in_epoch(self, position: int, epoch: int) -> int:
        # Offset by position, so that every batch mixes plain and augmented views.
        return self.views[(position + epoch) % len(self.views)]

    def __getitem__(self, item: Item) -> Tensor:
        return torch.from_numpy(self._cache.get([self._pixels.name(item)])[0]).float()
