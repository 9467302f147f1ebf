import gc
import os
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import fsspec
import pytest
import yaml
from filelock import FileLock
from hypothesis import settings

import fieldtune
from benchmarks import processes
from benchmarks.s3_server import s3_server
from data_prep.sources.taxonomy_files import read_taxonomy
from tests import builders, shortcuts
from trainer.cli.main import main
from trainer.runtime.garbage import collect_seldom

collect_seldom()
processes.PRELOADED.append(shortcuts.__name__)
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
FEWER_FRAMES = "data.caps.per_site=12"
"""For tests of bookkeeping. With any fewer the species would be rare, and helping them takes time."""


def pytest_collection_modifyitems(items):
    for item in items:
        if {"tiny_clip", "tiny_vit"} & set(item.fixturenames):  # every test that trains or runs a model needs one
            item.add_marker(pytest.mark.slow)
    # The longest files come first, so that no worker is left alone with one.
    slow_tests = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow_tests[item.path])


@pytest.fixture(scope="module", autouse=True)
def frozen_libraries():
    gc.collect()
    gc.freeze()  # or each full collection goes through all of torch again, which takes a tenth of the time


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            # When only GPU tests were asked for, skipping them all would look like success.
            (pytest.fail if item.config.option.markexpr == "gpu" else pytest.skip)("torch finds no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def no_accounts(tmp_path_factory):
    """Whoever runs the tests, they find no W&B login and download nothing."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_") and name != "WANDB_ERROR_REPORTING"]:
            patch.delenv(name)
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "XDG_CACHE_HOME"):
            patch.setenv(name, str(home / name))
        patch.setenv("HF_HUB_OFFLINE", "1")
        for name in ("no_proxy", "NO_PROXY"):
            patch.setenv(name, "127.0.0.1,localhost")
        yield


@pytest.fixture(scope="session")
def formats():
    if not (SHARED / "formats").is_dir():
        pytest.skip("the folder of real exports is not beside the checkout")
    return SHARED / "formats"


@pytest.fixture
def in_full():
    with shortcuts.in_full():
        yield


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Give a function that fills a named folder, unless any of pytest's processes has done so, and returns it."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def filled(name, fill):
        folder, is_done = shared / name, shared / f"{name}.done"
        with FileLock(shared / f"{name}.lock"):
            if not is_done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                is_done.touch()
        return folder

    return filled


@pytest.fixture(scope="session")
def corpus(once):
    return once("corpus", builders.write_corpus)


@pytest.fixture(scope="session")
def tiny_clip(once, corpus):
    folder = once("clip", partial(builders.write_tiny_clip, taxonomy=read_taxonomy(corpus / "taxonomy.csv")))
    return f"open_clip:local-dir:{folder}"


@pytest.fixture(scope="session")
def tiny_vit(once):
    """No text tower, and dropout, so that resuming has randomness to get right."""
    arguments = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 3, "num_heads": 2, "proj_drop_rate": 0.1}
    folder = once("vit", partial(builders.write_timm, architecture="vit_tiny_patch16_224", **arguments))
    return f"timm:local-dir:{folder}"


@pytest.fixture(scope="session")
def recipe(once, corpus, tiny_clip):
    content = {
        "name": "tiny",
        "data": {
            "field": [{"path": "labels.json", "images": "images"}],
            "clean": [{"path": "photos"}],
            "taxonomy": "taxonomy.csv",
        },
        "model": {"backbone": tiny_clip},
        "train": {"max_steps": 6, "augment": "framing", "patch_dropout": 0},
        "wandb": {"mode": "disabled"},
        "machine": {"accelerator": "cpu", "precision": "fp32", "micro_batch": 16, "workers": 0},
    }
    once("recipe", lambda _: builders.put(corpus / "recipe.yaml", yaml.safe_dump(content)))
    return corpus / "recipe.yaml"


@pytest.fixture
def own_recipe(recipe, tmp_path):
    """The recipe beside a copy of its corpus, for tests that change the data."""
    return shutil.copytree(recipe.parent, tmp_path / "corpus") / recipe.name


@pytest.fixture(scope="session")
def finished_run(once, recipe):
    overrides = {"model.tune": "full", "train.max_steps": 300, "train.lr": 1e-3, "wandb.mode": "auto"}
    with shortcuts.in_full():
        return once("finished", lambda folder: fieldtune.run(recipe, overrides=overrides, out=folder / "run")) / "run"


@pytest.fixture(scope="session")
def quick(recipe, tiny_vit):
    """The arguments of a short run with dropout and accumulation, and with one series of steps."""
    keys = [f"model.backbone={tiny_vit}", "train.max_steps=30", "train.checkpoint_every_steps=2", "train.refit=false"]
    keys += ["train.patch_dropout=0.5", "machine.micro_batch=8", FEWER_FRAMES]
    return [str(recipe), *(f"--set={key}" for key in keys)]


@pytest.fixture(scope="session")
def quick_run(once, quick):
    """That run, left alone."""
    out = once("quick", lambda folder: main(["run", *quick, "--out", str(folder / "run")])) / "run"
    assert (out / "report.html").exists()
    return out


@pytest.fixture(scope="module")
def server():
    """An S3 server on loopback."""
    with s3_server() as variables, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        # fsspec would hand back its client for another module's server, which has stopped.
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        yield


@pytest.fixture
def chromium():
    from selenium import webdriver

    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    for flag in [*flags, "window-size=1366,768", *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def command(capsys):
    """Run `fieldtune` in this process. Gives the exit status, standard output and standard error."""

    def call(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


def new_process(*arguments, **options):
    if "-c" in arguments:  # as in `collect_seldom`, which these scripts may not import
        place = arguments.index("-c") + 1
        script = f"import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n{arguments[place]}"
        arguments = (*arguments[:place], script, *arguments[place + 1 :])
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done
