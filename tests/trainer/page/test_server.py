"""The page's server, without a browser."""

import mimetypes
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import requests
from PIL import Image

import fieldtune
from tests.builders import SIDE, clean_photo, megadetector, put, taken_at
from tests.trainer.page.conftest import client_of, labels_in, routes_of
from tests.trainer.review.conftest import BOX, answer, truth, write_cards
from trainer.review.opening import open_season


def said(card, *names, seen="", queue="teach", **more):
    return {"queue": queue, "answers": [{"burst": card["id"], "names": names, "seen": seen, **more}]}


def season_of(run, opened, found, bursts):
    season, table = run.parent / "season", run.parent / "a.csv"
    write_cards(season, ["new"], bursts=bursts)
    boxes = put(run.parent / "md.json", megadetector(found)) if found else season.with_suffix(".json")
    put(season / "new/broken.avi", b"RIFF")
    fieldtune.predict(run, season, detections=boxes, out=table)
    memory = opened(run)
    return client_of(routes_of(open_season(memory, season, table, "first", memory.recipe.machine)))


def test_only_the_printed_address_from_this_machine_is_served(session):
    mimetypes.add_type("text/plain", ".js")  # as in Windows' registry
    ask, picture = client_of(routes_of(session)), session.bursts[0].frame.picture
    assert ask("").status_code == ask(f"pictures/{picture}").status_code == 200
    assert ask("static/main.js").mimetype == "text/javascript"
    for path in ("/", "/wrong/api/page", "/static/main.js"):
        assert ask(path).status_code == 403
    assert ask("api/page", base_url="http://elsewhere.example:8000").status_code == 403
    assert ask("api/answers", json={}, headers={"Origin": "http://elsewhere.example"}).status_code == 403
    for path in ("pictures/99999", "clips/99999", "static/../server.py"):
        assert ask(path).status_code == 404
    assert ask("api/answers", json={"queue": "teach"}).status_code == 400


def test_a_second_tab_cannot_overwrite_an_answer_that_it_has_not_seen(session, run, reopen):
    one, other = client_of(routes_of(session)), client_of(routes_of(reopen("second")))
    card = one("api/page").json["cards"][0]
    assert one("api/answers", json=said(card, "FOX")).json["answers"][card["id"]]["label"] == "fox"
    assert other("api/answers", json=said(card, "jay")).status_code == 409
    assert labels_in(run) == ["fox"] * 2
    assert other("api/answers", json=said(card, "jay", seen="fox")).json["replaced"] == ["first"]
    assert labels_in(run) == ["jay"] * 2


def test_the_random_sample_has_no_suggestions_cannot_be_skipped_and_counts_only_usable_answers(session):
    ask = client_of(routes_of(session))
    page = ask("api/page?queue=score").json
    assert page["cards"] == ask("api/page?queue=score&skip=24").json["cards"]
    assert not any(card["suggestion"] for card in page["cards"])
    for card, name in zip(page["cards"], ["fox", "unknown"], strict=False):
        assert (
            ask("api/answers", json=said(card, name, queue="score")).json["standing"]
            == "The score needs 99 more answers."
        )
    while cards := ask("api/page?queue=score").json["cards"]:
        answers = [said(card, "unknown")["answers"][0] for card in cards]
        standing = ask("api/answers", json={"queue": "score", "answers": answers}).json["standing"]
    assert "Nothing is left to ask, and the score has only 1 usable answer of" in standing


def test_people_are_hidden_until_asked_for(run, opened):
    found = {f"new/DCIM/100RECNX/IMG_00{n}.JPG": [("1", 0.9, BOX), ("2", 0.9, BOX)][: n + 1] for n in range(2)}
    ask = season_of(run, opened, found, bursts=1)
    picture = ask("api/page?queue=people&people").json["cards"][0]["id"]
    assert not any(ask(f"api/page?queue={queue}").json["cards"] for queue in ("next", "people", "browse"))
    assert ask(f"pictures/{picture}").status_code == ask(f"clips/{picture}").status_code == 404
    assert ask(f"pictures/{picture}?people").status_code == 200


def test_the_audit_counts_visits_and_a_damaged_file_is_owned_up_to(run, opened):
    ask = season_of(run, opened, None, bursts=3)
    card = ask("api/page?queue=audit").json["cards"][0]
    one, other = ask("api/part", json={"queue": "audit", "pictures": [card["id"]]}).json["cards"]
    assert "needs 3 more visits" in ask("api/answers", json=said(one, "fox", queue="audit")).json["standing"]
    assert "needs 2 more visits" in ask("api/answers", json=said(other, "jay", queue="audit")).json["standing"]
    for card in ask("api/page").json["cards"]:
        ask("api/answers", json=said(card, "fox", queue="next"))
    assert re.search("are finished.* 1 file cannot be read", ask("api/page").json["standing"])


def test_keys_keep_their_species_and_a_corrected_slip_leaves_the_list(session, run, reopen):
    ask = client_of(routes_of(session))
    first, second, *_ = ask("api/page").json["cards"]
    ask("api/answers", json=said(first, "badger"))
    assert ask("api/answers", json=said(second, "aardvrak")).json["keys"] == [
        "fox",
        "frog",
        "jay",
        "badger",
        "aardvrak",
    ]
    fieldtune.run(run)
    ask = client_of(routes_of(reopen()))
    after = ask("api/answers", json=said(second, "elephant", "person", seen="aardvrak")).json
    assert after["keys"] == ["fox", "frog", "jay", "badger", "aardvrak", "elephant"]
    assert after["species"] == ["fox", "frog", "jay", "badger", "elephant"]
    assert after["answers"][second["id"]]["label"] == "elephant|person"


def test_browsing_by_species_caller_site_date_confidence_and_likeness(run, reopen):
    answered = len(answer(run, 40))
    ask = client_of(routes_of(reopen()))

    def browse(**filters):
        page = ask("api/page", query_string={"queue": "browse"} | filters).json
        return page["total"], page["cards"]

    assert browse(by="person")[0] == answered and browse()[0] == answered + browse(by="model")[0] > answered
    total, cards = browse(species="frog", by="model")
    assert total and {truth(card["files"][0]["name"]) for card in cards} == {"frog"}
    _, cards = browse(site="=hill camera", since="2024-05-03", until="2024-05-09", order="time")
    days = [card["files"][0]["time"][:10] for card in cards]
    assert {card["site"] for card in cards} == {"=hill camera"} and "2024-05-03" <= days[0] < days[-1] <= "2024-05-09"
    assert browse(most=90)[0] + browse(least=91)[0] == browse()[0] > browse(most=99)[0]
    assert browse(skip=24)[1][0]["id"] not in [card["id"] for card in browse()[1]]

    frog = browse(species="frog", by="model")[1][0]
    _, alike = browse(like=frog["id"])
    assert alike[0]["id"] == frog["id"] and {truth(card["files"][0]["name"]) for card in alike[:8]} == {"frog"}
    ask("api/answers", json=said(frog, "toad", queue="browse"))
    assert [card["id"] for card in browse(species="toad", by="person")[1]] == [frog["id"]]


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


def test_a_card_shows_the_box_that_is_in_doubt(run, opened):
    rng, halves = np.random.default_rng(0), [[0.0, 0.0, 0.5, 1.0], [0.5, 0.0, 0.5, 1.0]]
    answer(run, 60)
    fieldtune.run(run)
    found = {}
    for number, beside in enumerate(["fox", "jay", "fox"]):
        frame = Image.new("RGB", (2 * SIDE, SIDE))
        for place, name in enumerate(["fox", beside]):
            frame.paste(clean_photo(name, rng).resize((SIDE, SIDE)), (place * SIDE, 0))
        put(run.parent / f"pair/{number}.jpg", taken_at(frame, f"2025:05:01 10:00:0{number}"))
        found[f"{number}.jpg"] = [("1", 0.9 - number / 10, halves[0]), ("1", 0.6, halves[1])]
    boxes, table = put(run.parent / "md.json", megadetector(found)), run.parent / "a.csv"
    fieldtune.predict(run, run.parent / "pair", detections=boxes, out=table)
    memory = opened(run)
    ask = client_of(routes_of(open_season(memory, run.parent / "pair", table, "first", memory.recipe.machine)))
    shown = {card["files"][card["shown"]]["name"]: card for card in ask("api/page?queue=audit").json["cards"]}
    card = shown["1.jpg"]
    assert card["crop"] == halves[1]
    assert [box["isDoubted"] for box in card["files"][card["shown"]]["boxes"]] == [False, True]
