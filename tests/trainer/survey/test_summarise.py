"""From answers to events, counts, effort and detection histories."""

import json
import os
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest

import fieldtune
from benchmarks.survey import coverage
from tests.builders import put, table
from trainer.survey.audit import audit_order, corrected_totals
from trainer.survey.events import Independence


def summarise(tmp_path, rows, deployments=None, **options):
    """`rows` are a site, a time and a decision. Returns a function that reads one of the tables."""
    answers = put(
        tmp_path / "answers.csv",
        table("file,site,time,decision", *((f"{own[0]}/{n}.JPG", *own) for n, own in enumerate(rows))),
    )
    spells = deployments and put(tmp_path / "cameras.csv", deployments)
    fieldtune.summarise(answers, out=tmp_path / "out", deployments=spells, **options)
    return lambda name: pd.read_csv(tmp_path / "out" / name, keep_default_na=False, dtype=str).to_numpy().tolist()


def at(*clocks, label="fox"):
    return [("A", f"2024-05-01 {clock}", label) for clock in clocks]


def test_the_record_table_of_camtraprs_own_example(tmp_path):
    """The leopard cats at StationA, and the times between them that camtrapR's vignette prints."""
    times = ["04-21 00:40", "04-22 20:19", "04-22 20:21", "04-23 00:07", "04-23 00:09", "05-07 17:11"]
    rows = [("StationA", f"2009-{time}:00", "PBE") for time in times]
    deltas = [list(map(float, row[5:9])) for row in summarise(tmp_path, rows, gap_minutes=0)("recordTable.csv")]
    assert deltas == [
        [0, 0, 0, 0],
        [157140, 2619, 43.6, 1.8],
        [120, 2, 0, 0],
        [13560, 226, 3.8, 0.2],
        [120, 2, 0, 0],
        [1270920, 21182, 353, 14.7],
    ]
    hourly = summarise(tmp_path, rows, gap_minutes=60, independence="lastIndependentRecord")("recordTable.csv")
    assert [(row[5], row[11]) for row in hourly] == [("0", "1"), ("157140", "2"), ("13680", "2"), ("1271040", "1")]


@pytest.mark.parametrize(
    ("rule", "starts"), [("lastRecord", ["10:00", "11:41"]), ("lastIndependentRecord", ["10:00", "10:40", "11:41"])]
)
def test_an_event_ends_when_more_than_the_gap_passes(tmp_path, rule, starts):
    rows = at("10:40:00", "10:00:00", "10:20:00", "11:10:00", "11:41:00")
    assert [row[2][11:16] for row in summarise(tmp_path, rows, independence=rule)("events.csv")] == starts


def test_each_species_in_a_frame_counts_and_review_is_kept_apart(tmp_path):
    rows = (
        at("10:00:00", label="Fox|hare")
        + at("10:05:00", "10:06:00")
        + at("12:00:00", label="review")
        + at("13:00:00", label="empty")
    )
    read = summarise(tmp_path, rows)
    assert [(row[1], row[4]) for row in read("events.csv")] == [("fox", "3"), ("hare", "1")]
    assert [row[1] for row in read("to_review.csv")] == ["review"] and read("sites.csv") == [
        ["A", "0.125", "5", "2", "1", "0"]
    ]
    assert "first frame to its last" in (tmp_path / "out/summary.html").read_text()


def test_gaps_clock_corrections_and_cameras_that_saw_nothing(tmp_path):
    deployments = table(
        "site,start,end,clock_correction_minutes",
        *[
            ("A", "2024-05-01", "2024-05-07", ""),
            ("A", "2024-05-15", "2024-05-21", ""),
            ("NA", "2024-05-08", "2024-05-21", ""),
        ],
        ("B", "2024-05-01", "2024-05-14", 120),
    )
    rows = [
        ("a", "2024-05-21 23:00:00", "fox"),
        ("a", "2024-05-10 10:00:00", "fox"),
        ("B", "2024-05-07 23:00:00", "fox"),
        ("B", "", "fox"),
    ]
    read = summarise(tmp_path, rows, deployments)
    assert read("histories/fox.csv") == [["B", "0", "1", "NA"], ["NA", "NA", "0", "0"], ["a", "0", "NA", "1"]]
    assert read("effort.csv") == [["B", "7", "7", "0"], ["NA", "0", "7", "7"], ["a", "7", "0", "7"]]
    assert [row[2:] for row in read("counts.csv")] == [["1", "14", "7.14286"], ["0", "14", "0"], ["1", "14", "7.14286"]]
    assert [row[-1] for row in read("left_out.csv")] == ["outside every deployment", "no time"]


def test_camtraprs_table_of_stations_with_its_problem_days(tmp_path):
    stations = table(
        "Station,Setup_date,Retrieval_date,Problem1_from,Problem1_to",
        ("A", "01/05/2024", "21/05/2024", "08/05/2024", "14/05/2024"),
    )
    assert summarise(tmp_path, at("10:00:00"), stations)("effort.csv") == [["A", "7", "0", "7"]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("B", "2024-05-01", "2024-05-09"), "no row for the site.* A"),
        (("A", "2024-05-09", "2024-05-01"), "line 2: its end is not after its start"),
        (("A", "2024-05-01", "soon"), "line 2: 'soon' is not a date"),
        (("A", "2023-05-01", "2023-05-09"), "No frame is within a deployment"),
    ],
)
def test_a_bad_deployment_is_named(tmp_path, row, message):
    with pytest.raises(fieldtune.UserError, match=message):
        summarise(tmp_path, at("10:00:00"), table("site,start,end", row))


def test_a_label_chooses_no_path_and_nothing_of_the_users_is_replaced(tmp_path):
    summarise(tmp_path, at("10:00:00", label="../<b>up"))
    assert [path.name for path in tmp_path.glob("out/histories/*")] == ["__b_up.csv"]
    assert "<b>up" not in (tmp_path / "out/summary.html").read_text()
    put(tmp_path / "out/histories/hare.csv", "mine")
    summarise(tmp_path, at("10:00:00"))
    assert sorted(path.name for path in tmp_path.glob("out/histories/*")) == ["fox.csv", "hare.csv"]
    with pytest.raises(fieldtune.UserError, match="was not written by"):
        summarise(tmp_path, at("10:00:00", label="hare"))


def test_an_audit_corrects_a_total_that_the_model_inflates(tmp_path):
    frames = pd.DataFrame(
        {
            "file": [f"{n}.JPG" for n in range(1200)],
            "site": "A",
            "time": pd.date_range("2024-05-01 00:01", periods=1200, freq="h"),
        }
    )
    truth, guess = (pd.Series(["fox"] * foxes + ["hare"] * (1200 - foxes)) for foxes in (300, 450))
    is_audited = audit_order(frames) < 300
    frames.assign(prediction=guess, decision=guess.mask(is_audited, truth), reviewed=is_audited).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert fieldtune.summarise(tmp_path / "a.csv", out=tmp_path / "out")["audited_visits"] == 300
    fox = pd.read_csv(tmp_path / "out/totals.csv").iloc[0]
    assert fox["predicted_events"] == 450 and 240 < fox["low"] < fox["estimate"] < fox["high"] < 400


@pytest.mark.parametrize("saved", [{}, {"sep": ";", "decimal": ","}])
def test_totals_count_each_answer_and_estimate_only_the_rest(tmp_path, saved):
    times = pd.date_range("2024-05-01 00:01", periods=400, freq="h")
    frames = pd.DataFrame({"file": [f"{n}.JPG" for n in range(400)], "site": "A", "time": times})
    frames = frames.loc[audit_order(frames).sort_values().index].reset_index(drop=True)
    frames = frames.assign(prediction="zebra", decision="zebra", reviewed=frames.index < 100, confidence=0.99)
    # The model doubted these, so its mistakes on them say nothing of the rest.
    for rows, prediction, decision in (
        ([0, 1, 2, 300, 301, 302, 303, 304], "gazelle", "gazelle"),
        ([3, 4], "gazelle", "zebra"),
        ([310], "zebra", "aardvark"),
        ([5, 6, 7, 8, 9], "zebra", "unknown"),
    ):
        frames.loc[rows, ["prediction", "decision", "reviewed", "confidence"]] = prediction, decision, True, 0.5
    frames.to_csv(tmp_path / "a.csv", index=False, **saved)
    fieldtune.summarise(tmp_path / "a.csv", out=tmp_path / "out")
    totals = pd.read_csv(tmp_path / "out/totals.csv").set_index("label")
    assert totals["estimate"].to_dict() == {"aardvark": 1, "gazelle": 8, "zebra": 391}
    assert totals["answered_events"].to_dict() == {"aardvark": 1, "gazelle": 8, "zebra": 92}
    assert totals.loc["gazelle", "low"] == 8 and totals.loc["zebra", "low"] < 391 < totals.loc["zebra", "high"]


def test_only_the_visits_that_were_left_for_the_audit_correct_the_rest():
    places = pd.Series(range(200))
    times = pd.Series(pd.date_range("2024-05-01", periods=200, freq="h"))
    frames = pd.DataFrame({"file": places.astype(str), "site": "A", "time": times, "audit_place": places})
    frames = frames.assign(prediction="zebra", confidence="0.99", reviewed=places < 60, person_in_burst=False)
    # Review asked about the first ten as possible new species, though the model was sure.
    frames = frames.assign(labels=["okapi"] * 10 + ["zebra"] * 190, from_the_audit=places.between(10, 59))
    totals = corrected_totals(frames, 30, get_args(Independence)[0])[1].set_index("label")
    assert totals["estimate"].to_dict() == {"okapi": 10, "zebra": 190}


def test_the_corrected_intervals_hold_the_truth_95_times_in_100():
    held, checks = coverage(0.3, 0.9, 200, surveys=1000)
    assert 0.93 <= held <= 0.97 and checks > 2


def schema_of(name, columns):
    """The standard's own schema if CAMTRAP_DP names a checkout of it, and otherwise its keys, types and limits."""
    if "CAMTRAP_DP" in os.environ:
        return json.loads(Path(os.environ["CAMTRAP_DP"], f"{name}-table-schema.json").read_text())
    moment, needed = {"type": "datetime", "format": "%Y-%m-%dT%H:%M:%S%z"}, {"required": True}
    known = dict.fromkeys(
        ["deploymentStart", "deploymentEnd", "timestamp", "eventStart", "eventEnd"], moment | {"constraints": needed}
    )
    known |= {
        edge: {"type": "number", "constraints": needed | {"minimum": -most, "maximum": most}}
        for edge, most in (("latitude", 90), ("longitude", 180))
    }
    kinds = {
        "observationType": ["animal", "human", "vehicle", "blank", "unknown", "unclassified"],
        "observationLevel": ["media"],
    }
    known |= {column: {"constraints": needed | {"enum": values}} for column, values in kinds.items()}
    known |= {
        "filePublic": {"type": "boolean"},
        "fileMediatype": {"constraints": needed | {"pattern": "(image|video)/.*"}},
    }
    links = {"media": ["deployments"], "observations": ["deployments", "media"]}.get(name, [])
    keys = {"deployments": "deploymentID", "media": "mediaID"}
    return {
        "fields": [{"name": column, "type": "string"} | known.get(column, {}) for column in columns],
        "primaryKey": columns[0],
        "foreignKeys": [
            {"fields": keys[other], "reference": {"resource": other, "fields": keys[other]}} for other in links
        ],
    }


def test_a_whole_camtrap_dp_is_valid_and_is_read_back(tmp_path, caplog):
    import frictionless

    rows = [
        ("A/1.JPG", "fox|hare", True),
        ("A/2.AVI", "blank", True),
        ("A/3.JPG", "fox", False),
        ("A/4.JPG", "review", False),
    ]
    answers = table(
        "file,decision,reviewed,site,time,decision_level",
        *((*row, "A", f"2024-05-02 1{n}:00:00", "label") for n, row in enumerate(rows)),
    )
    cameras = table(
        "site,start,end,latitude,longitude",
        ("A", "2024-05-01", "2024-05-09", 51.51234, -0.1),
        ("B", "2024-05-01", "2024-05-09", 52, 0),
    )
    files = {
        "deployments": put(tmp_path / "c.csv", cameras),
        "taxonomy": put(tmp_path / "t.csv", "label,scientific_name\nfox,Vulpes vulpes\n"),
    }
    fieldtune.summarise(put(tmp_path / "a.csv", answers), out=tmp_path / "out", utc_offset=1, **files)
    assert "no scientific name for hare" in caplog.text
    descriptor = json.loads(((folder := tmp_path / "out/camtrap-dp") / "datapackage.json").read_text())
    resources = [
        own | {"schema": schema_of(own["name"], list(pd.read_csv(folder / own["path"])))}
        for own in descriptor["resources"]
    ]
    report = frictionless.Package({"resources": resources}, basepath=str(folder)).validate()
    assert report.valid and [task.stats["rows"] for task in report.tasks] == [2, 4, 5], report.flatten(["message"])
    assert fieldtune.inspect(folder)["learned"] == {"Vulpes vulpes": 1, "hare": 1, "blank": 1}
    assert fieldtune.summarise(tmp_path / "a.csv", out=tmp_path / "again", deployments=folder)["camera_days"] == 18


@pytest.mark.parametrize(
    ("start", "end", "days"),
    [("2024-05-01", "2024-05-09", 9), ("45413", "45421", 9), ("2024-05-01 00:00", "2024-05-09 00:00", 8)],
)
def test_a_date_is_its_whole_day_and_midnight_is_midnight(tmp_path, start, end, days):
    answers = put(tmp_path / "a.csv", "file,site,time,decision\n1.JPG,A,2024-05-02 10:00:00,fox\n")
    cameras = put(tmp_path / "c.csv", f"site,start,end\nA,{start},{end}\n")
    assert fieldtune.summarise(answers, out=tmp_path / "out", deployments=cameras)["camera_days"] == days
    put(cameras, f'site,start,end,clock_correction_minutes\nA,{start},{end},"1,440"\n')
    with pytest.raises(fieldtune.UserError, match=r"line 2: '1,440' may be"):
        fieldtune.summarise(answers, out=tmp_path / "out", deployments=cameras)
