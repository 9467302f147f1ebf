import json
import os

import pytest

import fieldtune
from data_prep.common.errors import UserError
from data_prep.detection.detections import Doubt
from data_prep.io.pairing import pair_paths
from data_prep.schema.records import Box, Record, ranked
from data_prep.sources.boxes import read_detections, with_detections
from data_prep.sources.readers import read_labels
from data_prep.sources.source import Source
from tests.builders import blotches, coco, put
from tests.conftest import new_process


def read(tmp_path, content):
    return read_labels(Source(put(tmp_path / "labels.json", content))).records


def test_coco_boxes_are_in_the_stated_size_and_joined_by_id(tmp_path):
    content = coco(
        [
            {"file_name": "cam\\a.jpg", "location": 0, "animals": ["Empty"]},
            {"file_name": "b.jpg", "location": 7.0, "animals": [("fox", {"bbox": [32, 12, 64, 12]}), "jay"]},
            {"file_name": "c.jpg", "animals": [("fox", {"sequence_level_annotation": True})], "date_captured": "2024"},
            {"file_name": "d.jpg", "animals": [("fox", {"bbox_relative": [0.5, 0.5, 0.25, 0.25]})]},
            {"file_name": "e.jpg", "animals": ["unknown"]},
        ]
    )
    content["annotations"].reverse()
    b, c, a, d, e = read(tmp_path, content)
    assert (a.file, a.site, a.labels) == ("cam/a.jpg", "0", ("blank",))
    assert (b.site, b.labels, b.boxes) == ("7", ("fox", "jay"), (Box((0.5, 0.25, 0.5, 0.25), "fox"),))
    assert (c.site, c.label_level, c.time) == (None, "sequence", None)
    assert d.boxes[0].rect == (0.5, 0.5, 0.25, 0.25)
    assert e.labels == ()


def test_a_box_without_a_stated_size_uses_the_files(tmp_path):
    put(tmp_path / "images" / "a.jpg", blotches(0, (200, 100)))
    content = coco([{"file_name": "a.jpg", "width": None, "animals": [("fox", {"bbox": [100, 50, 50, 25]})]}])
    assert read(tmp_path, content)[0].boxes[0].rect == (0.5, 0.5, 0.25, 0.25)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [', "not valid JSON.*line 1"),
        ("[]", "not COCO Camera Traps"),
        ({"images": []}, "lists no images"),
        ({"images": [{"id": 1}]}, "entry 1 of 'images' has no 'file_name'"),
        ({"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}, "two images"),
        ({"images": [], "detection_categories": {}}, "`detections`"),
        (coco([{"file_name": "a", "animals": ["fox"]}]) | {"categories": []}, "category_id 0"),
        (coco([{"file_name": "a", "animals": [("fox", {"bbox": [1, 2]})]}]), "four numbers"),
    ],
)
def test_bad_coco_is_explained(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_json_in_any_usual_encoding(tmp_path, encoding):
    text = json.dumps(coco([{"file_name": "a.jpg", "animals": ["élan"]}]), ensure_ascii=False)
    assert read(tmp_path, text.encode(encoding))[0].labels == ("élan",)


def test_inspect_merges_spellings_and_counts_images_once(tmp_path, command):
    frames = [
        {"file_name": "a.jpg", "location": "x", "animals": ["Red Fox", "Red Fox"]},
        {"file_name": "a.jpg", "location": "x", "animals": ["Red Fox"]},
        {"file_name": "b.jpg", "location": "y", "animals": ["red_fox", "jay"]},
    ]
    _, output, _ = command("inspect", put(tmp_path / "labels.json", coco(frames)), "--json")
    expected = {"format": "coco", "images": 2, "sites": 2, "classes": {"Red Fox": 2, "jay": 1}}
    assert expected.items() <= json.loads(output).items()


@pytest.mark.slow
def test_a_console_that_cannot_show_a_label_still_gets_the_results(tmp_path):
    labels = put(tmp_path / "labels.json", coco([{"file_name": "a.jpg", "animals": ["élan"]}]))
    done = new_process("-m", "fieldtune", "inspect", labels, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "\\xe9lan" in done.stdout


def test_inspect_a_folder_per_label(corpus, command):
    assert fieldtune.inspect(corpus / "photos")["classes"] == {"fox": 16, "frog": 16, "jay": 16}
    assert "frog" in command("inspect", corpus / "photos")[1]


def detection(category, confidence, x=0.1):
    return {"category": category, "conf": confidence, "bbox": [x, 0.1, 0.2, 0.2]}


def test_detections_join_by_image_never_by_position(tmp_path):
    content = {
        "detection_categories": {"7": "animal", "1": "person"},
        "images": [
            {"file": "D:\\traps\\two.jpg", "detections": [detection("7", 0.5), detection("7", 0.9, x=0.6)]},
            {"file": "D:\\traps\\person.jpg", "detections": [detection("1", 0.8)]},
            {"file": "D:\\traps\\failed.jpg", "failure": "cannot read"},
            {"file": "D:\\traps\\none.jpg", "detections": [detection("7", 0.05)]},
        ],
    }
    records = [Record(f"{name}.jpg", tmp_path) for name in ("none", "absent", "failed", "person", "two")]
    none, absent, failed, person, two = with_detections(records, put(tmp_path / "md.json", content))
    assert (none.detector_answer, none.detector_confidence) == ("blank", 0.95)
    assert (absent, failed) == (records[1]._replace(doubt=Doubt.NOT_LISTED), records[2]._replace(doubt=Doubt.FAILED))
    assert (person.detector_answer, person.shows_person, person.boxes) == ("person", True, ())
    assert [box.rect[0] for box in ranked(two.boxes)] == [0.6, 0.1]


def test_a_confidence_must_be_a_number(tmp_path):
    path = put(tmp_path / "md.json", {"images": [{"file": "a.jpg", "detections": [detection("1", float("nan"))]}]})
    with pytest.raises(UserError, match=r"No box in .* as at a\.jpg"):
        read_detections(path)


def test_detections_for_other_images_are_refused(tmp_path):
    path = put(tmp_path / "md.json", {"images": [{"file": "other.jpg", "detections": []}]})
    with pytest.raises(UserError, match="None of the paths"):
        with_detections([Record("a.jpg", tmp_path)], path)


@pytest.mark.parametrize(
    ("ours", "theirs", "pairs"),
    [
        (["a/1.jpg", "b/1.jpg"], ["/x/b/1.jpg", "/x/a/1.jpg"], {"a/1.jpg": "/x/a/1.jpg", "b/1.jpg": "/x/b/1.jpg"}),
        (["x/a/1.jpg"], ["a/1.jpg"], {"x/a/1.jpg": "a/1.jpg"}),
        (["a/1.jpg"], ["b/1.jpg"], {}),
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], {}),
        (["a/1.jpg", "b/1.jpg"], ["1.jpg"], {}),
    ],
)
def test_paths_pair_only_when_there_is_no_doubt(ours, theirs, pairs):
    assert pair_paths(ours, theirs).theirs == pairs


def test_one_cameras_folder_takes_only_its_own_boxes_from_a_seasons_file():
    theirs = ["cam1/1.jpg", "cam1/2.jpg", "cam2/1.jpg", "cam2/3.jpg"]
    assert pair_paths(["1.jpg", "2.jpg", "3.jpg"], theirs, "cam1").theirs == {
        "1.jpg": "cam1/1.jpg",
        "2.jpg": "cam1/2.jpg",
    }


def test_without_confidences_the_largest_box_answers():
    small, large = Box((0, 0, 0.1, 0.1), "fox"), Box((0.5, 0.5, 0.3, 0.3), "jay")
    assert ranked([small, large]) == [large, small]


def test_a_labels_file_one_folder_down_is_pointed_out(tmp_path, caplog):
    for file in ("field/labels.json", "field/a.jpg", "clean/b.jpg"):
        put(tmp_path / file, "{}")
    read_labels(Source(tmp_path))
    assert "labels.json holds the labels" in caplog.text
