"""The detector is spared the frames that add nothing to their burst, and no others."""

import numpy as np
import pytest
from PIL import Image

from data_prep.detection import windows
from data_prep.detection.detecting import Detecting, Shot
from data_prep.io.disk_cache import open_cache
from tests.builders import put

COLOURS = {"1": (255, 255, 255), "2": (0, 0, 255)}


class Painted:
    """Finds an animal wherever a frame is white, and a person wherever it is blue."""

    identity, usual_threshold, is_general = "painted", 0.2, False

    def __init__(self):
        self.batches = []

    def detect(self, frames):
        self.batches.append(len(frames))
        return [[box for kind in COLOURS for box in self._box(np.asarray(frame), kind)] for frame in frames]

    def _box(self, pixels, kind):
        rows, columns = np.nonzero((pixels == COLOURS[kind]).all(axis=2))
        if len(rows):
            box = [columns.min() / 400, rows.min() / 300, (np.ptp(columns) + 1) / 400, (np.ptp(rows) + 1) / 300]
            yield {"category": kind, "conf": 0.9, "bbox": [float(edge) for edge in box]}


def frame(animal=None, person=None, light=1.0):
    scene = np.random.default_rng(0).integers(90, 150, (30, 40, 3)).repeat(10, 0).repeat(10, 1)
    image = Image.fromarray((scene * light).astype(np.uint8))
    if animal is not None:
        image.paste(COLOURS["1"], (animal, 120, animal + 120, 220))
    if person is not None:
        image.paste(COLOURS["2"], (person, 40, person + 8, 64))
    return image


def detect(folder, *bursts):
    shots, detector = [], Painted()
    for number, burst in enumerate(bursts):
        paths = [folder / f"{number}-{place}.png" for place in range(len(burst))]
        for path, image in zip(paths, burst, strict=True):
            image.save(path) if image else put(path, b"no picture")
        shots.append([Shot(path, [path.name]) for path in paths])
    with open_cache(None) as cache:
        found = list(Detecting(detector, cache, lambda _, files: files).detect(shots, None))
    return found, detector.batches


def test_a_still_scene_is_detected_at_its_ends_whatever_the_light(tmp_path):
    found, batches = detect(tmp_path, [frame(light=1 + step / 20) for step in range(8)])
    assert sum(batches) == 2 and [own.answer for own in found] == ["blank"] * 8


def test_an_animal_that_shifts_in_place_gets_boxes_in_between(tmp_path):
    found, batches = detect(tmp_path, [frame(animal=100 + 5 * step) for step in range(5)])
    assert sum(batches) == 2
    assert [own.boxes[0].rect[0] * 400 for own in found] == pytest.approx([100, 105, 110, 115, 120], abs=0.1)


@pytest.mark.parametrize("animal", [None, 100])
@pytest.mark.parametrize("place", range(1, 8))
def test_a_small_person_in_one_frame_is_never_skipped(tmp_path, animal, place):
    found, _ = detect(tmp_path, [frame(animal and animal + step, 330 if step == place else None) for step in range(9)])
    assert [own.shows_person for own in found] == [step == place for step in range(9)]


def test_an_animal_that_walks_through_is_detected_in_each_frame_and_bursts_lend_nothing(tmp_path):
    found, batches = detect(tmp_path, [frame(animal) for animal in (None, 0, 130, 270, None)], [frame()], [frame()])
    assert sum(batches) == 7 and [len(own.boxes) for own in found] == [0, 1, 1, 1, 0, 0, 0]


def test_an_unreadable_frame_stands_for_no_other(tmp_path):
    found, _ = detect(tmp_path, [None, frame(100), frame(100), None, frame(100)])
    assert [(len(own.boxes), bool(own.doubt)) for own in found] == [
        (0, True),
        (1, False),
        (1, False),
        (0, True),
        (1, False),
    ]


def test_large_frames_wait_for_the_detector_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_PIXELS_AT_ONCE", 3 * 400 * 300)
    assert detect(tmp_path, *([frame()] for _ in range(8)))[1] == [3, 3, 2]
