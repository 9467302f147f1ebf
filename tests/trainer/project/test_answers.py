"""An answer stays with its picture, says who gave it, and is about nothing that the person did not see."""

import shutil
from datetime import datetime

import pandas as pd
import pytest
from PIL import Image

import fieldtune
from data_prep.corpus.splits import read_split
from tests.builders import blotches, jpeg, put, table
from tests.trainer.project.conftest import add_a_note, picture

FIRST, SECOND = "pine/DCIM/100RECNX/IMG_0001.JPG", "pine/DCIM/100RECNX/IMG_0002.JPG"
NIGHT = datetime(2025, 8, 1, 23)


def test_an_answer_follows_its_picture_and_not_its_name(project):
    project.predict()
    project.answer({FIRST: "otter"})
    add_a_note(project.season / FIRST)
    (project.season / "pine").rename(project.season / "moved")
    (namesake,) = project.shoot(project.season, "pine", NIGHT, "jay")
    rows = project.predict(detections=None)
    assert namesake == FIRST and not rows.loc[FIRST, "reviewed"]
    assert list(rows.query("reviewed")["decision"].items()) == [
        (own.replace("pine", "moved"), "otter") for own in (FIRST, SECOND)
    ]


def test_the_last_answer_stands_and_replacing_anothers_is_reported(project, caplog):
    project.predict()
    project.answer({FIRST: "otter"}, reviewer="first")
    project.answer({FIRST: "mink"}, reviewer="first")
    assert "This replaces" not in caplog.text
    project.answer({FIRST: "stoat"}, reviewer="second")
    assert f"This replaces what first answered for 2 file(s), such as {FIRST}, which was mink" in caplog.text
    assert list(project.table().loc[FIRST, ["decision", "reviewer"]]) == ["stoat", "second"]
    log = pd.read_csv(project.run / "corrections.csv").tail(6)[::2]
    assert list(log["label"] + " " + log["reviewer"]) == ["otter first", "mink first", "stoat second"]


def test_an_answer_can_be_about_one_file(project):
    project.predict()
    project.answer({SECOND: "otter"})
    project.review(
        import_=put(project.home / "one.csv", table("file,label,frames", (FIRST.replace("01.", "03."), "mink", 1)))
    )
    assert list(project.table().query("reviewed")["decision"]) == ["otter", "mink"]


@pytest.mark.parametrize("is_predicted_first", [True, False])
def test_an_answer_does_not_reach_a_second_species_that_was_not_shown(project, is_predicted_first):
    files = project.shoot(project.cards, "ash", NIGHT, *["fox"] * 3, *["frog"] * 3)
    fieldtune.run(project.run)
    project.season = project.cards
    if is_predicted_first:
        project.predict()
    project.answer({files[0]: "otter"}, own=True)
    assert list(project.predict().loc[files, "decision"]) == ["otter"] * 3 + ["frog"] * 3
    assert files[3] in set(project.listed("audit")["file"])


def test_the_runs_words_hold_in_every_command(project):
    project.predict()
    project.answer({FIRST: "Vixen", FIRST.replace("pine", "yew"): "Warden Jo"})
    assert list(project.table().query("reviewed")["decision"]) == ["fox", "fox", "person", "person"]
    assert list(project.predict().query("reviewed")["decision"]) == ["fox", "fox", "person", "person"]


@pytest.mark.parametrize("columns", [["picture"], ["time"], ["path"], []])
def test_a_list_of_another_seasons_frames_is_refused(project, columns):
    project.predict()
    asked, before = project.listed("audit").query("site == 'ash'").assign(label="otter"), project.said()
    asked[["file", "label", *columns]].to_csv(path := project.home / "filled.csv", index=False)
    with pytest.raises(fieldtune.UserError, match=r"line 2 may be about another frame.*--answers"):
        project.review(own=True, import_=path)
    assert project.said() == before
    project.review(import_=path)
    assert project.table()["reviewed"].sum() == 8


def test_a_list_whose_times_a_spreadsheet_has_reworded_is_accepted(project):
    project.predict()
    asked = project.listed("audit").assign(label="otter").drop(columns=["picture", "path"])
    asked.assign(time=pd.to_datetime(asked["time"]).dt.strftime("%d/%m/%Y %H:%M")).to_csv(
        path := project.home / "f.csv"
    )
    project.review(import_=path)
    assert project.table()["reviewed"].all()


def test_a_table_is_not_reviewed_with_another_seasons_folder(project):
    project.predict()
    with pytest.raises(fieldtune.UserError, match="other pictures"):
        fieldtune.review(project.run, project.cards, answers=project.answers, list=1, out=project.home / "list.csv")


def test_an_import_with_one_bad_row_saves_nothing(project):
    project.predict()
    before = project.said()
    with pytest.raises(fieldtune.UserError, match="Nothing was saved"):
        project.answer({FIRST: "otter", FIRST.replace("pine", "yew"): "group 2"})
    assert project.said() == before


def test_a_catalogue_that_was_deleted_comes_back_from_the_log(project):
    project.predict()
    project.answer({FIRST: "otter"})
    before = project.said()
    (project.run / "catalogue.sqlite").unlink()
    assert project.said() == before and project.predict().loc[FIRST, "decision"] == "otter"
    assert len(project.listed("teach", own=True)) > 10


def test_labelled_crops_outlive_their_cards_and_new_answers_still_teach(project):
    labelled = project.crops().query("image_label != ''")
    project.predict()
    project.answer({FIRST: "otter"})
    otter = picture(project.season / FIRST)
    for folder in (project.cards, project.season):
        shutil.rmtree(folder)
    project.fill(project.cards, ["ash", "beech"], 2026, bursts=3)
    fieldtune.run(project.run)
    crops = project.crops()
    assert crops.loc[labelled.index, ["image_label", "split"]].equals(labelled[["image_label", "split"]])
    assert crops.loc[otter, "image_label"] == "otter"


def test_a_renamed_or_copied_folder_moves_no_frame_to_another_split(project):
    before, split = project.crops()["split"], read_split(project.run / "split.csv")
    site_in = {name: site for site, name in split.items()}
    shutil.copytree(project.cards / site_in["train"], project.cards / "a backup")
    (project.cards / site_in["test"]).rename(project.cards / "north")
    (project.cards / site_in["val"]).rename(project.cards / site_in["val"].upper())
    fieldtune.run(project.run)
    assert project.crops()["split"].sort_index().equals(before.sort_index())
    assert set(project.crops()["site"]) == split.keys() - {site_in["test"]} | {"north"}


def test_predict_takes_sites_from_the_runs_pattern_and_counts_a_copied_card_once(project):
    (project.home / "all").mkdir()
    project.cards.rename(project.home / "all/2024")
    keys = {"path": project.home / "all", "site_pattern": "*/{site}/*"}
    fieldtune.run(project.run, overrides={f"data.field.0.{key}": value for key, value in keys.items()})
    shutil.copytree(project.season / "pine", project.season / "pine again")
    (project.season / "ash").rename(project.season / "Ash")
    project.season = shutil.move(project.season, put(project.home / "next/.keep", "").parent / "2025").parent
    rows = project.predict(detections=project.home / "season.json")
    assert set(rows["site"]) == {"ash", "pine", "yew"} and (rows["copy_of"] != "").sum() == 8
    assert sum(project.summarise()["events"].values()) == 12


def test_boxes_that_were_found_for_another_picture_of_that_name_are_not_used(project):
    project.predict()
    shutil.copyfile(project.cards / "oak/DCIM/100RECNX/IMG_0001.JPG", project.season / FIRST)
    put(project.season / SECOND, blotches(0))
    resaved = project.season / FIRST.replace("pine", "yew")
    put(resaved, jpeg(image := Image.open(resaved), quality=70, exif=image.getexif()))
    rows = project.predict(detections=shutil.copy(project.home / "season.json", project.home / "copied.json"))
    assert rows.loc[FIRST.replace("pine", "yew"), "boxed"]
    assert rows.loc[SECOND, "review_reason"] == "its detections may be another image's" and rows.loc[FIRST, "boxed"]


def test_a_seasons_camera_that_was_renamed_is_one_site(project):
    project.predict()
    project.answer({FIRST: "otter"})
    (project.season / "pine").rename(project.season / "larch")
    project.predict(detections=None)
    project.answer({"larch/DCIM/100RECNX/IMG_0003.JPG": "otter"})
    fieldtune.run(project.run)
    assert list(project.crops().query("image_label == 'otter'")["site"]) == ["larch"] * 4


def test_an_imported_count_sex_and_age_reach_every_table_and_outlast_a_later_answer(project, tmp_path):
    def imported(header, *rows):
        project.review(import_=put(tmp_path / "said.csv", table(header, *rows)))
        return list(project.table().loc[SECOND, ["decision", "count", "sex", "age"]])

    project.predict()
    header = "file,label,Count,Sex,Life stage"
    assert imported(header, (FIRST, "otter", 2, "F", "adult"), (FIRST, "otter", 1, "m", "")) == [
        *("otter", "3", "female, male", "adult")
    ]
    assert imported("file,label,age", (FIRST, "otter|mink", "juvenile|")) == [
        "mink",
        "|3",
        "|female, male",
        "|juvenile",
    ]
    with pytest.raises(fieldtune.UserError, match=r"line 2: it has 2 label.*Nothing was saved"):
        imported(header, (FIRST, "otter|mink", 5, "", ""))

    (project.run / "catalogue.sqlite").unlink()  # so that they must come back from corrections.csv
    assert project.predict(camtrap_dp=tmp_path / "dp").loc[SECOND, "count"] == "|3"
    observed = pd.read_csv(tmp_path / "dp/observations.csv").dropna(subset="lifeStage")
    assert observed[["count", "lifeStage"]].to_numpy().tolist() == [[3, "juvenile"]] * 2
    fieldtune.summarise(project.answers, out=tmp_path / "tables")
    otter = pd.read_csv(tmp_path / "tables/events.csv").query("label == 'otter'")
    assert otter[["count", "count_source", "age"]].to_numpy().tolist() == [[3, "person", "juvenile"]]
