"""The table that `predict` wrote, as a view of its run: with every answer and mark that has come since."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.catalogue.files import verdicts_of
from data_prep.catalogue.people import find_people, record_detected_people
from data_prep.common.caveats import caveat
from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.detection.detections import Detected
from data_prep.io.disk_cache import open_cache
from data_prep.io.pairing import path_key
from data_prep.io.tables import flags, is_true, write_table
from data_prep.io.user_files import portable, walk
from data_prep.schema.labels import BLANK, PERSON, SEPARATOR, is_animal, is_person
from data_prep.schema.paths import as_text
from data_prep.schema.records import boxes_in_text
from trainer.inference.deciding import Reason, decide
from trainer.inference.decisions import DETECTOR, LABEL, REVIEW, UNDECIDED, Decision
from trainer.inference.observation import Observation, Ruling, Verdict
from trainer.inference.outputs import PROGRESS_SUFFIX, Outputs
from trainer.inference.rows import COLUMNS, cell_text, decision_cells, picture_in
from trainer.project.memory import Memory, open_memory
from trainer.project.purging import purge
from trainer.runs.run_folder import RunFolder
from trainer.survey.frames import burst_keys, frames_in, with_columns


@contextmanager
def open_table(table: pd.DataFrame, path: Path) -> Iterator[tuple[pd.DataFrame, Memory | None]]:
    """Yield a table's frames as they stand now, and its run if that can be found. The run is purged afterwards."""
    ways = [way for way in table["run"].unique() if way] if {"run", "picture"} <= set(table) else []
    runs = (RunFolder((start / way).resolve()) for way in ways for start in (path.parent, Path.cwd()))
    run = next((run for run in runs if run.stored()), None)
    if run is None:
        if ways:
            caveat(
                f"The run of {path} is not at {ways[0]}, so any answer that review has not written into the table is "
                "missing. `fieldtune review RUN IMAGES --answers` with this table brings it up to date."
            )
        yield frames_in(table, path), None
        return
    with open_memory(run) as memory:
        yield frames_in(brought_up_to_date(table, path, memory), path, memory.people), memory
        purge(memory.answers)


def brought_up_to_date(table: pd.DataFrame, path: Path, memory: Memory) -> pd.DataFrame:
    """Return a table with the run's latest answers, rulings and marks. Its other rows stay as they are."""
    table, answers = with_columns(table, COLUMNS), memory.answers
    pictures, bursts = table["picture"].map(picture_in), burst_keys(table)
    numbers = {answer.picture: answer.number for answer in answers.every()}
    latest = pictures.map(numbers).fillna(0).groupby(bursts).transform("max").astype(int)
    known = pd.to_numeric(table["last_answer"], errors="coerce").fillna(0).astype(int)
    rulings = memory.rulings(pictures, memory.asked_of(path))
    is_outdated = _lacks_its_ruling(table, pictures.map(rulings.get))
    is_stale = latest != known
    people = find_people(answers)

    # A number past the last is another catalogue's, and says nothing of this one's answers.
    stale = table.assign(picture=pictures, key=bursts, as_of=known.where(known <= latest, 0), is_outdated=is_outdated)
    stale = stale[is_stale | is_outdated.groupby(bursts).transform("any")]
    verdicts, changes = verdicts_of(memory.catalogue, stale["picture"]), dict[int, dict[str, str]]()
    for _, rows in groupby(stale.sort_values("key", kind="stable").itertuples(), lambda row: row.key):
        changes |= _changes(list(rows), path, memory, verdicts, rulings, people.found)
    table.update(pd.DataFrame.from_dict(changes, orient="index", dtype="str"))

    # A person whom only the table knows of was typed into it.
    said = {cell: _names_a_person(cell, memory) for cell in table["decision"].unique()}
    is_typed = table["decision"].map(said).astype(bool) | flags(table["shows_person"])
    if typed := set(pictures[is_typed]) - people.found - answers.with_a_person - {""}:
        record_detected_people(memory.catalogue, typed)
        people = find_people(answers)

    was_marked = flags(table["person_in_burst"]) & ~is_stale
    is_marked = pictures.isin(people.marked) | flags(table["shows_person"]) | was_marked
    table["person_in_burst"] = is_marked.groupby(bursts).transform("any").astype("str")
    table["last_answer"] = latest.astype("str")
    return table


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table over its file, of which a copy is kept if it was edited."""
    with open_cache(path.with_suffix(PROGRESS_SUFFIX)) as cache:
        outputs = Outputs([path], table["picture"].map(picture_in), cache)
        if outputs.make_way():
            log.info("The next `predict` drops any edits. To make a decision last, give it to `review --import`.")
        write_table(path, table)
        outputs.note()


def files_in(images: Path, names: pd.Series) -> pd.Series:
    """Return the file under `images` that each cell names, or nothing. A cell has lost any space at its ends."""
    exact = {portable(as_text(file)): file for file in walk(images)}
    alike = {path_key(name): file for name, file in exact.items()}
    found = [exact.get(name) or alike.get(path_key(name), "") for name in map(portable, names)]
    return pd.Series(found, names.index, dtype=object)


def observation_in(row: Any, path: Path) -> Observation:
    """Return a row's file, with the model's verdict as far as the row still shows it."""
    try:
        boxes = boxes_in_text(row.box_coordinates)
        confidence = float(row.decision_confidence.replace(",", ".")) if row.decision_confidence else None
    except ValueError as error:
        raise UserError(
            f"{path}, line {row.Index}: its box_coordinates or decision_confidence are damaged. "
            "Run `fieldtune predict` again."
        ) from error
    is_the_detectors = not boxes and (row.decision_level == DETECTOR or row.review_reason == Reason.MISSED_ANIMAL)
    detected = Detected(boxes, row.prediction if is_the_detectors else None, confidence if is_the_detectors else None)

    first, *others = (row.all_decisions or row.decision).split(SEPARATOR)
    decisions = [Decision(first, row.decision_level, confidence)]
    decisions += [UNDECIDED if name == REVIEW else Decision(name, LABEL) for name in others]
    named = {name for name, level, _ in decisions if level == LABEL} | {row.prediction}
    species = tuple(sorted(name for name in named if boxes and name and is_animal(name)))
    verdict = Verdict(tuple(decisions), row.review_reason, row.prediction, None, species)
    if is_true(row.reviewed):
        verdict = Verdict((UNDECIDED,), Reason.TAKEN_BACK, row.prediction)
    return Observation(row.file, detected, row.picture, row.site, row.time, burst=row.burst, verdict=verdict)


def _lacks_its_ruling(table: pd.DataFrame, rulings: pd.Series) -> pd.Series:
    """Return which rows say something else than their rulings, other than those that were edited by hand."""
    rows, is_reviewed = table[rulings.notna()], flags(table["reviewed"])[rulings.notna()]
    ruled = pd.DataFrame(rulings.dropna().tolist(), rows.index, Ruling._fields, dtype=object)
    differs = (rows["prediction"] != ruled["label"]) | (rows["confidence"] != ruled["confidence"].map(cell_text))
    differs |= ~is_reviewed & (rows["review_reason"] != ruled["review_reason"])
    by_level = {LABEL: rows["prediction"], DETECTOR: BLANK, REVIEW: REVIEW}
    is_the_models = is_reviewed | ~rows["decision_level"].isin(by_level)
    for level, decision in by_level.items():
        is_the_models |= (rows["decision_level"] == level) & (rows["decision"] == decision)
    is_the_models &= rows["all_decisions"].str.replace(r"\|.*", "", regex=True) == rows["decision"]
    return (differs & is_the_models).reindex(table.index, fill_value=False).astype(bool)


def _names_a_person(cell: str, memory: Memory) -> bool:
    return any(is_person(name, memory.people) for name in cell.split(SEPARATOR))


def _changes(
    burst: list[Any],
    path: Path,
    memory: Memory,
    verdicts: Mapping[str, str],
    rulings: Mapping[str, Ruling],
    found: frozenset[str],
) -> dict[int, dict[str, str]]:
    """Return the new cells of a burst's rows, by their lines: those that are answered anew, or decided otherwise."""
    as_of = min(row.as_of for row in burst)
    then, now = ([observation_in(row, path) for row in burst] for _ in range(2))
    for row, earlier, later in zip(burst, then, now, strict=True):
        earlier.answer, later.answer = memory.reviewed(row.picture, as_of), memory.reviewed(row.picture)
        was_answered_so = earlier.answer is not None and PERSON in earlier.answer.labels
        shows_person = row.picture in found or (is_true(row.shows_person) and not was_answered_so)
        for observation in (earlier, later):
            observation.detected = replace(observation.detected, shows_person=shows_person)
            if row.picture in verdicts:
                observation.verdict = Verdict.from_json(verdicts[row.picture])
            ruling = rulings.get(row.picture)
            observation.ruling = ruling if ruling and ruling.fits(observation.detected.boxes) else None
    decide(then, None)
    decide(now, None)
    return {
        row.Index: _cells(later)
        for row, earlier, later in zip(burst, then, now, strict=True)
        if _cells(earlier) != _cells(later)
        or (later.is_reviewed and earlier.answer != later.answer)
        or (row.is_outdated and later.ruling)
    }


def _cells(observation: Observation) -> dict[str, str]:
    cells = decision_cells(observation) | {"shows_person": observation.shows_person}
    if observation.ruling:
        cells |= {"prediction": observation.guess.prediction, "confidence": observation.guess.confidence}
    return {name: cell_text(value) for name, value in cells.items()}
