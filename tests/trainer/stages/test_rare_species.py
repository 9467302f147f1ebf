"""A species with photos and few field frames, the learning curves, and the choice between two backbones."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import normalize

import fieldtune
from tests.builders import put
from trainer.models.examples import Examples, balanced_accuracy
from trainer.models.few_labels import Pool
from trainer.models.learning_curves import learning_curves
from trainer.models.logistic import fit_logistic
from trainer.models.rare_species import Boost, fit_lift, stand_ins
from trainer.reporting.wandb_records import validation_summary
from trainer.stages.rare_species import RareSpecies

SPECIES = list("abcde")
TEST_SITES = ["000", "001", "002"]


def fit(examples):
    return fit_logistic(examples.features, examples.labels.tolist())


def drawn(count, is_photo, seed, noise=1.0, of_site=0.3):
    """Each species has a direction, which is fainter in the field, and so do the field and each of 12 sites."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    of_species, of_field, at_site = fixed.normal(size=(5, 32)), fixed.normal(size=32), rng.normal(size=(12, 5, 32))
    numbers, sites = np.arange(count) % 5, rng.integers(12, size=count)
    in_the_field = 0.5 * of_species[numbers] + of_field + of_site * at_site[sites, numbers]
    centres = of_species[numbers] if is_photo else in_the_field
    features = 10 * normalize(centres + noise * 0.6 * rng.normal(size=(count, 32)))
    return Examples(features, np.array(SPECIES)[numbers], sites.astype(str), np.full(count, is_photo))


@pytest.mark.parametrize("learner", ["probe", "cards"])
def test_a_species_without_frames_is_found_at_little_cost_to_the_others(learner):
    photos, frames, tested = drawn(100, True, 1), drawn(600, False, 2), drawn(2000, False, 3)
    frames = frames[frames.labels != "a"]
    examples, teachers = frames + photos, SPECIES[1:]
    lift = fit_lift(fit, examples, photos, teachers, most_cost=0.01)
    boost = Boost(stand_ins(photos, ["a"], frames, teachers), {"a": lift})
    probes = [fit(examples), boost.lifted(fit(examples + boost.stand_ins))]
    if learner == "cards":
        probes = [Pool(examples.features, boost=own).fit(examples.labels.tolist()) for own in (None, boost)]
    before, after = (np.array(SPECIES)[probe.logits(tested.features).argmax(axis=1)] for probe in probes)
    is_rare = tested.labels == "a"
    assert (before[is_rare] == "a").mean() < 0.5 and (after[is_rare] == "a").mean() > 0.8
    others = [balanced_accuracy(tested.labels[~is_rare], own[~is_rare]) for own in (before, after)]
    assert others[0] - others[1] < 0.02
    assert lift > fit_lift(fit, examples, photos, teachers, most_cost=0)


def test_the_curves_tell_a_lack_of_cameras_from_a_lack_of_labels(in_full):
    def last_gains(**world):
        curves = learning_curves(fit, drawn(600, False, 1, **world))
        assert [point["cameras"] for point in curves["cameras"]] == [2, 4, 8]
        assert [point["crops"] for point in curves["labels"]] == [100, 200, 400]
        return [own[2]["accuracy"] - own[1]["accuracy"] for own in (curves["labels"], curves["cameras"])]

    labels, cameras = last_gains(noise=0.2, of_site=1.0)
    assert cameras > 0.05 > abs(labels)
    labels, cameras = last_gains(noise=4, of_site=0)
    assert labels > 0.02 and cameras == pytest.approx(labels, abs=0.03)
    few = drawn(600, False, 1)
    assert learning_curves(fit, few[few.sites < "3"]) is None


def with_few_jays(recipe, kept):
    """Leave this many frames of jays outside the test sites, all at one training site."""
    labels = json.loads((recipe.parent / "labels.json").read_text())
    jay = next(category["id"] for category in labels["categories"] if category["name"] == "jay")
    site_of = {image["id"]: image["location"] for image in labels["images"]}
    jays = [own["image_id"] for own in labels["annotations"] if own["category_id"] == jay]
    gone = set([number for number in jays if site_of[number] not in TEST_SITES][kept:])
    labels["images"] = [image for image in labels["images"] if image["id"] not in gone]
    labels["annotations"] = [own for own in labels["annotations"] if own["image_id"] not in gone]
    put(recipe.parent / "labels.json", labels)
    return {"data.split": {"test_sites": TEST_SITES, "val_sites": ["010", "011"]}}


@pytest.mark.parametrize(("keys", "kept"), [({}, 0), ({"model.tune": "probe", "data.species": ["fox", "frog"]}, 5)])
def test_a_run_helps_its_rare_species_and_gives_it_a_row(own_recipe, tmp_path, monkeypatch, keys, kept):
    boosts, boost = [], RareSpecies.boost
    monkeypatch.setattr(RareSpecies, "boost", lambda *given: boosts.append(boost(*given)) or boosts[-1])
    monkeypatch.setattr("trainer.stages.rare_species.fit_lift", lambda *_: 2.0)
    monkeypatch.setattr("trainer.augment.fitting._MOST_SHOTS", 50)
    results = fieldtune.run(own_recipe, overrides=with_few_jays(own_recipe, kept) | keys, out=tmp_path / "run")
    assert boosts and all(own.lifts == {"jay": pytest.approx(2 * (1 - kept / 20))} for own in boosts)
    assert set(boosts[0].stand_ins.labels) == {"jay"} and (tmp_path / "run/camera.json").exists() == (not keys)
    table = pd.read_csv(tmp_path / "run/predictions/tuned.csv").query("domain == 'field' and label == 'jay'")
    assert results["rare_species"] == results["rare"]["species"] == ["jay"] and results["rare"]["frames"] == 24
    assert results["rare"]["tuned"]["field"]["value"] == pytest.approx((table["prediction"] == "jay").mean())
    assert "Rare species (24 frames)" in (tmp_path / "run/report.html").read_text()


def test_with_folds_a_species_is_rare_if_it_is_so_in_each_and_validation_is_their_mean(recipe, tmp_path, monkeypatch):
    of_each_fold = iter([["fox", "jay"], ["jay"], ["frog", "jay"]])
    monkeypatch.setattr("trainer.stages.training.rare_species_in", lambda _: next(of_each_fold))
    keys = {"data.split": {"folds": 3}, "model.tune": "probe", "train": {"final": False}}
    results = fieldtune.run(recipe, overrides=keys, out=tmp_path)
    assert results["rare_species"] == results["rare"]["species"] == ["jay"]
    for fold, score in zip(results["folds"], [0.9, 0.6, 0.3], strict=True):
        fold["candidates"][fold["selected"]] = score
    assert validation_summary(results)["validation/accuracy"] == pytest.approx(0.6)


def test_an_ablation_sets_the_cameras_share_apart(own_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.augment.fitting._MOST_SHOTS", 50)
    skipped = ["probe", "stretch", "tuning", "camera", "other-cameras"]
    steps = fieldtune.ablate(own_recipe, overrides=with_few_jays(own_recipe, 0), out=tmp_path, skip=skipped)["steps"]
    assert [row["step"] for row in steps] == ["baseline", "boxed", "rare", "rare-camera"]
    for row, way in zip(steps[1:], ["none", "photos", "camera"], strict=True):
        assert f"rare_species: {way}" in (tmp_path / "ablation" / row["step"] / "recipe.yaml").read_text()
        results = json.loads((tmp_path / "ablation" / row["step"] / "results.json").read_text())
        assert row["rare_f1"] == results["rare"]["tuned"]["macro_f1"]


def test_the_backbone_that_cross_validation_favours_is_tuned(recipe, tiny_clip, tiny_vit, tmp_path, command, in_full):
    chosen = []
    for name, (first, second) in {"one": (tiny_clip, tiny_vit), "other": (tiny_vit, tiny_clip)}.items():
        keys = {"model.backbone": first, "model.alternative": second}
        results = fieldtune.run(recipe, overrides=keys, out=tmp_path / name)
        scores = results["backbone_scores"]
        chosen.append(json.loads((tmp_path / name / "model/model.json").read_text())["backbone"]["name"])
        assert chosen[-1] == (first if scores["backbone"] > scores["alternative"] else second)
        assert f"The backbone is {chosen[-1]}" in (tmp_path / name / "report.html").read_text()
        assert "Nothing to do" in command("run", tmp_path / name)[1]
    assert chosen[0] == chosen[1] and "or more cameras buy?" in (tmp_path / "one/report.html").read_text()
    assert len({(tmp_path / name / "model/model.safetensors").read_bytes() for name in ("one", "other")}) == 1
