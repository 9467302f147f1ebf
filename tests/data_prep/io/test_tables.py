import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep.common.errors import UserError
from data_prep.io.tables import read_table, write_table
from tests.builders import put


@pytest.mark.parametrize(
    "content",
    [
        b"site,split\n007,\xc3\xa9\nNA,b\n",
        "site,split\r\n007,é\r\nNA,b".encode("utf-8-sig"),
        "site\tsplit\n007\té\nNA\tb\n".encode("utf-16"),
        "My sites;\n\n Site ;SPLIT;\n007; é ;\n;;\nNA;b\n".encode("cp1252"),
        "site,split\r007,é\rNA,b\r".encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    table = read_table(put(tmp_path / "t.csv", content), ["site", "split"])
    assert table.to_dict("list") == {"site": ["007", "NA"], "split": ["é", "b"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("site,part\n1,a\n", "lacks the column.*split.*has site, part"),
        ("site,split\n1,a\n2,b,c\n", "line 3: 3 cells"),
        ("site,split\n1,a\n2\n", "line 3: 1 cells"),
        ('site,split\n1,"a\n2,b\n', "unclosed quote"),
        ("site,split,site\n1,a,2\n", "two columns called 'site'"),
    ],
)
def test_bad_tables_are_explained(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read_table(put(tmp_path / "t.csv", content), ["site", "split"])


@given(st.lists(st.text("=+-@'a1,;\"é", min_size=1), min_size=1))
def test_text_survives_a_round_trip_and_is_never_a_formula(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_table(path, pd.DataFrame({"label": cells, "other": "x"}))
    assert list(read_table(path, ["label", "other"])["label"]) == cells
    for cell, _ in csv.reader(path.read_text().splitlines()):
        assert cell[0] not in "=+-@" or cell[1:].isdigit()
