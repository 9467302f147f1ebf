"""Without field labels, clean photos are aligned with the field's backgrounds, which show no species."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import fieldtune
from data_prep.shards.reading import Shards
from tests.builders import CLASSES, blotches, coco, put
from trainer.data.samples import background_samples
from trainer.models.alignment import mixed_with
from trainer.models.classifier import FEATURE_NORM, Head
from trainer.models.heads import probe_head
from trainer.stages.learners import Probe, ZeroShot

KEYS = {"train.labels": "clean", "data.split": {"test_sites": ["0"], "val_sites": ["1"]}}


def write_frames(folder, extra_frames=0, width=10):
    """Five sites with small animals, and at one of them, many more frames of one large animal."""
    frames = [(site, number, width) for site in range(5) for number in range(6)]
    frames += [(4, 100 + number, 40) for number in range(extra_frames)]
    listed = []
    for site, number, side in frames:
        image, left = blotches(1000 * site + number), 2 if number % 2 else 62 - side
        if number >= 100:
            image.paste((200, 70, 40), (left, 4, left + side, 44))
        put(folder / "images" / f"{site}/{number}.jpg", image)
        animal = CLASSES[0 if number >= 100 else number % 3], {"bbox": [left, 4, side, min(side, 40)]}
        listed.append({"file_name": f"{site}/{number}.jpg", "location": str(site), "animals": [animal]})
    put(folder / "labels.json", coco(listed))


@pytest.mark.parametrize(("align_to", "moves"), [(None, False), ("crops", True)])
def test_a_species_that_fills_most_frames_moves_the_model_only_through_crops(
    own_recipe, tiny_vit, tmp_path, monkeypatch, align_to, moves
):
    monkeypatch.setattr("trainer.evaluation.selection._MOST_CLEAN_LOSS", 1.0)
    heads, keys = [], KEYS | {"model.backbone": tiny_vit, "train.align_to": align_to}
    for extra_frames in (0, 72):
        write_frames(own_recipe.parent, extra_frames)
        model = fieldtune.train(own_recipe, overrides=keys, out=tmp_path / "run")
        heads.append(load_file(model / "model.safetensors")["head.weight"])
    assert np.allclose(*heads, atol=2e-3) != moves


def test_mixed_copies_teach_a_probe_to_see_a_faint_animal_in_scenery_that_resembles_another():
    fox, jay, grass = FEATURE_NORM * torch.eye(3)
    photos, labels = torch.stack([fox, 0.8 * jay + 0.6 * grass]).repeat(20, 1), ["fox", "jay"] * 20
    frames = FEATURE_NORM * torch.nn.functional.normalize(0.3 * torch.stack([fox, jay]) + grass)
    assert probe_head(photos, labels)(frames).argmax(dim=1).tolist() == [1, 1]
    copies = mixed_with(grass[None], photos)
    torch.testing.assert_close(copies.norm(dim=1), photos.norm(dim=1))
    assert probe_head(torch.cat([photos, copies]), labels * 2)(frames).argmax(dim=1).tolist() == [0, 1]


@pytest.mark.parametrize(("names_are_right", "shipped"), [(True, "untuned"), (False, "probe")])
def test_a_probe_replaces_zero_shot_only_where_the_names_fail_on_the_photos(
    recipe, tmp_path, monkeypatch, names_are_right, shipped
):
    def of_names(zero_shot, rows):
        head = Probe(zero_shot.data, zero_shot.heads).fit(rows)
        return head if names_are_right else Head(head.classes, head.weight.roll(1, 0) / 100, head.bias / 100)

    monkeypatch.setattr(ZeroShot, "fit", of_names)
    assert fieldtune.run(recipe, overrides={"train.labels": "clean"}, out=tmp_path)["selected"] == shipped
    assert ("so the baseline ships" in (tmp_path / "report.html").read_text()) == names_are_right


def test_a_background_is_clear_of_its_frames_animal_and_from_a_training_site(own_recipe, tmp_path):
    write_frames(own_recipe.parent)
    patches = background_samples(Shards(fieldtune.prepare(own_recipe, overrides=KEYS, out=tmp_path / "run")))
    assert len(patches) == 9 and set(patches["site"]) == {"2", "3", "4"}
    for (left, _, width, _), (animal, _, across, _) in zip(patches["patch"], patches["box_in_frame"], strict=True):
        assert left + width <= animal or animal + across <= left


def test_a_run_says_when_no_background_can_be_seen(own_recipe, tmp_path, caplog):
    write_frames(own_recipe.parent, width=58)
    fieldtune.train(own_recipe, overrides=KEYS, out=tmp_path / "run")
    assert "train.align_to: crops" in caplog.text


def test_a_run_on_clean_photos_refuses_a_namer(recipe, tiny_clip, tmp_path):
    keys = {"train.labels": "clean", "model.namer": tiny_clip, "data.species": list(CLASSES)}
    with pytest.raises(fieldtune.UserError, match=r"model\.namer would be ignored.*train\.labels: clean"):
        fieldtune.train(recipe, overrides=keys, out=tmp_path / "run")


def test_blank_frames_serve_as_backgrounds(own_recipe, tmp_path):
    frames = [
        {"file_name": f"{site}/{number}.jpg", "location": str(site), "animals": ["empty" if number else "fox"]}
        for site in range(5)
        for number in range(6)
    ]
    write_frames(own_recipe.parent)
    put(own_recipe.parent / "labels.json", coco(frames))
    shards = Shards(fieldtune.prepare(own_recipe, overrides=KEYS, out=tmp_path / "run"))
    patches = background_samples(shards)
    assert len(patches) == 9 and all(crop.rect for crop in shards.crops(patches))
