"""The paths that exist for speed give the same results, and a run says where its time went. Nothing here is timed."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

import fieldtune
from data_prep.common.throughput import Throughput
from tests import builders
from trainer.config.recipe import MachineSection
from trainer.models.loading import load_pretrained
from trainer.runs.locating import load_recipe
from trainer.runtime.machine import Machine
from trainer.training.speed import report_speed

GPU = Machine(torch.device("cuda"), "bf16", 1, 32)


def trained(run):
    return torch.load(run / "last.ckpt", weights_only=True)["weights"]


def test_compiling_changes_no_weight_and_a_compiler_that_fails_stops_nothing(recipe, tmp_path, caplog):
    graphs = []

    def working(graph, _, **__):
        graphs.append(graph)
        return graph.forward

    def broken(*_, **__):
        raise RuntimeError("no C compiler")

    keys = {"train.max_steps": 3, "train.refit": False, "train.patch_dropout": 0.5, "data.store": tmp_path / "shards"}
    fieldtune.train(recipe, overrides=keys, out=tmp_path / "eager")
    for backend in (working, broken):
        torch.compiler.reset()
        with torch.compiler.set_stance(force_backend=backend):
            fieldtune.train(recipe, overrides=keys | {"machine.compile": True}, out=tmp_path / backend.__name__)
        torch.testing.assert_close(trained(tmp_path / backend.__name__), trained(tmp_path / "eager"))
    assert len(graphs) == 1 and caplog.text.count("without torch.compile") == 1


def test_only_a_long_run_on_a_gpu_compiles_unasked():
    cpu = replace(GPU, device=torch.device("cpu"))
    assert [machine.compiles_for(samples) for machine in (GPU, cpu) for samples in (10**3, 10**6)] == [0, 1, 0, 0]
    assert not replace(GPU, wanted=MachineSection(compile=False)).compiles_for(10**6)


def test_the_fused_optimizer_takes_the_same_steps_and_checkpoints_cross_over(
    quick, quick_run, tmp_path, command, monkeypatch
):
    run = shutil.copytree(quick_run, tmp_path / "run")
    (run / "before-last.ckpt").replace(run / "last.ckpt")
    (run / "training.json").unlink()
    shutil.rmtree(run / "model")
    monkeypatch.setattr("trainer.training.module._FUSED_ON", "cpu")
    assert "Resuming from step 28" in command("train", *quick, "--out", run)[2]
    assert torch.load(run / "last.ckpt", weights_only=True)["optimizer"]["param_groups"][0]["fused"]
    torch.testing.assert_close(trained(run), trained(quick_run))


def test_every_librarys_vit_uses_fused_attention(tiny_clip, tiny_vit, tmp_path):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    for name in (tiny_clip, tiny_vit, builders.write_transformers(tmp_path, transformers.Dinov2Config(**sizes))):
        backbone, called = load_pretrained(name).backbone.train(), []

        class Calls(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, _, arguments=(), keywords=None, called=called):
                called.append(function)
                return function(*arguments, **keywords or {})

        with Calls():
            backbone(torch.zeros(1, 3, 32, 32))
        assert torch.nn.functional.scaled_dot_product_attention in called, name


def test_a_run_reports_its_speed(quick_run):
    speed = json.loads((quick_run / "speed.json").read_text())
    assert speed["images_per_second"] > 0 and 0 < speed["waiting_share"] < 1
    assert "images a second" in (quick_run / "report.html").read_text()


@pytest.mark.parametrize(
    ("waited", "workers", "advice"), [(1, 1, None), (50, 1, "machine.workers=8"), (50, 8, "more cores")]
)
def test_a_run_that_waits_for_its_loader_says_what_to_change(recipe, monkeypatch, caplog, waited, workers, advice):
    monkeypatch.setattr("trainer.training.speed.cores_of_a_rank", lambda _: 8)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A100")
    throughput = Throughput()
    throughput.add(waited)
    throughput.add(100 - waited, images=500)
    speed = report_speed(throughput, replace(GPU, loader_workers=workers), load_recipe(recipe)[0])
    assert speed == {
        "format_version": 1,
        "images_per_second": 5,
        "waiting_share": waited / 100,
        "device": "A100",
        "precision": "bf16",
    }
    assert advice in caplog.text if advice else "limit" not in caplog.text
