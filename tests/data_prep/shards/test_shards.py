import json
import os
import pickle
import shutil
import struct

import pytest
import webdataset

import fieldtune
from data_prep.common.errors import UserError
from data_prep.corpus.splits import SplitPlan, split_records
from data_prep.io.tables import read_table
from data_prep.shards import tasks, writing
from data_prep.shards.reading import Shards
from data_prep.sources.source import Source
from tests.builders import blotches, coco, jpeg, loaded, put
from trainer.config.recipe import TrainSection
from trainer.data.samples import training_samples


def prepare(labels, folder, workers=2, scheduler=None, **source):
    corpus = loaded(folder.parent, Source(labels, **source))
    split = split_records(corpus.records, SplitPlan())
    writing.write_shards(corpus, split, folder, workers, scheduler, images_per_shard=40)
    return Shards(folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def with_three_sites(folder, *frames):
    usual = [{"file_name": f"{site}.jpg", "location": site, "animals": ["fox"]} for site in "xyz"]
    for number, frame in enumerate([*usual, *frames]):
        put(folder / frame["file_name"], blotches(number))
    return put(folder / "labels.json", coco([*usual, *[{"location": "x"} | frame for frame in frames]]))


def test_stock_webdataset_reads_what_the_index_describes(corpus, tmp_path):
    shards = prepare(corpus / "labels.json", tmp_path / "data")
    tars = [str(tar) for tar in sorted(shards.folder.glob("*.tar"))]
    read = {sample["__key__"]: sample for sample in webdataset.WebDataset(tars, shardshuffle=False)}
    assert sorted(read) == sorted(shards.index["key"])
    crops = shards.crops(shards.index)
    for position, row in shards.index.iterrows():
        assert crops[position].jpeg == read[row["key"]]["jpg"]
        assert json.loads(read[row["key"]]["json"])["file"] == row["file"]
        assert row["shard"].startswith(row["split"])
    assert (shards.index.groupby("site")["split"].nunique() == 1).all()
    assert (shards.index.groupby("site")["background"].sum() == 3).all()
    assert shards.index.query("shard == 'train-000000.tar'")["site"].nunique() >= 6


def test_shards_depend_on_neither_workers_nor_paths_nor_file_times(corpus, tmp_path):
    moved = shutil.copytree(corpus, tmp_path / "moved", copy_function=shutil.copyfile)
    first = prepare(corpus / "labels.json", tmp_path / "a", workers=1)
    second = prepare(moved / "labels.json", tmp_path / "b", workers=4)
    assert contents(first.folder) == contents(second.folder)


def test_the_fingerprint_is_the_one_that_stored_runs_hold(tmp_path):
    """If it changes, every finished run is set aside and trained again."""
    put(tmp_path / "a.jpg", b"BM" + struct.pack("<IIIIHHHH", 30, 0, 26, 12, 1, 1, 1, 24) + bytes(4))
    labels = coco([{"file_name": "a.jpg", "location": "x", "animals": [("fox", {"bbox": [8, 12, 16, 24]})]}])
    source = Source(put(tmp_path / "labels.json", labels))
    assert loaded(tmp_path, source).fingerprint == "1f9c662121b2c5ca3715"


def test_new_pixels_change_the_fingerprint_even_with_the_old_time(tmp_path):
    labels = with_three_sites(tmp_path)
    before = prepare(labels, tmp_path / "data").fingerprint
    status = (tmp_path / "x.jpg").stat()
    os.utime(put(tmp_path / "x.jpg", blotches(99)), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert prepare(labels, tmp_path / "data").fingerprint != before


def test_every_listed_image_is_in_a_shard_or_skipped_with_its_reason(tmp_path):
    names = ("cut", "zero", "missing", "text")
    labels = with_three_sites(
        tmp_path,
        *[{"file_name": f"{name}.jpg", "animals": ["fox"]} for name in names],
        {"file_name": "walker.jpg", "animals": ["Human", "fox"]},
    )
    whole = jpeg(blotches(0, (300, 200)))
    put(tmp_path / "cut.jpg", whole[: len(whole) * 6 // 10])
    put(tmp_path / "zero.jpg", b"")
    put(tmp_path / "text.jpg", b"<html>")
    (tmp_path / "missing.jpg").unlink()
    shards = prepare(labels, tmp_path / "data")
    skipped = read_table(shards.folder / "skipped.csv", ["file", "reason"])
    assert dict(zip(skipped["file"], skipped["reason"].str.split(":").str[0], strict=True)) == {
        "cut.jpg": "damaged",
        "zero.jpg": "empty file",
        "missing.jpg": "missing",
        "text.jpg": "not an image",
        "walker.jpg": "shows a person",
    }
    assert sorted(shards.index["file"]) == ["x.jpg", "y.jpg", "z.jpg"]


def test_a_wrong_images_folder_is_explained(corpus, tmp_path):
    with pytest.raises(UserError, match=r"missing.*`images`"):
        prepare(corpus / "labels.json", tmp_path / "data", images=tmp_path)


def test_awkward_names_stay_distinct_and_keep_their_time(tmp_path):
    files = ["cam.1/2021.05.03 a.JPG", "a/IMG_0001.JPG", "b/IMG_0001.JPG"]
    labels = with_three_sites(tmp_path, *[{"file_name": file, "datetime": "2021-05-03 01:02:03"} for file in files])
    index = prepare(labels, tmp_path / "data").index.set_index("file").loc[files]
    assert index["key"].nunique() == 3 and not index["key"].str.contains(".", regex=False).any()
    assert set(index["time"]) == {"2021-05-03 01:02:03"}


def test_frames_that_may_lack_their_animal_are_not_trained_on(tmp_path):
    box, for_burst = {"bbox": [8, 8, 20, 20]}, {"sequence_level_annotation": True}
    frames = [
        {"file_name": "seen.jpg", "seq_id": 1, "animals": [("fox", box | for_burst)]},
        {"file_name": "gone.jpg", "seq_id": 1, "animals": [("fox", for_burst)]},
        {"file_name": "undetected.jpg", "animals": ["fox"]},
        {"file_name": "whole.jpg", "animals": ["fox"]},
        {"file_name": "pair.jpg", "animals": [("fox", box), ("jay", {"bbox": [30, 8, 9, 9]})]},
        {"file_name": "unnamed pair.jpg", "animals": ["fox", "jay"]},
        {"file_name": "jay without box.jpg", "animals": ["jay"]},
    ]
    detections = put(tmp_path / "md.json", {"images": [{"file": "undetected.jpg", "detections": []}]})
    shards = prepare(with_three_sites(tmp_path, *frames), tmp_path / "data", detections=detections)
    taught = training_samples(shards, TrainSection()).query("file != 'x.jpg'")
    assert sorted(zip(taught["file"], taught["label"], strict=True)) == [
        ("pair.jpg", "fox"),
        ("pair.jpg", "jay"),
        ("seen.jpg", "fox"),
        ("whole.jpg", "fox"),
    ]


@pytest.mark.slow
def test_interrupted_preparation_keeps_finished_shards_and_no_partial_one(corpus, tmp_path, monkeypatch):
    made, make_samples = [], tasks.make_samples

    def failing_once(record, background):
        made.append(record)
        if len(made) == 60:
            raise KeyboardInterrupt
        return make_samples(record, background)

    monkeypatch.setattr(tasks, "make_samples", failing_once)
    with pytest.raises(KeyboardInterrupt):
        prepare(corpus / "labels.json", tmp_path / "data", workers=1)
    assert "train-000001.tar" not in contents(tmp_path / "data") and "manifest.json" not in contents(tmp_path / "data")
    resumed = prepare(corpus / "labels.json", tmp_path / "data")
    assert made.count(made[0]) == 1
    assert contents(resumed.folder) == contents(prepare(corpus / "labels.json", tmp_path / "whole").folder)


def test_a_shard_shorter_than_its_index_is_refused_by_name(corpus, tmp_path):
    tar = prepare(corpus / "labels.json", tmp_path / "data").folder / "train-000001.tar"
    tar.write_bytes(tar.read_bytes()[:20480])
    with pytest.raises(UserError, match=r"train-000001\.tar"):
        Shards(tar.parent)


@pytest.mark.parametrize("fold", ["", "folds/1", "folds/3"])
def test_a_runs_shards_are_offered_as_a_stock_webdataset(recipe, tmp_path, fold):
    run = tmp_path / "a run #1"
    fieldtune.prepare(recipe, overrides={"data.split.folds": 3}, out=run)
    dataset = fieldtune.shards(run / fold, "test")
    assert isinstance(dataset, webdataset.WebDataset) and len(pickle.loads(pickle.dumps(dataset))) == len(dataset)
    assert len(fieldtune.shards(run / fold, resampled=True).with_epoch(7)) == 7
    read = list(dataset.decode("pil").to_tuple("jpg", "json"))
    rows = Shards(run / (fold or "folds/1") / "data").samples("test")
    assert sorted(about["key"] for _, about in read) == sorted(rows["key"])
    assert {(image.mode, about["split"]) for image, about in read} == {("RGB", "test")}
    with pytest.raises(UserError, match="no prepared run"):
        fieldtune.shards(tmp_path)
