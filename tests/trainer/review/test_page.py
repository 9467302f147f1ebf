"""The review page: its server, and the page itself in headless Chromium."""

import re
import subprocess
import sys
import threading
from contextlib import ExitStack

import pandas as pd
import pytest
import requests

import fieldtune
from tests.builders import megadetector, put
from tests.trainer.review.conftest import BOX, write_cards
from trainer.project.memory import open_memory
from trainer.review.opening import open_own, open_season
from trainer.review.server import make_app, open_server
from trainer.runs.run_folder import RunFolder

HOME = "http://127.0.0.1:8000"


@pytest.fixture
def remember(run):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(open_memory(RunFolder(run)))


@pytest.fixture
def session(run, remember):
    return open_own(remember(), "first")


def client_of(session):
    client = make_app(session, "mine", "secret").test_client()
    return lambda path, **more: client.open(
        path, **{"base_url": HOME, "method": "POST" if "json" in more else "GET"} | more
    )


def said(card, *names, seen="", queue="teach"):
    return {"queue": queue, "answers": [{"burst": card["number"], "names": names, "seen": seen}]}


def labels_in(run):
    with RunFolder(run).open_answers(()) as answers:
        return sorted(answer.label for answer in answers)


def test_only_the_printed_address_from_this_machine_is_served(session):
    ask = client_of(session)
    assert ask("/secret/").status_code == ask("/secret/pictures/0").status_code == 200
    for path in ("/", "/wrong/api/page", "/static/review.js"):
        assert ask(path).status_code == 403
    assert ask("/secret/api/page", base_url="http://elsewhere.example:8000").status_code == 403
    assert ask("/secret/api/answers", json={}, headers={"Origin": "http://elsewhere.example"}).status_code == 403
    for path in ("pictures/99999", "pictures/0/9", "static/../server.py"):
        assert ask(f"/secret/{path}").status_code == 404


def test_a_malformed_answer_is_refused(session):
    assert client_of(session)("/secret/api/answers", json={"queue": "teach"}).status_code == 400


def test_a_second_tab_cannot_overwrite_an_answer_that_it_has_not_seen(session, run, remember):
    one, other = client_of(session), client_of(open_own(remember(), "second"))
    card = one("/secret/api/page").json["cards"][0]
    assert one("/secret/api/answers", json=said(card, "FOX")).json["labels"] == {str(card["number"]): "fox"}
    assert other("/secret/api/answers", json=said(card, "jay")).status_code == 409
    assert labels_in(run) == ["fox"] * 2
    assert other("/secret/api/answers", json=said(card, "jay", seen="fox")).json["replaced"] == ["first"]
    assert labels_in(run) == ["jay"] * 2


def test_the_random_sample_has_no_suggestions_and_cannot_be_skipped(session):
    ask = client_of(session)
    page = ask("/secret/api/page?queue=score").json
    assert page["cards"] == ask("/secret/api/page?queue=score&skip=24").json["cards"]
    assert {card["suggestion"] for card in page["cards"]} == {""}
    after = ask("/secret/api/answers", json=said(page["cards"][0], "fox", queue="score")).json
    assert after["queues"][2]["needed"] == page["queues"][2]["needed"] - 1 == 99


def test_people_are_hidden_until_asked_for(run, tmp_path, remember):
    write_cards(tmp_path / "season", ["new"], bursts=1)
    found = {f"new/DCIM/100RECNX/IMG_00{n}.JPG": [("1", 0.9, BOX), ("2", 0.9, BOX)][: n + 1] for n in range(2)}
    fieldtune.predict(
        run, tmp_path / "season", detections=put(tmp_path / "md.json", megadetector(found)), out=tmp_path / "a.csv"
    )
    ask = client_of(open_season(remember(), tmp_path / "season", tmp_path / "a.csv", "first"))
    assert not ask("/secret/api/page").json["cards"] and ask("/secret/pictures/0").status_code == 404
    assert ask("/secret/api/page?people").json["cards"] and ask("/secret/pictures/0?people").status_code == 200


def test_an_answer_survives_a_kill_and_a_half_written_row(run):
    command = [sys.executable, "-m", "fieldtune", "review", str(run), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http\S+", server.stdout.readline())[0]
            card = requests.get(f"{address}api/page", timeout=60).json()["cards"][0]
            assert requests.post(f"{address}api/answers", json=said(card, "fox"), timeout=60).ok
        finally:
            server.kill()
    with (run / "corrections.csv").open("a") as file:
        file.write('"bog camera/IMG')
    assert labels_in(run) == ["fox", "fox"] and list(pd.read_csv(run / "corrections.csv")["label"]) == ["fox", "fox"]


@pytest.fixture
def browser(session, chromium):
    server, address = open_server(session, "<b>mine</b>")
    threading.Thread(target=server.serve_forever).start()
    try:
        chromium.get(address)
        yield chromium
        assert not [entry for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"]
    finally:
        server.shutdown()


def test_labelling_with_the_keys(browser, run):
    from selenium.webdriver import ActionChains, Keys
    from selenium.webdriver.support.ui import WebDriverWait

    def count(selector):
        return len(browser.find_elements("css selector", selector))

    def press(*keys, saved):
        ActionChains(browser).send_keys(*keys).perform()
        WebDriverWait(browser, 60).until(lambda _: count(".card.saved") == saved and count(".card"))

    press(saved=0)
    assert "will finish these cards" in browser.find_element("id", "needed").text
    assert browser.find_element("id", "name").text == "<b>mine</b>"
    browser.find_element("xpath", "//nav/button[starts-with(., 'Teach')]").click()
    WebDriverWait(browser, 60).until(lambda _: count(".card") == 24)
    suggestion = browser.find_element("css selector", ".card b").text.partition("?")[0]
    press(Keys.ENTER, "b", "/", "forg + <i>stoat", Keys.ENTER, saved=3)
    assert set(labels_in(run)) == {suggestion, "blank", "<i>stoat|frog"} and not count("i")
    press(" ", Keys.RIGHT, " ", "c", saved=5)
    assert labels_in(run).count("unknown") == 4
    press("z", saved=3)
    assert "unknown" not in labels_in(run)

    browser.find_elements("css selector", ".card")[9].click()
    WebDriverWait(browser, 60).until(lambda _: browser.find_element("id", "whole").get_property("naturalWidth"))
    assert (count("#boxes div"), count("#strip button")) == (1, 2)
    press("p", Keys.ESCAPE, saved=4)
    press("l", saved=0)


def test_one_file_is_labelled_apart_and_a_mark_is_taken_back(browser, run):
    from selenium.webdriver import ActionChains, Keys
    from selenium.webdriver.support.ui import WebDriverWait

    def after(*keys, until):
        ActionChains(browser).send_keys(*keys).perform()
        WebDriverWait(browser, 60).until(lambda _: until())

    def cards():
        return len(browser.find_elements("css selector", ".card"))

    after(until=lambda: cards() == 12)
    after("v", Keys.RIGHT, "s", until=lambda: cards() == 13)
    after("p", until=lambda: labels_in(run) == ["person"] and browser.find_element("id", "people").is_displayed())
    browser.find_element("id", "people").click()
    WebDriverWait(browser, 60, ignored_exceptions=[Exception]).until(
        lambda _: browser.find_element("xpath", "//nav/button[starts-with(., 'People')]").click() is None
    )
    after(until=lambda: cards() == 2)
    after(Keys.RIGHT, "x", until=lambda: labels_in(run) == ["no person"])
