"""Clips, and boxes that recur at one place."""

import os
import re
import sys
from dataclasses import replace
from datetime import datetime

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fieldtune
from data_prep.imaging import video
from data_prep.imaging.identity import identify
from data_prep.imaging.media_files import UnreadableImageError, find_images
from data_prep.imaging.video import frames_of, sampled_frames
from data_prep.shards.reading import Shards
from data_prep.sources.boxes import read_detections
from tests.builders import CLASSES, clean_photo, megadetector, put, table, taken_at
from tests.trainer.inference.test_prediction_job import FOX, GREY, JAY, LEFT, RIGHT, ByColour, frame
from trainer.inference.decisions import Rules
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


def numbered_clip(path, codec, count=60, left_out=(), **options):
    """Each picture's level of grey says which it is."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options={"g": "12", "sc_threshold": "1000000000", **options})
        stream.width, stream.height, stream.pix_fmt = 64, 48, "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number in (number for number in range(count) if number not in left_out):
            picture = av.VideoFrame.from_image(Image.new("RGB", (64, 48), (4 * number,) * 3))
            picture.pts = number
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def levels(path, numbers):
    return [round(image.getpixel((30, 20))[1] / 4) for _, image in frames_of(path, numbers)]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"sc_threshold": "0", "qp": "4"}),
        ("a.mkv", "libx264", {"sc_threshold": "0", "qp": "4", "x264-params": "open-gop=1"}),
        ("a.h264", "libx264", {"sc_threshold": "0", "qp": "4"}),
        ("a.avi", "libx264", {"sc_threshold": "0", "qp": "4"}),
        ("a.mts", "mpeg2video", {"bf": "2"}),
        ("a.avi", "mpeg4", {"bf": "2"}),
        ("a.avi", "mjpeg", {}),
    ],
)
def test_a_frame_is_the_one_that_decoding_from_the_start_gives(tmp_path, monkeypatch, name, codec, options):
    path = numbered_clip(tmp_path / name, codec, **options)
    with av.open(str(path)) as container:
        whole = [round(own.to_image().getpixel((30, 20))[1] / 4) for own in container.decode(video=0)]
    assert [level for number in range(60) for level in levels(path, [number])] == whole == levels(path, range(60))
    groups, decoded = [], video._decoded
    monkeypatch.setattr(video, "_decoded", lambda stream, recent: groups.append(recent[-1]) or decoded(stream, recent))
    levels(path, [58])
    assert [group.first > 40 for group in groups] == [True], "only its own group is decoded"


def test_repeated_and_bad_frames_reject_no_clip(tmp_path):
    repeating = numbered_clip(tmp_path / "repeating.avi", "mjpeg", left_out=range(1, 59, 2))
    assert levels(repeating, sampled_frames(repeating))[-1] == 59 and levels(repeating, [50]) == [50]
    content = bytearray(numbered_clip(tmp_path / "bad.avi", "mjpeg").read_bytes())
    starts = [found.start() for found in re.finditer(b"\xff\xd8", content)]
    for start in (starts[0], starts[30], starts[59]):
        size = int.from_bytes(content[start - 4 : start], "little")
        content[start : start + size] = bytes(size)
    bad = put(tmp_path / "bad.avi", bytes(content))
    assert levels(bad, [0, 30, 59]) == [1, 31, 58]
    with pytest.raises(UnreadableImageError, match="no frame 90"):
        levels(bad, [90])


@pytest.mark.parametrize(
    ("tags", "time"),
    [
        ({"com.apple.quicktime.creationdate": "2024-05-31T12:30:00-0730"}, "2024-05-31 12:30:00"),
        ({"com.samsung.android.utc_offset": "+1000"}, "2024-06-01 06:00:00"),
        ({}, "2024-05-31 20:00:00"),
    ],
)
def test_a_clip_that_states_its_offset_has_its_local_time(tags, time):
    assert str(video._stated_time({"creation_time": "2024-05-31T20:00:00.000000Z"} | tags))[:19] == time


def test_a_clip_without_a_box_is_judged_by_the_frame_that_is_least_blank(tmp_path):
    write_clip(tmp_path / "cards/fox.TLV.avi", [frame(GREY)] * 6 + [frame(FOX, FOX)] * 2).rename(
        tmp_path / "cards/fox.TLV"
    )
    write_clip(tmp_path / "cards/wind.avi", [frame(GREY)] * 8)

    def logits(views):
        redness = views[..., 0].mean(axis=(1, 2)) - views[..., 1].mean(axis=(1, 2))
        return np.stack([np.full(len(views), 5.0), redness], axis=1)

    model = replace(ByColour()(), classes=["blank", "fox"], logits=logits, rules=Rules(), trained_on_crops=False)
    run_job(Job(tmp_path / "cards", [tmp_path / "a.csv"]), lambda: model, read_detections, lambda _, files: files)
    assert pd.read_csv(tmp_path / "a.csv").set_index("file")["prediction"].to_dict() == {
        "fox.TLV": "fox",
        "wind.avi": "blank",
    }


def test_files_that_are_left_out_are_named_and_bins_are_not_entered(tmp_path, caplog):
    for folder in ("ridge", "#recycle/ridge", "ridge/@__thumb", "$Recycle.Bin/S-1"):
        put(tmp_path / folder / "a.jpg", frame(FOX))
    for name in ("b.dav", "notes.txt", "a.xmp"):
        put(tmp_path / "ridge" / name, "something")
    assert find_images(tmp_path) == ["ridge/a.jpg"]
    assert "1 file(s)" in caplog.text and "ridge/b.dav" in caplog.text


@pytest.mark.parametrize(
    ("stated", "time"),
    [
        ("2023:07:02 09:14:03 pm", "2023-07-02 21:14:03"),
        ("2023:07:02 12:05 AM", "2023-07-02 00:05:00"),
        ("2023/07/02 21:14:03+02:00", "2023-07-02 21:14:03"),
        ("2023:07:02", ""),
        ("0000:00:00 00:00:00", ""),
    ],
)
def test_an_exif_time_is_the_clocks(tmp_path, stated, time):
    assert identify(put(tmp_path / "a.jpg", taken_at(frame(FOX), stated))).time == time
