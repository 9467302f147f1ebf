"""One run with one curve, through the real client: offline, and against a stand-in for the server on loopback."""

import gzip
import json
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.processes import Trigger, exit_status, start
from tests.conftest import new_process

STEP = "trainer.training.module:TuningModule.training_step"


def test_offline_restarts_leave_one_run_with_each_step_once(quick, tmp_path):
    run = ["run", *quick, "--set=wandb.mode=offline", "--set=train.checkpoint_every_steps=5", "--out", tmp_path / "run"]
    triggers = Trigger(STEP, 15), Trigger(STEP, 13, number=signal.SIGTERM), None
    assert [exit_status(start(run, tmp_path / "log", {}, trigger)) for trigger in triggers] == [-signal.SIGKILL, 143, 0]
    (file,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    records = map(json.loads, new_process("-m", "wandb", "leet", "inspect", "--json", file).stdout.splitlines())
    steps = [int(record["history"]["step"]["num"]) for record in records if "train/loss" in str(record.get("history"))]
    assert steps == list(range(1, 31))


class Server(BaseHTTPRequestHandler):
    def do_POST(self):
        body, state = self.rfile.read(int(self.headers["Content-Length"])), self.server
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        query, answer = request.get("query", ""), {}
        if state.is_down:
            self.send_error(503)
            return
        if "file_stream" in self.path:
            state.endings += [(key, request[key]) for key in ("preempting", "exitcode") if key in request]
            state.rows += map(json.loads, request.get("files", {}).get("wandb-history.jsonl", {}).get("content", []))
        elif "upsertBucket" in query:
            state.runs.add(name := request["variables"].get("name") or next(iter(state.runs)))
            project = {"id": "1", "name": "fieldtune", "entity": {"id": "1", "name": "team"}}
            answer = {"upsertBucket": {"bucket": {"id": "1", "name": name, "project": project}}}
        elif "createRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": state.variables["WANDB_BASE_URL"]} for name in request["variables"]["files"]
            ]
            answer = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        elif "historyTail" in query and state.runs:
            counts = {"historyLineCount": len(state.rows), "eventsLineCount": 0, "logLineCount": 0}
            tails = {"historyTail": json.dumps(list(map(json.dumps, state.rows[-1:]))), "eventsTail": "[]"}
            about = {"id": "1", "name": next(iter(state.runs)), "config": "{}", "summaryMetrics": "{}"}
            answer = {"model": {"bucket": counts | tails | about | {"wandbConfig": '{"t": {}}'}}}
        elif "rtifact" in query or "serverInfo" in query:
            answer = self.about_artifacts(query, request.get("variables") or {})
        elif "viewer" in query:
            answer = {"viewer": {"id": "1", "entity": "team", "username": "team", "flags": "{}"}}
        self.answer(json.dumps({"data": answer}).encode())

    def about_artifacts(self, query, variables):
        address = self.server.variables["WANDB_BASE_URL"]
        if "createArtifactFiles" in query:
            nodes = [
                {"uploadUrl": f"{address}/{file['name']}", "uploadHeaders": [], "artifact": {"id": "1"}}
                for file in variables["input"]["artifactFiles"]
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        if "ArtifactManifest(" in query:
            manifest = {"artifactManifest": {"id": "1", "file": {"id": "1", "uploadUrl": address, "uploadHeaders": []}}}
            return {"createArtifactManifest": manifest, "updateArtifactManifest": manifest}
        state = "PENDING" if "createArtifact" in query else "COMMITTED"
        stored = dict.fromkeys(("description", "metadata", "historyStep", "commitHash", "updatedAt"))
        stored |= dict.fromkeys(("versionIndex", "ttlDurationSeconds", "size", "fileCount"), 0)
        stored |= {"id": "1", "state": state, "digest": "0", "createdAt": "2026-01-01T00:00:00", "tags": []}
        stored |= {"artifactSequence": {"name": "model", "project": None}, "artifactType": {"name": "model"}}
        artifact = {"artifact": stored | {"ttlIsInherited": False}}
        return (
            artifact | {"project": None} | dict.fromkeys(("createArtifact", "commitArtifact", "useArtifact"), artifact)
        )

    def do_PUT(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(self.server.delay * self.path.endswith(".safetensors"))
        self.server.uploaded.append((self.path, len(content)))
        self.answer(b"")

    def answer(self, content):
        self.send_response(200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as running:
        running.rows, running.runs, running.is_down = [], set(), False
        running.endings, running.uploaded, running.delay = [], [], 0
        running.variables = {"WANDB_BASE_URL": f"http://127.0.0.1:{running.server_port}", "WANDB_API_KEY": "0" * 40}
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def test_the_server_gets_each_step_once_whether_it_was_ahead_of_the_checkpoint_or_behind(quick, tmp_path, server):
    run = ["run", *quick, "--set=wandb.mode=online", "--set=train.checkpoint_every_steps=5", "--out", tmp_path / "run"]

    def attempt(trigger):
        return exit_status(start(run, tmp_path / "log", server.variables, trigger))

    assert attempt(Trigger(STEP, 14, number=signal.SIGTERM)) == 143
    assert len(server.rows) == 7, (tmp_path / "log").read_text()
    (tmp_path / "run/before-last.ckpt").replace(tmp_path / "run/last.ckpt")  # logged to step 7, resumed from step 5
    assert attempt(Trigger(STEP, 30, number=signal.SIGTERM)) == 143
    del server.rows[12:]  # as if the rest had not left the machine
    assert attempt(None) == 0
    assert [row["step"] for row in server.rows if "train/loss" in row] == list(range(1, 31))
    assert (tmp_path / "log").read_text().count("Tried to log") <= 2  # not one for each step
    assert len(server.runs) == 1 and sum("validation/accuracy" in row for row in server.rows) == 3


def test_the_server_is_told_whether_a_run_was_preempted_failed_or_finished(quick, tmp_path, server):
    def endings(name, *keys, trigger=None):
        server.endings.clear()
        run = [name, *quick, "--set=wandb.mode=online", *keys, "--out", tmp_path / "run"]
        return exit_status(start(run, tmp_path / "log", server.variables, trigger)), dict(server.endings)

    preempted = endings("train", trigger=Trigger(STEP, 3, number=signal.SIGTERM))
    assert preempted == (143, {"preempting": True, "exitcode": 143})
    assert endings("train") == (0, {"exitcode": 0})
    (tmp_path / "run/model/model.safetensors").write_bytes(b"damaged")
    assert endings("evaluate") == (2, {"exitcode": 1})


def test_an_upload_of_weights_that_outlasts_the_usual_wait_is_finished(recipe, tmp_path, server):
    server.delay, keys = 8, {"model.tune": "probe", "wandb": {"mode": "online", "upload_weights": True}}
    script = (
        "import fieldtune, logging, trainer.reporting.tracking as tracking; logging.basicConfig();"
        "tracking._SENDING_SECONDS, tracking._LEAST_BYTES_PER_SECOND = 5, 100;"
        f"fieldtune.run({str(recipe)!r}, overrides={keys}, out={str(tmp_path)!r})"
    )
    errors = new_process("-c", script, env=os.environ | server.variables).stderr
    assert ("/model.safetensors", (tmp_path / "model/model.safetensors").stat().st_size) in server.uploaded
    assert dict(server.endings) == {"exitcode": 0} and "W&B did not take" not in errors


def test_an_outage_holds_up_neither_training_nor_stopping(quick, tmp_path, server):
    run = ["train", *quick, "--set=wandb.mode=online", "--set=train.max_steps=100000", "--out", tmp_path]
    process = start(run, tmp_path / "log", server.variables)
    for outage in (False, True, True):
        server.is_down = outage
        (tmp_path / "before-last.ckpt").unlink(missing_ok=True)
        while not (tmp_path / "before-last.ckpt").exists():
            assert process.is_alive()
            time.sleep(0.1)
    process.terminate()
    assert exit_status(process, patience=45) == 143  # W&B itself would wait a minute
