"""One zip, with a detector, a guide and launchers."""

import os
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

import fieldtune
from tests.builders import blotches, put
from tests.trainer.inference.test_videos_and_repeats import write_clip
from tests.trainer.models.test_yolo_detectors import CELLS, candidates, onnx_giving
from trainer.export.detector import write_detector
from trainer.runs.locating import load_recipe

ANIMAL = candidates(3 * CELLS, [30, 30, 30, 30, 0.9, 1, 0, 0])


def test_the_zip_finds_and_names_animals_through_its_launcher(quick_run, tmp_path):
    fieldtune.export(quick_run, out=tmp_path / "mine.zip", detector=onnx_giving(ANIMAL, tmp_path / "d.onnx"))
    with zipfile.ZipFile(tmp_path / "mine.zip") as archive:
        archive.extractall(tmp_path)
    bundle = tmp_path / "mine"
    assert "d.onnx" in (bundle / "GUIDE.txt").read_text() and b"\r\n" in (bundle / "run.bat").read_bytes()
    assert "detector is d.onnx. Its licence: not stated." in (bundle / "MODEL_CARD.md").read_text()
    # In place of the launcher's own set-up, which would download.
    put(bundle / ".venv/installed", "")
    put(bundle / ".venv/bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n').chmod(0o755)
    put(tmp_path / "my cards/A/1.JPG", blotches(0))
    write_clip(tmp_path / "my cards/A/2.avi", [blotches(0)] * 4)
    subprocess.run(["sh", bundle / "run.sh", "my cards"], cwd=tmp_path, check=True, env={"PATH": os.environ["PATH"]})
    rows = pd.read_csv(tmp_path / "my cards-answers.csv")
    assert rows["boxed"].all() and list(fieldtune.predict(bundle, tmp_path / "my cards")["decision"]) == list(
        rows["decision"]
    )


@pytest.mark.parametrize(("licence", "is_bundled"), [("MIT", True), ("AGPL-3.0", False)])
def test_the_runs_detector_goes_in_where_its_licence_allows(recipe, tmp_path, licence, is_bundled):
    own = load_recipe(recipe, {"data.field.0.detector": onnx_giving(ANIMAL, tmp_path / "d.onnx", license=licence)})[0]
    assert bool(write_detector(own, None, tmp_path)) == (tmp_path / "detector.onnx").exists() == is_bundled
