"""gloo raises a plain RuntimeError for a lost rank, so heartbeats tell that from a rank's own fault."""

from contextlib import nullcontext

import pytest
from torch.distributed import HashStore

from trainer.runtime import process_group
from trainer.runtime.process_group import ProcessGroup
from trainer.runtime.stopping import Stopped


@pytest.mark.parametrize(("is_alive", "expected"), [(True, RuntimeError), (False, Stopped)])
def test_an_error_means_a_lost_rank_only_if_one_has_gone_silent(monkeypatch, is_alive, expected):
    monkeypatch.setattr(process_group, "_HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(process_group, "_SILENCE_SECONDS", 30 if is_alive else 0.3)
    store = HashStore()
    other = ProcessGroup(1, 2, store)._sending_heartbeats() if is_alive else nullcontext()
    with other, pytest.raises(expected), ProcessGroup(0, 2, store)._stopping_if_one_is_lost():
        raise RuntimeError("Connection closed by peer")
