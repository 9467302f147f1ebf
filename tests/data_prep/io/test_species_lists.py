"""Lists of species, labels and times as people and their programs write them."""

import pytest

import fieldtune
from data_prep.corpus.species import listed_species
from data_prep.schema.labels import unlisted
from tests.builders import put


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("Order;Latin name\nCarnivora;Meles meles\nCarnivora;Lutra lutra\n", ["Meles meles", "Lutra lutra"]),
        ("Squirrel, Eastern gray\nSquirrel, Fox\nOtter\n", ["Squirrel, Eastern gray", "Squirrel, Fox", "Otter"]),
        ("Bear, Black\nFox, Red\n", ["Bear, Black", "Fox, Red"]),
        ("Species\nHare, Snowshoe\nHare, Arctic\n", ["Hare, Snowshoe", "Hare, Arctic"]),
        ("Name\tCode\nHare, Snowshoe\tLEAM\nMink\tNEVI\n", ["Hare, Snowshoe", "Mink"]),
        ("otter,Lutra lutra\nbadger, Meles meles\n", ["otter", "badger"]),
        ("otter,yes\nbadger,no\nmink,yes\n", ["otter", "mink"]),
        ('"","x"\n"1","otter"\n"2","mink"\n', ["otter", "mink"]),
        ("Species list 2023\n1. Otter\n2) Mink\n- Badger\nTotal: 3\n", ["Otter", "Mink", "Badger"]),
        ("Familie,Art\nMustelidae,Dachs\nMustelidae,Nerz\n", ["Dachs", "Nerz"]),
        ("Nom commun;Nom scientifique\nLoutre;Lutra lutra\n", ["Loutre"]),
        ("otter, badger, mink\n", ["otter", "badger", "mink"]),
        ("English name,Protected\nOtter,yes\nMink,no\n", ["Otter", "Mink"]),
        ('"","name","taxon"\n"1","otter","Lutra_lutra"\n"2",NA,"Martes.martes"\n', ["otter", "Martes martes"]),
        ("Species list\n2023 survey,,\n\nID,Common Name,In park?\n7,Otter,Y\n8,Mink,N\n", ["Otter"]),
        ("id,genus,specificEpithet,occurrenceStatus\n1,Lutra,lutra,present\n2,Lynx,lynx,absent\n", ["Lutra lutra"]),
    ],
)
def test_a_list_is_read_by_its_headings(tmp_path, text, labels):
    assert list(listed_species(put(tmp_path / "species.csv", text))) == labels


def test_what_was_read_is_shown_and_a_shared_name_is_pointed_out(tmp_path, caplog):
    species = put(tmp_path / "species.csv", "name,scientific name\nmarten,Martes martes\nmarten,Martes foina\notter,\n")
    caplog.set_level("INFO")
    fieldtune.inspect(put(tmp_path / "a.csv", "file,site,label\n1.jpg,A,otter\n"), overrides={"data.species": species})
    assert "2 species: marten; otter." in caplog.text and "both called marten" in caplog.text


@pytest.mark.parametrize(
    ("cell", "joined"),
    [
        ("['otter', \"Reeves's muntjac\"]", "otter|Reeves's muntjac"),
        ("['otter' 'Deer, Roe']", "otter|Deer, Roe"),
        ('c("otter", "mink")', "otter|mink"),
        ("('otter',)|person", "otter|person"),
        ('["zorro \\u00e1rtico"]', "zorro ártico"),
        ("{otter,mink}", "otter|mink"),
        ("[]", ""),
        ("(unknown) deer [juvenile]", "(unknown) deer [juvenile]"),
    ],
)
def test_a_list_in_a_cell_is_its_names(cell, joined):
    assert unlisted(cell) == joined


@pytest.mark.parametrize(
    ("header", "rows", "images"),
    [
        ("Aufnahme", ["14.03.2023 20:09", "02.05.2023 05:41"], 2),
        ("jour,heure", ["2023-03-14,20:09", "2023-05-02,05:41"], 2),
        ("seen,uploaded_at", ["2023-03-14 20:09,2023-06-01 10:00", "2023-05-02 05:41,2023-06-01 10:00"], 2),
        ("reviewed_on", ["2023-06-01 10:00", "2023-06-03 10:00"], 1),
    ],
)
def test_the_time_is_found_by_its_values(tmp_path, header, rows, images):
    lines = [f"camera,image_name,species,{header}", f"A,1.JPG,otter,{rows[0]}", f"A,1.JPG,mink,{rows[1]}"]
    assert fieldtune.inspect(put(tmp_path / "labels.csv", "\n".join(lines)))["images"] == images
