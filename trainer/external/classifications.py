"""Answers from a file: SpeciesNet's predictions, or MegaDetector-format JSON with classifications."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from data_prep.common.errors import UserError
from data_prep.detection.detections import CATEGORIES
from data_prep.detection.detector_files import usual_threshold
from data_prep.io.pairing import pair_paths
from data_prep.io.text import read_json
from data_prep.io.user_files import portable
from data_prep.schema.labels import BLANK, is_animal, parse_label
from data_prep.schema.taxonomy import RANKS, Taxon, make_taxon
from trainer.evaluation.breakdown import to_lineage
from trainer.external.vocabulary import Vocabulary


class _Said(NamedTuple):
    text: str = ""
    confidence: float | None = None


def answers_from_file(path: Path, images: pd.DataFrame, vocabulary: Vocabulary, all_files: list[str]) -> pd.DataFrame:
    """Read another model's answers for the test images.

    `all_files` are the whole corpus's, so that a training image's answer cannot pass for its namesake's.
    """
    content = read_json(path)
    try:
        said = dict(_speciesnet(content) if "predictions" in content else _megadetector(content))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not SpeciesNet or MegaDetector JSON ({type(error).__name__}: {error}). Give that tool's output."
        ) from error
    if not any(is_animal(name) and name != "animal" for answer in said.values() if (name := _parsed(answer.text)[0])):
        raise UserError(f"{path} names no species. Give a classifier's output, not only a detector's.")
    pairs = pair_paths(all_files, said)
    pairs.warn_of_doubts(path)
    matches = pairs.theirs
    rows = []
    for file in images["file"]:
        answer = said[matches[file]] if file in matches else _Said()
        name, taxon = _parsed(answer.text)
        rows.append(
            {
                "prediction": vocabulary.class_of(name, taxon),
                "confidence": answer.confidence,
                "predicted_taxon": to_lineage(taxon),
                "answer": name,
                "answer_kind": "" if file in matches else "absent",
            }
        )
    answers = pd.DataFrame(rows, index=images.index)
    if (answers["answer_kind"] == "absent")[images["domain"] == "field"].all():
        raise UserError(f"{path} has none of the test frames, such as {images['file'].iloc[-1]}. Run it on them.")
    return answers


def _speciesnet(content: dict[str, Any]) -> Iterator[tuple[str, _Said]]:
    """Take the ensemble's answer, which may be a family or `blank`, or else the classifier's."""
    for image in content["predictions"]:
        ranked = image.get("classifications") or {}
        best = _Said(ranked["classes"][0], float(ranked["scores"][0])) if ranked.get("classes") else _Said()
        final = image.get("prediction") and _Said(image["prediction"], image.get("prediction_score"))
        yield portable(image["filepath"]), final or best


def _megadetector(content: dict[str, Any]) -> Iterator[tuple[str, _Said]]:
    """Take the answer of the most confident animal box, as for our own models."""
    kinds = content.get("detection_categories") or CATEGORIES
    names = content.get("classification_categories") or {}
    lineages = content.get("classification_category_descriptions") or {}
    threshold = usual_threshold(content.get("info") or {})
    for image in content["images"]:
        boxes = [box for box in image.get("detections") or [] if box["conf"] >= threshold]
        if not boxes:
            has_failed = image.get("failure") or image.get("detections") is None
            yield portable(image["file"]), _Said("" if has_failed else BLANK)
            continue
        box = max(boxes, key=lambda box: (is_animal(kinds[str(box["category"])]), box["conf"]))
        said = _Said(kinds[str(box["category"])], float(box["conf"]))
        if box.get("classifications"):
            number, confidence, *_ = max(box["classifications"], key=lambda pair: pair[1])
            lineage = str(lineages.get(str(number), ""))
            said = _Said(lineage if lineage.count(";") in (5, 6) else names[str(number)], float(confidence))
        yield portable(image["file"]), said


def _parsed(text: str) -> tuple[str, Taxon]:
    """SpeciesNet writes `uuid;class;order;family;genus;species;common name`."""
    if len(parts := text.split(";")[-6:]) < 6:
        return text, {}
    return parts[-1], make_taxon(dict(zip(RANKS[2:], map(parse_label, parts), strict=False)))
