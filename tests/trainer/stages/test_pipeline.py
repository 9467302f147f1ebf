import json
import shutil

import pandas as pd
import pytest
import torch
import yaml
from sklearn.metrics import balanced_accuracy_score

import fieldtune
from data_prep.io.tables import read_table
from tests.builders import blotches, put
from tests.conftest import new_process
from trainer.runs.locating import load_recipe
from trainer.runs.run_folder import RunFolder
from trainer.runtime.machine import Machine

STAGE_OUTPUTS = {
    "prepare": "data/index.parquet",
    "train": "model/model.safetensors",
    "predict": "predictions/tuned.parquet",
    "report": "results.json",
}


def written_at(run):
    return {stage: (run / file).stat().st_mtime_ns for stage, file in STAGE_OUTPUTS.items()}


def test_a_run_leaves_what_the_docs_promise(finished_run):
    for file in ("data/split.csv", "data/skipped.csv", "last.ckpt", "model/model.json", "predictions/baseline.csv"):
        assert (finished_run / file).is_file()
    stored = yaml.safe_load((finished_run / "recipe.yaml").read_text())
    assert (stored["format_version"], stored["train"]["views"]) == (2, 0)
    assert stored["provenance"]["versions"]["torch"] in torch.__version__
    assert all(stored["provenance"][key] for key in ("data_fingerprint", "backbone_digest", "wandb_id"))

    results = json.loads((finished_run / "results.json").read_text())
    table = pd.read_csv(finished_run / "predictions/tuned.csv", dtype={"site": str})
    field = table.query("domain == 'field'")
    assert results["tuned"]["field"]["value"] == pytest.approx(
        balanced_accuracy_score(field["label"], field["prediction"])
    )
    split = read_table(finished_run / "data/split.csv", ["site", "split"])
    assert set(field["site"]) == set(split.query("split == 'test'")["site"])
    assert len(field) == 24 * field["site"].nunique() and not field["boxed"].all()
    boxes = pd.read_parquet(finished_run / "predictions/tuned.parquet").merge(table, on=["source", "file"])
    assert list(boxes.filter(like="p:").idxmax(axis=1)) == list("p:" + boxes["prediction"])

    scored = fieldtune.score(finished_run / "predictions/tuned.csv", baseline=finished_run / "predictions/baseline.csv")
    assert all(scored[key] == results[key] for key in ("baseline", "tuned", "closure", "test_set_id"))


def test_a_second_call_has_nothing_to_do_and_does_not_load_torch(finished_run):
    before = written_at(finished_run)
    script = "import sys; from trainer.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    assert "Nothing to do" in new_process("-c", script, "run", finished_run).stdout
    assert written_at(finished_run) == before


@pytest.fixture(scope="module")
def plain_run(recipe, tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    fieldtune.run(recipe, out=out)
    return out


def add_a_photo(corpus):
    put(corpus / "photos/fox/new.jpg", blotches(1))


def rename_a_taxon(corpus):
    put(corpus / "taxonomy.csv", (corpus / "taxonomy.csv").read_text().replace("red fox", "fox"))


def touch_everything(corpus):
    for path in corpus.rglob("*.*"):
        path.touch()


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ("machine.workers=1", set()),
        (touch_everything, set()),
        ("evaluate.min_images=5", {"report"}),
        ("train.lr=2e-3", {"train", "predict", "report"}),
        (rename_a_taxon, {"train", "predict", "report"}),
        ("data.split.seed=1", set(STAGE_OUTPUTS)),
        (add_a_photo, set(STAGE_OUTPUTS)),
    ],
)
def test_a_change_redoes_just_its_stages_and_keeps_the_finished_model(
    own_recipe, plain_run, tmp_path, command, change, redone
):
    run = shutil.copytree(plain_run, tmp_path / "run")
    before, files = (
        written_at(run),
        {name: (run / name).read_bytes() for name in (STAGE_OUTPUTS["train"], "recipe.yaml")},
    )
    if callable(change):
        change(own_recipe.parent)
    status, _, errors = command("run", own_recipe, "--out", run, *([] if callable(change) else ["--set", change]))
    assert status == 0
    assert {stage for stage, time in written_at(run).items() if time != before[stage]} == redone
    assert (run / "previous").exists() == ("train" in redone) == ("kept in" in errors)
    if "train" in redone:
        assert {name: (run / "previous/1" / name).read_bytes() for name in files} == files


def test_a_mistake_leaves_a_finished_run_as_it_was(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    before = written_at(run)
    status, _, errors = command("run", run, "--set", "model.backbone=timm:no_such_model")
    assert status == 2 and "no_such_model" in errors
    status, _, errors = command("evaluate", run, "--set", "train.seed=1")
    assert status == 2 and "train.seed (0 to 1)" in errors
    assert written_at(run) == before
    assert "Nothing to do" in command("run", run)[1]


def test_a_local_backbone_is_known_by_its_files_not_its_place(finished_run, tiny_clip, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    moved = shutil.copytree(tiny_clip.partition("local-dir:")[2], tmp_path / "moved")
    assert "Nothing to do" in command("run", run, f"--set=model.backbone=open_clip:local-dir:{moved}")[1]
    put(moved / "open_clip_model.safetensors", b"other weights")
    assert "weights that training starts from" in command("evaluate", run)[2]


def test_the_stages_one_by_one_make_a_whole_run(recipe, tmp_path, command):
    assert command("evaluate", recipe, "--out", tmp_path)[0] == 2
    assert [command(stage, recipe, "--out", tmp_path)[0] for stage in ("prepare", "train", "evaluate")] == [0, 0, 0]
    assert "Nothing to do" in command("run", recipe, "--out", tmp_path)[1]


def test_a_run_stored_before_a_key_existed_is_still_up_to_date(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    stored = yaml.safe_load((run / "recipe.yaml").read_text())
    del stored["train"]["warmup"], stored["provenance"]["defaults"]["train.warmup"]
    put(run / "recipe.yaml", yaml.safe_dump(stored))
    assert "Nothing to do" in command("run", run)[1]


def test_an_edit_of_the_runs_own_recipe_is_a_change(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    stored = yaml.safe_load((run / "recipe.yaml").read_text())
    stored["train"]["warmup"] = 0.3
    put(run / "recipe.yaml", yaml.safe_dump(stored))
    assert "train.warmup (0.1 to 0.3)" in command("evaluate", run)[2]


def test_a_key_that_would_be_ignored_is_refused_before_anything_is_written(recipe, tmp_path, command):
    status, _, errors = command("run", recipe, "--set=model.tune=probe", "--set=train.epochs=9", "--out", tmp_path)
    assert status == 2 and "train.epochs would be ignored" in errors and not (tmp_path / "data").exists()


def test_a_finished_run_refuses_an_ignored_key_unless_it_began_with_it(finished_run, tmp_path, command):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert "model.lora_rank would be ignored" in command("run", run, "--set=model.lora_rank=2")[2]
    stored = yaml.safe_load((run / "recipe.yaml").read_text())
    stored["model"]["lora_rank"] = 2
    put(run / "recipe.yaml", yaml.safe_dump(stored))
    assert "Nothing to do" in command("run", run)[1]
    assert load_recipe(run, {"model.tune": "lora"})[0].model.lora_rank == 2


def test_a_run_keeps_its_defaults_on_another_device(recipe, tmp_path, monkeypatch):
    fieldtune.train(recipe, out=tmp_path)
    monkeypatch.setattr(Machine, "detect", lambda *_: Machine(torch.device("cuda"), True, 0, 32))
    fieldtune.train(recipe, out=tmp_path)
    assert not (tmp_path / "previous").exists()


def test_new_data_moves_none_of_a_runs_sites(own_recipe, tmp_path):
    labels = own_recipe.parent / "labels.json"
    whole = json.loads(labels.read_text())
    put(labels, whole | {"images": whole["images"][:144], "annotations": whole["annotations"][:144]})
    first = (fieldtune.prepare(own_recipe, out=tmp_path / "run") / "split.csv").read_text()
    put(tmp_path / "first.csv", first)
    put(labels, whole)
    shutil.rmtree(tmp_path / "run/data")
    for out, overrides in (("run", {}), ("other", {"data.split.earlier": tmp_path / "first.csv"})):
        later = (fieldtune.prepare(own_recipe, overrides=overrides, out=tmp_path / out) / "split.csv").read_text()
        assert set(first.splitlines()) < set(later.splitlines())


def test_an_earlier_split_whose_sites_were_mangled_is_refused(recipe, tmp_path):
    earlier = put(tmp_path / "split.csv", "site,split\n1,test\n2,val\n")
    with pytest.raises(fieldtune.UserError, match="No site in"):
        fieldtune.prepare(recipe, overrides={"data.split.earlier": earlier}, out=tmp_path / "run")


def test_runs_share_one_copy_of_the_shards_in_a_store(recipe, tiny_vit, tmp_path):
    store = {"data.store": tmp_path / "store"}
    first = fieldtune.prepare(recipe, overrides=store, out=tmp_path / "a")
    stamp = (first / "index.parquet").stat().st_mtime_ns
    fieldtune.run(recipe, overrides=store | {"model.backbone": tiny_vit, "model.tune": "probe"}, out=tmp_path / "b")
    assert list((tmp_path / "store").iterdir()) == [first] and not (tmp_path / "b/data").exists()
    assert (first / "index.parquet").stat().st_mtime_ns == stamp


def test_without_clean_photos_there_is_a_gain_but_no_gap(recipe, tiny_vit, tmp_path):
    results = fieldtune.run(recipe, overrides={"data.clean": None, "model.backbone": tiny_vit}, out=tmp_path)
    assert results["baseline_kind"] == "field-probe"
    assert results["field_gain"] is not None and results["closure"] is None
    assert results["reasons"]["closure"] in (tmp_path / "report.html").read_text()


def test_a_random_split_needs_asking_for_and_the_report_says_so(recipe, corpus, tmp_path, command):
    run = [
        "run",
        recipe,
        "--out",
        tmp_path,
        "--set",
        f"data.field=[{{path: {corpus / 'photos'}}}]",
        "--set",
        "data.clean=",
    ]
    status, _, errors = command(*run)
    assert status == 2 and "no site" in errors
    assert command(*run, "--set", "data.split.by=random")[0] == 0
    assert "The split is random" in (tmp_path / "report.html").read_text()


def test_a_folder_of_other_peoples_files_is_not_taken_over(recipe, tmp_path, command):
    theirs = put(tmp_path / "results.json", "mine")
    assert command("run", recipe, "--out", tmp_path)[0] == 2
    assert list(tmp_path.iterdir()) == [theirs]


def test_two_processes_cannot_write_one_run(recipe, tmp_path, command):
    with RunFolder(tmp_path).claimed():
        assert "Another process" in command("prepare", recipe, "--out", tmp_path)[2]


def test_a_dry_run_estimates_the_cost_and_leaves_nothing(recipe, tmp_path, command):
    status, output, _ = command("run", recipe, "--dry-run", "--out", tmp_path / "run")
    assert status == 0 and "Disk:" in output and "Time:" in output
    assert ["test", "3", "72", "12"] in [line.split() for line in output.splitlines()]
    assert not (tmp_path / "run").exists()


def test_the_demo_draws_its_corpus_and_says_so(tiny_vit, tmp_path):
    overrides = {
        "model.backbone": tiny_vit,
        "model.size": 32,
        "train.augment": "framing",
        "train.views": 0,
        "train.max_steps": 2,
        "wandb.mode": "disabled",
    }
    results = fieldtune.run("demo", overrides=overrides, out=tmp_path)
    assert len(results["gap_classes"]) == 5
    assert "The images are synthetic" in (tmp_path / "report.html").read_text()
