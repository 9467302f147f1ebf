"""Which image a row is about, which site it is at, and which burst it is in."""

import pytest

import fieldtune
from data_prep.io.pairing import pair_paths
from data_prep.schema.bursts import Shot, burst_leaders
from data_prep.sources.source import Source
from tests.builders import blotches, loaded, put, table, taken_at

WINDOWS = "D:/Cards/Cam1/IMG_0001.JPG"


@pytest.mark.parametrize(
    ("folder", "ours", "theirs", "expected"),
    [
        ("/c", "cam1/img_0001.jpg", [WINDOWS, "D:/Cards/Cam2/IMG_0001.JPG"], WINDOWS),
        ("/c", "cam1/fox/IMG_0001.JPG", [WINDOWS, "D:/Cards/Cam2/IMG_0001.JPG"], WINDOWS),
        ("/c", "fox/cam1/IMG_0001.JPG", [WINDOWS], WINDOWS),
        ("/c", "for\N{LATIN SMALL LETTER E WITH CIRCUMFLEX}t/1.jpg", ["fore\u0302t/1.jpg"], "fore\u0302t/1.jpg"),
        ("/c/cam3", "IMG_0001.JPG", [WINDOWS], None),
        ("/c", "cam3/IMG_0001.JPG", [WINDOWS], None),
        ("/c/ridge", "card1/IMG_0001.JPG", ["creek/card1/IMG_0001.JPG", "bog/card1/IMG_0001.JPG"], None),
        ("/c", "ridge/IMG_0001.JPG", ["creek/IMG_0001.JPG"], None),
        ("/c", "cam3/DCIM/100RECNX/IMG_0001.JPG", ["cam1/DCIM/100RECNX/IMG_0001.JPG"], None),
    ],
)
def test_paths_pair_however_they_are_spelled_but_never_across_cameras(folder, ours, theirs, expected):
    pairs = pair_paths([ours], theirs, folder)
    assert pairs.theirs.get(ours) == expected and not pairs.doubtful


def test_a_pair_that_the_folders_do_not_bear_out_is_doubtful():
    assert pair_paths(["IMG_0001.JPG"], ["creek/IMG_0001.JPG"], "/cards/ridge").doubtful == {"IMG_0001.JPG"}
    assert pair_paths(["2024-05/IMG_0001.JPG"], ["creek/2024-05/IMG_0001.JPG"], "/cards/ridge").doubtful


def test_a_name_that_restarts_with_each_card_is_placed_by_its_time(tmp_path):
    for card, month in (("first", 1), ("second", 3)):
        put(tmp_path / f"images/A/{card}/IMG_1.JPG", taken_at(blotches(month), f"2023:0{month}:05 10:00:00"))
    rows = [("IMG_1.JPG", "A", "elk", "2023-01-05 10:00:00"), ("IMG_1.JPG", "A", "jay", "2023-03-05 10:00:00")]
    labels = put(tmp_path / "labels.csv", table("file,site,species,datetime", *rows))
    records = loaded(tmp_path, Source(labels, images=tmp_path / "images")).records
    assert {record.file: record.labels for record in records} == {
        "A/first/IMG_1.JPG": ("elk",),
        "A/second/IMG_1.JPG": ("jay",),
    }


def test_frames_are_found_after_they_were_sorted_by_species(tmp_path):
    rows = [("A/1.JPG", "A", "elk"), ("B/1.JPG", "B", "jay")]
    for number, (_, site, label) in enumerate(rows):
        put(tmp_path / f"images/{site}/{label}/1.jpg", blotches(number))
    labels = put(tmp_path / "labels.csv", table("file,site,species", *rows))
    records = loaded(tmp_path, Source(labels, images=tmp_path / "images")).records
    assert [(record.file, *record.labels) for record in records] == [("A/elk/1.jpg", "elk"), ("B/jay/1.jpg", "jay")]


def test_deployments_at_one_spot_are_one_site(tmp_path):
    spots = [("may", 51.12345, 4.5), ("june", 51.12345, 4.5), ("far", 52.0, 4.6)]
    put(
        tmp_path / "deployments.csv",
        table("deployment_id,placename,latitude,longitude", *((n, n, *at) for n, *at in spots)),
    )
    rows = [(name, f"gs://b/{name}.jpg", "t", "Elk") for name, *_ in spots]
    put(tmp_path / "images.csv", table("deployment_id,location,wi_taxon_id,common_name", *rows))
    assert fieldtune.inspect(tmp_path)["sites"] == 2


def test_a_time_lapse_is_not_one_burst_and_a_long_visit_is():
    def bursts(seconds):
        shots = [Shot("oak", f"2024-05-01 10:{second // 60:02d}:{second % 60:02d}") for second in seconds]
        return len(set(burst_leaders(shots)))

    assert bursts(range(0, 600, 30)) == 20
    assert bursts([step * 30 + frame for step in range(8) for frame in range(3)]) == 8
    assert bursts([0, 1, 2, 14, 15, 16, 41, 42, 43, 51, 52, 53, 95]) == 1
