"""`score`: any model's predictions table, with its names read as those of a labels file are."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import say
from data_prep.schema.labels import SEPARATOR, label_key
from data_prep.schema.taxonomy import Taxon
from data_prep.sources.taxonomy_files import read_taxonomy
from trainer.evaluation.analysis import analyse
from trainer.evaluation.tables import read_predictions
from trainer.external.vocabulary import Vocabulary
from trainer.reporting.text import describe_results
from trainer.schema.results import TableResults


def score(paths: Mapping[str, Path], taxonomy: Path | None, min_images: int, min_sites: int) -> TableResults:
    """Score the tables of `tuned` and of any `baseline`."""
    if min(min_images, min_sites) < 1:
        raise UserError("A class needs at least 1 image at 1 site to be scored. Raise min_images and min_sites.")
    taxa = read_taxonomy(taxonomy) if taxonomy else {}
    tables = {name: _in_one_vocabulary(read_predictions(path), taxa) for name, path in paths.items()}
    analysis = analyse(tables, taxa, min_images, min_sites)
    analysis["caveats"] += [note for name, table in tables.items() if (note := _other_names(table, paths[name]))]
    results: TableResults = {**analysis, "selected": None, "candidates": {}}
    say(describe_results(results))
    return results


def _in_one_vocabulary(table: pd.DataFrame, taxa: Mapping[str, Taxon]) -> pd.DataFrame:
    """Split cells at semicolons, and turn an answer that is another name of a label into that label."""
    vocabulary = Vocabulary(sorted(_names(table["label"])), taxa)

    def answer(name: str) -> str:
        return vocabulary.class_of(name, taxa.get(label_key(name), {}))

    labels = {cell: SEPARATOR.join(_split(cell)) for cell in table["label"].unique()}
    answers = {cell: SEPARATOR.join(map(answer, _split(cell))) for cell in table["prediction"].unique()}
    return table.assign(label=table["label"].map(labels), prediction=table["prediction"].map(answers))


def _other_names(table: pd.DataFrame, path: Path) -> str | None:
    labels, answers = (set(map(label_key, _names(table[column]))) for column in ("label", "prediction"))
    if not ((foreign := sorted(answers - labels)) and (unsaid := sorted(labels - answers))):
        return None
    return (
        f"{path.name} never answers {name_some(unsaid)}, but does answer {name_some(foreign)}. If those are the same "
        "animals, its score is too low: use one name for each, or give a --taxonomy that has both."
    )


def _names(cells: pd.Series) -> set[str]:
    return {name for cell in cells.unique() for name in _split(cell)}


def _split(cell: str) -> list[str]:
    return [name for part in re.split(f"[{SEPARATOR};]", cell) if (name := part.strip())]
