import pytest

import fieldtune
from data_prep.common.errors import UserError
from docs.reference import pages
from tests.builders import put
from tests.conftest import ROOT
from trainer.config.data_section import SourceSection
from trainer.config.recipe import ExternalSection
from trainer.config.recipe_files import parse_assignments
from trainer.config.settings import with_defaults
from trainer.runs.locating import load_recipe

MINIMAL = "name: x\ndata:\n  field: [{path: labels.json}]\nmodel: {backbone: 'timm:local-dir:net'}\n"


def load(tmp_path, *assignments, text=MINIMAL):
    return load_recipe(put(tmp_path / "folder/recipe.yaml", text), parse_assignments(list(assignments)))[0]


def test_paths_start_from_the_recipe_and_overrides_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = load(tmp_path, "data.field.0.images=frames", "data.clean=[{path: photos}]")
    assert recipe.data.field[0].path == tmp_path / "folder/labels.json"
    assert recipe.model.backbone == f"timm:local-dir:{tmp_path / 'folder/net'}"
    assert (recipe.data.field[0].images, recipe.data.clean[0].path) == (tmp_path / "frames", tmp_path / "photos")


def test_values_mean_what_people_write(tmp_path):
    recipe = load(tmp_path, "data.split.test_sites=[010, NO, 1.10]", "train.lr=1e-4", "name=2024-01-01")
    assert (recipe.data.split.test_sites, recipe.train.lr, recipe.name) == (("010", "NO", "1.10"), 1e-4, "2024-01-01")


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "train: unknown key 'epoch'. Did you mean 'epochs'"),
        ("data.field.0.imgs=x", "Did you mean 'images'"),
        ("model.tune=lroa", "model.tune: .*'lora'.*not 'lroa'"),
        ("model.backbone=resnet18", "must start with"),
        ("model.backbone=", "model.backbone: this key is required"),
        ("data.field.0.site_pattern={site}/{species}/*", "{species} means nothing"),
        ("data.field.0.columns={x: left}", "a box needs all of"),
        ("train.epochs=0", "greater than 0"),
        ("train.lr=nan", "train.lr"),
        ("data.split.test=0.9", "nothing to train on"),
        ("train.labels=clean", "needs clean photos"),
        ("model.mean=[123.7,116.3,103.5]", "by 255"),
        ("name=../elsewhere", "cannot name the run's folder"),
        ("data.taxonomy=s3://bucket/taxa.csv", "only local paths"),
        ("data.field.3.path=x", "leads nowhere"),
        ("train.epochs", "not an assignment"),
        ("data.clean=[{", "not valid YAML"),
    ],
)
def test_mistakes_name_the_key_and_the_remedy(tmp_path, assignment, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, assignment)


def test_a_repeated_key_is_not_silently_dropped(tmp_path):
    with pytest.raises(UserError, match=r"line 5.*'data' appears twice"):
        load(tmp_path, text=MINIMAL + "data: {}\n")


def test_defaults_suit_the_device_and_yield_to_the_recipe(tmp_path):
    cpu, gpu = (with_defaults(load(tmp_path), on_gpu) for on_gpu in (False, True))
    assert cpu.model.tune == gpu.model.tune == "lora"
    assert cpu.train.epochs < gpu.train.epochs and cpu.train.patch_dropout > gpu.train.patch_dropout
    assert with_defaults(load(tmp_path, "model.tune=last-blocks")).train.views > 0
    assert with_defaults(load(tmp_path, "model.backbone=open_clip:ViT-B-16-SigLIP/webli")).train.patch_dropout == 0
    chosen = with_defaults(load(tmp_path, "model.tune=full", "train.epochs=7"))
    assert (chosen.train.epochs, chosen.train.views) == (7, 0)


def test_built_in_recipes_are_listed_printed_and_valid(command):
    listing = command("recipes")[1]
    assert {"demo", "bioclip2-lora"} <= set(fieldtune.recipes())
    for name, text in fieldtune.recipes().items():
        assert name in listing and command("recipes", name)[1] == text
        assert load_recipe(name)[0].name == name
    assert "Did you mean 'demo'" in command("run", "dmeo")[2]


def test_the_reference_is_what_the_code_says():
    page = (ROOT / "docs/keys.md").read_text()
    assert all(path.read_text() == text for path, text in pages().items()), "run `python -m docs.reference`"
    keys = [*load_recipe("demo")[0].by_key(), *SourceSection.model_fields, *ExternalSection.model_fields]
    assert [key for key in keys if f"| `{key}` |" not in page] == []


def test_a_default_in_the_schema_is_the_one_that_a_run_gets(tmp_path):
    recipe = load(tmp_path)
    assert with_defaults(recipe).by_key() == recipe.by_key()


@pytest.mark.parametrize(
    ("assignments", "ignored"),
    [
        (["model.tune=probe", "train.epochs=5", "train.augment=field"], ["train.augment", "train.epochs"]),
        (["data.species=[fox]", "train.lr=0.1"], ["train.lr"]),
        (["model.tune=full", "model.blocks=2", "model.lora_rank=4"], ["model.blocks", "model.lora_rank"]),
        (["data.species=[fox]", "data.clean=photos", "train.align=true"], ["train.align"]),
        (["model.tune=probe", "train.batch_size=8", "distill.student=timm:x"], []),
        (["train.epochs=5", "model.lora_rank=4", "model.blocks=2"], []),
    ],
)
def test_keys_that_a_learner_would_ignore_are_known(tmp_path, assignments, ignored):
    recipe = load(tmp_path, *assignments)
    assert with_defaults(recipe).ignored_in(recipe) == ignored


def test_another_method_on_the_command_line_replaces_the_files_keys_of_tuning(tmp_path):
    recipe = load(tmp_path, "model.tune=probe", text=MINIMAL + "train: {epochs: 9, seed: 4}\n")
    assert (with_defaults(recipe).ignored_in(recipe), recipe.train.seed) == ([], 4)
