"""A person in any frame marks its burst at once, in all that was made before as well."""

import html
import re
import shutil
import uuid
from datetime import datetime
from pathlib import Path

import pytest

import fieldtune
from benchmarks.s3_server import BUCKET
from data_prep.io.buckets import Bucket
from data_prep.shards.reading import Shards
from tests.trainer.project.conftest import picture

BURST = ["pine/DCIM/100RECNX/IMG_0001.JPG", "pine/DCIM/100RECNX/IMG_0002.JPG"]


def pictured_in(report):
    return [html.unescape(file) for file in re.findall(r'<figure[^>]*><img alt="([^"]*)"', report.read_text())]


def test_an_answer_about_one_frame_takes_its_burst_out_of_every_output(project):
    project.predict(camtrap_dp=project.home / "dp")
    project.answer({BURST[0]: "fox"})
    fieldtune.run(project.run)
    project.sort()
    project.summarise()
    pictures = {picture(project.season / file) for file in BURST}
    assert pictures <= project.kept() & set(project.crops().index)

    project.answer({BURST[1]: "hiker"})
    assert pictures.isdisjoint(project.kept() | set(project.crops().index))
    assert [project.sorted()[own] for own in pictures] == [{"person"}] * 2
    assert project.humans_in(project.home / "dp") == project.humans_in(project.home / "tables/camtrap-dp") == set(BURST)
    assert list(project.table().loc[BURST, "person_in_burst"]) == [True, True]

    # Those marks were no edits, and the fox beside the person still counts.
    project.predict(camtrap_dp=project.home / "dp")
    assert project.summarise()["events"] == {"fox": 6, "frog": 3, "jay": 3, "person": 1}
    assert not list(project.home.rglob("*earlier-*"))


def test_a_person_is_erased_from_the_tars_and_from_every_report(project):
    file = pictured_in(project.run / "report.html")[0]
    fieldtune.run(project.run, overrides={"model.margin": 1.3})
    reports = [report for report in project.run.rglob("report.html") if file in pictured_in(report)]
    shards = Shards(project.run / "data")
    jpegs = [crop.jpeg for crop in shards.crops(shards.index.query("file == @file"))]
    assert reports and jpegs

    project.answer({file: "person"}, own=True)
    tars = b"".join(tar.read_bytes() for tar in project.run.glob("data/*.tar"))
    assert not any(jpeg in tars for jpeg in jpegs) and not any(file in pictured_in(own) for own in reports)
    streamed = [about["file"] for (about,) in fieldtune.shards(project.run, "test").decode().to_tuple("json")]
    assert file not in streamed and len(streamed) == len(project.crops().query("split == 'test'"))


@pytest.mark.parametrize("first", ["person", "jay+person"])
def test_a_detectors_mistake_can_be_taken_back(project, first):
    files = project.shoot(project.season, "pine", datetime(2025, 9, 1), first, "jay")
    pictures = {picture(project.season / file) for file in files}
    project.predict()
    assert [project.sort()[own] for own in pictures] == [{"person"}] * 2
    assert list(project.listed("people")["file"]) == files and set(files).isdisjoint(project.listed("audit")["file"])
    project.answer(dict.fromkeys(files, "jay"))
    assert pictures.isdisjoint(project.kept())

    project.answer({files[0]: "no person"})
    assert not project.table().loc[files, ["shows_person", "person_in_burst"]].to_numpy().any()
    assert pictures <= project.kept() and [project.sort()[own] for own in pictures] == [{"jay"}] * 2
    project.answer({files[0]: "fox"})
    assert not project.predict()["person_in_burst"].any()


def test_a_mark_outlasts_the_frame_that_caused_it_and_a_detector_that_misses_it(project):
    files = project.shoot(project.season, "pine", datetime(2025, 9, 1), "person", "jay")
    project.predict()
    (project.season / files[0]).unlink()
    assert list(project.predict(detections=None, detector="none").query("person_in_burst").index) == files[1:]


def test_a_person_that_predict_finds_leaves_the_shards(project):
    file = "oak/DCIM/100RECNX/IMG_0001.JPG"
    boxes = (project.home / "cards.json").read_text()
    again = project.home / "again.json"
    again.write_text(re.sub(rf'("{file}", "detections": \[{{"category": )"1"', r'\1"2"', boxes))
    before = len(project.crops())
    fieldtune.predict(project.run, project.cards, detections=again)
    assert len(project.crops()) == before - 2 and file not in set(project.crops()["file"])
    fieldtune.run(project.run)
    assert len(project.crops()) == before - 2


def test_a_run_in_a_bucket_still_knows_its_people_and_its_answers(project, server):
    url = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    for path in filter(Path.is_file, project.run.rglob("*")):
        Bucket(url).put(path, path.relative_to(project.run).as_posix())
    there, here = (fieldtune.predict(run, project.cards) for run in (url, project.run))
    assert there.equals(here) and there["person_in_burst"].sum() == 2 and there["reviewed"].any()


def test_a_person_who_is_typed_into_the_table_marks_the_burst_for_good(project):
    project.predict()
    project.answer({BURST[0]: "fox"})
    rows = project.table()
    rows.loc[BURST[1], "decision"] = "Human"
    rows.to_csv(project.answers)
    project.summarise()
    assert picture(project.season / BURST[0]) not in project.kept()
    assert list(project.predict().query("person_in_burst").index) == BURST


def test_a_person_can_be_marked_after_the_card_has_gone(project):
    file = "oak/DCIM/100RECNX/IMG_0001.JPG"
    shutil.rmtree(project.cards / "oak")
    fieldtune.run(project.run)
    assert file in set(project.crops()["file"])
    project.answer({file: "person"}, own=True)
    assert file not in set(project.crops()["file"])


def test_a_burst_that_is_left_without_an_answer_is_counted_as_doubtful(project):
    project.predict()
    project.answer({BURST[0]: "person"})
    project.shoot(project.season, "pine", datetime(2025, 9, 1), "person")
    left = project.predict()["needs_review"].sum()
    said = project.answer({"pine/DCIM/100RECNX/IMG_0009.JPG": "no person"})
    assert left == 0 and "will finish these cards" in said
    assert "pine/DCIM/100RECNX/IMG_0009.JPG" in set(project.listed("doubtful")["file"])
