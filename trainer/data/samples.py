"""Selects the training samples and the validation samples from a shards' index."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from data_prep.common.errors import UserError, name_some
from data_prep.io.storage import fingerprint
from data_prep.schema.labels import BLANK, has_one_label
from data_prep.shards.reading import PATCH, Index, Shards
from trainer.config.recipe import TrainSection

MOST_UNLABELLED = _SELECTION_SAMPLES = 10_000
_BURSTS_OF_A_CLASS = 1000
_MIDDLE = (0.375, 0.4, 0.25, 0.25)
_PATCH_SIDES = (0.15, 0.35)
"""The least and the most, as shares of the frame."""


def labelled_samples(shards: Index, splits: Sequence[str], train: TrainSection) -> pd.DataFrame:
    """Return the labelled samples of these splits that the recipe allows a model to learn from."""
    parts = [shards.index.head(0)]
    for rows in map(shards.samples, splits):
        if train.labels == "clean":
            rows = rows[rows["domain"] == "clean"]
        if train.boxless == "skip":
            rows = rows[~may_lack_its_animal(rows)]
        parts.append(rows[rows["label"] != ""])
    return pd.concat(parts)


def training_samples(shards: Index, train: TrainSection) -> pd.DataFrame:
    """Return the labelled samples of the training split, which must have two classes."""
    rows = labelled_samples(shards, ["train"], train)
    classes = sorted(set(rows["label"]))
    if len(classes) < 2:
        raise UserError(
            f"A classifier needs two classes, and the training images have {name_some(classes) or 'none'}. "
            "Add labelled images; `fieldtune inspect` shows what a labels file holds."
        )
    return rows


def teaching_samples(shards: Index, labelled: pd.DataFrame, without_labels: bool = False) -> pd.DataFrame:
    """Return the samples that a probe with few labels learns from: the best crop of each burst, labelled or not.

    Unlabelled ones come from the training sites alone, and those of a large corpus are a fair sample.
    `without_labels` counts the field frames that have a label among them too.
    """
    labelled, others = best_of_each_burst(labelled), unlabelled_field_samples(shards)
    others = best_of_each_burst(others.assign(label="") if without_labels else others.query("image_label == ''"))
    labelled = labelled.sort_values("key").groupby("label").head(_BURSTS_OF_A_CLASS)
    return pd.concat([labelled, others.sort_values("key").head(MOST_UNLABELLED)])


def best_of_each_burst(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the most confident box of each burst and label."""
    best_first = rows.sort_values(
        ["boxed", "box_confidence", "file", "box_number"], ascending=[False, False, True, True]
    )
    return best_first[~pd.concat([burst_names(best_first), best_first["label"]], axis=1).duplicated()]


def burst_names(rows: pd.DataFrame) -> pd.Series:
    """Return a name for each sample's burst. A frame that is in none has its own."""
    return rows["burst"].where(rows["burst"] != "", rows["source"] + "/" + rows["file"])


def draw_of(least_picture: str, seed: int) -> str:
    """Return what puts bursts in a random order, which is the same in review and in a run."""
    return fingerprint(seed, least_picture)


def with_unlabelled_frames(labelled: pd.DataFrame, shards: Shards) -> pd.DataFrame:
    """Add the training sites' other field samples without labels, for a student to learn from its teacher."""
    rows = shards.samples("train")
    is_labelled = rows.index.isin(labelled.index)
    is_classified = (rows["domain"] == "field") & (rows["detector_answer"] == "")
    taught = rows.assign(label=rows["label"].where(is_labelled, ""))[is_labelled | is_classified]
    return pd.concat([taught, labelled[labelled["split"] != "train"]])


def selection_samples(shards: Index, labels: str, may_be_empty: bool = False) -> pd.DataFrame:
    """Return the samples of the validation images with one label, or of very many, the first bursts of each class."""
    domain = "clean" if labels == "clean" else "field"
    rows = shards.samples("val")
    rows = rows[(rows["domain"] == domain) & has_one_label(rows["image_label"])]
    if rows.empty and not may_be_empty:
        raise UserError(
            f"No labelled {domain} image is in the validation split, so no model can be chosen. "
            "Add images, raise data.split.val, or name other data.split.val_sites."
        )
    return rows if len(rows) <= _SELECTION_SAMPLES else first_bursts(rows, _SELECTION_SAMPLES)


def first_bursts(rows: pd.DataFrame, samples: int) -> pd.DataFrame:
    """Return whole bursts with about this many samples, taking each class's in turn."""
    names = burst_names(rows)
    bursts = rows.assign(burst=names).groupby("burst", sort=False)["image_label"].agg(["first", "size"])
    turns = bursts.groupby("first")["size"].cumsum() - bursts["size"]
    sizes = bursts["size"].loc[turns.sort_values(kind="stable").index]
    return rows[names.isin(sizes.index[sizes.cumsum() - sizes < samples])]


def unlabelled_field_samples(shards: Index) -> pd.DataFrame:
    """Training-site crops that are likely to show an animal, chosen without a look at any label."""
    rows = shards.samples("train").query("domain == 'field' and detector_answer == ''")
    return rows[rows["boxed"]] if rows["boxed"].mean() >= 0.5 else rows


def background_samples(shards: Shards) -> pd.DataFrame:
    """Return patches of the training sites' scenes: of blank frames, or beside one animal and about as large."""
    frames = shards.index.query("split == 'train' and background")
    patches = frames["box_in_crop"].map(_beside).dropna()
    return frames.loc[patches.index].assign(**{PATCH: patches}, digest=lambda rows: rows["digest"] + "-beside")


def _beside(animal: NDArray[np.floating] | None) -> NDArray[np.floating] | None:
    """Return a box on the far side of the frame, or None if the animal leaves no room for one."""
    if animal is None:
        return np.array(_MIDDLE)
    x, y, own_width, _ = animal
    width, height = animal[2:].clip(*_PATCH_SIDES)
    left = 0.05 if x + own_width / 2 > 0.5 else 0.95 - width
    if left < x + own_width and x < left + width:
        return None
    return np.array([left, np.clip(y, 0.1, 0.9 - height), width, height])  # clear of the camera's text strips


def at_most(rows: pd.DataFrame, count: int, per: list[str]) -> pd.DataFrame:
    """Return the first rows of each group. They are a fair sample, since rows are stored shuffled."""
    if rows["split"].nunique() > 1:  # keys are hashes, and the first split must not fill each group
        rows = rows.sort_values("key", kind="stable")
    return rows.groupby(per, sort=False).head(count)


def may_lack_its_animal(rows: pd.DataFrame) -> pd.Series:
    """Return whether each frame has a species but no box, where boxes are the rule.

    Such a frame is usually the empty end of a burst. Learning from it would tie the species to that site's background.
    """
    usually_boxed = rows.groupby(["source", "label"])["boxed"].transform("mean") >= 0.5
    burst_has_box = rows["boxed"].groupby(burst_names(rows)).transform("any")
    doubtful = usually_boxed | (rows["detector_answer"] != "") | (burst_has_box & (rows["label_level"] == "sequence"))
    return doubtful & ~rows["boxed"] & (rows["label"] != BLANK) & (rows["domain"] == "field")
