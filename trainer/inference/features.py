"""The features of a run's crops, which `run`, `predict` and `review` share, so that a backbone sees each crop once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_prep.imaging.images import Pixels
from data_prep.io.array_cache import ArrayCache
from data_prep.io.storage import fingerprint
from data_prep.schema.records import Box
from trainer.inference.decisions import Scores
from trainer.inference.views import View

BY_DIGEST = "features"
"""The folder of an encoder's features by the digests of their crops."""
_CROPS_IN_A_FILE = 500


def place_of(box: Box | None) -> str:
    """Return where a box is, to the digits that a table keeps. None stands for the whole frame."""
    return " ".join(f"{number:.6g}" for number in (*box.rect, box.frame)) if box else ""


def crop_key(content: str, box: Box | None) -> str:
    """Return the name of a crop, given the digest of its file."""
    return fingerprint(content, place_of(box))


class FeatureStore:
    """One encoder's features by key. Without a folder, they last only as long as it does."""

    def __init__(self, folder: Path | None) -> None:
        self._saved = ArrayCache(folder) if folder else None
        self._unsaved: dict[str, Scores] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._unsaved or (self._saved is not None and key in self._saved)

    def get(self, keys: Sequence[str]) -> Scores:
        """Return the features of these crops, which must all be there."""
        saved = [key for key in keys if key not in self._unsaved]
        found = dict(zip(saved, self._saved.get(saved), strict=True)) if saved and self._saved else {}
        return np.stack([found[key] if key in found else self._unsaved[key] for key in keys])

    def put(self, keys: Sequence[str], features: Scores) -> None:
        self._unsaved |= dict(zip(keys, features, strict=True))
        if len(self._unsaved) >= _CROPS_IN_A_FILE:
            self.save()

    def save(self) -> None:
        if self._saved and self._unsaved:
            self._saved.put(list(self._unsaved), np.stack(list(self._unsaved.values())))
            self._unsaved = {}


@dataclass(frozen=True)
class Halves:
    """A model as an encoder and a head, with the store of what passes between them."""

    encode: Callable[[Pixels], Scores]
    head: Callable[[Scores], Scores]
    store: FeatureStore
    """By `crop_key`, which needs no file to be decoded."""
    by_digest: FeatureStore
    """Training keeps its features here too."""

    def features_of(self, views: Sequence[View]) -> Scores:
        """Return the features of these views, of which only the new ones go through the encoder."""
        new = {view.digest: view.pixels for view in views if view.digest not in self.by_digest}
        if new:
            self.by_digest.put(list(new), self.encode(np.stack(list(new.values()))))
        return self.by_digest.get([view.digest for view in views])

    def save(self) -> None:
        self.by_digest.save()
        self.store.save()
