"""A finished model outlives changes that teach it nothing, changes that fail, and damage."""

import json
import os
import shutil
import stat

import pandas as pd
import pytest

import fieldtune
from data_prep.shards.reading import Shards
from tests.builders import put
from trainer.stages.training import Training


@pytest.fixture
def run(own_recipe, tiny_vit, tmp_path):
    """Make a finished probe, and give a function that runs it again."""
    keys = {"model.backbone": tiny_vit, "model.tune": "probe", "data.taxonomy": None, "train.refit": False}

    def again(**more):
        return fieldtune.run(
            own_recipe, overrides=keys | {key.replace("__", "."): own for key, own in more.items()}, out=again.out
        )

    again.out, again.corpus = tmp_path / "run", own_recipe.parent
    return again


def forbid_training(monkeypatch):
    monkeypatch.setattr(Training, "train", lambda *_: pytest.fail("it was trained again"))


def edit_images(run, **keys):
    content = json.loads((run.corpus / "labels.json").read_text())
    for image in content["images"][::24]:
        image |= keys
    put(run.corpus / "labels.json", content)


@pytest.mark.parametrize("more", [{}, {"data__split__folds": 3}])
def test_a_corrected_date_or_an_added_taxonomy_trains_nothing(run, monkeypatch, more):
    edit_images(run, datetime="0001-01-01 00:00:00")
    assert any("time(s) that cannot be read" in note for note in run(**more)["caveats"])
    assert "cannot be read" in (run.out / "report.html").read_text()
    forbid_training(monkeypatch)
    edit_images(run, datetime="2023-01-01 10:00:00")
    assert not any("cannot be read" in note for note in run(**more)["caveats"])
    assert "2023-01-01 10:00:00" in set(pd.read_csv(run.out / "predictions/tuned.csv")["time"])
    run(**more, data__taxonomy=str(run.corpus / "taxonomy.csv"))
    assert json.loads((run.out / "model/model.json").read_text())["taxonomy"]["fox"]["order"] == "Carnivora"
    assert not list(run.out.rglob("previous"))


def test_a_taxonomy_that_changes_the_prompts_does_train_again(run, tiny_clip):
    run(model__backbone=tiny_clip)
    run(model__backbone=tiny_clip, data__taxonomy=str(run.corpus / "taxonomy.csv"))
    assert (run.out / "previous/1/model").exists()


def test_a_change_that_cannot_be_trained_moves_nothing(run, monkeypatch):
    run()
    manifest = (run.out / "data/manifest.json").read_bytes()
    with pytest.raises(fieldtune.UserError, match="needs two classes"):
        run(data__labels__drop=["fox", "jay"])
    assert (run.out / "data/manifest.json").read_bytes() == manifest and not (run.out / "previous").exists()

    def refuse(*_):
        raise fieldtune.UserError("refused")

    monkeypatch.setattr(Training, "train", refuse)
    with pytest.raises(fieldtune.UserError, match="refused"):
        run(train__seed=5)
    assert fieldtune.evaluate(run.out)["selected"] and not (run.out / "previous/1").exists()


def test_an_earlier_model_is_exported_and_comes_back_when_the_change_is_undone(run, monkeypatch, tmp_path):
    first = run()
    run(data__labels__drop=["jay"])
    about = fieldtune.export(run.out / "previous/1", out=tmp_path / "bundle")
    assert about["classes"] == ["fox", "frog", "jay"] and about["models"]["fp32"]["results"]["tuned"] == first["tuned"]
    assert "The run was scored" in (tmp_path / "bundle/MODEL_CARD.md").read_text()
    ours, theirs = (
        fieldtune.predict(model, run.corpus / "photos") for model in (tmp_path / "bundle", run.out / "previous/1")
    )
    assert ours["prediction"].equals(theirs["prediction"])
    forbid_training(monkeypatch)
    assert run() == first
    assert json.loads((run.out / "previous/2/model/model.json").read_text())["classes"] == ["fox", "frog"]


def test_an_earlier_model_whose_shards_remain_is_scored_on_them(run, tmp_path):
    run()
    run(train__seed=5)
    assert fieldtune.export(run.out / "previous/1", out=tmp_path / "bundle")["models"]["fp32"]["agreement"] == 1


def test_a_missing_card_loses_its_crops_only_when_asked_and_only_that_once(run, tmp_path):
    def sites():
        return set(Shards(run.out / "data").index["site"])

    run()
    shutil.move(run.corpus / "images/cám 3.1", tmp_path / "archive")
    with pytest.raises(fieldtune.UserError, match=r"24 of the images .* all those of 003.*data\.missing=keep"):
        run(data__missing="stop")
    run()
    assert "003" in sites() and not (run.out / "previous").exists()
    run(data__missing="skip")
    shutil.move(run.corpus / "images/cám 4.1", tmp_path / "archive")
    fieldtune.run(run.out)
    assert sites() & {"003", "004"} == {"004"}


def test_a_damaged_table_is_made_again_and_files_have_the_umasks_mode(run):
    earlier = os.umask(0o027)
    try:
        first = run()
    finally:
        os.umask(earlier)
    assert {stat.S_IMODE(path.stat().st_mode) for path in run.out.glob("model/*")} == {0o640}
    put(run.out / "predictions/tuned.parquet", b"PAR1")
    put(run.out / "results.json", b"{")
    assert run() == first


def test_a_frame_that_is_filed_at_every_site_is_in_one_split(run):
    for folder in run.corpus.glob("images/*"):
        shutil.copyfile(run.corpus / "photos/fox/0.jpg", folder / "IMG_0023.JPG")
    assert any("11 file(s) are copies" in note for note in run()["caveats"])
    assert Shards(run.out / "data").index.query("not background")["file"].str.endswith("0023.JPG").sum() == 1
