"""`load_model`, `embed`, `shards` and the folder for the Hub give what the run gives."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import fieldtune
from data_prep.imaging.images import Preprocessing
from tests.builders import CLASSES, blotches, megadetector, put, taken_at
from tests.conftest import new_process
from tests.trainer.schema.test_stored_json import check
from trainer.export.hub import _usage
from trainer.models.backbone import HubCode
from trainer.schema.model import HubDescription

WITHOUT_FIELDTUNE = "import sys; sys.modules.update(dict.fromkeys(['fieldtune', 'trainer', 'data_prep']))\n"


@pytest.fixture(scope="module")
def finished_run(finished_run, tmp_path_factory):
    """A copy, since an export locks its run, and other workers use the shared one."""
    return shutil.copytree(finished_run, tmp_path_factory.mktemp("taken") / "run")


def test_the_cards_lines_give_the_same_logits_without_fieldtune(finished_run, corpus, tmp_path, command):
    hub = tmp_path / "hub"
    put(hub / ".git/HEAD", "main")
    assert [command("export", finished_run, "--format=hub", "--out", hub)[0] for _ in range(2)] == [0, 0]
    check(json.loads((hub / "head.json").read_text()), HubDescription)
    card = (hub / "README.md").read_text()
    assert card.startswith("---\nlibrary_name: open_clip\n") and "Gap closed" in card and str(corpus) not in card
    shutil.copyfile(corpus / "photos/frog/0.jpg", hub / "crop.jpg")
    lines = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    boxed = 'print(logits_of(Image.open("crop.jpg"), (0.7, 0, 0.3, 0.6)).tolist())'
    name, logits = new_process("-c", f"{WITHOUT_FIELDTUNE}{lines}{boxed}", cwd=hub).stdout.splitlines()

    model = fieldtune.load_model(finished_run)
    expected = model(model.transform(Image.open(hub / "crop.jpg"), (0.7, 0, 0.3, 0.6))[None])[0]
    assert json.loads(logits) == pytest.approx(expected.tolist(), abs=1e-4)
    assert name == "frog" and (hub / ".git/HEAD").exists()


def test_a_second_export_keeps_an_edited_card(finished_run, tmp_path):
    for _ in range(2):
        fieldtune.export(finished_run, format="hub", out=tmp_path)
        put(tmp_path / "README.md", "my card")
    assert [file.read_text() for file in tmp_path.glob("README.earlier*")] == ["my card"]


@pytest.mark.parametrize("box", [(100, 50, 80, 60), (0.4, 0.5, 0, 0), (0.4, 0.5, -0.2, 0.3)])
def test_a_box_that_is_not_in_shares_is_refused(finished_run, box):
    with pytest.raises(fieldtune.UserError, match="shares of the image"):
        fieldtune.load_model(finished_run).transform(blotches(0), box)


@pytest.mark.parametrize("squash", [False, True])
def test_the_cards_lines_cut_a_box_as_the_model_does(squash):
    preprocessing = Preprocessing(32, (0.5,) * 3, (0.5,) * 3, margin=1.3, squash=squash)
    lines, names = _usage(HubCode("timm", "", []), preprocessing), {"np": np}
    exec(lines[lines.index("def region_of") : lines.index("@torch")], names)
    for box in np.random.default_rng(0).uniform(0, 1, (200, 4)) ** [1, 1, 3, 3]:
        assert names["region_of"](box, (320, 240)) == pytest.approx(preprocessing.region((320, 240), tuple(box)))


def test_a_hub_folder_replaces_nothing_else(finished_run, tmp_path, command):
    notes = put(tmp_path / "mine/README.md", "my notes")
    assert "not a new or empty folder" in command("export", finished_run, "--format=hub", "--out", notes.parent)[2]
    assert notes.read_text() == "my notes"
    assert "no thresholds" in command("export", finished_run, "--format=hub", "--precision=0.9", "--out", tmp_path)[2]


def test_shards_and_the_loaded_model_give_the_runs_own_test_probabilities(finished_run):
    model = fieldtune.load_model(finished_run)
    crops = fieldtune.shards(finished_run, "test", crop=True)
    samples = list(crops.decode("pil").to_tuple("png", "cls", "json"))
    assert len(samples) == len(crops) and crops.classes == model.classes == CLASSES
    assert all(CLASSES[number] == about["label"] for _, number, about in samples)
    probabilities = model(torch.stack([model.transform(crop) for crop, *_ in samples])).softmax(dim=1)
    stored = pd.read_parquet(finished_run / "predictions/tuned.parquet").set_index("file").filter(like="p:")
    np.testing.assert_allclose(probabilities.detach(), stored.loc[[own["file"] for *_, own in samples]], atol=1e-4)


@pytest.mark.parametrize(("photos", "boxless"), [(True, True), (False, True), (True, False)])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_shards_leave_out_what_is_asked_with_more_workers_than_tars(finished_run, photos, boxless):
    crops = fieldtune.shards(finished_run, photos=photos, boxless=boxless)
    samples = list(DataLoader(crops.decode().to_tuple("json"), batch_size=None, num_workers=3))
    kinds = {(about["domain"], about["boxed"]) for (about,) in samples}
    assert kinds == {("field", True), *[("clean", False)] * photos, *[("field", False)] * boxless}
    assert len(samples) == len(crops)


def test_embed_has_a_row_for_each_box_or_boxless_frame_and_none_for_a_person(finished_run, tmp_path, command):
    run, cards = shutil.copytree(finished_run, tmp_path / "run"), tmp_path / "cards"
    boxes = [[0.1, 0.1, 0.4, 0.5], [0.5, 0.4, 0.4, 0.5]]
    found = {
        "ridge/two.jpg": [("1", 0.9, boxes[0]), ("1", 0.8, boxes[1])],
        "ridge/empty.jpg": [],
        "ridge/dog.jpg": [("1", 0.9, boxes[0])],
        "ridge/walker.jpg": [("2", 0.9, boxes[0])],
    }
    for seed, (file, time) in enumerate(zip(found, ["01:00:00", "02:00:00", "03:00:00", "03:00:01"], strict=True)):
        put(cards / file, taken_at(blotches(seed, (320, 240)), f"2024:05:01 {time}"))
    put(cards / "ridge/broken.jpg", b"no picture")
    detections = put(tmp_path / "boxes.json", megadetector(found))
    status, _, errors = command("embed", run, cards, "--detections", detections, "--out", tmp_path / "e.parquet")
    assert status == 0 and "broken.jpg" in errors

    table = pd.read_parquet(tmp_path / "e.parquet").sort_values("file", kind="stable")
    assert table["file"].tolist() == ["ridge/empty.jpg", "ridge/two.jpg", "ridge/two.jpg"]
    np.testing.assert_allclose(table[["x", "y", "width", "height"]], [[np.nan] * 4, *boxes])
    model = fieldtune.load_model(run)
    shown = zip(table["file"], [None, *boxes], strict=True)
    views = [model.transform(Image.open(cards / file), box) for file, box in shown]
    cosines = np.stack(table["embedding"]) @ model.features(torch.stack(views)).detach().numpy().T / 100
    assert (cosines.diagonal() > 0.999).all() and (cosines.argmax(axis=1) == [0, 1, 2]).all()
    assert "not a .parquet" in command("embed", run, cards, "--out", tmp_path / "e.csv")[2]
