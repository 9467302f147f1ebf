"""Tables with a row per image, however they were saved."""

import csv
import io
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep.common.errors import UserError
from data_prep.corpus.splits import SplitPlan, split_records
from data_prep.schema.labels import label_key
from data_prep.schema.times import iso_times
from data_prep.sources.boxes import with_detections
from data_prep.sources.readers import read_labels
from data_prep.sources.source import Source
from tests.builders import blotches, coco, loaded, put, table


def read(path, **source):
    return read_labels(Source(path, **source))


def facts(listing):
    return {(r.file, r.site, r.time, frozenset(map(label_key, r.labels))) for r in listing.records}


frames = st.dictionaries(
    st.from_regex(r"[abé]{1,2}/[xy ,;.]{0,3}[0-9]\.JPG", fullmatch=True),
    st.tuples(
        st.sampled_from(["007", "7", "Río 1"]),
        st.datetimes(datetime(2001, 1, 1), datetime(2030, 1, 1)).map(lambda at: at.replace(second=7, microsecond=0)),
        st.sets(st.sampled_from(["red fox", "élan", "stoat, young"]), min_size=1),
    ),
    min_size=1,
    max_size=6,
)


def expected(frames):
    return {(file, site, str(time), frozenset(labels)) for file, (site, time, labels) in frames.items()}


@given(
    frames,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%d.%m.%Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S"]),
    st.booleans(),
    st.randoms(),
)
def test_a_table_means_the_same_however_it_was_saved(
    tmp_path_factory, frames, encoding, delimiter, style, title, random
):
    rows = [
        [file.replace("/", random.choice("/\\")), site, f"{time:{style}}", random.choice([label, label.title()])]
        for file, (site, time, labels) in frames.items()
        for label in sorted(labels)
    ]
    rows = [[random.choice(["", " "]) + cell + random.choice(["", " "]) for cell in row] for row in rows] + [
        [],
        [""] * 4,
    ]
    random.shuffle(rows)
    text = io.StringIO()
    heading = [["Survey of the north valley"], []] * title + [["File name", " STATION", "DateTime", "Species "]]
    csv.writer(text, delimiter=delimiter, lineterminator=random.choice(["\n", "\r\n"])).writerows(heading + rows)
    path = put(tmp_path_factory.getbasetemp() / "saved/labels.csv", text.getvalue().encode(encoding))
    assert facts(read(path, day_first=True)) == expected(frames)


@given(frames, st.sampled_from(["coco", "camtrap-dp", "wildlife-insights", "darwin-core", "camtrapr", "timelapse"]))
def test_every_format_gives_the_same_records(tmp_path_factory, frames, name):
    folder = tmp_path_factory.getbasetemp() / "formats" / name
    images = [(file, site, str(time), sorted(labels)) for file, (site, time, labels) in frames.items()]
    rows = [(file, site, time, label) for file, site, time, labels in images for label in labels]
    sites = sorted({(f"at {site}", site) for _, site, *_ in images})
    if name == "coco":
        content = [dict(zip(("file_name", "location", "datetime", "animals"), image, strict=True)) for image in images]
        path = put(folder / "labels.json", coco(content))
    elif name == "camtrap-dp":
        put(folder / "deployments.csv", table("deploymentID,locationID", *sites))
        media = [(file, f"at {site}", time, file) for file, site, time, _ in images]
        put(folder / "media.csv", table("mediaID,deploymentID,timestamp,filePath", *media))
        seen = [(file, f"at {site}", "animal", label) for file, site, _, label in rows]
        path = put(
            folder / "observations.csv", table("mediaID,deploymentID,observationType,scientificName", *seen)
        ).parent
    elif name == "wildlife-insights":
        put(folder / "deployments.csv", table("deployment_id,placename", *sites))
        seen = [(f"gs://bucket/{file}", f"at {site}", time, label, 0) for file, site, time, label in rows]
        path = put(folder / "images.csv", table("location,deployment_id,timestamp,common_name,is_blank", *seen))
    elif name == "darwin-core":
        seen = [(number, site, label) for number, (_, site, _, label) in enumerate(rows)]
        put(folder / "occurrence.csv", table("occurrenceID,locationID,scientificName", *seen))
        media = [(number, file, time) for number, (file, _, time, _) in enumerate(rows)]
        path = put(folder / "multimedia.csv", table("occurrenceID,accessURI,CreateDate", *media)).parent
    else:
        header = "Directory,FileName" if name == "camtrapr" else "RelativePath,File"
        seen = [(*file.split("/"), site, time, label.replace(",", "")) for file, site, time, label in rows]
        path = put(folder / "labels.csv", table(f"{header},Station,DateTime,Species", *seen).replace("/ ", "/"))
        frames = {
            "/".join(map(str.strip, file.split("/"))): (site, time, {label.replace(",", "") for label in labels})
            for file, (site, time, labels) in frames.items()
        }
    listing = read(path)
    assert (listing.format, facts(listing)) == (name, expected(frames))


@given(st.binary(max_size=40), st.integers(0, 200), st.sampled_from(["labels.csv", "labels.json", "a.xlsx", "a.zip"]))
def test_a_damaged_file_is_read_or_explained(tmp_path_factory, noise, place, name):
    sound = put(tmp_path_factory.getbasetemp() / "damaged" / name, coco([{"file_name": "a.jpg", "animals": ["fox"]}]))
    content = (
        sound.read_bytes() if name.endswith("json") else table("file,site,label", *[("a.jpg", 1, "fox")] * 9).encode()
    )
    try:
        assert read(put(sound, content[:place] + noise + content[place + 3 :])).records
    except UserError as error:
        assert name in str(error)


def test_xlsx_with_a_cover_sheet_and_typed_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in (["Winter survey"], ["Photo", "Site", "Date", "Time", "Species"], []):
        sheet.append(row)
    sheet.append(["a.jpg", 7.0, datetime(2024, 5, 3), datetime(2024, 5, 3, 4, 5, 6).time(), "fox"])
    sheet.append(["b.jpg", 8])
    book.save(tmp_path / "labels.xlsx")
    assert facts(read(tmp_path / "labels.xlsx")) == {
        ("a.jpg", "7", "2024-05-03 04:05:06", frozenset(["fox"])),
        ("b.jpg", "8", None, frozenset()),
    }


def test_columns_name_the_roles_and_decimal_commas_are_numbers(tmp_path):
    path = put(
        tmp_path / "t.csv", "Bild;Ort;Art;Art 2;l;o;b;h\na.jpg;Moor;Reh;;0,25;0,5;0,5;0,25\nb.jpg;Moor;Reh;Dachs;;;;\n"
    )
    with pytest.raises(UserError, match=r"which column.*Bild, Ort.*`columns`"):
        read(path)
    names = {"file": "Bild", "site": "Ort", "x": "l", "y": "o", "width": "b", "height": "h"}
    columns = {role: [name] for role, name in names.items()} | {"label": ["Art", "Art 2"]}
    a, b = read(path, columns=columns).records
    assert (a.site, a.boxes[0].rect, b.labels) == ("Moor", (0.25, 0.5, 0.5, 0.25), ("Dachs", "Reh"))
    with pytest.raises(UserError, match=r"lacks the column.*Platz"):
        read(path, columns=columns | {"site": ["Platz"]})
    with pytest.raises(UserError, match=r"line 2.*pixels"):
        read(put(path, path.read_text().replace("0,5;0,25", "320;200")), columns=columns)


def test_a_timelapse_export_gives_files_sites_and_labels(tmp_path):
    rows = [
        ("IMG_1.JPG", "north\\May", " 2024-05-03 04:05:06", "false", "false", "fox", "jay"),
        ("IMG_1.JPG", "south", "", "false", "true", "", ""),
        ("IMG_2.AVI", "south", "", "false", "false", "fox", ""),
        ("IMG_3.JPG", "south", "", "true", "false", "", ""),
    ]
    path = put(tmp_path / "t.csv", table("File,RelativePath,DateTime,DeleteFlag,Empty,Species1,Species2", *rows))
    assert [(r.file, r.site, r.labels, r.skip) for r in read(path).records] == [
        ("north/May/IMG_1.JPG", "north", ("fox", "jay"), None),
        ("south/IMG_1.JPG", "south", ("blank",), None),
        ("south/IMG_2.AVI", "south", ("fox",), "video"),
        ("south/IMG_3.JPG", "south", (), "marked for deletion"),
    ]


@pytest.mark.parametrize("first_column", ['"";', ""])
@pytest.mark.parametrize("images", [None, "survey"])
def test_camtrapr_paths_come_from_another_machine(tmp_path, first_column, images):
    rows = [
        (1, "A", "PBE", "23.04.2009 00:40"),
        (2, "A", "MNE", "23.04.2009 00:40"),
        (3, "B", "PBE", "01.05.2009 03:00"),
    ]
    text = "".join(
        f'"{n}";"{site}";"{label}";{time};"C:\\me\\survey\\{site}";"1.JPG"\n' for n, site, label, time in rows
    )
    path = put(
        tmp_path / "t.csv", f'{first_column}"Station";"Species";"DateTimeOriginal";"Directory";"FileName"\n{text}'
    )
    for site in "AB":
        put(tmp_path / "survey" / site / "1.JPG", blotches(ord(site)))
    a, b = loaded(tmp_path, Source(path, images=images and tmp_path / images)).records
    assert (a.file, a.labels, b.file, b.time) == ("A/1.JPG", ("MNE", "PBE"), "B/1.JPG", "2009-05-01 03:00:00")


def test_wilds_keeps_its_official_splits(tmp_path):
    places = [("train", site) for site in range(6)] + [("id_val", 0), ("id_test", 1), ("val", 6), ("test", 7)]
    rows = [(split, f"{number}.jpg", number % 2, site) for number, (split, site) in enumerate(places)]
    put(tmp_path / "metadata.csv", table("split,filename,y,location_remapped", *rows))
    put(tmp_path / "categories.csv", table("y,category_id,name", (0, 0, "empty"), (1, 6, "puma"), (99999, 7, "dodo")))
    for seed, row in enumerate(rows):
        put(tmp_path / "train" / row[1], blotches(seed))
    corpus = loaded(tmp_path, Source(tmp_path / "metadata.csv"))
    assert split_records(corpus.records, SplitPlan()).of_site == dict.fromkeys("012345", "train") | {
        "6": "val",
        "7": "test",
    }
    assert {record.labels for record in corpus.records} == {("blank",), ("puma",)}
    assert [item.reason.split()[0] for item in corpus.skipped] == ["id_val", "id_test"]


def test_one_name_at_two_sites_is_two_images_and_one_site_has_one_spelling(tmp_path):
    rows = ("1.jpg", "Cam A", "fox"), ("1.jpg", "B", "jay"), ("2.jpg", "cam a", "fox")
    records = read(put(tmp_path / "t.csv", table("file,site,label", *rows))).records
    assert [(record.site, record.labels[0]) for record in records] == [("B", "jay"), ("Cam A", "fox"), ("Cam A", "fox")]
    with pytest.raises(UserError, match=r"x/1\.jpg at two sites"):
        read(put(tmp_path / "t.csv", table("file,site,label", ("x/1.jpg", "A", "fox"), ("x/1.jpg", "B", "fox"))))


def test_folders_take_site_and_label_from_a_pattern(tmp_path):
    for file in ("A/fox/1.jpg", "B/jay/May/1.jpg", "B/jay/2.mp4"):
        put(tmp_path / file, b"")
    records = read(tmp_path, site_pattern="{site}/{label}/*").records
    assert [(r.site, *r.labels, r.skip) for r in records] == [
        ("A", "fox", None),
        ("B", "jay", "video"),
        ("B", "jay", None),
    ]
    with pytest.raises(UserError, match="fits no image"):
        read(tmp_path, site_pattern="cameras/{site}/*")


@pytest.mark.parametrize(
    ("texts", "times"),
    [
        (["3/5/24 4:05", "13/5/24 4:05"], ["2024-05-03 04:05:00", "2024-05-13 04:05:00"]),
        (["3/5/24 4:05 PM", "5/13/24 12:05 AM"], ["2024-03-05 16:05:00", "2024-05-13 00:05:00"]),
        (["2024:05:03 04:05:06", "45415,5"], ["2024-05-03 04:05:06", "2024-05-03 12:00:00"]),
        (["2024-05-03T04:05:06Z", "2024/05/03 04:05"], ["2024-05-03 04:05:06+00:00", "2024-05-03 04:05:00"]),
        (["2024-05-03 00:00:00", "2024-05-04 00:00:00"], ["2024-05-03", "2024-05-04"]),
        (["May", "0000:00:00 00:00:00", "31/31/24"], [None, None, None]),
        (["2024-05-03 04:" + "9" * 40, "2024-05-03 " + "9" * 40 + "m"], [None, None]),
    ],
)
def test_times_in_usual_spellings_become_iso(tmp_path, texts, times):
    assert iso_times(texts, None, tmp_path, str) == times


def test_dates_that_could_be_either_way_round_are_not_guessed(tmp_path, caplog):
    assert iso_times(["03/05/2024 04:05"], None, tmp_path, str) == [None]
    assert "'03/05/2024 04:05'" in caplog.text and "`day_first`" in caplog.text
    assert iso_times(["03/05/2024 04:05"], False, tmp_path, str) == ["2024-03-05 04:05:00"]


def test_every_sheet_with_the_columns_is_read(tmp_path):
    book = openpyxl.Workbook()
    for rows in ([["file", "label"], ["a.jpg", "fox"]], [["2024"], ["label", "notes", "file"], ["jay", "", "b.jpg"]]):
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "years.xlsx")
    assert [(r.file, *r.labels) for r in read(tmp_path / "years.xlsx").records] == [("a.jpg", "fox"), ("b.jpg", "jay")]


@pytest.mark.parametrize("sequence", ["1 of 3", "1"])
def test_cells_that_only_look_like_something(tmp_path, sequence):
    rows = [
        (f"{day}.JPG", "A", f"2024-05-0{day}", "1899-12-31 18:30:00", sequence, "dog", "None", 2) for day in (1, 2, 3)
    ]
    path = put(tmp_path / "t.csv", table("File,RelativePath,Date,Time,Sequence,Species1,Species2,Person", *rows))
    first = read(path).records[0]
    assert (first.time, first.sequence, first.labels) == ("2024-05-01 18:30:00", None, ("dog", "person"))


@pytest.mark.parametrize(
    "files", [("D:/cams/A/1.JPG", "E:/cams/B/1.JPG"), ("A/1.jpg", "B/1.jpg"), ("/mnt/x/A/1.JPG", "/mnt/x/B/1.JPG")]
)
def test_images_are_found_from_other_drives_and_in_another_case(tmp_path, files):
    paths = [put(tmp_path / "frames" / site / "1.JPG", b"") for site in "AB"]
    labels = put(tmp_path / "t.csv", table("file,url,label", *[(file, f"https://x/{file}", "fox") for file in files]))
    assert [record.path for record in read(labels, images=tmp_path / "frames").records] == paths


def test_detections_pair_across_roots_but_not_across_cameras(tmp_path):
    def boxes(file, theirs):
        found = {"file": theirs, "detections": [{"category": "1", "conf": 0.9, "bbox": [0, 0, 0.5, 0.5]}]}
        records = read(put(tmp_path / "t.csv", table("file,label", (file, "fox")))).records
        return with_detections(records, put(tmp_path / "md.json", {"images": [found]}))[0].boxes

    assert boxes("images/A/1.JPG", "/mnt/data/A/1.JPG") and boxes("D:/cams/A/1.JPG", "/mnt/data/A/1.JPG")
    with pytest.raises(UserError, match="None of the paths"):
        boxes("D:/cams/A/1.JPG", "D:/cams/B/1.JPG")


def test_a_signature_is_no_part_of_an_images_name(tmp_path):
    path = put(
        tmp_path / "t.csv", table("url,label", ("https://x/a.jpg?sig=1", "fox"), ("https://x/b.mp4?sig=2", "fox"))
    )
    a, b = read(path).records
    assert (a.file, a.url, b.skip) == ("https://x/a.jpg", "https://x/a.jpg?sig=1", "video")
