import sys

import pytest

from data_prep.common.bars import Bar
from data_prep.common.durations import in_words
from data_prep.common.progress import expect, one_job, progress
from data_prep.common.quoting import quoted


def test_a_printed_command_suits_the_computers_shell(monkeypatch):
    words = ("fieldtune", "review", r"D:\runs\mine", "D:\\Ann's cards & more", "*/{site}/*")
    monkeypatch.setattr(sys, "platform", "win32")
    assert quoted(*words) == 'fieldtune review D:\\runs\\mine "D:\\Ann\'s cards & more" "*/{site}/*"'
    monkeypatch.setattr(sys, "platform", "linux")
    assert quoted("my cards", "$HOME") == "'my cards' '$HOME'"


def test_the_time_left_counts_the_stages_to_come(monkeypatch):
    steps = []
    monkeypatch.setattr(Bar, "watcher", steps.append)

    def halfway(stage):
        with progress(stage, total=2) as bar:
            bar.update()
            bar.refresh()
            return steps[-1].seconds_left, str(bar)

    with one_job():
        expect({"first": 9000, "second": 600, "third": 3000})
        (first, line), (second, _), (other, _) = map(halfway, ["first", "second", "another"])
    assert (first, second, other) == pytest.approx((3600, 3000, 3000), abs=25)
    assert line.endswith("1/2, about 60 minutes left in all") and "in all" not in halfway("later")[1]


def test_times_are_said_roughly():
    assert list(map(in_words, [3, 5000, 40_000, 400_000])) == ["1 minute", "83 minutes", "11 hours", "5 days"]
