"""From cards and a list of species to a scored model, through spreadsheets."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import fieldtune
from data_prep.schema.paths import camera_pattern
from data_prep.shards.reading import Shards
from tests.builders import CLASSES, clean_photo, megadetector, put, table, taken_at
from tests.trainer.inference.test_videos_and_repeats import write_clip
from tests.trainer.review.conftest import KEYS, answer, fill_in, truth, write_cards
from trainer.commands import predict as predict_command

HELD_BACK = {"data.split.val": 0.15, "data.split.test": 0.25}


def sites_of(run, *splits):
    return set(Shards(run / "data").index.query("split in @splits")["site"])


def test_init_finds_the_cameras_and_names_a_detector_and_a_namer(tmp_path):
    write_cards(tmp_path / "cards", ["2023/ridge", "2023/creek", "2024/ridge", "2024/bog"], bursts=1)
    species = put(tmp_path / "species.csv", "Common name;Latin\nRed Fox;Vulpes vulpes\nJay;\n")
    text = fieldtune.init(tmp_path / "cards", species=species, overrides=KEYS, out=tmp_path / "mine.yaml")
    recipe = yaml.safe_load(text)
    assert recipe["data"]["field"] == [
        {"path": "cards", "format": "cards", "detector": "megadetector", "site_pattern": "*/{site}/*"}
    ]
    assert recipe["data"]["species"] == "species.csv" and "siglip" in recipe["model"]["namer"]
    assert fieldtune.inspect(tmp_path / "mine.yaml")["sites"] == 3


@pytest.mark.parametrize(
    ("folders", "pattern"),
    [
        (["a/DCIM/100X", "b/DCIM/100X"], None),
        (["all/a", "all/b"], "*/{site}/*"),
        (["a/DCIM/100RECNX", "a/DCIM/101RECNX"], None),
    ],
)
def test_where_the_cameras_are(folders, pattern):
    assert camera_pattern(f"{folder}/1.JPG" for folder in folders) == pattern


def test_the_names_alone_give_a_model_that_claims_no_accuracy(first_model, run):
    results = fieldtune.evaluate(run)
    assert results["tuned"] is None and results["classes"]["tuned"] == list(CLASSES)
    assert "No accuracy at new cameras is known yet" in (run / "report.html").read_text()
    rows = fieldtune.predict(run, first_model / "cards", detections=first_model / "cards.json").query("boxed")
    assert (rows["prediction"] == rows["file"].map(truth)).mean() > 0.9 and set(rows["decision"]) == {"review"}
    assert rows["site"].nunique() == 8 and not rows["reviewed"].any()


def test_without_a_text_tower_look_alike_bursts_are_grouped_and_then_named(run):
    groups = fieldtune.run(run, overrides={"model.namer": None})["classes"]["tuned"]
    assert len(groups) > 2 and all(name.startswith("group ") for name in groups)
    assert set(answer(run, 24)["suggestion"]) == {""}
    assert fieldtune.run(run)["classes"]["tuned"] == ["blank", *CLASSES]


def test_with_test_sites_answers_teach_and_only_the_random_sample_is_scored(run, first_model):
    fieldtune.run(run, overrides=HELD_BACK)
    asked = answer(run, 12, "teach")
    assert set(asked["site"].str.lstrip("'")) <= sites_of(run, "train") and asked["site"].nunique() > 2
    assert len({(site, file[-7:-5]) for site, file in zip(asked["site"], asked["file"], strict=True)}) == 12
    assert sum(fieldtune.run(run)["learned_from"].values()) == 12

    sample = answer(run, 30, "score")
    assert set(sample["suggestion"]) == {""} and set(sample["site"].str.lstrip("'")) == sites_of(run, "val", "test")
    fieldtune.review(run, list=99, out=run.parent / "rest.csv", queue="score")
    picked = pd.read_csv(run.parent / "rest.csv")["file"].tail(5)
    fieldtune.review(
        run, import_=put(run.parent / "picked.csv", table("file,label", *((file, "jay") for file in picked)))
    )
    results = fieldtune.run(run)
    scored = pd.read_csv(run / "predictions/tuned.csv")
    assert set(scored["file"]).isdisjoint(picked) and (scored["label"] == scored["file"].map(truth)).all()
    assert results["counts"]["field_images"] == 2 * sample["site"].str.lstrip("'").isin(sites_of(run, "test")).sum()
    assert results["tuned"]["top1"]["value"] > 0.7 and (run / "model/validation.npz").exists()


def test_answers_follow_their_frames_to_another_folder_and_into_every_output(run, first_model, tmp_path):
    asked = answer(run, 3, label=lambda _: "Pine Marten; jay")
    moved = shutil.copytree(first_model / "cards", tmp_path / "moved/2024")
    outs = [tmp_path / "a.csv", tmp_path / "a.json"]
    rows = fieldtune.predict(
        run, moved.parent, detections=first_model / "cards.json", out=outs, camtrap_dp=tmp_path / "dp"
    )
    reviewed = rows[rows["reviewed"]]
    assert len(reviewed) == 2 * len(asked) and set(reviewed["all_decisions"]) == {"Pine Marten|jay"}
    assert sum(image.get("reviewed", 0) for image in json.loads(outs[1].read_text())["images"]) == 6
    assert (pd.read_csv(tmp_path / "dp/observations.csv")["classificationMethod"] == "human").sum() == 12
    fieldtune.run(run, overrides={"data.field.0.path": str(moved)})
    assert (Shards(run / "data").index.query("not background")["image_label"] == "Pine Marten|jay").sum() == 6


def test_a_seasons_answers_reach_its_table_and_teach_after_its_cards_are_wiped(run, tmp_path):
    boxes = write_cards(tmp_path / "season", ["new"], bursts=6, seed=5)
    season = {"images": tmp_path / "season", "answers": tmp_path / "answers.csv"}
    fieldtune.predict(run, season["images"], detections=boxes, out=season["answers"])
    answer(run, 2, label=lambda _: "otter", **season)
    updated = season["answers"].read_text()
    assert list(pd.read_csv(season["answers"]).query("reviewed")["decision"]) == ["otter"] * 4
    fieldtune.predict(run, season["images"], detections=boxes, out=season["answers"])
    assert season["answers"].read_text() == updated and not list(tmp_path.glob("*.earlier-*"))
    shutil.rmtree(season["images"])
    assert fieldtune.run(run)["learned_from"]["otter"] == 2


def test_the_models_own_words_never_become_labels(run, first_model, tmp_path):
    fieldtune.predict(run, first_model / "cards", detections=first_model / "cards.json", out=tmp_path / "answers.csv")
    assert not fieldtune.inspect(tmp_path / "answers.csv", overrides={"columns.label": "prediction"})["learned"]
    answer(run, 4, label=lambda file: "review" if file[-6] in "02468" else "")
    assert not (run / "corrections.csv").exists() or pd.read_csv(run / "corrections.csv").empty
    with pytest.raises(fieldtune.UserError, match="line 2: 'group 3' is the model's word"):
        answer(run, 1, label=lambda _: "group 3")


def test_a_list_with_labels_that_are_not_saved_is_not_written_over(run, tmp_path):
    fieldtune.review(run, list=3, out=tmp_path / "todo.csv")
    fill_in(tmp_path / "todo.csv")
    with pytest.raises(fieldtune.UserError, match="not saved yet"):
        fieldtune.review(run, list=3, out=tmp_path / "todo.csv")


def test_a_frame_answered_as_a_person_leaves_the_shards(run):
    (file,) = answer(run, 1, label=lambda _: "hiker")["file"]
    fieldtune.run(run)
    assert file.lstrip("'") not in set(Shards(run / "data").index["file"])


def test_predict_takes_the_runs_detector(run, first_model, monkeypatch):
    recipe = yaml.safe_load((run / "recipe.yaml").read_text())
    recipe["data"]["field"][0] |= {"detector": "megadetector:MDV5B", "detection_threshold": 0.4}
    put(run / "recipe.yaml", yaml.safe_dump(recipe))
    jobs = []
    monkeypatch.setattr(predict_command, "run_job", lambda job, *_: jobs.append(job))
    fieldtune.predict(run / "model", first_model / "cards")
    fieldtune.predict(run, first_model / "cards", detector="none")
    assert [(job.detector, job.detection_threshold) for job in jobs] == [("megadetector:MDV5B", 0.4), (None, None)]


def test_a_recurring_box_is_asked_about_once_and_a_clip_can_be_answered(run, tmp_path):
    rng = np.random.default_rng(0)
    found = {f"A/{day}.JPG": [("1", 0.9, [0.2, 0.2, 0.4, 0.4])] for day in range(1, 8)}
    for file in found:
        put(tmp_path / "season" / file, taken_at(clean_photo("fox", rng), f"2024:05:0{file[2]} 10:00:00"))
    write_clip(tmp_path / "season/B/1.avi", [clean_photo("fox", rng)] * 6)
    season = {"images": tmp_path / "season", "answers": tmp_path / "answers.csv"}
    fieldtune.predict(
        run, season["images"], detections=put(tmp_path / "md.json", megadetector(found)), out=season["answers"]
    )
    assert sorted(answer(run, 9, label=lambda file: "blank" if file[0] == "A" else "jay", **season)["frames"]) == [1, 7]
    assert list(pd.read_csv(season["answers"])["decision"]) == ["blank"] * 7 + ["jay"]


def test_the_audit_queue_is_the_sample_that_corrects_the_totals(run, first_model, tmp_path):
    season = {"images": first_model / "cards", "answers": tmp_path / "answers.csv"}
    fieldtune.predict(run, season["images"], detections=first_model / "cards.json", out=season["answers"])
    assert set(answer(run, 40, "audit", **season)["suggestion"]) == {""}
    assert fieldtune.summarise(season["answers"], out=tmp_path / "tables")["audited_visits"] == 40
    fox = pd.read_csv(tmp_path / "tables/totals.csv").set_index("label").loc["fox"]
    assert fox["low"] < 8 * 6 < fox["high"]


def test_the_namer_is_shipped_when_validation_shows_that_the_probe_is_worse(run, tmp_path):
    mistaken = dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True))
    fieldtune.run(run, overrides=HELD_BACK)
    answer(run, 90, "score")
    answer(run, 60, "teach", label=lambda file: mistaken.get(truth(file), "blank"))
    results = fieldtune.run(run, overrides={"train.final": True})
    assert results["selected"] == "namer" and results["candidates"]["namer"] > results["candidates"]["probe"] + 0.5
    assert results["tuned"]["field_all"] == results["baseline"]["field_all"] and results["decisions"]["automated"]
    assert "used without training" in (run / "report.html").read_text()
    boxes = write_cards(tmp_path / "season", ["new"], seed=5)
    for model in ("model", "final"):
        rows = fieldtune.predict(run / model, tmp_path / "season", detections=boxes)
        assert (rows["prediction"] == rows["file"].map(truth))[rows["boxed"]].mean() > 0.8
    assert len(answer(run, 3, "teach")) == 3
