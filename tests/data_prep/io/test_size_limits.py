"""Input that would exhaust the machine, or write where it should not."""

import errno
import os
import struct
import zlib

import pytest
import webdataset

import fieldtune
from data_prep.common.errors import UserError
from data_prep.imaging.images import open_image
from data_prep.imaging.media_files import MOST_IMAGE_BYTES, UnreadableImageError
from tests.builders import blotches, jpeg, put, table, zipped


@pytest.mark.parametrize("side", [13_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_with_too_many_pixels_is_refused(side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(UnreadableImageError, match="over 150 megapixels"):
        open_image(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))


def test_files_that_are_huge_or_never_end_are_refused(tmp_path):
    os.truncate(put(tmp_path / "huge.jpg", b""), MOST_IMAGE_BYTES + 10**6)
    os.mkfifo(tmp_path / "pipe.jpg")
    for name, message in (("huge.jpg", "limit is 500 MB"), ("pipe.jpg", "not an ordinary file"), ("\0", "missing")):
        with pytest.raises(UnreadableImageError, match=message):
            open_image(tmp_path / name)


@pytest.mark.parametrize("name", ["bomb.zip", "bomb.xlsx"])
def test_a_zip_that_unpacks_to_far_more_than_its_size_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="500 times its size"):
        fieldtune.inspect(zipped(tmp_path / name, {"labels.csv": b"0" * 2 * 10**7}))


def test_files_that_are_nested_too_deeply_are_refused(tmp_path):
    with pytest.raises(UserError, match="nested more deeply"):
        fieldtune.inspect(put(tmp_path / "deep.json", "[" * 10**6))
    put(tmp_path.joinpath("photos", *"a" * 70, "1.jpg"), b"")
    with pytest.raises(UserError, match="more than 64 deep"):
        fieldtune.inspect(tmp_path / "photos")
    laughs = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 10)}]\n" for n in range(9))
    with pytest.raises(UserError, match="expands to over"):
        fieldtune.inspect(put(tmp_path / "recipe.yaml", "k0: &k0 x\n" + laughs))


def test_names_in_a_zip_choose_no_place_to_write(tmp_path):
    files = ["../../out.jpg", "/tmp/../out.jpg", "=cmd().jpg", "a.jpg", "b.jpg", "c.jpg"]
    rows = [(file, f"../{number}", "../fox") for number, file in enumerate(files)]
    members = {file: jpeg(blotches(seed)) for seed, file in enumerate(files[:2] + files[3:])}
    members["labels.csv"] = table("file,site,label", *rows)
    (tmp_path / "in/here").mkdir(parents=True)
    archive = zipped(tmp_path / "in/here/export.zip", members)
    fieldtune.init(archive / "labels.csv", out=tmp_path / "recipe.yaml")
    shards = fieldtune.prepare(tmp_path / "recipe.yaml", out=tmp_path / "run")
    outside = {path.name for path in tmp_path.rglob("*") if not path.is_relative_to(tmp_path / "run")}
    assert outside == {"in", "here", "export.zip", "recipe.yaml"}
    assert "\n'=cmd().jpg,missing" in (shards / "skipped.csv").read_text()


def test_a_full_disk_is_explained_and_finished_shards_are_kept(recipe, tmp_path, command, monkeypatch):
    write = webdataset.TarWriter.write

    def until_full(tar, sample):
        if b'"split": "test"' in sample["json"]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(tar, sample)

    with monkeypatch.context() as patch:
        patch.setattr(webdataset.TarWriter, "write", until_full)
        status, _, error = command("prepare", recipe, "--out", tmp_path, "--set", "machine.workers=1")
    assert status == 2 and "No space left" in error and "same command" in error
    written = (tmp_path / "data/train-000000.tar").stat().st_mtime_ns
    assert not list(tmp_path.rglob("*.partial"))
    assert command("prepare", recipe, "--out", tmp_path)[0] == 0
    assert (tmp_path / "data/train-000000.tar").stat().st_mtime_ns == written
