"""Each regional recipe, on the categories that its corpus really has."""

import csv

import pytest

import fieldtune
from data_prep.corpus.listing import list_corpus, read_sources
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.taxonomy import lowest_rank
from tests.builders import coco, put
from trainer.runs.locating import load_recipe
from trainer.stages.preparation import corpus_plan

CCT20 = "bobcat opossum empty coyote raccoon bird dog cat squirrel rabbit skunk rodent badger deer car fox"
SERENGETI = """
    empty human gazellegrants reedbuck dikdik zebra porcupine gazellethomsons hyenaspotted warthog impala elephant
    giraffe mongoose buffalo hartebeest guineafowl wildebeest leopard ostrich lionfemale koribustard otherbird
    batearedfox bushbuck jackal cheetah eland aardwolf hippopotamus hyenastriped aardvark hare baboon monkeyvervet
    waterbuck secretarybird serval lionmale topi honeybadger rodents wildcat civet genet caracal rhinoceros reptiles
    zorilla hyenabrown bat cattle duiker insectspider steenbok vulture fire kudu lioncub pangolin wilddog
"""


def classes_of(name, categories, folder):
    """Return what becomes of each category, and the classes' taxa. Each has many images, or it would be rare."""
    frames = [
        {"file_name": f"{number}-{copy}.jpg", "location": copy % 3, "animals": [category]}
        for number, category in enumerate(categories)
        for copy in range(30)
    ]
    recipe = load_recipe(name, {"data.field": [{"path": put(folder / "labels.json", coco(frames))}]})[0]
    assert [source.is_online for source in recipe.data.clean] == [True]
    plan = corpus_plan(recipe, folder)
    listed = list_corpus(plan, read_sources(plan), folder)
    fates = {
        categories[int(record.file.split("-")[0])]: record.skip or "".join(record.labels) for record in listed.records
    }
    assert [label for label in fates.values() if label_key(label) not in listed.taxa and is_animal(label)] == [
        fate for fate in fates.values() if fate in ("", "dropped by the recipe")
    ]
    return {category: fate for category, fate in fates.items() if fate != category}, listed.taxa


def with_photos(taxa):
    return sum(lowest_rank(taxon) in ("species", "genus") for taxon in taxa.values())


def test_cct20_learns_every_category(tmp_path):
    changed, taxa = classes_of("cct20", CCT20.split(), tmp_path)
    assert changed == {"empty": "blank", "car": "vehicle"} and with_photos(taxa) == 8


def test_snapshot_serengeti_learns_every_animal(tmp_path):
    changed, taxa = classes_of("snapshot-serengeti", SERENGETI.split(), tmp_path)
    lions = dict.fromkeys(("lionfemale", "lionmale", "lioncub"), "lion")
    assert changed == lions | {"empty": "blank", "human": "shows a person", "fire": "dropped by the recipe"}
    assert with_photos(taxa) > 40


def test_iwildcam_learns_every_category_of_wilds(formats, tmp_path):
    with (formats / "wilds_iwildcam/categories.csv").open() as file:
        categories = [row["name"] for row in csv.DictReader(file) if int(row["y"]) < 182]
    changed, taxa = classes_of("iwildcam-wilds", categories, tmp_path)
    assert changed.keys() == {
        *("empty", "motorcycle", "agouti paca", "ave desconocida", "puma yagoroundi", "mazama  temama"),
    }
    assert all(changed.values()) and with_photos(taxa) > 150


@pytest.mark.parametrize("folds", [None, 3])
def test_a_run_from_before_a_recipe_had_photos_is_not_trained_again(corpus, tiny_vit, tmp_path, caplog, folds):
    keys = {"data.field": [{"path": corpus / "labels.json"}], "data.split.folds": folds, "wandb.mode": "disabled"}
    keys |= {"model": {"backbone": tiny_vit, "tune": "probe"}}
    first = fieldtune.run("cct20", overrides=keys | {"data.clean": None, "data.labels": None}, out=tmp_path)
    assert fieldtune.run("cct20", overrides=keys, out=tmp_path) == first and not (tmp_path / "previous").exists()
