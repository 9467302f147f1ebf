"""Several seasons; counts, sex and age; and the survey's page."""

import pandas as pd
import pytest

import fieldtune
from tests.builders import put, table
from trainer.survey.sun_time import sun_hours

CAMERAS = "site,start,end,lat,lon\nweir,2023-01-01,2024-12-31,51.5,-0.1\nford,2023-01-01,2023-12-31,51.52,-0.05\n"
BOX = "0.1 0.1 0.2 0.2 0.9"


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_seasons_with_the_same_names_are_one_record_and_a_repeated_frame_counts_once(tmp_path, command):
    first = table("file,site,time,decision,reviewed", ("1.JPG", "weir", "2023-05-01 03:00:00", "otter", True))
    second = table(
        "file,site,DateTime,decision",
        ("1.JPG", "Weir", "01/05/2023 03:00", "mink"),
        ("1.JPG", "Weir", "14/05/2024 03:00", "Otter"),
        ("2.JPG", "Weir", "20/05/2024 03:00", "Otter"),
    )
    seasons = put(tmp_path / "2023.csv", first), put(tmp_path / "2024.csv", second)
    assert command("summarise", *seasons, "--deployments", put(tmp_path / "c.csv", CAMERAS), "--out", tmp_path)[0] == 0
    events = read(tmp_path / "events.csv")
    assert events["start"].str[:10].tolist() == ["2023-05-01", "2024-05-14", "2024-05-20"]
    assert events["label"].nunique() == events["site"].nunique() == 1
    assert read(tmp_path / "camtrap-dp/media.csv")["mediaID"].is_unique


def test_an_events_count_is_a_persons_or_else_its_most_boxes_in_one_picture(tmp_path):
    three, clip = "|".join([BOX] * 3), f"{BOX}|{BOX} 9|{BOX} 9|{BOX} 20"
    rows = [
        ("1.JPG", "01 10:00", "a", "otter|otter|blank", three, "", "", "", ""),
        ("2.JPG", "01 10:01", "a", "otter|mink|otter", three, "", "", "", ""),
        ("3.JPG", "02 10:00", "b", "otter|otter|otter", three, "", "", "", ""),
        ("4.JPG", "02 10:01", "b", "otter", BOX, "1", "F", "Juv.", ""),
        ("5.JPG", "02 10:20", "c", "otter", "", "", "male", "", "True"),
        ("6.AVI", "03 10:00", "d", "otter", clip, "", "", "", ""),
        ("7.JPG", "04 10:00", "e", "otter|mink", "", "12+|", "|female", "cub|", ""),
    ]
    header = "file,site,time,burst,decision,all_decisions,box_coordinates,Number,Sex,lifeStage,shows_person"
    lines = (
        (file, "weir", f"2023-05-{at}:00", burst, said.split("|")[0], said, *rest)
        for file, at, burst, said, *rest in rows
    )
    answers = put(tmp_path / "a.csv", table(header, *lines))
    fieldtune.summarise(answers, deployments=put(tmp_path / "c.csv", CAMERAS), out=tmp_path)
    events = read(tmp_path / "events.csv")
    assert events[["label", "count", "count_source", "sex", "age"]].to_numpy().tolist() == [
        ["mink", "1", "boxes", "", ""],
        ["mink", "", "", "female", ""],
        ["otter", "2", "boxes", "", ""],
        ["otter", "1", "person", "female, male", "juvenile"],
        ["otter", "2", "boxes", "", ""],
        ["otter", "12", "person", "", "cub"],
        ["person", "", "", "", ""],
    ]
    assert read(tmp_path / "recordTable.csv")[["count", "sex", "age"]].equals(events[["count", "sex", "age"]])
    observed = read(tmp_path / "camtrap-dp/observations.csv").set_index("mediaID")
    assert observed.loc["m5", ["count", "sex", "lifeStage"]].tolist() == ["1", "female", "juvenile"]
    assert "label:otter | lifeStage:cub" in observed.loc["m8", "observationTags"].tolist()

    put(answers, "file,site,time,decision,count\n1.JPG,weir,2023-05-01 10:00:00,otter,a few\n")
    assert "line 2: the count 'a few'" in " ".join(fieldtune.summarise(answers, out=tmp_path)["caveats"])


@pytest.mark.parametrize(
    ("place", "time", "hour"),
    [
        ((51.5, -0.1, 1), "2023-06-21 04:43", 6),
        ((51.5, -0.1, 0), "2023-12-21 15:53", 18),
        ((51.5, -0.1, 1), "2023-06-21 13:02", 12),
        ((-36.85, 174.76, 13), "2023-12-21 20:39", 18),
        ((78.2, 15.6, 1), "2023-06-21 12:00", float("nan")),
    ],
)
def test_sun_time_is_six_at_sunrise_and_eighteen_at_sunset(place, time, hour):
    places = pd.DataFrame([place], columns=["latitude", "longitude", "utc_offset"])
    assert sun_hours(pd.Series(pd.to_datetime([time])), places)[0] == pytest.approx(hour, abs=0.1, nan_ok=True)


def test_the_page_says_what_was_seen_where_and_when_and_fits_a_phone(tmp_path, chromium):
    rows = [(f"{day}.JPG", "weir", f"2023-05-{day:02d} 03:00:00", f"<i>species {day}") for day in range(1, 21)]
    answers = put(tmp_path / "a.csv", table("file,site,time,decision", *rows))
    fieldtune.summarise(answers, deployments=put(tmp_path / "c.csv", CAMERAS), out=tmp_path, utc_offset=1)
    chromium.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    )
    chromium.get((tmp_path / "summary.html").as_uri())
    assert chromium.execute_script("return document.documentElement.scrollWidth") <= 390
    text = chromium.find_element("tag name", "body").text
    assert all(words in text for words in ("From 1 Jan 2023 to 31 Dec 2024", "<i>species 7", "7 May 2023", "sun time"))
    ford, weir = (own.rect for own in chromium.find_elements("css selector", ".sites circle"))
    assert ford["x"] > weir["x"] and ford["y"] < weir["y"]
    short, long = (own.rect["width"] for own in chromium.find_elements("css selector", ".timeline i"))
    assert long == pytest.approx(2 * short, rel=0.02)


def test_a_faint_box_beside_an_animal_is_not_counted(tmp_path):
    confidences = {
        "1.JPG": [0.9, 0.31, 0.22, 1.2e-5],
        "2.JPG": [0.3, 0.2],
        "3.JPG": [1, 0.5, 0.49],
        "4.AVI": [0.9, 0.4],
    }
    rows = [
        (
            file,
            "weir",
            f"2023-05-0{file[0]} 10:00:00",
            "lynx",
            True,
            "|".join(f"0.6 0.7 0.1 0.1 {own}" for own in boxes),
        )
        for file, boxes in confidences.items()
    ]
    answers = put(tmp_path / "a.csv", table("file,site,time,decision,reviewed,box_coordinates", *rows))
    fieldtune.summarise(answers, out=tmp_path)
    assert read(tmp_path / "events.csv")["count"].tolist() == ["1", "1", "2", "1"]
