import json
from pathlib import Path

import pandas as pd
from PIL import Image

import fieldtune
from data_prep.corpus.bursts import with_bursts
from data_prep.schema.records import Record
from tests.builders import megadetector, put, taken_at


def bursts(*rows, labels=()):
    records = [
        Record(file, Path(), source="field-1", site=site or None, sequence=sequence or None, time=time or None)
        for file, site, sequence, time in dict.fromkeys(rows)
    ]
    members = {}
    for record in with_bursts(records, frozenset(labels)):
        members.setdefault(record.burst or record.file, []).append(record.file)
    return list(map(sorted, members.values()))


def test_a_sites_frames_within_a_minute_are_one_burst_whatever_triggered_them():
    assert bursts(
        ("c", "oak", "2", "2024-05-01 10:01:50"),
        ("a", "oak", "1", "2024-05-01 10:00:00"),
        ("a", "oak", "1", "2024-05-01 10:00:00"),
        ("b", "oak", "2", "2024-05-01 10:01:00"),
        ("later", "oak", "3", "2024-05-01 10:02:51"),
        ("elsewhere", "elm", "1", "2024-05-01 10:00:01"),
    ) == [["a", "b", "c"], ["later"], ["elsewhere"]]


def test_frames_without_a_clock_or_a_site_go_by_their_sequence():
    assert bursts(
        ("a", "oak", "1", "2024-05-01"),
        ("b", "oak", "1", ""),
        ("same day", "oak", "", "2024-05-01"),
        ("c", "", "7", "2024-05-01 10:00:00"),
        ("d", "", "8", "2024-05-01 10:00:00"),
    ) == [["a", "b"], ["same day"], ["c"], ["d"]]


def test_a_sites_two_cameras_are_apart_but_species_folders_do_not_divide_a_burst():
    rows = [(file, "oak", "", "2024-05-01 10:00:00") for file in ("a/1", "a/2", "b/1", "b/2")]
    assert bursts(*rows) == [["a/1", "a/2"], ["b/1", "b/2"]]
    assert bursts(*rows, labels=["a", "b"]) == [["a/1", "a/2", "b/1", "b/2"]]


def test_a_stuck_clock_does_not_make_one_burst_of_a_season():
    found = bursts(*((f"{number:03d}", "oak", "", "2024-05-01 10:00:00") for number in range(250)))
    assert [len(burst) for burst in found] == [100, 100, 50]


def test_predict_pools_boxes_and_bursts_as_the_test_table_does(own_recipe, tmp_path):
    folder, found = own_recipe.parent, {}
    labels = json.loads((folder / "labels.json").read_text())
    for number, image in enumerate(labels["images"]):
        path = folder / "images" / image["file_name"]
        put(path, taken_at(Image.open(path), f"2024:05:01 {number % 24 // 4:02d}:00:{number % 4:02d}"))
        boxes = [("1", 0.9, [0.2, 0.2, 0.5, 0.6]), ("1", 0.5, [0.4, 0.3, 0.3, 0.4])]
        found[image["file_name"]] = boxes[: number % 3]
    for annotation in labels["annotations"]:
        annotation.pop("bbox", None)
    put(folder / "labels.json", labels)
    detections = put(folder / "detections.json", megadetector(found))
    keys = {"model.tune": "probe", "data.field.0.detections": detections}
    tables = {}
    for pools in (False, True):
        run = tmp_path / str(pools)
        fieldtune.run(own_recipe, overrides=keys | {"model.pool_bursts": pools}, out=run)
        tables[pools] = tested = pd.read_csv(run / "predictions/tuned.csv").query("domain == 'field'").set_index("file")
        answered = fieldtune.predict(run, folder / "images", detections=detections).set_index("file").loc[tested.index]
        assert answered["prediction"].tolist() == tested["prediction"].tolist()
        assert (answered["confidence"] - tested["confidence"]).abs().max() < 1e-4
    assert (tables[True]["confidence"] - tables[False]["confidence"]).abs().max() > 0.05
