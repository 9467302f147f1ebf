import multiprocessing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_prep.imaging.images import Preprocessing
from data_prep.io.storage import fingerprint
from data_prep.shards.reading import Shards
from trainer.config.recipe import MachineSection, TrainSection
from trainer.data.datasets import PixelDataset
from trainer.data.loader import loader
from trainer.data.sampler import SampleOrder
from trainer.data.samples import at_most
from trainer.runtime.machine import Machine

CPU = Machine.detect(MachineSection(accelerator="cpu", precision="fp32"))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_augmentations_all_differ_and_repeat_under_the_same_seed(finished_run, start_method):
    shards = Shards(finished_run / "data")
    copies = pd.concat([shards.samples("train").query("domain == 'clean'")[:1]] * 8).assign(key=list("abcdefgh"))
    items = [(position, epoch) for epoch in range(2) for position in range(8)]

    def views(seed, workers):
        dataset = PixelDataset(shards, copies, Preprocessing(32, (), ()), TrainSection(seed=seed))
        batches = loader(dataset, items, 4, replace(CPU, loader_workers=workers))
        if workers:
            batches.multiprocessing_context = multiprocessing.get_context(start_method)
        return torch.cat(list(batches))

    drawn = views(seed=0, workers=2)
    assert len(drawn.unique(dim=0)) == 16
    assert torch.equal(drawn, views(seed=0, workers=0))
    assert not torch.equal(drawn, views(seed=1, workers=0))


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(0, 150))
def test_each_epoch_has_every_sample_and_the_stream_resumes_anywhere(shards, start):
    order = SampleOrder([str(shard) for shard in shards], seed=3)
    assert sorted(order.epoch(2)) == list(range(len(shards)))
    assert list(order.stream(start, 150)) == list(order.stream(0, 150))[start:]


def test_reads_stay_within_a_window_of_shards():
    shard = np.repeat(np.arange(64), 10)
    order = SampleOrder(shard.astype(str), seed=0)
    assert len(set(shard[order.epoch(0)[:160]])) == 16
    assert set(shard[order.epoch(0)[:160]]) != set(shard[order.epoch(1)[:160]])


def test_a_cap_takes_a_fair_share_of_each_split():
    rows = pd.DataFrame(
        {"split": ["train"] * 1200 + ["val"] * 400, "label": "fox", "key": map(fingerprint, range(1600))}
    )
    assert 200 < (at_most(rows, 1000, per=["label"])["split"] == "val").sum() < 300
