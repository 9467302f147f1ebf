"""Clean photos from a stand-in for iNaturalist's API, whose answers have the fields of the real one's."""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

import fieldtune
from data_prep.io.tables import read_table
from data_prep.sources import inaturalist_api
from data_prep.sources.source import PhotoRequest
from tests.builders import clean_photo, jpeg
from trainer.runs.locating import load_recipe

FOX = {"kingdom": "Animalia", "family": "Canidae", "genus": "Vulpes", "species": "vulpes"}


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        address, state = urlsplit(self.path), self.server
        query = dict(parse_qsl(address.query))
        state.asked.append((address.path, query, time.monotonic()))
        if state.is_down:
            return self.send_error(404)
        if address.path.startswith("/photos/"):
            number = int(address.path.split("/")[2])
            label = {"Vulpes": "fox", "Cyanocitta": "jay"}.get(state.names[number // 1000].split()[0], "frog")
            content = jpeg(clean_photo(label, np.random.default_rng(number)))
        else:
            content = json.dumps({"results": getattr(self, address.path.rpartition("/")[2])(query)}).encode()
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(content)

    def taxa(self, query):
        self.server.names.append(name := query["q"])
        found = {"id": len(self.server.names) - 1, "rank": "species", "ancestor_ids": [48460, 1], "matched_term": name}
        plant, near = {"id": 98, "name": name, "ancestor_ids": [48460, 47126]}, {"id": 99, "name": f"{name}oides"}
        return [plant, found | near | {"matched_term": near["name"]}, found | {"name": "A newer name"}]

    def observations(self, query):
        def observation(number):
            number, odd = 1000 * int(query["taxon_id"]) + number, self.server.oddities.get(number, {})
            photo = {"id": number, "license_code": odd.get("licence", "cc-by"), "attribution": f"(c) observer {number}"}
            photo["url"] = f"{self.server.url}/photos/{number}/square.jpeg?1536150664"
            about = {"id": number + 7, "quality_grade": "research", "user": {"id": odd.get("user", number)}}
            return about | {"photos": [photo], "annotations": odd.get("annotations", [])}

        assert (query["quality_grade"], query["photo_license"]) == ("research", "cc0,cc-by")
        return list(map(observation, range(20, 24) if "term_value_id" in query else range(30)))

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(inaturalist_api, "SECONDS_BETWEEN_REQUESTS", 0.02)
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.asked, server.names, server.oddities, server.is_down = [], [], {}, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_only_live_openly_licensed_animals_are_listed_and_few_by_one_observer(api, tmp_path, caplog):
    def noted(kind, value):
        return {"annotations": [{"controlled_attribute_id": kind, "controlled_value_id": value}]}

    api.oddities = {
        0: noted(17, 19),
        1: noted(22, 26),
        2: {"licence": None},
        3: {"licence": "cc-by-nc"},
        4: noted(22, 24),
    }
    api.oddities |= {number: {"user": -1} for number in range(5, 15)}
    classes = {"red fox": FOX, "canid": {"family": "Canidae"}, "vulpes sp": {"genus": "Vulpes"}, "thing": {}}
    records = inaturalist_api.list_photos(PhotoRequest(12, ("cc0", "cc-by"), api=api.url), classes, tmp_path / "list")
    assert sorted(int(record.file[:-4]) for record in records) == [4, 5, 6, 7, 8, 9, 15, 16, 20, 21, 22, 23]
    assert records[0].url == f"{api.url}/photos/15/medium.jpeg?1536150664" and records[0].labels == ("red fox",)
    assert api.names == ["Vulpes vulpes"] and "No photo of canid, thing, vulpes sp" in caplog.text
    assert all(later[2] - earlier[2] >= 0.02 for earlier, later in pairwise(api.asked))


def test_a_recipe_fetches_credited_photos_once_and_reports_a_gap(api, recipe, tmp_path, command):
    source = {"path": "online:inaturalist", "api": api.url, "per_class": 20}
    keys = {"data.clean": [source], "model.tune": "probe"}
    assert fieldtune.inspect(recipe, overrides=keys)["images"] == 288 and not api.asked
    results = fieldtune.run(recipe, overrides=keys, out=tmp_path)
    assert results["baseline"]["gap"] and results["counts"]["clean_images"] >= 10
    credits = read_table(tmp_path / "data/credits.csv", ["credit"])
    assert len(credits) == 40 and set(credits["licence"]) == {"cc-by"}
    assert "(c) observer 0, https://www.inaturalist.org/observations/7" in set(credits["credit"])
    assert Counter(path.split("/")[1] for path, *_ in api.asked) == {"taxa": 2, "observations": 4, "photos": 40}

    api.is_down = True
    assert "Nothing to do" in command("run", tmp_path)[1]
    (tmp_path / "cache/downloads/inaturalist.sqlite").unlink()
    assert "Nothing to do" in command("run", tmp_path)[1]
    with pytest.raises(fieldtune.UserError, match=r"HTTP 404.*--set data\.clean="):
        fieldtune.prepare(recipe, overrides=keys, out=tmp_path / "other")
    with pytest.raises(fieldtune.UserError, match=r"Add data\.taxonomy"):
        fieldtune.prepare(recipe, overrides=keys | {"data.taxonomy": None}, out=tmp_path / "other")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data.clean.0.per_class": 500}, "less than or equal to 200"),
        ({"data.clean.0.licences": "all rights reserved"}, "cc-by"),
        ({"data.clean.0.images": "photos"}, "for a labels file"),
        ({"data.field.0.per_class": 5}, "only for"),
        ({"data.clean": ["online:flickr"]}, "is not a source"),
        ({"data.field": ["online:inaturalist"]}, "under `clean`"),
    ],
)
def test_mistakes_in_the_source_are_named(keys, message):
    with pytest.raises(fieldtune.UserError, match=message):
        load_recipe("cct20", keys)
