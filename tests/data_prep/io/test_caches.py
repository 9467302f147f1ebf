import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from data_prep.io.array_cache import ArrayCache
from data_prep.io.disk_cache import open_cache
from tests.builders import put


def test_a_damaged_cache_of_values_starts_again(tmp_path):
    path = put(tmp_path / "values.sqlite", "not a database" * 100)
    with open_cache(path) as cache:
        assert cache.items() == {}
        cache.put("key", [1])
    with open_cache(path) as cache:
        assert cache.get("key") == [1]


def test_runs_that_wait_for_a_cache_together_each_get_their_turn(tmp_path, monkeypatch):
    monkeypatch.setattr("data_prep.io.disk_cache._LONGEST_WAIT", 10)
    path = tmp_path / "values.sqlite"

    def add(key):
        with open_cache(path, waits=True) as cache:
            cache.put(key, 1)

    add("first")
    with ThreadPoolExecutor() as pool, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")  # as in a run that has begun to take the lock, so that others can still read
        waiting = pool.map(add, ["second", "third"])
        time.sleep(0.3)
        other.rollback()
        list(waiting)
    with open_cache(path) as cache:
        assert cache.items() == {"first": 1, "second": 1, "third": 1}


def test_arrays_come_back_in_the_order_asked_and_keep_their_first_value(tmp_path):
    ArrayCache(tmp_path).put(["a", "b"], np.array([[1, 2], [3, 4]], np.float16))
    ArrayCache(tmp_path).put(["b", "longer"], np.array([[0, 0], [5, 6]], np.float16))
    assert ArrayCache(tmp_path).get(["longer", "a", "b", "a"]).tolist() == [[5, 6], [1, 2], [3, 4], [1, 2]]


@pytest.mark.parametrize("kept", [0, 40, -4])
def test_a_file_of_arrays_that_was_cut_short_loses_only_its_own_rows(tmp_path, kept):
    ArrayCache(tmp_path).put(["lost"], np.ones((1, 8)))
    (file,) = tmp_path.iterdir()
    ArrayCache(tmp_path).put(["kept"], np.ones((1, 8)))
    file.write_bytes(file.read_bytes()[:kept])
    cache = ArrayCache(tmp_path)
    assert "kept" in cache and "lost" not in cache


def test_a_changed_bit_in_either_cache_is_computed_again(tmp_path):
    ArrayCache(tmp_path).put(["a"], np.ones((1, 8)))
    with open_cache(tmp_path / "cache.sqlite") as cache:
        cache.put("a", [0.123456])
        cache.put("b", [1])
    (array,) = tmp_path.glob("*.npy")
    array.write_bytes(array.read_bytes()[:-1] + b"\0")
    (tmp_path / "cache.sqlite").write_bytes((tmp_path / "cache.sqlite").read_bytes().replace(b"0.123456", b"0.923456"))
    assert "a" not in ArrayCache(tmp_path)
    with open_cache(tmp_path / "cache.sqlite") as cache:
        assert cache.get("a") is None and cache.items() == {"b": [1]}
