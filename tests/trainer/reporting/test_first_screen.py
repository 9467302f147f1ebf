"""What an ordinary project of eight cameras is told, and how its report lies on a screen."""

import json

import pytest

import fieldtune
from tests.builders import write_corpus

QUESTIONS = ["How often is it right", "Which species can I trust?", "How much must I still check?", "What should I do"]


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_vit):
    home = write_corpus(tmp_path_factory.mktemp("eight"), sites=8, frames_per_site=12, photos_per_class=0)
    labels = home / "labels.json"
    labels.write_text(labels.read_text().replace('"fox"', f'"fox{"_with_a_very_long_name" * 4}"'))
    keys = {"model.backbone": tiny_vit, "model.tune": "probe", "machine.accelerator": "cpu"}
    fieldtune.init(labels, overrides=keys, out=home / "mine.yaml")
    fieldtune.run(
        home / "mine.yaml", overrides={"data.split.folds": None, "wandb.mode": "disabled"}, out=home / "split"
    )
    return home


def test_init_picks_folds_and_wandb_is_mentioned_once_to_those_who_ask(project, tmp_path, command):
    status, said, log = command("run", project / "mine.yaml", "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert status == 0 and len(results["folds"]) == 5 and results["counts"]["field_sites"] == 8
    assert "% of frames (likely" in said and said.splitlines()[-1].startswith("Next:   fieldtune ")
    assert "W&B" not in said + log
    assert command("run", tmp_path, "--set=wandb.project=mine")[2].count("wandb sync") == 1


def test_init_leaves_a_split_that_was_asked_for(project):
    assert "folds" not in fieldtune.init(project / "labels.json", overrides={"data.split.test": 0.3})


def test_the_dry_run_says_what_cannot_be_measured(project, command):
    folds, split = (
        " ".join(command("run", project / "mine.yaml", "--dry-run", *keys)[1].split())
        for keys in ([], ["--set=data.split.folds="])
    )
    assert "96 frames of animals at 8 site(s)" in folds and "no data.clean" in folds and "No species" not in folds
    assert "at 2 site(s)" in split and "frog, jay. To test every site" in split


def test_without_gap_classes_the_headline_and_compare_use_every_class(project, tmp_path):
    results = json.loads((project / "split/results.json").read_text())
    page, accuracy = (project / "split/report.html").read_text(), results["tuned"]["field_all"]
    assert not results["gap_classes"] and "not measured" not in page
    assert f"{100 * results['tuned']['top1']['value']:.0f}%</b> of frames (" in page
    assert f"With each of the 3 classes counted equally, it is {100 * accuracy['value']:.0f}%" in page
    assert f"was {100 * accuracy['value']:.1f}% (95% CI" in page.partition("<blockquote>")[2]
    keys = {"data.split.folds": None, "wandb.mode": "disabled", "model.margin": 1.5}
    fieldtune.run(project / "mine.yaml", overrides=keys, out=tmp_path / "wide")
    comparison = fieldtune.compare([project / "split", tmp_path / "wide"], out=tmp_path)
    assert comparison["runs"]["split"]["field"] == accuracy and comparison["runs"]["wide"]["difference"]["field"]
    assert (
        comparison["verdict"].startswith("wide ")
        and comparison["verdict"] in (tmp_path / "comparison.html").read_text()
    )


def test_the_first_screen_has_the_answers_and_nothing_scrolls_sideways(project, finished_run, chromium):
    def resize(width):
        metrics = {"width": width, "height": 768, "deviceScaleFactor": 1, "mobile": False}
        chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    for run in (project / "split", finished_run):
        resize(1366)
        chromium.get((run / "report.html").as_uri())
        parts = chromium.find_elements("css selector", "section, svg")
        shown = [part for part in parts if part.rect["y"] + part.rect["height"] <= 768]
        assert "svg" in [part.tag_name for part in shown]
        assert all(any(question in part.text for part in shown) for question in QUESTIONS)
        chromium.execute_script("document.querySelectorAll('details').forEach(part => part.open = true)")
        for width in (1366, 1100, 800, 400):
            resize(width)
            assert chromium.execute_script("return document.documentElement.scrollWidth") <= width
