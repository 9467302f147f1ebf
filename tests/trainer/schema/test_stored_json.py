"""The JSON that a run writes has the keys and types that trainer.schema declares."""

import json

import pytest
from typeguard import CollectionCheckStrategy, TypeCheckError, check_type

import fieldtune
from data_prep.shards.reading import Manifest
from trainer.schema.model import ModelDescription
from trainer.schema.results import Results, TableResults
from trainer.schema.training import Speed, TrainingOutcome


def check(value, schema):
    check_type(value, schema, collection_check_strategy=CollectionCheckStrategy.ALL_ITEMS)


@pytest.mark.parametrize(
    ("file", "schema"),
    [
        ("results.json", Results),
        ("training.json", TrainingOutcome),
        ("speed.json", Speed),
        ("model/model.json", ModelDescription),
        ("baseline/model.json", ModelDescription),
        ("data/manifest.json", Manifest),
    ],
)
def test_a_runs_file_follows_its_schema(finished_run, file, schema):
    content = json.loads((finished_run / file).read_text())
    check(content, schema)
    with pytest.raises(TypeCheckError):
        check(content | {"undeclared": 1}, schema)


def test_score_follows_its_schema(finished_run):
    tables = finished_run / "predictions"
    check(fieldtune.score(tables / "tuned.csv", baseline=tables / "baseline.csv"), TableResults)
