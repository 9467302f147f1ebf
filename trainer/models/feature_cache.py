"""Features on disk by the crop's content, so that a resumed run, or another split, does not compute them again."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from data_prep.imaging.images import VIEW_VERSION
from data_prep.io.storage import atomic, fingerprint
from trainer.models.classifier import Encoder
from trainer.models.loading import weights_digest


def encoder_digest(encoder: Encoder) -> str:
    return fingerprint(
        weights_digest(encoder.backbone), encoder.backbone.config, asdict(encoder.preprocessing), VIEW_VERSION
    )


def remembered_features(folder: Path, rows: pd.DataFrame, compute: Callable[[pd.DataFrame], Tensor]) -> Tensor:
    """`folder` must belong to one encoder. `compute` is given only the rows that it does not hold yet."""
    known: dict[str, np.ndarray] = {}
    for file in sorted(folder.glob("*.npz")):
        with np.load(file) as stored:
            known.update(zip(stored["digests"].tolist(), stored["features"], strict=True))
    new = rows[~rows["digest"].isin(known)].drop_duplicates("digest")
    if len(new):
        digests, features = list(new["digest"]), compute(new).numpy()
        with atomic(folder / f"{fingerprint(digests)}.npz") as partial, partial.open("wb") as target:
            np.savez(target, digests=digests, features=features)
        known.update(zip(digests, features, strict=True))
    return torch.from_numpy(np.stack([known[digest] for digest in rows["digest"]]))
