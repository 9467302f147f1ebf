"""The command line is the public functions, with their flags and their help."""

import inspect
import json
import re

import pytest

import fieldtune
from trainer.cli.main import COMMANDS
from trainer.commands import run as run_command


def test_every_public_function_but_two_is_a_command():
    public = {getattr(fieldtune, name) for name in fieldtune.__all__ if name.islower()}
    assert set(COMMANDS) == public - {fieldtune.shards, fieldtune.load_model}


@pytest.mark.parametrize(
    "function", [*COMMANDS, fieldtune.shards, fieldtune.load_model], ids=lambda function: function.__name__
)
def test_every_parameter_is_described(function):
    for name, parameter in inspect.signature(function).parameters.items():
        assert re.search(rf"^ +{name}: \w", function.__doc__, re.MULTILINE) or "help=" in repr(parameter.annotation)


def test_every_override_arrives_wherever_it_stands(command, monkeypatch):
    calls = []
    monkeypatch.setattr(run_command, "prepare", lambda *given: calls.append(given))
    assert command("prepare", "--set", "a.b=1", "r.yaml", "--set=c=[x, y]", "--out", "007")[0] == 0
    assert calls == [("r.yaml", {"a.b": "1", "c": ["x", "y"]}, "007")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rn"], 'Did you mean "run"'),
        (["run", "demo", "--dry"], "--dry"),
        (["predict", "model", "images"], "--out"),
        (["predict", "model", "images", "--out", "a.csv", "--json"], "--json"),
        (["summarise", "a.csv", "--out", "tables", "--gap-minutes", "half"], "half"),
        (["run", "demo", "--set", "train.epochs"], "not an assignment"),
    ],
)
def test_a_mistake_is_named_and_has_the_status_of_one(command, arguments, message):
    status, output, errors = command(*arguments)
    assert (status, output) == (2, "") and message in errors


def test_json_takes_the_place_of_the_summary(command, corpus):
    assert json.loads(command("inspect", corpus / "labels.json", "--json")[1])["images"] == 288
    assert command("recipes")[1].startswith("bioclip2-lora")
