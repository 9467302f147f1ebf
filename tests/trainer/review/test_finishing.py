"""Cards are finished through `review` alone, and every output follows."""

import shutil
import sqlite3
import threading
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import fieldtune
from data_prep.common.background import on_demand
from data_prep.corpus.splits import read_split
from tests.builders import blotches, clean_photo, megadetector, put, table, taken_at
from tests.trainer.review.conftest import answer, truth, write_cards
from trainer.project.memory import open_memory
from trainer.review.opening import open_own, open_season
from trainer.runs.run_folder import RunFolder


def finish(run, **season):
    pages = []
    while len(asked := answer(run, 12, **season)):
        pages.append(asked)
    return pd.concat(pages)


@pytest.fixture(scope="session")
def finished_once(once, first_model):
    def make(home):
        finish(shutil.copytree(first_model / "run", home / "run")).to_csv(home / "asked.csv")

    return once("finished-cards", make)


@pytest.fixture
def finished(finished_once, tmp_path):
    return shutil.copytree(finished_once / "run", tmp_path / "run")


def test_the_questions_end_and_predict_has_the_rest_without_another_run(finished, finished_once, first_model, tmp_path):
    asked = pd.read_csv(finished_once / "asked.csv", keep_default_na=False)
    assert len(asked) < 144 / 2 and "blank" in set(asked["file"].map(truth))
    assert set(asked.query("why == 'a random check'")["suggestion"]) == {""}
    said = fieldtune.review(finished, list=5, out=tmp_path / "none.csv")
    assert "These cards are finished" in said and "95% interval" in said

    rows = fieldtune.predict(finished, first_model / "cards")
    assert not rows["needs_review"].any() and rows["reviewed"].sum() == 2 * len(asked)
    assert (rows["decision"] == rows["file"].map(truth)).mean() >= 0.95
    fieldtune.predict(finished, first_model / "cards", out=tmp_path / "a.csv")
    fieldtune.run(finished)
    again = fieldtune.review(
        finished, first_model / "cards", answers=tmp_path / "a.csv", list=5, out=tmp_path / "no.csv"
    )
    assert next(line for line in said.splitlines() if "are finished" in line) in again
    stricter = fieldtune.predict(finished, first_model / "cards", species=["fox", "jay"])
    assert "frog" not in set(stricter.query("not reviewed")["decision"])


def test_no_site_is_held_back_and_the_score_is_cross_validated_on_a_random_sample(finished, first_model, tmp_path):
    assert set(read_split(finished / "split.csv").values()) == {"train"}
    assert not list(fieldtune.shards(finished, "test"))
    answer(finished, 20, "score")
    fieldtune.review(finished, list=200, queue="score", out=tmp_path / "rest.csv")
    picked = pd.read_csv(tmp_path / "rest.csv")["file"].str.lstrip("'").tail(5)
    fieldtune.review(
        finished, import_=put(tmp_path / "picked.csv", table("file,label", *((f, truth(f)) for f in picked)))
    )

    results = fieldtune.run(finished)
    scored = pd.read_csv(finished / "predictions/tuned.csv")
    assert len(scored) >= 60 and set(scored["file"].str.lstrip("'")).isdisjoint(picked)
    assert results["tuned"]["top1"]["value"] > 0.8 and results["decisions"]["automated"]
    assert "cross-validation" in (finished / "report.html").read_text()
    assert not fieldtune.predict(finished, first_model / "cards")["needs_review"].any()


def test_what_only_one_site_shows_is_never_right_in_that_score(run):
    answer(run, 200, "score", lambda file: "newt" if "bog" in file and truth(file) == "frog" else truth(file))
    fieldtune.run(run)
    newts = pd.read_csv(run / "predictions/tuned.csv").query("label == 'newt'")
    assert len(newts) and "newt" not in set(newts["prediction"])


def test_a_later_season_starts_from_the_earlier_answers(finished, first_model, tmp_path):
    boxes, asked = write_cards(tmp_path / "season", ["new", "newer"], seed=5), {}
    for name, run in (("warm", finished), ("cold", shutil.copytree(first_model / "run", tmp_path / "cold"))):
        season = {"images": tmp_path / "season", "answers": tmp_path / f"{name}.csv"}
        fieldtune.predict(run, season["images"], detections=boxes, out=season["answers"])
        fieldtune.review(run, list=36, out=tmp_path / "doubts.csv", queue="doubtful", **season)
        asked[name] = len(pd.read_csv(tmp_path / "doubts.csv"))
        finish(run, **season)
        rows = pd.read_csv(season["answers"])
        assert not rows["needs_review"].any() and (rows["decision"] == rows["file"].map(truth)).mean() >= 0.95
    assert asked["warm"] < asked["cold"] / 2


def test_an_animal_that_the_detector_missed_is_cropped_where_it_moved_and_named(finished, tmp_path):
    scene, found = blotches(1).resize((320, 240)), {}
    for second in range(3):
        frame = scene.copy()
        frame.putpixel((0, 0), (100 * second,) * 3)  # so that none is a copy
        if second == 1:
            frame.paste(clean_photo("jay", np.random.default_rng(0)).resize((48, 48)), (200, 120))
        found[file := f"new/{second}.JPG"] = []
        put(tmp_path / "season" / file, taken_at(frame, f"2024:05:01 10:00:0{second}"))
    fieldtune.predict(
        finished, tmp_path / "season", detections=put(tmp_path / "md.json", megadetector(found)), out=tmp_path / "a.csv"
    )
    with open_memory(RunFolder(finished)) as memory:
        session = open_season(memory, tmp_path / "season", tmp_path / "a.csv", "first", memory.recipe.machine)
    (burst,) = session.bursts
    x, y, width, height = burst.frame.outlines[0].rect
    assert burst.frame.file == "new/1.JPG" and x < 0.7 < x + width and y < 0.6 < y + height and width < 0.3
    assert session.queues.advice.suggestion(0) == "jay"


@pytest.mark.parametrize("split", [{}, {"data.split.val": 0.25, "data.split.test": 0.25}])
def test_a_wrong_label_at_any_site_is_offered_for_checking(run, split):
    fieldtune.run(run, overrides=split)
    files = [
        f"{site}/DCIM/100RECNX/IMG_{burst:02d}0.JPG" for site in read_split(run / "split.csv") for burst in range(17)
    ]
    wrong = {file: "jay" if truth(file) != "jay" else "fox" for file in files[::18]}
    labels = table("file,label", *((file, wrong.get(file, truth(file))) for file in files))
    fieldtune.review(run, import_=put(run.parent / "all.csv", labels))
    rows = answer(run, 8, "check")
    assert dict(zip(rows["file"].str.lstrip("'"), rows["suggestion"], strict=True)) == {f: truth(f) for f in wrong}


def test_a_catalogue_from_before_rulings_opens(run):
    answer(run, 3)
    with closing(sqlite3.connect(run / "catalogue.sqlite")) as database:
        later = "".join(f"ALTER TABLE answers DROP COLUMN {name}; " for name in ("count", "sex", "age"))
        database.executescript(f"{later}DROP TABLE rulings; PRAGMA user_version = 1")
    answer(run, 24)
    with closing(sqlite3.connect(run / "catalogue.sqlite")) as database:
        assert database.execute("SELECT count(*) FROM rulings").fetchone()[0] > 200


def test_a_wrong_label_in_any_fold_of_a_labelled_corpus_is_offered_for_checking(first_model, tmp_path):
    cards = first_model / "cards"
    files = sorted(path.relative_to(cards).as_posix() for path in cards.rglob("*0.JPG") if truth(path.name) != "blank")
    wrong = {file: "jay" if truth(file) != "jay" else "fox" for file in files[::18]}
    rows = ((file, file.partition("/")[0], wrong.get(file, truth(file))) for file in files)
    source = {"path": put(tmp_path / "labels.csv", table("file,site,label", *rows)), "images": cards}
    keys = {"data.field": [source | {"detections": first_model / "cards.json"}], "data.species": None}
    keys |= {"model.namer": None, "data.split.folds": 3}
    fieldtune.run(first_model / "mine.yaml", overrides=keys, out=tmp_path / "run")
    assert set(answer(tmp_path / "run", 8, "check")["file"].str.lstrip("'")) == set(wrong)


def test_an_answer_on_the_page_is_saved_without_waiting_for_the_learning(run):
    may_learn = threading.Event()
    with open_memory(RunFolder(run)) as memory:
        session = open_own(memory, "first", memory.recipe.machine)
        before, number = session.queues.advice, session.page("next", 0, False)[0].number
        with on_demand(lambda: may_learn.wait(60) and session.learn()) as session.on_answers:
            session.answer("next", {number: ["fox"]}, {})
            assert session.book.label(number) == "fox" and session.queues.advice is before
            may_learn.set()
        assert session.queues.advice.has_learned_from(session.book.of_burst[number])
