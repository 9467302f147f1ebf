"""`sort` never touches an original, and no label chooses a path."""

import pytest

import fieldtune
from tests.builders import put, table


def sort(tmp_path, *rows, **options):
    answers = put(tmp_path / "a.csv", table("file,decision", *rows))
    fieldtune.sort(answers, tmp_path / "cards", **{"out": tmp_path / "out"} | options)
    return sorted(path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/**/*.JPG"))


@pytest.fixture(autouse=True)
def cards(tmp_path):
    files = {file: put(tmp_path / "cards" / file, file) for file in ("A/card1/1.JPG", "A/card2/1.JPG", "B/1.JPG")}
    yield
    assert all(path.read_text() == file for file, path in files.items())


@pytest.mark.parametrize("link", [False, True])
def test_files_go_by_species_and_site_and_follow_a_corrected_answer(tmp_path, link):
    rows = [("A/card1/1.JPG", "fox|hare"), ("A/card2/1.JPG", "../../up")]
    kept = ["_.._up/A/card2/1.JPG", "fox/A/card1/1.JPG"]
    assert sort(tmp_path, *rows, ("B/1.JPG", "review"), link=link) == [*kept, "hare/A/card1/1.JPG", "review/B/1.JPG"]
    assert sort(tmp_path, *rows, ("B/1.JPG", "fox"), link=link) == [*kept, "fox/B/1.JPG", "hare/A/card1/1.JPG"]
    assert (tmp_path / "out/fox/B/1.JPG").is_symlink() == link


def test_a_file_that_was_edited_is_never_replaced_and_follows_its_label(tmp_path):
    sort(tmp_path, ("B/1.JPG", "fox"))
    edited = put(tmp_path / "out/fox/B/1.JPG", "with tags")
    sort(tmp_path, ("B/1.JPG", "fox"))
    assert sort(tmp_path, ("B/1.JPG", "hare")) == ["hare/B/1.JPG"] and not edited.exists()
    assert (tmp_path / "out/hare/B/1.JPG").read_text() == "with tags"


def test_a_file_that_sort_did_not_put_there_keeps_its_place(tmp_path):
    mine = put(tmp_path / "out/fox/B/1.JPG", "mine")
    assert sort(tmp_path, ("B/1.JPG", "fox")) == ["fox/B/1 (2).JPG", "fox/B/1.JPG"]
    assert sort(tmp_path, ("B/1.JPG", "hare")) == ["fox/B/1.JPG", "hare/B/1.JPG"] and mine.read_text() == "mine"


def test_a_copy_of_a_read_only_original_has_its_time_but_not_its_mode(tmp_path):
    (original := tmp_path / "cards/B/1.JPG").chmod(0o444)
    sort(tmp_path, ("B/1.JPG", "fox"))
    copy = (tmp_path / "out/fox/B/1.JPG").stat()
    assert copy.st_mode & 0o200 and copy.st_mtime_ns == original.stat().st_mtime_ns


def test_paths_that_leave_the_folder_and_a_folder_among_the_originals_are_refused(tmp_path):
    with pytest.raises(fieldtune.UserError, match="No file of"):
        sort(tmp_path, ("../a.csv", "fox"))
    with pytest.raises(fieldtune.UserError, match="inside the other"):
        sort(tmp_path, ("B/1.JPG", "fox"), out=tmp_path / "cards/sorted")
