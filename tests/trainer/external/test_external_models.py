"""Other models on a run's test set: files, and a stand-in for a VLM's server on loopback."""

import base64
import io
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fieldtune
from data_prep.common.errors import UserError
from data_prep.io import web
from data_prep.schema.taxonomy import make_taxon
from tests.builders import put, table
from trainer.external import checklist
from trainer.external.classifications import answers_from_file
from trainer.external.open_answers import sort_answers
from trainer.external.vocabulary import Vocabulary

TAXA = {
    "fox": make_taxon({"family": "Canidae", "common_name": "red fox"}, "Vulpes vulpes"),
    "grey fox": make_taxon({"family": "Canidae"}, "Urocyon cinereoargenteus"),
    "gadwall": make_taxon({}, "Anas strepera"),
    "deer": make_taxon({"family": "Cervidae"}),
}
VOCABULARY = Vocabulary([*TAXA, "blank"], TAXA)
BACKBONE = table(
    "taxonID,canonicalName,acceptedNameUsageID,taxonRank,family",
    (2, "Canis vulpes", 1, "species", "Canidae"),
    (1, "Vulpes vulpes", "", "species", "Canidae"),
    (3, "Canis lupus", "", "species", "Canidae"),
    (4, "Capreolus capreolus", "", "species", "Cervidae"),
    (5, "Mareca strepera", "", "species", "Anatidae"),
    (6, "Anas strepera", 5, "species", "Anatidae"),
    delimiter="\t",
)


@pytest.mark.parametrize(
    ("label", "answer", "prediction", "kind", "kind_on_a_partial_list"),
    [
        ("fox", "This is *Vulpes vulpes*.", "fox", "right", None),
        ("fox", "vulpes vulpes", "fox", "right", None),
        ("fox", "A red fox, I think.", "fox", "right", None),
        ("fox", "Canis vulpes", "fox", "synonym", None),
        ("gadwall", "Mareca strepera", "gadwall", "synonym", None),
        ("deer", "Capreolus capreolus", "deer", "right", None),
        ("fox", "Canis lupus", "Canis lupus", "another taxon", None),
        ("deer", "Canis vulpes", "fox", "another taxon", None),
        ("fox", "Red fox (Vulpes nocturnus)", "Vulpes nocturnus", "fabricated", "unverified"),
        ("fox", "Virginia opossum", "", "unparsable", None),
        ("fox", "The picture is too dark.", "", "unparsable", None),
        ("fox", "An arctic fox", "", "unparsable", None),
        ("fox", "This is not a fox.", "", "unparsable", None),
        ("fox", "Either Vulpes vulpes or Canis lupus", "", "unparsable", None),
        ("fox", "V. vulpes", "fox", "right", None),
        ("fox", "There is no animal here.", "blank", "no animal", None),
        ("blank", "If there is no animal, reply: genus.", "", "unparsable", None),
        ("blank", "Empty.", "blank", "right", None),
    ],
)
def test_free_answers_are_sorted_by_kind(
    tmp_path, monkeypatch, label, answer, prediction, kind, kind_on_a_partial_list
):
    path = put(tmp_path / "Taxon.tsv", BACKBONE)
    for least, expected in ((7, kind_on_a_partial_list or kind), (6, kind)):
        monkeypatch.setattr(checklist, "LEAST_NAMES_IN_A_BACKBONE", least)
        (row,) = sort_answers([answer], [label], VOCABULARY, lambda names: checklist.check_names(names, path, tmp_path))
        assert (row["prediction"], row["answer_kind"]) == (prediction, expected)


def test_a_closed_answer_counts_only_if_it_names_one_class():
    answers = ["Fox.", "It is a grey fox", "a fox or a deer", "Two foxes", "foxglove"]
    assert list(map(VOCABULARY.named_in, answers)) == ["fox", "grey fox", None, "fox", None]


def test_speciesnet_and_megadetector_files_give_answers(tmp_path):
    lineages = {
        "a": "0;mammalia;;cervidae;capreolus;capreolus;european roe deer",
        "b": "0;mammalia;carnivora;canidae;;;canine family",
        "c": "0;;;;;;blank",
    }
    images = pd.DataFrame({"file": [f"x/{name}.jpg" for name in "abcd"], "domain": "field"})

    def predictions(content):
        return list(
            answers_from_file(put(tmp_path / "a.json", content), images, VOCABULARY, list(images["file"]))["prediction"]
        )

    rows = [{"filepath": f"C:\\x\\{name}.jpg", "prediction": text} for name, text in lineages.items()]
    assert predictions({"predictions": rows}) == ["deer", "canine family", "blank", ""]

    def box(confidence, *ranked):
        return {"category": "1", "conf": confidence, "classifications": ranked}

    found = {"a": [box(0.5, ["1", 0.9]), box(0.9, ["1", 0.1], ["0", 0.8])], "b": [box(0.1, ["0", 1])], "c": [box(0.9)]}
    content = {"images": [{"file": f"x/{name}.jpg", "detections": boxes} for name, boxes in found.items()]}
    assert predictions(content | {"classification_categories": {"0": "Red Fox", "1": "deer"}}) == [
        "fox",
        "blank",
        "",
        "",
    ]
    with pytest.raises(UserError, match="names no species"):
        predictions({"images": content["images"][2:]})


class Vlm(BaseHTTPRequestHandler):
    """It knows the clean photos by their colour, and nothing of the grey frames."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        picture, prompt = request["messages"][0]["content"]
        self.server.keys.add(self.headers["Authorization"])
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "stall":
            return time.sleep(1.2)
        if fault:
            return self.send_error(fault)
        self.server.answered += 1
        colour = np.asarray(Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].split(",")[1])))).mean(
            (0, 1)
        )
        names = ["Fox.", "Frog.", "Jay.", "Who knows?"]
        if "scientific" in prompt["text"]:
            names = ["Vulpes vulpes", "a true frog", "Cyanocitta cristata", "Vulpes nocturnus"]
        text = names[colour.argmax() if np.ptp(colour) > 30 else 3]
        choice = {"message": {"content": f"<think>fox?</think>{text}"}, "finish_reason": "stop"}
        if request["model"] == "thinker" and request.get("reasoning_effort") != "none":
            choice = {"message": {"content": "", "reasoning": "The user asks"}, "finish_reason": "length"}
        content = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def vlm(monkeypatch):
    monkeypatch.setattr(web, "FIRST_BACKOFF_SECONDS", 0.01)
    monkeypatch.setenv("VLM_KEY", "dummy")
    with ThreadingHTTPServer(("127.0.0.1", 0), Vlm) as server:
        server.faults, server.answered, server.keys = [], 0, set()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.external = {"name": "Tiny VLM", "vlm": "tiny", "url": url, "timeout": 1, "api_key_variable": "VLM_KEY"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_study_recipe_puts_every_model_in_one_report(corpus, tiny_clip, vlm, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(corpus, tmp_path / "corpus"))
    truth = json.loads((corpus / "labels.json").read_text())
    rows = [
        {
            "filepath": f"/mnt/{image['file_name']}",
            "prediction": f"0;;;;;;{truth['categories'][seen['category_id']]['name']}",
        }
        for image, seen in zip(truth["images"], truth["annotations"], strict=True)
    ]
    oracle = {"name": "oracle", "file": put(tmp_path / "speciesnet.json", {"predictions": rows})}
    others = [{"name": "clip", "backbone": tiny_clip}, vlm.external, oracle]
    keys = {
        "model.backbone": tiny_clip,
        "evaluate.others": others,
        "evaluate.checklist": None,
        "wandb.mode": "disabled",
    }

    vlm.faults = [503, "stall", *[None] * 20, *[404] * 9]
    with pytest.raises(UserError, match=r"HTTP 404.*answers so far are kept"):
        fieldtune.run("study", overrides=keys)
    vlm.faults = []
    results = fieldtune.run("study", overrides=keys)
    images = results["counts"]["field_images"] + results["counts"]["clean_images"]
    assert 2 * images <= vlm.answered <= 2 * images + 1 and vlm.keys == {"Bearer dummy"}

    externals = results["against_tuned"]
    assert externals["clip"]["field"] == externals["baseline"]["field"] == results["baseline"]["field"]
    assert (externals["oracle"]["field"]["value"], externals["oracle"]["clean"]) == (1, None)
    for question in ("closed", "open"):
        row = externals[f"Tiny VLM ({question})"]
        assert (row["clean"]["value"], row["gap"]["value"], row["gap"]["holds"]) == (1, 1, True)
    assert row["answers"]["field"] == {"unverified": results["counts"]["field_images"]}
    assert results["where"]["Tiny VLM (open)"]["ranks"]["genus"]["field"]["value"] == pytest.approx(1 / 3)
    assert results["census"]["Tiny VLM (open)"]["added"] == ["Vulpes nocturnus"]
    page = (tmp_path / "corpus/checkpoints/study/report.html").read_text()
    assert "Open answers" in page and "Tiny VLM (closed)" in page and "dummy" not in page

    asked = vlm.answered
    assert fieldtune.run("checkpoints/study") == results and vlm.answered == asked


def test_a_model_that_spends_its_tokens_thinking_is_not_scored_as_wrong(finished_run, vlm, tmp_path):
    run, thinker = (
        shutil.copytree(finished_run, tmp_path / "run"),
        vlm.external | {"vlm": "thinker", "questions": "closed"},
    )
    with pytest.raises(UserError, match=r"48 of its tokens thinking.*reasoning_effort: none"):
        fieldtune.evaluate(run, overrides={"evaluate.others": [thinker]})
    results = fieldtune.evaluate(run, overrides={"evaluate.others": [thinker | {"reasoning_effort": "none"}]})
    assert results["against_tuned"]["Tiny VLM (closed)"]["clean"]["value"] == 1


def test_a_file_that_cannot_be_taken_at_its_word_says_so(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    frames = pd.read_csv(run / "predictions/tuned.csv").query("domain == 'field'")[1:]
    said = {
        "fox": "0;;;;;;Rotfuchs",
        "frog": "0;amphibia;;;;;amphibian",
        "jay": "0;" + "no cv result;" * 5 + "no cv result",
    }
    rows = [{"filepath": row.file, "prediction": said[row.label]} for row in frames.itertuples()]
    path = put(tmp_path / "answers.json", {"predictions": rows})

    def evaluate(**keys):
        return fieldtune.evaluate(run, overrides={"evaluate.others": [{"name": "other", "file": path} | keys]})

    results = evaluate()
    assert "lacks 1 of 72" in results["caveats"][-2] and "never answers fox" in results["caveats"][-1]
    assert results["census"]["other"]["added"] == ["Rotfuchs"]
    renamed = evaluate(rename={"rotfuchs": "fox"})
    assert renamed["against_tuned"]["other"]["field"]["value"] > 0.3
    path.unlink()
    assert evaluate(rename={"rotfuchs": "fox"}) == renamed
    with pytest.raises(UserError, match=r"Cannot read.*mistyped"):
        evaluate(file=tmp_path / "mistyped.json")


def test_folds_pool_the_other_models_too(recipe, tiny_clip, tmp_path):
    keys = {"model.tune": "probe", "data.split.folds": 3, "evaluate.others": [{"name": "clip", "backbone": tiny_clip}]}
    results = fieldtune.run(recipe, overrides=keys, out=tmp_path)
    assert results["against_tuned"]["clip"]["field"] == results["baseline"]["field"]
