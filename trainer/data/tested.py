"""Selects the samples on which a run is scored: those of its test sites, or else a random sample of its own cards."""

from collections.abc import Collection

import pandas as pd

from data_prep.schema.labels import BLANK, has_one_label
from data_prep.shards.reading import Index
from trainer.data.samples import burst_names, draw_of
from trainer.runs.run_folder import RunFolder

HELD_OUT_KEYS = ["picture", "box_number"]
FEWEST_SCORED = 10
_MOST_SAMPLED = 2 / 3
"""Of the labelled bursts. The others set the thresholds, since what is scored must choose nothing."""


def has_test_frames(shards: Index) -> bool:
    """Return whether any field frames are held back for testing."""
    return bool((shards.samples("test")["domain"] == "field").any())


def tested_samples(shards: Index, run: RunFolder) -> pd.DataFrame:
    """Return the samples that are scored. A run of cards leaves out the many frames that nobody has answered for."""
    rows = shards.samples("test")
    if not run.has_few_labels:
        return rows
    rows = rows[rows["image_label"] != ""]
    if not run.held_out.exists():
        return rows
    cards = shards.samples("train")
    return pd.concat(
        [rows, cards[cards["picture"].isin(pd.read_parquet(run.held_out, columns=["picture"])["picture"])]]
    )


def tested_scene(shards: Index) -> pd.DataFrame:
    """Return every sample of the tested cameras, among which a box may recur."""
    return shards.samples("test") if has_test_frames(shards) else shards.index.query("not background")


def can_be_scored(samples: pd.DataFrame) -> bool:
    """Return whether enough of the tested bursts have one label for a score to mean anything."""
    rows = samples[(samples["domain"] == "field") & has_one_label(samples["image_label"])]
    return bool(burst_names(rows).nunique() >= FEWEST_SCORED)


def random_sample(shards: Index, answered: Collection[str], seed: int) -> pd.DataFrame:
    """Return the labelled samples of the first bursts in their random order, up to one that nobody has answered.

    Review asks mostly about hard bursts, so a score on all the answers would be too low.
    """
    rows = shards.samples("train").query("domain == 'field'")
    rows = rows[rows["detector_answer"].isin(["", BLANK]).groupby(burst_names(rows)).transform("any")]
    draws = rows["picture"].groupby(burst_names(rows)).transform("min").map(lambda lot: draw_of(lot, seed))
    is_labelled = rows["image_label"] != ""
    is_answered = (is_labelled | rows["picture"].isin(answered)).groupby(draws).any()
    head = is_answered.index[is_answered.cummin()][: int(_MOST_SAMPLED * draws[is_labelled].nunique())]
    return rows[is_labelled & draws.isin(head)]
