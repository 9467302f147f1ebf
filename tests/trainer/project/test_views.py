"""Tables and sorted folders show the latest answers, and replace nothing that could not be made again."""

import json
import shutil
from collections import Counter
from datetime import datetime

import pandas as pd
import pytest

import fieldtune
from tests.trainer.project.conftest import picture

FIRST = "pine/DCIM/100RECNX/IMG_0001.JPG"


def test_a_table_that_lacks_an_answer_is_summarised_and_sorted_with_it(project):
    project.predict()
    stale = project.answers.read_bytes()
    project.answer({FIRST: "otter"})
    project.answers.write_bytes(stale)
    assert project.summarise()["events"]["otter"] == 1
    assert project.sort()[picture(project.season / FIRST)] == {"otter"} and project.answers.read_bytes() == stale


def test_a_table_away_from_its_run_says_so(project, tmp_path):
    project.predict()
    summary = fieldtune.summarise(shutil.copy(project.answers, tmp_path), out=tmp_path / "tables")
    assert any("is not at run" in caveat for caveat in summary["caveats"])


def test_review_writes_what_predict_would(project):
    files = project.shoot(project.season, "pine", datetime(2025, 9, 1), "fox", "blank", "jay+person", "frog+frog")
    project.predict()
    project.answer({FIRST: "otter|mink", files[0]: "unknown", files[2]: "no person", files[3]: "frog"})
    reviewed = project.answers.read_text()
    project.predict()
    assert project.answers.read_text() == reviewed


def test_an_edit_by_hand_stays_until_its_frame_is_answered_and_is_then_kept_in_a_copy(project):
    rows = project.predict().pipe(lambda _: project.table())
    rows.loc[rows["site"] == "pine", "decision"] = "lynx"
    rows.to_csv(project.answers)
    edited = project.answers.read_text()
    project.answer({FIRST: "otter"})
    assert {"lynx": 3, "otter": 1}.items() <= project.summarise()["events"].items()
    assert (project.home / "answers.earlier-1.csv").read_text() == edited


def test_a_bundles_table_becomes_the_runs_when_it_is_reviewed(project):
    model = shutil.copytree(project.run / "model", project.home / "elsewhere/lone")
    files = project.shoot(project.season, "pine", datetime(2025, 9, 1), "person", "jay")
    fieldtune.predict(model, project.season, detections=project.home / "season.json", out=project.answers)
    assert set(project.table()["run"]) == {""}
    project.answer({FIRST: "otter", files[1]: "jay"})
    assert set(project.table()["run"]) == {"run"} and project.summarise()["events"]["otter"] == 1
    assert picture(project.season / files[1]) not in project.kept()


@pytest.mark.parametrize("change", ["edit", "season"])
def test_a_summary_that_could_not_be_made_again_is_kept(project, change):
    project.predict()
    project.summarise()
    project.answer({FIRST: "otter"})
    project.summarise()
    tables = project.home / "tables"
    assert not (tables / "earlier-1").exists()
    descriptor = tables / "camtrap-dp/datapackage.json"
    if change == "edit":
        descriptor.write_text(json.dumps(json.loads(descriptor.read_text()) | {"title": "Otters"}))
    else:
        project.season = project.cards
        project.predict()
    before = {name: (tables / name).read_text() for name in ("camtrap-dp/datapackage.json", "histories/otter.csv")}
    project.summarise()
    assert {name: (tables / "earlier-1" / name).read_text() for name in before} == before
    assert ("title" in json.loads(descriptor.read_text())) == (change == "edit")


def test_two_seasons_share_a_sorted_folder_and_a_table_sorts_only_its_own_pictures(project):
    project.predict()
    project.sort()
    with pytest.raises(fieldtune.UserError, match="other pictures"):
        fieldtune.sort(project.answers, project.cards, out=project.home / "other")
    season, project.season = project.season, project.cards
    project.predict()
    every = {picture(path) for folder in (season, project.cards) for path in folder.rglob("*.JPG")}
    assert project.sort().keys() == every


def test_the_reports_figures_are_those_of_predict_and_summarise(project):
    """Every frame has a label here, so that the test sites can be summarised twice: as they are, and as predicted."""
    truth, day = {}, (datetime(2024, 1, 1, 9) + pd.Timedelta(days=number) for number in range(999))
    folder = project.home / "labelled"
    for camera in "abcdefgh":
        bursts = [[(name, name)] * 2 for name in ("fox", "frog", "jay") * 6] + [[("blank", "blank")]] * 4
        bursts += [[("fox", "fox"), ("blank", "fox")], [("jay", "jay"), ("fox+fox", "jay"), ("jay", "jay")]]
        bursts += [[("fox", "fox")] * 3 + [("frog", "frog")] * 3]
        bursts += [[("frog", "jay")]] * (camera in "aceg")
        for burst in bursts:
            files = project.shoot(folder, camera, next(day), *(shown for shown, _ in burst))
            truth |= dict(zip(files, (label for _, label in burst), strict=True))
    labels = pd.DataFrame({"file": list(truth), "label": list(truth.values())})
    labels.assign(site=labels["file"].str[0]).to_csv(project.home / "labels.csv", index=False)
    source = {"path": project.home / "labels.csv", "images": folder, "detections": folder.with_suffix(".json")}
    keys = {"data.field": [source], "data.species": None, "model.tune": "probe", "decide.precision": 0.97}
    project.run, project.season = project.home / "second", folder
    results = fieldtune.run(project.home / "mine.yaml", overrides=keys, out=project.run)

    tested = pd.read_csv(project.run / "predictions/tuned.csv", keep_default_na=False).set_index("file")
    project.predict()
    rows = project.table().loc[tested.index]
    columns = ["prediction", "decision", "all_decisions", "needs_review", "review_reason"]
    assert rows[columns].equals(tested[columns]) and 0 < rows["needs_review"].mean() < 0.5
    rows["label"] = rows.index.map(truth)
    assert results["decisions"]["automated"]["value"] == pytest.approx(1 - rows["needs_review"].mean())
    assert results["tuned"]["top1"]["value"] == pytest.approx((rows["prediction"] == rows["label"]).mean())

    assert results["baseline"] == results["tuned"]  # it is the same probe

    def events(table):
        table.drop(columns="run").to_csv(project.home / "test sites.csv")
        return fieldtune.summarise(project.home / "test sites.csv", out=project.home / "test sites")

    predicted, true = events(rows), events(rows.assign(decision=rows["label"], all_decisions=rows["label"]))
    census = results["census"]["tuned"]
    for key, summary in (("predicted", predicted), ("true", true)):
        assert +Counter({name: row["detections"][key] for name, row in census["species"].items()}) == summary["events"]
    for name, row in results["trust"].items():
        to_review = rows.loc[rows["prediction"] == name, "needs_review"].mean()
        assert row["checking"]["to_review"] == pytest.approx(to_review)
    assert census["events_to_review"] == predicted["events_to_review"] > 0 and predicted["events"] != true["events"]
