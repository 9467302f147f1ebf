import json
import shutil

import pandas as pd
import pytest

import fieldtune
from tests.builders import blotches, put
from tests.conftest import new_process


def test_predict_in_a_new_process_reproduces_the_test_table(finished_run, corpus, tmp_path):
    labels = json.loads((corpus / "labels.json").read_text())
    images = [
        {
            "file": "E:\\season 1\\" + labels["images"][annotation["image_id"]]["file_name"].replace("/", "\\"),
            "detections": [{"category": "1", "conf": 0.9, "bbox": [x / 64, y / 48, width / 64, height / 48]}],
        }
        for annotation in labels["annotations"]
        if "bbox" in annotation
        for x, y, width, height in [annotation["bbox"]]
    ]
    detections = put(tmp_path / "md.json", {"detection_categories": {"1": "animal"}, "images": images})
    model = shutil.copytree(finished_run / "model", tmp_path / "model")
    new_process(
        "-m", "fieldtune", "predict", model, corpus / "images", "--detections", detections, "--out", tmp_path / "p.csv"
    )

    predicted = pd.concat([pd.read_csv(tmp_path / "p.csv"), fieldtune.predict(finished_run, corpus / "photos")])
    scored = pd.read_csv(finished_run / "predictions/tuned.csv")
    predicted = predicted.set_index("file").loc[scored["file"]]
    assert list(predicted["prediction"]) == list(scored["prediction"])
    assert list(predicted["boxed"]) == list(scored["boxed"])
    assert list(predicted["confidence"]) == pytest.approx(list(scored["confidence"]), abs=1e-5)


def test_every_image_gets_a_row(finished_run, tmp_path):
    for seed, name in enumerate(("empty", "failed", "=unlisted", "walker")):
        put(tmp_path / f"images/{name}.jpg", blotches(seed))
    put(tmp_path / "images/broken.jpg", b"no")
    person = {"category": "2", "conf": 0.8, "bbox": [0, 0, 1, 1]}
    images = [
        {"file": "empty.jpg", "detections": []},
        {"file": "broken.jpg", "detections": []},
        {"file": "failed.jpg", "failure": "timed out"},
        {"file": "walker.jpg", "detections": [person]},
    ]
    detections = put(tmp_path / "md.json", {"images": images})
    table = fieldtune.predict(finished_run, tmp_path / "images", detections=detections, out=tmp_path / "p.csv")
    answers = dict(zip(table["file"], table["prediction"], strict=True))
    assert (answers["empty.jpg"], answers["walker.jpg"], answers["broken.jpg"]) == ("blank", "person", "")
    assert {answers["failed.jpg"], answers["=unlisted.jpg"]} <= {"fox", "frog", "jay"}
    assert table.query("error != ''")[["file", "error"]].to_numpy().tolist() == [["broken.jpg", "not an image"]]
    assert "\n'=unlisted.jpg," in (tmp_path / "p.csv").read_text()


def test_a_model_trained_on_crops_warns_of_whole_frames(finished_run, corpus, tmp_path, command):
    status, _, errors = command("predict", finished_run, corpus / "photos", "--out", tmp_path / "p.csv")
    assert status == 0 and "--detections" in errors


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", b"cut", "damaged"),
        ("model.json", {"format_version": 99}, "Upgrade fieldtune"),
    ],
)
def test_a_model_that_cannot_be_loaded_is_explained(finished_run, corpus, tmp_path, file, content, message):
    model = shutil.copytree(finished_run / "model", tmp_path / "model")
    put(model / file, content)
    with pytest.raises(fieldtune.UserError, match=message):
        fieldtune.predict(model, corpus / "photos")
