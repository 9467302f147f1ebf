"""Which column of a table plays which role."""

import gzip

import pytest

import fieldtune
from tests.builders import put, table


def inspect(tmp_path, header, rows, **overrides):
    return fieldtune.inspect(put(tmp_path / "labels.csv", table(header, *rows)), overrides=overrides)


def test_a_tick_box_is_not_the_species_and_a_blank_tick_is_a_label(tmp_path):
    rows = [
        ("1.JPG", "A", "true", "false", "elk"),
        ("2.JPG", "A", "false", "true", ""),
        ("1.JPG", "B", "true", "", "jay"),
    ]
    summary = inspect(tmp_path, "File,RelativePath,Animal,Blank,AnimalSpecies", rows)
    assert summary["classes"] == {"elk": 1, "jay": 1, "blank": 1}
    assert summary["columns"][0]["label"] == ["AnimalSpecies"]


@pytest.mark.parametrize(
    ("column", "values"), [("category", "1 2 1"), ("label", "cam1 cam2 cam1"), ("class", "yes no yes")]
)
def test_numbers_cameras_and_ticks_give_way_to_a_column_of_species(tmp_path, column, values):
    rows = zip(["a.jpg", "b.jpg", "c.jpg"], values.split(), ["elk", "elk", "jay"], strict=True)
    assert inspect(tmp_path, f"file,{column},Especie", rows)["classes"] == {"elk": 2, "jay": 1}


def test_without_a_column_of_species_the_candidates_are_listed(tmp_path):
    with pytest.raises(fieldtune.UserError, match=r"candidates are: seen \(elk, jay\).*columns.label"):
        inspect(tmp_path, "file,category,seen", [("a.jpg", 1, "elk"), ("b.jpg", 2, "jay")])
    summary = inspect(tmp_path, "file,category,seen", [("a.jpg", 1, "elk")], **{"columns.label": "seen"})
    assert summary["classes"] == {"elk": 1}


def test_a_renamed_station_is_the_site_and_not_the_camera(tmp_path):
    rows = [
        (site, f"K{n % 2}", "elk", f"2023-01-0{n + 1} 10:00:00", 0, site, f"{n}.JPG") for n, site in enumerate("PPQR")
    ]
    summary = inspect(tmp_path, "Standplatz,Camera,Species,DateTimeOriginal,delta.time.secs,Directory,FileName", rows)
    assert (summary["sites"], summary["columns"][0]["site"]) == (3, ["Standplatz"])


def test_a_column_for_each_species_in_one_table_or_in_two(tmp_path):
    ticks = [("i1", 1.0, 0.0, 0.0), ("i2", 0.0, 1.0, 0.0), ("i3", 0.0, 0.0, 1.0), ("i4", 1.0, 0.0, 0.0)]
    files = [(f"i{n}", f"{n}.jpg", f"S{n % 2}") for n in range(1, 5)]
    expected = {"civet": 2, "blank": 1, "duiker": 1}
    joined = [(*file, *own[1:]) for file, own in zip(files, ticks, strict=True)]
    assert inspect(tmp_path, "id,filepath,site,civet,blank,duiker", joined)["classes"] == expected
    other = put(tmp_path / "ticks.csv", table("id,civet,blank,duiker", *reversed(ticks)))
    summary = inspect(tmp_path, "id,filepath,site", files, join=str(other))
    assert (summary["classes"], summary["sites"]) == (expected, 2)


def test_na_is_a_site_among_such_names(tmp_path):
    rows = [(f"{site}/1.jpg", site, "elk") for site in ("NA", "NB", "SA")]
    assert inspect(tmp_path, "file,site,species", rows)["classes_by_site"].keys() == {"NA", "NB", "SA"}


def test_a_compressed_table_reads_as_a_plain_one(tmp_path):
    path = put(tmp_path / "labels.csv.gz", gzip.compress(b"file,label\na.jpg,elk\n"))
    assert fieldtune.inspect(path)["classes"] == {"elk": 1}
    with pytest.raises(fieldtune.UserError, match="cannot be decompressed"):
        fieldtune.inspect(put(path, path.read_bytes()[:-9]))


def test_one_bad_time_costs_that_time_and_its_line_is_named(tmp_path, caplog):
    rows = [("a.jpg", "elk", "2023-01-01 10:00:00"), ("b.jpg", "elk", "0001-01-01 00:00:00")]
    assert inspect(tmp_path, "file,label,time", rows)["images"] == 2
    assert "1 time(s) that cannot be read (line 3)" in caplog.text


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Lièvre"]),
        ("cp1252", ["Tejón", "Ñandú", "Reeves\N{RIGHT SINGLE QUOTATION MARK}s muntjac"]),
        ("cp1250", ["Łoś", "Żubr", "Zając"]),
        ("cp1251", ["Волк", "Лось", "Медведь"]),
        ("cp932", ["ニホンジカ", "タヌキ", "野兎", "ツキノワグマ", "猪", "狸", "狐", "鳥類"]),
        ("utf-16", ["Волк", "鹿"]),
    ],
)
def test_labels_in_a_windows_code_page_keep_their_spelling(tmp_path, encoding, names):
    text = table("file,species", *((f"{number}.jpg", name) for number, name in enumerate(names)))
    assert set(fieldtune.inspect(put(tmp_path / "a.csv", text.encode(encoding)))["classes"]) == set(names)


def test_names_whose_encoding_cannot_be_told_are_refused_and_not_garbled(tmp_path):
    text = table("file,species", *((f"{number}.jpg", name) for number, name in enumerate(["ニホンジカ", "タヌキ"] * 9)))
    with pytest.raises(fieldtune.UserError, match="Save it again, as UTF-8"):
        fieldtune.inspect(put(tmp_path / "a.csv", text.encode("cp932")))


@pytest.mark.parametrize("given", [{}, {"columns.label": ["elk", "hog"]}])
def test_an_odd_cell_in_a_species_column_costs_only_its_row(tmp_path, caplog, given):
    rows = [("a.jpg", 1, 0, 1), ("b.jpg", 0, "10+", 0), ("c.jpg", 0, "?", 0), ("d.jpg", 2, 0, 1)]
    assert inspect(tmp_path, "file,elk,hog,night", rows, **given)["classes"] == {"elk": 2, "hog": 1}
    assert "(line 4): hog has '?'" in caplog.text


def test_second_names_that_several_genera_share_are_completed(tmp_path):
    rows = [("a.jpg", "Lepus", "europaeus"), ("b.jpg", "Erinaceus", "europaeus")]
    assert set(inspect(tmp_path, "file,genus,species", rows)["classes"]) == {"Lepus europaeus", "Erinaceus europaeus"}
