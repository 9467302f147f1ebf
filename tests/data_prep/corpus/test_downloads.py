"""Images by URL and GBIF's names, against a server on loopback that fails as real ones do."""

import json
import threading
import time
from collections import defaultdict
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

import fieldtune
from data_prep.common.errors import UserError
from data_prep.corpus import downloads
from data_prep.io import web
from data_prep.io.tables import read_table
from data_prep.schema.records import download_name
from data_prep.shards.reading import Shards
from data_prep.sources import gbif
from tests.builders import blotches, jpeg, put, table

IMAGE = jpeg(blotches(0))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        name = unquote(address.path[1:])
        with server.lock:
            server.asked[name].append(time.monotonic())
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        script = server.scripts.get(name, [])
        step = script.pop(0) if script else server.usual
        time.sleep(0.6 if step == "stall" else server.delay)
        with server.lock:
            server.open -= 1
        if step in ("drop", "stall"):
            return
        status, headers = step if isinstance(step, tuple) else (step if isinstance(step, int) else 200, {})
        body = b"<html>Please log in" if step == "page" else IMAGE
        if server.has_many_pictures:
            body = jpeg(blotches(list(name.encode())))
        if name == "species/match":
            body = json.dumps(server.names.get(parse_qs(address.query)["name"][0], {"matchType": "NONE"})).encode()
        if name == "v2/species/match":
            body = json.dumps(server.names[parse_qs(address.query)["scientificName"][0]]).encode()
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if step == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(web, "FIRST_BACKOFF_SECONDS", 0.01)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.has_many_pictures = False
        running.url = f"http://127.0.0.1:{running.server_port}"
        running.lock, running.asked, running.scripts, running.names = threading.Lock(), defaultdict(list), {}, {}
        running.usual, running.delay, running.open, running.most_open = 200, 0, 0, 0
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def fetch(server, folder, names, connections=3, retry=True):
    urls = [f"{server.url}/{name}" for name in names]
    failed = downloads.download(urls, folder, connections, folder / "failed.sqlite", retry)
    return {url.rpartition("/")[2]: reason.removeprefix("download failed: ") for url, reason in failed.items()}


def test_passing_faults_are_retried_and_lasting_ones_named(server, tmp_path, monkeypatch):
    monkeypatch.setattr(web, "SILENCE_SECONDS", 0.5)
    server.scripts = {
        "flaky": [500, "drop", "cut"],
        "slow": ["stall"],
        "moved": [(302, {"Location": "/elsewhere"})],
        "gone": [404],
        "page": ["page"],
        "down": [503] * 9,
        "huge": [(200, {"Content-Length": 10**10})],
    }
    failed = fetch(server, tmp_path, list(server.scripts))
    assert failed.keys() == {"gone", "page", "down", "huge"}
    assert (failed["gone"], failed["page"], failed["down"]) == ("HTTP 404", "not an image", "HTTP 503")
    assert (len(server.asked["gone"]), len(server.asked["down"])) == (1, web.ATTEMPTS)
    assert server.asked["down"][-1] - server.asked["down"][-2] >= 0.06
    assert [path.read_bytes() for path in tmp_path.glob("*/*")] == [IMAGE] * 3


@pytest.mark.parametrize("form", ["seconds", "date"])
@pytest.mark.slow
def test_retry_after_is_honoured(server, tmp_path, form):
    server.scripts["a"] = [
        (429, {"Retry-After": "1" if form == "seconds" else formatdate(time.time() + 3, usegmt=True)})
    ]
    assert fetch(server, tmp_path, "a") == {}
    assert server.asked["a"][1] - server.asked["a"][0] >= 1


def test_a_pause_of_hours_stops_the_run(server, tmp_path):
    server.scripts["a"] = [(429, {"Retry-After": "7200"})]
    with pytest.raises(UserError, match="pause of 120 minutes"):
        fetch(server, tmp_path, "a")


def test_connections_are_bounded(server, tmp_path):
    server.delay = 0.05
    fetch(server, tmp_path, range(12))
    assert 1 < server.most_open <= 3


def test_an_outage_stops_the_run_and_the_next_carries_on(server, tmp_path):
    fetch(server, tmp_path, range(5))
    server.usual = 503
    with pytest.raises(UserError, match=r"keep failing.*HTTP 503"):
        fetch(server, tmp_path, range(40), connections=4)
    server.usual = 200
    assert fetch(server, tmp_path, range(40)) == {}
    assert all(len(server.asked[str(number)]) == 1 for number in range(5))
    assert (tmp_path / download_name(f"{server.url}/39")).exists()


def test_failures_stand_once_training_has_begun(server, tmp_path):
    server.scripts["a"] = [404]
    assert fetch(server, tmp_path, "ab") == fetch(server, tmp_path, "ab", retry=False) == {"a": "HTTP 404"}
    assert fetch(server, tmp_path, "ab") == {}


def recipe_with(folder, rows, source="", data=""):
    put(folder / "labels.csv", table("file,site,label,license,credit", *rows))
    text = f"name: x\nmodel: {{backbone: 'timm:x'}}\ndata:\n  field: [{{path: labels.csv, {source}}}]\n  {data}\n"
    return put(folder / "recipe.yaml", text)


def test_caps_come_before_downloads_and_the_totals_add_up(server, tmp_path):
    rows = [
        (f"../{site} #/{n}.jpg", site, label, "CC-BY", "A trust") for site in "abcd" for n, label in enumerate("pppq")
    ]
    server.scripts["a #/3.jpg"], server.has_many_pictures = [403], True
    recipe = recipe_with(tmp_path, rows, f"images: '{server.url}/all?key=secret'", "caps: {per_class: 4}")
    assert fieldtune.inspect(recipe)["images_to_download"] == 8 and not server.asked
    shards = Shards(fieldtune.prepare(recipe, out=tmp_path / "run"))
    skipped = read_table(shards.folder / "skipped.csv", ["file", "reason"])
    assert len(server.asked) == 8
    assert sorted([*shards.index["file"], *skipped["file"]]) == sorted(row[0] for row in rows)
    assert shards.manifest["skipped_by_reason"] == {"over the cap per class": 8, "download failed": 1}
    assert set(zip(shards.index["licence"], shards.index["credit"], strict=True)) == {("CC-BY", "A trust")}
    assert {path.name for path in tmp_path.iterdir()} == {"labels.csv", "recipe.yaml", "run"}
    assert not any(b"secret" in path.read_bytes() for path in shards.folder.iterdir())


def test_gbif_completes_exact_names_and_is_asked_once(server, tmp_path):
    fox = {"kingdom": "Animalia", "family": "Canidae", "genus": "Vulpes", "species": "Vulpes vulpes"}
    server.names = {"Vulpes vulpes": fox | {"matchType": "EXACT"}, "Vole": fox | {"matchType": "FUZZY"}}
    labels, server.has_many_pictures = ("vulpes_vulpes", "vole", "empty"), True
    rows = [(f"{server.url}/{site}{label}", site, label, "", "") for site in "abc" for label in labels]
    recipe = recipe_with(tmp_path, rows, data=f"gbif: {server.url}")
    for _ in range(2):
        fieldtune.prepare(recipe, out=tmp_path / "run")
    assert len(server.asked["species/match"]) == 2
    classes = read_table(tmp_path / "run/classes.csv", ["label"])
    assert classes[["label", "family", "species"]].to_numpy().tolist() == [["vulpes vulpes", "Canidae", "vulpes"]]
    server.usual = 500
    with pytest.raises(UserError, match=r"remove data\.gbif"):
        fieldtune.prepare(recipe, out=tmp_path / "other")


def test_gbifs_second_api_gives_the_accepted_name_and_knows_a_homonym(server, tmp_path):
    ranks = {
        "KINGDOM": "Animalia",
        "SUBFAMILY": "Felinae",
        "GENUS": "Herpailurus",
        "SPECIES": "Herpailurus yagouaroundi",
    }
    found = {"classification": [{"key": "1", "name": name, "rank": rank} for rank, name in ranks.items()]}
    server.names = {
        "Puma yagouaroundi": found | {"synonym": True, "diagnostics": {"matchType": "EXACT"}},
        "Puma yagoroundi": found | {"diagnostics": {"matchType": "VARIANT"}},
        "Morus": {"diagnostics": {"matchType": "NONE", "processingFlags": ["MULTIPLE_MATCHES_SAME_CONFIDENCE"]}},
    }
    assert gbif.API.endswith("/v2") and gbif.match_names(server.names, f"{server.url}/v2", tmp_path) == {
        "Puma yagouaroundi": {"kingdom": "Animalia", "genus": "Herpailurus", "species": "yagouaroundi"},
        "Puma yagoroundi": {},
        "Morus": {"genus": "Morus"},
    }
