"""From a folder of cards to the tables, on one page."""

import io
import json
import shutil
import subprocess
import time
import zipfile
from contextlib import ExitStack, closing

import pandas as pd
import pytest
from selenium.webdriver.support.ui import Select

from tests.builders import put
from tests.conftest import ROOT
from tests.trainer.page.browser import Page
from tests.trainer.page.conftest import client_of, serving
from tests.trainer.review.conftest import KEYS, truth, write_cards
from trainer.app.serving import desk_for, routes_of
from trainer.stages import estimates

_SELECT = """
    const {state, changed} = await import("./static/review/state.js");
    if (arguments[0]) state.selected = new Set(state.cards.filter((card) => arguments[0].includes(card.id)));
    changed();
    return state.cards.map((card) => [card.id, card.files[0].name]);
"""


@pytest.fixture
def cards(tmp_path):
    """Two cameras, with the file of their boxes among them."""
    folder = tmp_path / "chosen" / "my cards"
    shutil.move(write_cards(folder, ["north", "<b>south"], bursts=9), folder / "boxes.json")
    return folder


@pytest.fixture
def open_app(tmp_path, tiny_vit, tiny_clip):
    keys = KEYS | {"model.backbone": tiny_vit, "model.namer": tiny_clip}
    with ExitStack() as stack:
        yield lambda folder=None: stack.enter_context(closing(desk_for(folder, tmp_path / "projects", keys)))


def start(ask, folder, upload=None, **choices):
    choices = {"folder": str(folder), "pattern": None, "speed": "Best", "species": "fox, frog, jay"} | choices
    return ask("api/start", data={"choices": json.dumps(choices)} | ({"boxes": upload} if upload else {}))


def until_idle(ask):
    while (state := ask("api/project").json)["job"]["task"] or state["isOpening"]:
        assert not state["fault"]
        time.sleep(0.1)
    return state


def make_tables(ask, source, rows=(), **files):
    choices = {"source": source, "rows": rows, "gap_minutes": 30, "occasion_days": 3}
    return ask("api/tables", data={"choices": json.dumps(choices), **files})


def test_from_a_folder_to_a_detection_history_in_the_browser(open_app, cards, chromium, monkeypatch, tmp_path):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    page, before = Page(chromium), sorted(cards.rglob("*"))
    with serving(routes_of(open_app())) as address:
        chromium.get(address)
        page.set_width(390)
        page.until(lambda: chromium.find_element("xpath", "//button[.='chosen']").click() is None)
        page.until(lambda: "my cards" in page.text("#folders"))
        page.one("#folder").send_keys("/my cards\n")
        page.until(lambda: "2 cameras <b>south (18), north (18)" in page.text("#layouts"))
        page.one("#species-text").send_keys("fox\nfrog\njay")
        page.until(lambda: page.text("#species-read").startswith("3 species"))
        page.click("[value='boxes.json']")
        assert not page.is_wider_than_its_window()
        page.click("#start")

        page.until(lambda: page.all(".card"), 180)
        while bursts := chromium.execute_script(_SELECT):
            for label in {truth(file) for _, file in bursts}:
                chromium.execute_script(_SELECT, [burst for burst, file in bursts if truth(file) == label])
                page.press(label, "\n")
            page.press("\n")
        assert "These cards are finished" in page.text("#standing")
        page.click("#go-on")
        page.until(lambda: len(page.all("#sheet tbody tr")) == 2)
        page.until(lambda: not page.one("#work").is_displayed(), 180)
        page.click("#make-tables")
        page.until(lambda: "Say when the camera was set up" in page.text("#refusal"))
        page.click("#refusal-close")
        page.click("#use-frames")
        page.until(lambda: "2024-05-09" in (tmp_path / "projects/my cards/draft-of-deployments.csv").read_text())
        chromium.refresh()
        page.until(lambda: page.one("#sheet [name=end]").get_property("value") == "2024-05-09")
        assert not page.is_wider_than_its_window()
        page.click("#make-tables")
        page.until(lambda: page.text("#in-all") == "18 events at 2 sites, in 18 camera days", 180)
        Select(page.one("#table-name")).select_by_value("histories/fox.csv")
        page.until(lambda: page.text("#table").splitlines()[1:] == ["<b>south 1 0", "north 1 0"])
        assert not page.is_wider_than_its_window() and not page.faults()
        chromium.get(f"{address}results/summary.html")
        assert (
            "18 independent events" in page.text(".lead")
            and page.one(".lead").value_of_css_property("font-size") != "16px"
        )
    assert sorted(cards.rglob("*")) == before


def test_work_that_was_cut_short_carries_on_and_a_second_season_joins_the_first(open_app, cards, tmp_path):
    desk = open_app(cards)
    ask = client_of(routes_of(desk))
    assert start(ask, cards, box_file="boxes.json", name="../wood").json["job"]["task"] == "cards"
    project = desk.project
    desk.close()
    assert project.root.parent == tmp_path / "projects" and not project.run.has_finished_training

    ask = client_of(routes_of(open_app()))
    assert until_idle(ask)["canReview"]
    card = ask("api/page").json["cards"][0]
    ask("api/answers", json={"queue": "next", "answers": [{"burst": card["id"], "names": ["lynx"], "seen": ""}]})

    later = tmp_path / "later"
    boxes = write_cards(later, ["north"], bursts=4, seed=1)
    assert "overlaps it" in start(ask, cards / "north").json["error"]
    shutil.rmtree(cards)
    assert start(ask, later, upload=(boxes.open("rb"), "boxes.json")).status_code == 200
    assert len(until_idle(ask)["seasons"]) == 2
    assert [row["site"] for row in ask("api/deployments").json["rows"]] == ["<b>south", "north", "north"]

    swapped = [{"site": "north", "start": "2024-06-01", "end": "2024-05-01"}]
    assert "may be swapped" in make_tables(ask, "typed", swapped).json["error"]
    assert ask("api/deployments").json["rows"][0]["start"] == "2024-06-01"
    sheet = b"Station;Set up;Retrieved\nnorth;1.5.2024;20.5.2024\n<b>south;1.5.2024;20.5.2024\n"
    assert (
        "field.csv needs the columns"
        in make_tables(ask, "uploaded", sheet=(io.BytesIO(b"a\n1"), "field.csv")).json["error"]
    )
    assert make_tables(ask, "guessed").status_code == 200
    while not ask("api/project").json["hasNewTables"]:
        time.sleep(0.1)
    assert make_tables(ask, "uploaded", sheet=(io.BytesIO(sheet), "field.csv")).status_code == 200
    until_idle(ask)
    summary = ask("api/results").json["summary"]
    assert (summary["events"], summary["camera_days"], summary["isOutdated"]) == ({"lynx": 1}, 40, False)
    with zipfile.ZipFile(io.BytesIO(ask("results.zip").data)) as everything:
        assert {"histories/lynx.csv", "summary.html", "model-report.html"} <= set(everything.namelist())
        assert [len(pd.read_csv(everything.open(f"season-{number}.csv"))) for number in (1, 2)] == [36, 8]
    assert ask("results/../recipe.yaml").status_code == ask("results/..%2Frecipe.yaml").status_code == 404


def test_a_slow_computer_is_offered_faster_models_and_keeps_the_namer(tmp_path, cards, monkeypatch):
    monkeypatch.setattr(estimates, "_seconds_for_a_gflop", lambda _: 5.0)
    monkeypatch.setattr("trainer.app.jobs.Jobs.start", lambda *_: None)
    desk = desk_for(None, tmp_path / "projects", {})
    ask = client_of(routes_of(desk))
    speeds = ask("api/cards", json={"text": f'"{cards}"'}).json["speeds"]
    assert [(speed["name"], speed["fitsANight"]) for speed in speeds] == [
        ("Best", False),
        ("Faster", True),
        ("Fastest", True),
    ]
    start(ask, cards, speed="Fastest")
    recipe = desk.project.recipe()
    assert recipe.data.field[0].detector == "megadetector:spruce"
    assert "dinov2-small" in recipe.model.backbone and "siglip" in recipe.model.namer


def test_a_refused_start_names_its_cause_and_leaves_nothing(tmp_path, cards):
    ask = client_of(routes_of(desk_for(None, tmp_path / "projects", {})))
    put(tmp_path / "empty" / "notes.txt", "")
    assert "holds no images" in ask("api/cards", json={"text": str(tmp_path / "empty")}).json["error"]
    assert "There is no folder" in ask("api/folders", json={"text": "nowhere"}).json["error"]
    assert "holds fieldtune's projects too" in start(ask, tmp_path).json["error"]
    assert "is not the JSON of" in start(ask, cards, upload=(io.BytesIO(b"{}"), "boxes.json")).json["error"]
    assert not list((tmp_path / "projects").iterdir())


def test_the_launcher_sets_up_once_and_opens_the_app(tmp_path):
    checkout = tmp_path / "a checkout"
    shutil.copytree(ROOT / "start", checkout / "start")
    put(checkout / "pyproject.toml", "first")
    app = checkout / ".app/python/bin/fieldtune"
    put(app, '#!/bin/sh\necho "$PWD" "$@"').chmod(0o755)
    put(tmp_path / "bin/uv", '#!/bin/sh\necho "uv $1"').chmod(0o755)

    def launch():
        variables = {"PATH": f"{tmp_path / 'bin'}:/usr/bin:/bin"}
        command = ["sh", checkout / "start/macos.command", "cards"]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True).stdout.splitlines()

    assert launch()[1:] == ["uv venv", "uv pip", f"{tmp_path} app cards"]
    assert launch() == [f"{tmp_path} app cards"]
