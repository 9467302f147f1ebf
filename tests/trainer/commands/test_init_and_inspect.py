import json

import pytest
import yaml

import fieldtune
from data_prep.schema.labels import label_key
from data_prep.shards.reading import Shards
from data_prep.sources.taxonomy_files import read_taxonomy
from tests.builders import blotches, put, table
from trainer.runs.locating import load_recipe
from trainer.stages.preparation import corpus_plan


def test_init_writes_a_recipe_that_runs_and_overwrites_nothing(corpus, tiny_vit, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("init", corpus / "labels.json", "--set", f"model.backbone={tiny_vit}")[0] == 0
    text = (tmp_path / "recipe.yaml").read_text()
    assert text.startswith("# 288 images of 3 labels at 12 sites") and "RANDOM" not in text
    results = fieldtune.run("recipe.yaml", overrides={"model.tune": "probe", "wandb.mode": "disabled"})
    assert results["split_by"] == "site"
    status, _, error = command("init", corpus / "photos")
    assert status == 2 and "exists already" in error and (tmp_path / "recipe.yaml").read_text() == text


def test_init_keeps_awkward_text_and_says_when_the_split_is_random(tmp_path, command):
    folder = tmp_path / "a: b #1"
    rows = [(f"{number}.jpg", f"x\n{number % 2}: [") for number in range(12)]
    for seed, (file, _) in enumerate(rows):
        put(folder / file, blotches(seed))
    labels = put(folder / "my: labels.csv", table("file,path: #art", *rows))
    out = tmp_path / "recipes/mine.yaml"
    status, _, warning = command("init", labels, "--set", "columns.label='path: #art'", "--out", out)
    assert status == 0 and "random split" in warning and "RANDOM SPLIT" in out.read_text()
    assert set(Shards(fieldtune.prepare(out, out=tmp_path / "run")).index["label"]) == {"x 0: [", "x 1: ["}


def test_inspect_shows_sites_the_tail_and_what_would_be_skipped(tmp_path, command):
    rows = [(f"{site}/{number}.jpg", site, "fox") for site in "abc" for number in range(4)]
    rows += [
        ("a/stoat.jpg", "a", "stoat"),
        ("a/us.jpg", "a", "human"),
        ("a/1.avi", "a", "fox"),
        ("a/lost.jpg", "a", ""),
    ]
    for file, *_ in rows[:-1]:
        put(tmp_path / file, b"")
    labels = put(tmp_path / "labels.csv", table("file,site,label", *rows))
    summary = json.loads(command("inspect", labels, "--json")[1])
    assert summary["classes_by_site"]["a"] == {"fox": 5, "human": 1, "stoat": 1}
    assert (summary["learned"], summary["long_tail"]) == ({"fox": 13, "stoat": 1}, ["stoat"])
    assert summary["skipped"] == {"missing": 1, "shows a person": 1}
    output = command("inspect", labels, "--set", "data.labels.drop=stoat", "--set", "data.videos=skip")[1]
    assert "4 image(s) would be skipped" in output and "1  dropped by the recipe" in output


def test_a_label_may_be_named_like_a_path_key(tmp_path):
    recipe = load_recipe("demo", {"data.labels.rename": {"path": "images"}})[0]
    assert recipe.data.labels.rename == {"path": "images"}


@pytest.mark.parametrize("name", ["cct20", "snapshot-serengeti", "iwildcam-wilds"])
def test_regional_recipes_have_a_taxon_for_each_class_they_make(name, tmp_path):
    plan = corpus_plan(load_recipe(name)[0], tmp_path)
    taxa = read_taxonomy(plan.taxonomy)
    assert all(taxon["kingdom"] == "Animalia" for taxon in taxa.values())
    assert all(label_key(label) in taxa for label in [*plan.labels.rename.values(), *plan.labels.merge])


@pytest.mark.parametrize(
    ("keys", "limits", "backbone", "tune"),
    [
        ({"machine.accelerator": "cpu"}, {}, "dinov2-base", "probe"),
        ({"machine.accelerator": "cpu"}, {"_BASE_IMAGES_PER_CORE": 10}, "dinov2-small", "probe"),
        ({"machine.accelerator": "cpu", "model.tune": "full"}, {}, "dinov2-small", "full"),
        ({"machine.accelerator": "cpu", "train.epochs": 5}, {}, "dinov2-small", "lora"),
        ({"machine.accelerator": "cuda"}, {}, "bioclip-2", "probe"),
        ({"machine.accelerator": "cuda"}, {"_FEWEST_IMAGES_TO_TUNE": 200}, "bioclip-2", "lora"),
        ({"model.backbone": "timm:resnet18"}, {}, "resnet18", None),
    ],
)
def test_init_suits_the_model_to_the_machine_and_the_corpus(corpus, monkeypatch, keys, limits, backbone, tune):
    for name, value in limits.items():
        monkeypatch.setattr(f"trainer.commands.init.{name}", value)
    model = yaml.safe_load(fieldtune.init(corpus / "labels.json", overrides=keys))["model"]
    assert model["backbone"].endswith(backbone) and model.get("tune") == tune


@pytest.mark.parametrize(("accelerator", "backbone"), [("cpu", "dinov2-small"), ("cuda", "bioclip-2")])
@pytest.mark.parametrize("has_species", [True, False])
def test_init_tunes_when_asked_though_the_default_would_be_a_probe(corpus, accelerator, backbone, has_species):
    without_labels = {"train.labels": "clean", "data.clean": [{"path": str(corpus / "photos")}]}
    keys = {"machine.accelerator": accelerator, "train.epochs": 3}
    keys |= {"data.species": ["fox", "jay"]} if has_species else without_labels
    model = yaml.safe_load(fieldtune.init(corpus / "labels.json", overrides=keys))["model"]
    assert model["backbone"].endswith(backbone) and model["tune"] == "lora"
    assert ("siglip" in model.get("namer", "")) == (has_species and accelerator == "cpu")


def test_init_gives_no_fold_to_a_site_whose_images_are_all_skipped(tmp_path):
    rows = [(f"{site}/{label}.jpg", site, label) for site in "abcd" for label in ("fox", "jay")]
    labels = put(tmp_path / "labels.csv", table("file,site,label", *rows, ("e/us.jpg", "e", "human")))
    assert "folds: 4" in fieldtune.init(labels)
