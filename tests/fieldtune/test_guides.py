"""The manual's links, and its commands, which are run as written but with tiny models."""

import json
import re
import shlex
import shutil
import sys

import pandas as pd
import pytest

from benchmarks.s3_server import BUCKET
from data_prep.detection.onnx_detector import OnnxDetector
from tests.builders import put
from tests.conftest import FEWER_FRAMES, ROOT
from tests.trainer.models.test_yolo_detectors import CELLS, candidates, onnx_giving
from tests.trainer.review.conftest import truth, write_cards
from trainer.review.spreadsheets import import_labels

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
CAMERAS = ["ridge", "creek", "bog", "wood", "lake", "hill"]
OWN_TRAINING = "docs/guides/your-own-training.md"
NOT_RUN = ("pip", "make", "wandb", "sky", ".")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@pytest.fixture
def follow(tmp_path, monkeypatch, command, tiny_clip, corpus):
    """Run a page's commands in a folder that holds what the guides expect. Gives the last command's output."""
    monkeypatch.chdir(tmp_path)
    for name in ("labels.json", "taxonomy.csv", "images"):
        (shutil.copytree if name == "images" else shutil.copyfile)(corpus / name, name)
    write_cards(tmp_path / "cards", CAMERAS)
    write_cards(tmp_path / "season", CAMERAS[:2], bursts=4, seed=1)
    put(tmp_path / "species.txt", "fox\nfrog\njay\n")
    put(tmp_path / "cameras.csv", "site,start,end\n" + "".join(f"{site},2024-05-01,2024-05-21\n" for site in CAMERAS))
    detector = onnx_giving(candidates(3 * CELLS, [32, 32, 60, 60, 0.9, 1, 0, 0]), tmp_path / "detector.onnx")
    tiny = {"detector": detector, "model.backbone": tiny_clip, "machine.accelerator": "cpu"}

    def answer(routes, *_):
        """Stand in for the person at the page, who labels the cards truly."""
        session = routes[-1]()
        while files := [session.bursts[asked.number].frame.file for asked in session.page("next", 0, False)]:
            if "DCIM" not in files[0]:
                break
            pd.DataFrame({"file": files, "label": map(truth, files)}).to_csv("said.csv", index=False)
            import_labels(session, tmp_path / "said.csv")

    monkeypatch.setattr("trainer.page.review_routes.review_routes", lambda open_session: open_session)
    monkeypatch.setattr("trainer.page.server.serve", answer)

    def run(text):
        for line in text.replace("my-bucket", BUCKET).splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program in NOT_RUN or arguments == ["run", "demo"]:
                continue
            if arguments[0] == "init":
                keys = tiny | ({"model.tune": "probe"} if "cards" in arguments else {"train.max_steps": 4})
                if "labels.json" in arguments and "data.split" not in line:  # `init` would choose five folds
                    keys |= {"data.split.folds": 3} if "export" in text else {"data.split.test": 0.25}
                arguments += [f"--set={key}={value}" for key, value in keys.items()]
                arguments += [f"--set={FEWER_FRAMES}"] if "labels.json" in arguments else []
            status, output, errors = command(*arguments)
            assert (program, status) == ("fieldtune", 0), f"{line}\n{errors}"
        return output

    return run


def commands_of(page):
    return "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_readme(follow):
    assert re.search("lora .* probe on field frames", follow(commands_of("README.md")))


def test_from_cards_to_an_occupancy_table(follow, tmp_path, monkeypatch):
    detected, detect = [], OnnxDetector.detect
    monkeypatch.setattr(OnnxDetector, "detect", lambda own, frames: detected.extend(frames) or detect(own, frames))
    follow(commands_of("docs/guides/cards-to-occupancy.md"))
    frames = [*(tmp_path / "cards").rglob("*.JPG"), *(tmp_path / "season").rglob("*.JPG")]
    assert len(detected) == len(frames), "each frame is detected once"
    assert not any(pd.read_csv(tmp_path / name)["needs_review"].any() for name in ("answers.csv", "season.csv"))
    history = pd.read_csv(tmp_path / "tables/histories/fox.csv", index_col="site")
    assert history.shape == (6, 3) and (history == 1).all(axis=None)
    assert "How often is it right" in (tmp_path / "runs/mine/report.html").read_text()
    assert len(list((tmp_path / "sorted/fox/ridge").rglob("*.JPG"))) == 12


def test_from_an_export_to_a_model_and_on_to_a_comparison(follow, tmp_path):
    follow(commands_of("docs/guides/export-to-model.md"))
    assert len(pd.read_csv(tmp_path / "answers.csv")) == 16 and (tmp_path / "bundle.zip").exists()
    said = follow(commands_of("docs/guides/comparing-in-wandb.md"))
    assert json.loads((tmp_path / "runs/comparison/comparison.json").read_text())["verdict"][:30] in said


def test_your_own_training(follow, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    follow("fieldtune init labels.json --out mine.yaml --set data.split.test=0.25")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / OWN_TRAINING).read_text(), re.DOTALL):
        if code.startswith("# my_parts.py"):
            put(tmp_path / "my_parts.py", code)
        elif language == "sh":
            follow(code)
        else:
            exec(code, {})
    assert len(pd.read_parquet(tmp_path / "embeddings.parquet")) == 16 and (tmp_path / "hub/README.md").exists()
    assert (tmp_path / "models/mine/model.json").exists()


def test_bioclip_in_a_bucket(follow, server, tmp_path):
    follow(commands_of("docs/guides/bioclip-on-spot-gpus.md"))
    assert (tmp_path / "bundle/model.onnx").exists()


def test_the_notebook(follow, tmp_path):
    """Its first cell needs Colab. The others run commands, or show a file."""
    cells = json.loads((ROOT / "docs/colab.ipynb").read_text())["cells"]
    for source in ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"][1:]:
        if source.startswith("!"):
            follow(source.replace("!", ""))
        else:
            assert (tmp_path / re.search(r'filename="(.*?)"', source)[1]).exists()
    assert (tmp_path / "tables/events.csv").exists()
