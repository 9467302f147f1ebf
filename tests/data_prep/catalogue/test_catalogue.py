"""The catalogue on its own: pictures, answers and their log."""

import io

import pandas as pd
import pytest
from PIL import Image

from data_prep.catalogue.answer import Answer
from data_prep.catalogue.answers import Answers
from data_prep.catalogue.database import Catalogue
from data_prep.common.errors import UserError
from data_prep.imaging.identity import identify
from tests.builders import blotches, jpeg, put, taken_at


def said(number, label, at="2025-01-01T00:00:00+00:00"):
    key = f"{number:032d}"
    return Answer(f"={number}.jpg", "oak", label, "teach", at, "", "", "", "", "1", key, "first", key)


def save(folder, *answers):
    with Catalogue(folder) as catalogue:
        book = Answers(catalogue)
        book.add(answers)
        book.log(answers)


def standing(folder):
    with Catalogue(folder) as catalogue:
        return {answer.file: answer.label for answer in Answers(catalogue)}


def png(image, **options):
    image.save(encoded := io.BytesIO(), "PNG", **options)
    return encoded.getvalue()


def test_a_file_is_its_picture(tmp_path):
    def picture(content):
        return identify(put(tmp_path / "a.jpg", content)).picture

    fox, black = blotches(1), Image.new("RGB", (64, 48))
    assert picture(jpeg(fox)) == picture(taken_at(fox, "2024:01:01 10:00:00")) == picture(jpeg(fox) + b"trailer")
    assert picture(png(fox)) == picture(png(fox, dpi=(300, 300))) != picture(png(blotches(2)))
    assert picture(jpeg(fox)) != picture(jpeg(blotches(2)))
    assert picture(taken_at(black, "2024:01:01 10:00:00")) != picture(taken_at(black, "2024:01:02 10:00:00"))


def test_answers_are_stored_all_or_none(tmp_path):
    with pytest.raises(Exception, match="binding"):
        save(tmp_path, said(1, "fox"), said(2, object()))
    assert standing(tmp_path) == {}


@pytest.mark.parametrize("lost", ["catalogue.sqlite", "corrections.csv"])
def test_the_catalogue_and_its_log_restore_each_other(tmp_path, lost):
    save(tmp_path, said(1, "fox"), said(2, "jay"), said(1, "hare"), said(2, ""))
    log = (tmp_path / "corrections.csv").read_text()
    (tmp_path / lost).unlink()
    assert standing(tmp_path) == {"=1.jpg": "hare"} and (tmp_path / "corrections.csv").read_text() == log


def test_a_log_that_a_spreadsheet_saved_loses_nothing_and_its_notes_are_kept(tmp_path):
    save(tmp_path, said(1, "fox"))
    table = pd.read_csv(tmp_path / "corrections.csv").assign(note="a cub")
    table.to_csv(tmp_path / "corrections.csv", sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert standing(tmp_path) == {"=1.jpg": "fox"} and "a cub" in (tmp_path / "corrections.earlier-1.csv").read_text()


def test_an_older_answer_from_a_log_replaces_no_newer_one(tmp_path):
    save(old := put(tmp_path / "old/empty", "").parent, said(1, "fox"), said(2, "jay"))
    save(tmp_path, said(1, "hare", "2025-02-01T00:00:00+00:00"))
    (old / "corrections.csv").replace(tmp_path / "corrections.csv")
    assert standing(tmp_path) == {"=1.jpg": "hare", "=2.jpg": "jay"}


def test_a_damaged_catalogue_says_how_to_get_the_answers_back(tmp_path):
    put(tmp_path / "catalogue.sqlite", "not a database" * 100)
    with pytest.raises(UserError, match=r"come back from corrections\.csv"):
        standing(tmp_path)


def test_a_label_that_is_edited_in_the_log_is_nobodys_answer(tmp_path):
    save(tmp_path, said(1, "fox"))
    log = tmp_path / "corrections.csv"
    log.write_text(edited := log.read_text().replace("fox", "wolf"))
    assert standing(tmp_path) == {"=1.jpg": "fox"} and (tmp_path / "corrections.earlier-1.csv").read_text() == edited
