"""Tables of deployments as they come from the field, and histories without a false zero."""

from datetime import datetime, time

import openpyxl
import pandas as pd
import pytest

import fieldtune
from tests.builders import put, table
from tests.trainer.survey.test_summarise import summarise

OTTER = [("weir", "2023-09-02 12:00:00", "otter")]


def events(read):
    return [(site, label, start) for site, label, start, *_ in read("events.csv")]


def histories(read, label):
    return {site: " ".join(cells) for site, *cells in read(f"histories/{label}.csv")}


def test_a_camera_moves_and_a_station_has_two(tmp_path):
    sheet = table(
        "Site,Station,Camera ID,Date set,Date collected",
        ("valley", "weir", "K7", "2023-09-01", "2023-09-08"),
        ("valley", "ford", "K7", "2023-09-08", "2023-09-14"),
        ("valley", "ford", "K9", "2023-09-08", "2023-09-14"),
    )
    rows = [("K7", "2023-09-02 01:00:00", "otter"), ("K7", "2023-09-08 12:00:00", "mink")]
    rows += [(camera, "2023-09-10 01:00:00", "mink") for camera in ("k7", "K9")]
    read = summarise(tmp_path, rows, sheet)
    assert events(read) == [("ford", "mink", "2023-09-10 01:00:00"), ("weir", "otter", "2023-09-02 01:00:00")]
    assert read("effort.csv") == [["ford", "0", "7"], ["weir", "7", "1"]]
    assert "two deployments" in read("left_out.csv")[0][-1], "on the day of the move, it could be at either"
    assert histories(read, "mink")["weir"] == "0 NA" and histories(read, "otter")["weir"] == "1 0"


@pytest.mark.parametrize(("site", "folder"), [("autumn", "autumn"), ("weir", "weir/autumn/DCIM")])
def test_a_frame_takes_its_own_deployments_correction(tmp_path, site, folder):
    sheet = table(
        "station,deployment,from,to,clock_correction_minutes",
        ("weir", "summer", "2023-08-01", "2023-08-31", ""),
        ("weir", "autumn", "2023-09-01", "2023-09-30", 20 * 24 * 60),
    )
    answers = put(tmp_path / "a.csv", f"file,site,time,decision\n{folder}/1.JPG,{site},2023-08-20 03:00:00,otter\n")
    fieldtune.summarise(answers, deployments=put(tmp_path / "c.csv", sheet), out=tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/events.csv")[["site", "start"]].to_numpy().tolist() == [
        ["weir", "2023-09-09 03:00:00"]
    ]


@pytest.mark.parametrize(
    ("header", "cells", "days"),
    [
        ("Setup date,Setup time,Retrieval date,Retrieval time", "2023-09-01,6:00 PM,2023-09-11,06:00", 9.5),
        ("date_start,time_start,date_end,time_end", "01.09.2023,1800,11.09.2023,6h00", 9.5),
        ("start_time,end_time", "2023-09-01T18:00,2023-09-11T06:00", 9.5),
        ("start,start time,end,end time", "45170,0.75,45180,0.25", 9.5),
        ("start,start time,end,end time", "2023-09-01,,2023-09-10,", 10),
        ("start,end,Outage start,Outage end", "2023-09-01,2023-09-10,2023-09-04,2023-09-06", 7),
        ("start,end,problem.from.1,problem.to.1", "2023-09-01,2023-09-10,2023-09-08,", 7),
        (
            "start,end,Down from,Down until,Gap 2 start date,Gap 2 end date",
            "2023-09-01,2023-09-10" + ",2023-09-05" * 4,
            9,
        ),
        ("start,end,Start of malfunction,End of malfunction", "2023-09-01,2023-09-10,2023-09-04,2023-09-06", 7),
        ("start,end", "2023-09-01T12:00+02:00,2023-11-01T11:00+01:00", 61),
    ],
)
def test_times_of_day_and_outages_under_other_headings(tmp_path, header, cells, days, caplog):
    read = summarise(tmp_path, OTTER, f"site,{header}\nweir,{cells}\n")
    assert float(read("sites.csv")[0][1]) == days and "not used" not in caplog.text


def test_a_workbooks_dates_are_whole_days_beside_its_times(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["site", "start", "start time", "end"])
    book.active.append(["weir", datetime(2023, 9, 1), time(12), datetime(2023, 9, 10)])
    book.active.append(["ford", datetime(2023, 9, 1, 12), None, datetime(2023, 9, 10, 12)])
    book.save(tmp_path / "c.xlsx")
    answers = put(tmp_path / "a.csv", "file,site,time,decision\n1.JPG,weir,2023-09-02 12:00:00,otter\n")
    assert fieldtune.summarise(answers, deployments=tmp_path / "c.xlsx", out=tmp_path / "out")["camera_days"] == 18.5


@pytest.mark.parametrize(
    ("given", "start", "options", "local"),
    [
        ("2023-09-01 08:00:00", "2023-09-01T02:00Z", {"utc_offset": 5.5}, "2023-09-01T08:00:00+05:30"),
        ("2023-09-01T23:30:00Z", "2023-09-02 08:00+09:00", {}, "2023-09-02T08:30:00+09:00"),
        ("2023-09-02 2:00 AM UTC+2", "2023-09-01 18:00", {"utc_offset": -5}, "2023-09-01T19:00:00-05:00"),
        ("2023-09-01 19:00:00-03:00", "2023-09-01 18:00", {}, "2023-09-01T19:00:00-03:00"),
    ],
)
def test_offsets_are_converted(tmp_path, given, start, options, local):
    sheet = table("site,start,end,lat,lon", ("weir", start, "2023-09-10", 50, 8))
    read = summarise(tmp_path, [("weir", given, "otter")], sheet, **options)
    assert read("camtrap-dp/media.csv")[0][3] == local and events(read)[0][2] == local[:19].replace("T", " ")


@pytest.mark.parametrize("zone", ["-6", "UTC-06:00", "America/Denver"])
def test_a_column_may_give_each_cameras_zone(tmp_path, zone):
    sheet = table("site,start (UTC),end (UTC),time zone", ("weir", "2023-09-02 17:00", "2023-09-10 17:00", zone))
    assert len(events(summarise(tmp_path, OTTER, sheet))) == 1


def test_every_slip_is_named_with_its_line(tmp_path):
    sheet = table(
        "site,start,end,problem from,problem to",
        ("weir", "2023-09-10", "2023-09-01", "", ""),
        ("ford", "2023-09-01", "2023-09-10", "2023-09-07", "2023-09-03"),
        ("mill", "2023-09-01", "2023-09-10", "", "2023-09-03"),
        ("lock", "2023-09-01", "2023-09-10", "2032-09-03", "2032-09-04"),
    )
    with pytest.raises(fieldtune.UserError) as error:
        summarise(tmp_path, OTTER, sheet)
    for slip in (
        "2: its end is not after",
        "3: an outage does not end",
        "4: an outage has an end",
        "5: an outage lies",
    ):
        assert f"line {slip}" in str(error.value)


def test_lost_cameras_late_years_flags_and_unused_dates_are_pointed_out(tmp_path, caplog):
    sheet = table(
        "site,start,end,battery change,timestampIssues,lat,lon",
        ("weir", "2023-09-01", "2024-09-10", "2023-09-05", "", 50, 8),
        ("ford", "2023-09-01", "stolen", "", "TRUE", 50, 8),
        ("mill", "2023-09-01", "", "", "", 50, 8),
    )
    read = summarise(tmp_path, [*OTTER, ("ford", "2023-09-04 00:00:00", "mink")], sheet)
    assert [row[:2] for row in read("sites.csv")] == [["ford", "3"], ["weir", "376"]]
    for warning in (
        "battery change",
        "no end for line 3 (ford), line 4 (mill)",
        "line 2: weir took no frame in its last",
    ):
        assert warning in caplog.text
    assert "timestampIssues for line 3" in caplog.text
    assert pd.read_csv(tmp_path / "out/camtrap-dp/deployments.csv", dtype=str)["timestampIssues"][0] == "true"


def test_no_zero_stands_where_an_uncounted_frame_may_show_the_species(tmp_path):
    rows = [
        ("weir,2023-09-01 12:00:00", "otter|roe deer", "label", ""),
        ("weir,2023-09-02 12:00:00", "review", "review", ""),
        ("weir,2023-09-03 12:00:00", "Mustelidae", "family", ""),
        ("weir,2023-09-04 20:00:00", "roe deer", "label", ""),
        ("weir,2023-09-05 12:00:00", "unknown", "label", ""),
        ("ford,2023-09-02 12:00:00", "otter", "label", "file"),
    ]
    lines = "".join(f"{number}.AVI,{','.join(row)}\n" for number, row in enumerate(rows))
    sheet = "site,start,end\nweir,2023-09-01,2023-09-04 12:00\nweir,2023-09-05,2023-09-06\nford,2023-09-01,2023-09-02\n"
    taxa = "label,order,family\notter,Carnivora,Mustelidae\nroe deer,Artiodactyla,Cervidae\n"
    files = {"deployments": put(tmp_path / "c.csv", sheet), "taxonomy": put(tmp_path / "t.csv", taxa)}
    answers = put(tmp_path / "a.csv", f"file,site,time,decision,decision_level,time_source\n{lines}")
    assert fieldtune.summarise(answers, out=tmp_path, occasion_days=1, **files)["events"] == {"otter": 1, "roe deer": 1}
    otter, deer = ((tmp_path / f"histories/{name}.csv").read_text().split()[1:] for name in ("otter", "roe deer"))
    assert otter == ["ford,NA,NA,NA,NA,NA,NA", "weir,1,NA,NA,0,NA,0"]
    assert deer == ["ford,0,0,NA,NA,NA,NA", "weir,1,NA,0,NA,NA,0"]


def test_guessed_effort_leaves_out_pauses_and_reset_clocks(tmp_path, caplog):
    times = ["2017-01-01 00:04", "2023-03-01 12:00", "2023-03-11 12:00", "2023-09-01 12:00", "2023-09-06 12:00"]
    rows = [("weir", f"{own}:00", "otter") for own in times]
    rows += [("ford", f"2023-03-02 12:00:0{second}", "mink") for second in (0, 2)]
    read = summarise(tmp_path, rows)
    assert [row[1:] for row in read("counts.csv") if row[0] == "weir"] == [
        ["mink", "0", "15", "0"],
        ["otter", "4", "15", "26.6667"],
    ]
    assert [row[-1] for row in read("counts.csv") if row[0] == "ford"] == ["", ""]
    assert "0" not in histories(read, "otter")["ford"] and histories(read, "otter")["weir"].count("0") == 0
    assert "weir (174 days)" in caplog.text and "reset" in read("left_out.csv")[0][-1]


FOX = [("ridge", "2024-05-03 10:00:00", "fox")]
MONTH = "ridge,2024-05-01,2024-05-28"


@pytest.mark.parametrize("header", ["Trap station,Camera", "Camera location,Cam #", "Station No.,Camera trap ID"])
def test_a_station_is_known_by_the_words_of_its_heading(tmp_path, header):
    sheet = f"{header},start,end\nridge,C1,2024-05-01,2024-05-14\ncreek,C1,2024-05-15,2024-05-28\n"
    read = summarise(tmp_path, [("C1", "2024-05-03 10:00:00", "fox")], sheet)
    assert histories(read, "fox") == {"creek": "NA NA 0 0", "ridge": "1 0 NA NA"}


@pytest.mark.parametrize(
    ("header", "cells", "history"),
    [
        ("Problem dates", "2024-05-15 to 2024-05-21", "1 0 NA 0"),
        ("Failure date,Repair date", "2024-05-15,2024-05-21", "1 0 NA 0"),
        ("Camera off,Camera on", "2024-05-15,2024-05-21", "1 0 NA 0"),
        ("Battery died", "2024-05-15", "1 0 NA NA"),
        ("Status", "Stolen", "1 NA NA NA"),
        ("camera_functioning", "Camera Hardware Failure", "1 NA NA NA"),
        ("Working at retrieval", "no", "1 NA NA NA"),
        ("Status,Clock checked", "no failure,yes", "1 0 0 0"),
        ("clock_correction_hours", "168", "0 1 0 0"),
    ],
)
def test_what_a_sheet_says_of_its_camera(tmp_path, header, cells, history):
    other = "creek,2024-05-01,2024-05-28" + "," * len(header.split(","))
    read = summarise(tmp_path, FOX, f"site,start,end,{header}\n{MONTH},{cells}\n{other}\n")
    assert histories(read, "fox") == {"ridge": history, "creek": "0 0 0 0"}


@pytest.mark.parametrize(
    ("sheet", "warning"),
    [
        (f"site,start,end,Days not working\n{MONTH},7", "Days not working of"),
        (f"camera,start,end,Ort\n{MONTH},Grat", "If the site is in Ort"),
        (f"site,start,end\n{MONTH}\nridge,2025-05-01,2025-05-14", "no frame for line 3 (ridge, 14 days)"),
        (f"site,start,end,lat,lon\n{MONTH},46,7\n{MONTH},46.1,7", "apart under one site, in line 2 (ridge), line 3"),
    ],
)
def test_what_may_make_the_tables_wrong_is_named(tmp_path, caplog, sheet, warning):
    summarise(tmp_path, FOX, sheet)
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        (f"site,start,end,camera\n{MONTH},S1\n,2024-05-01,2024-05-28,S2", "line 3: it names no site"),
        (f"site,start,end,Minutes fast\n{MONTH},60", "clock_correction_minutes"),
        (f"site,start,end,start time,AM/PM\n{MONTH},2:30,PM", "Put AM or PM in the cell"),
        (f"site,start,end,utc_offset\n{MONTH},5.30", "not a time zone"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(tmp_path, sheet, cause):
    with pytest.raises(fieldtune.UserError, match=cause):
        summarise(tmp_path, FOX, sheet)


def test_a_date_that_an_export_wrote_as_midnight_is_its_whole_day(tmp_path):
    read = summarise(tmp_path, FOX, "site,start_date,end_date\nridge,2024-05-01 00:00:00,2024-05-03 00:00:00")
    assert read("effort.csv") == [["ridge", "3"]] and len(events(read)) == 1


@pytest.mark.parametrize(
    ("later", "history"),
    [
        (("2000-01-02 10:00:00", "fox"), "1 NA NA NA"),
        (("2000-01-02 10:00:00", "review"), "1 NA NA NA"),
        (("2000-01-02 10:00:00", "hare"), "1 0 0 0"),
        (("2024-05-23 10:00:00", "fox?"), "1 0 0 NA"),
        (("2024-05-23 10:00:00", "unknown mammal"), "1 0 0 NA"),
        (("2024-05-23 10:00:00", "hare?"), "1 0 0 0"),
        (("2024-05-23 10:00:00", "fox + hare"), "1 0 0 1"),
    ],
)
def test_a_reset_clock_or_a_vague_name_leaves_no_false_zero(tmp_path, later, history):
    rows = [*FOX, ("ridge", "2024-05-09 10:00:00", "hare"), ("ridge", *later)]
    assert histories(summarise(tmp_path, rows, f"site,start,end\n{MONTH}"), "fox") == {"ridge": history}


def test_a_count_under_another_heading_and_one_that_is_unclear(tmp_path, caplog):
    rows = "a.JPG,ridge,2024-05-03 10:00,fox,3,F\nb.JPG,ridge,2024-05-04 10:00,fox|hare,2,\n"
    fieldtune.summarise(put(tmp_path / "a.csv", f"file,site,time,decision,Group size,Sex/age\n{rows}"), out=tmp_path)
    assert pd.read_csv(tmp_path / "events.csv", dtype=str)["count"].fillna("").tolist() == ["3", "", ""]
    assert "sex/age of" in caplog.text and "line 3: it has 2 label(s)" in caplog.text
