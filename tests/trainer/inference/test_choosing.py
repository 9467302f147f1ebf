"""Which crops of a burst the classifier is shown."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_prep.detection.detections import Detected
from data_prep.schema.records import Box
from trainer.inference.deciding import Decider, decide, views_due
from trainer.inference.decisions import LABEL, Option, Rules, SecondLook
from trainer.inference.observation import Observation

CLASSES = ["blank", "deer", "fox"]
OPTIONS = tuple(Option(name, LABEL, (number,), 0.8) for number, name in enumerate(CLASSES))
MODEL = Decider(CLASSES, Rules(0.95, 1.0, OPTIONS, (), SecondLook(0.0, 0.8), True, True))
LOGITS = {"b": [6, 0, 0], "d": [0, 6, 0], "f": [0, 0, 6], "?": [0, 3, 2.5], "-": [6, 0, 0], "!": [0, 6, 0]}
"""A box that looks blank, a deer, a fox, a doubt; and frames without a box, which look empty or not."""


def burst_of(frames):
    burst = []
    for number, kinds in enumerate(frames):
        is_empty = kinds in ("-", "!")
        boxes = tuple(Box((0, 0, 0.5, 0.5), None, 0.9 - place / 10) for place in range(0 if is_empty else len(kinds)))
        detected = Detected(boxes, "blank" if is_empty else None, 1.0 if is_empty else None)
        logits = np.array([LOGITS[kind] for kind in kinds], dtype=float)
        burst.append(Observation(str(number), detected, gets_second_look=is_empty, logits=logits))
    return burst


def classified(frames):
    """Return each frame's decisions, and the number of crops that they took."""
    burst, crops = burst_of(frames), 0
    true = {file.file: file.logits.copy() for file in burst}
    for file in burst:
        file.logits[:] = np.nan
    while waiting := views_due(burst, MODEL):
        for file, places in waiting:
            file.logits[places] = true[file.file][places]
            crops += len(places)
    decide(burst, MODEL)
    return ["|".join(decision.name for decision in file.decisions) for file in burst], crops


def test_a_clear_burst_takes_a_few_crops_and_none_of_its_empty_frames():
    assert classified("ddddd---") == (["deer"] * 5 + ["blank"] * 3, 2)
    assert classified("dfd") == (["deer", "review", "deer"], 3)
    assert classified("d" * 100) == (["deer"] * 100, 8)


def test_a_doubt_takes_twice_as_many_and_goes_to_review():
    assert classified("?" * 8) == (["review"] * 8, 4)


def test_a_second_species_has_every_frame_seen():
    assert classified("ddddffff") == (["deer"] * 4 + ["fox"] * 4, 8)


def test_the_frame_with_most_animals_is_seen_whole():
    decisions, _ = classified(["d", "d", "df", "d", "d", "d"])
    assert decisions[2] == "deer|review"


def test_boxes_are_blank_only_if_each_has_been_seen():
    assert classified("bbbbbb") == (["blank"] * 6, 6)
    assert classified("bbbbbf")[0] == ["blank"] * 5 + ["fox"]


def test_an_empty_burst_gets_a_second_look_at_a_few_frames():
    assert classified("------") == (["blank"] * 6, 2)
    assert classified("---!!!") == (["blank"] * 3 + ["review"] * 3, 2)


@given(st.lists(st.sampled_from(["b", "d", "f", "?", "-", "!", "dd", "df", "bd"]), min_size=1, max_size=14))
def test_what_else_was_computed_changes_no_decision(frames):
    burst = burst_of(frames)
    decide(burst, MODEL)
    assert ["|".join(decision.name for decision in file.decisions) for file in burst] == classified(frames)[0]
