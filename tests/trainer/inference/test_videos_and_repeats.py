"""Clips, and boxes that recur at one place."""

import os
import sys
from datetime import datetime

import av
import numpy as np
import pandas as pd
import pytest

import fieldtune
from data_prep.shards.reading import Shards
from data_prep.sources.boxes import read_detections
from tests.builders import CLASSES, clean_photo, megadetector, put, table, taken_at
from tests.trainer.inference.test_prediction_job import FOX, GREY, JAY, LEFT, RIGHT, ByColour, frame
from trainer.inference.job import Job, run_job
from trainer.inference.observation import Reviewed
from trainer.inference.project import Project


def write_clip(path, images, taken=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        container.metadata.update({"creation_time": taken} if taken else {})
        stream = container.add_stream("msmpeg4" if path.suffix == ".asf" else "mpeg4", rate=2)
        stream.width, stream.height = images[0].size
        for image in [*map(av.VideoFrame.from_image, images), None]:
            container.mux(stream.encode(image))
    return path


class RedOnTheLeft:
    identity, usual_threshold, is_general = "red", 0.2, False

    def detect(self, frames):
        return [[{"category": "1", "conf": 0.9, "bbox": LEFT}] * (own.getpixel((10, 30))[0] > 200) for own in frames]


def predict(job, detector=None, project=None):
    run_job(job, ByColour(), read_detections, lambda _, files: files, detector, project=project)
    return pd.read_csv(job.outs[0], keep_default_na=False).set_index("file")


@pytest.mark.parametrize("suffix", [".avi", ".mp4", ".mov", ".asf"])
def test_a_clip_is_one_row_that_is_decided_by_the_frames_with_its_animal(tmp_path, suffix):
    write_clip(tmp_path / f"cards/fox{suffix}", [frame(GREY)] * 6 + [frame(FOX)] * 14)
    write_clip(tmp_path / f"cards/wind{suffix}", [frame(GREY)] * 20)
    rows = predict(
        Job(tmp_path / "cards", [tmp_path / "a.csv", tmp_path / "a.json"], camtrap_dp=tmp_path / "dp"), RedOnTheLeft()
    )
    assert list(rows["all_decisions"]) == ["fox", "blank"] and len(pd.read_csv(tmp_path / "dp/observations.csv")) == 2
    assert min(box.frame for box in read_detections(tmp_path / "a.json")[f"fox{suffix}"].boxes) >= 6


def test_a_clips_time_is_its_metadatas_or_else_its_files_and_damage_gets_a_row(tmp_path):
    write_clip(tmp_path / "cards/a.mp4", [frame(FOX)] * 4, "2024-05-31T20:00:00")
    os.utime(write_clip(tmp_path / "cards/b.avi", [frame(FOX)] * 4), (0, datetime(2023, 1, 2, 3, 4, 5).timestamp()))
    whole = write_clip(tmp_path / "cards/c.avi", [frame(GREY), frame(JAY)] * 40).read_bytes()
    put(tmp_path / "cards/c.avi", whole[: len(whole) // 2])
    put(tmp_path / "cards/d.mp4", "#EXTM3U\n#EXTINF:1,\na.mp4\n")
    rows = predict(Job(tmp_path / "cards", [tmp_path / "a.csv"]), RedOnTheLeft())
    assert rows[["time", "time_source"]].head(2).to_numpy().tolist() == [
        ["2024-05-31 20:00:00", "metadata"],
        ["2023-01-02 03:04:05", "file"],
    ]
    assert (
        list(rows["error"].str.startswith("a damaged video"))
        == list(rows["needs_review"])
        == [False, False, True, True]
    )


def test_without_the_extra_a_clip_gets_a_row_that_says_what_to_install(tmp_path, monkeypatch):
    write_clip(tmp_path / "cards/a.mp4", [frame(FOX)] * 4)
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install av" in predict(Job(tmp_path / "cards", [tmp_path / "a.csv"]))["error"]["a.mp4"]


def test_a_labelled_clip_teaches_through_its_best_boxes_and_is_scored_once(tmp_path, tiny_vit):
    rng, found = np.random.default_rng(0), []
    rows = [(f"s{site}/{label}.avi", f"s{site}", label) for site in range(6) for label in CLASSES]
    for file, _, label in rows:
        write_clip(tmp_path / file, [clean_photo(label, rng) for _ in range(8)])
        boxes = [
            {"category": "1", "conf": 0.5 + n / 20, "bbox": [0.1, 0.1, 0.8, 0.8], "frame_number": n} for n in range(8)
        ]
        found.append({"file": file, "detections": boxes})
    source = {
        "path": str(put(tmp_path / "l.csv", table("file,site,label", *rows))),
        "detections": str(put(tmp_path / "md.json", {"images": found})),
    }
    recipe = {
        "name": "clips",
        "data": {"field": [source]},
        "model": {"backbone": tiny_vit, "tune": "probe"},
        "wandb": {"mode": "disabled"},
    }
    results = fieldtune.run(put(tmp_path / "r.yaml", recipe), out=tmp_path / "run")
    test = Shards(tmp_path / "run/data").samples("test")
    assert set(test["box_frame"]) == {4, 5, 6, 7} and results["counts"]["field_images"] == len(test) / 4
    assert results["tuned"]["field_all"]["value"] == 1


def test_a_recurring_box_is_flagged_and_is_dropped_only_once_it_has_been_seen(tmp_path):
    found = {f"A/{day}.JPG": [("1", 0.9, [LEFT[0] + day / 1000, *LEFT[1:]])] for day in range(1, 8)}
    found |= {"A/8.JPG": [("1", 0.9, LEFT), ("1", 0.8, RIGHT)]} | {f"B/{n}.JPG": [("1", 0.9, LEFT)] for n in range(8)}
    for file in found:
        put(
            tmp_path / "cards" / file,
            taken_at(frame(FOX, JAY), f"2024:05:0{file[2] if file[0] == 'A' else 1} 10:00:00"),
        )
    job = Job(tmp_path / "cards", [tmp_path / "a.csv"], put(tmp_path / "md.json", megadetector(found)))
    rows = predict(job)
    assert (
        list(rows["repeated_box"]) == ["A 1"] * 8 + [""] * 8 and list(rows["needs_review"]) == [True] * 8 + [False] * 8
    )

    class Answered(Project):
        def meet(self, season, detections):
            for observation in season[:7]:
                observation.answer = Reviewed(("blank",))

    rows = predict(job, project=Answered())
    assert list(rows["all_decisions"][:8]) == ["blank"] * 7 + ["'=jay"]


def test_clips_whose_times_a_copy_gave_them_are_no_burst(tmp_path):
    for number in range(3):
        os.utime(write_clip(tmp_path / f"cards/A/{number}.avi", [frame(FOX)] * 4), (0, 1.7e9 + 10 * number))
        write_clip(tmp_path / f"cards/B/{number}.mp4", [frame(FOX)] * 20, f"2024-05-31T20:00:0{2 * number}")
        write_clip(tmp_path / f"cards/C/{number}.mp4", [frame(FOX)] * 20, f"2024-05-31T20:00:{20 * number:02d}")
    rows = predict(Job(tmp_path / "cards", [tmp_path / "a.csv"]), RedOnTheLeft())
    assert rows.groupby("site")["burst"].nunique().to_dict() == {"A": 3, "B": 3, "C": 1}
