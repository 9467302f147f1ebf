"""Review without a browser: a list of bursts to label, and the import of a table of labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd

from data_prep.catalogue.answer import Answer
from data_prep.common.errors import UserError, did_you_mean, name_some
from data_prep.common.progress import log
from data_prep.io.tables import NOTHING, read_table, write_table
from data_prep.schema.details import HEADINGS, NO_DETAILS, Details, in_cells
from data_prep.schema.labels import NO_PERSON, SEPARATOR, is_person, label_key, unlisted
from data_prep.schema.paths import as_text
from trainer.inference.decisions import REVIEW
from trainer.inference.rows import picture_cell, picture_in
from trainer.review.answer_book import Said, label_of
from trainer.review.bursts import Burst, Frame
from trainer.review.matching import FOR_A_SEASON, frames_of_rows
from trainer.review.queues import RANDOM_QUEUES
from trainer.review.session import RANDOM, Session
from trainer.survey.individuals import detail_cells

_COLUMNS = ("file", "site", "suggestion", "label", "why", "frames", "time", "path", "picture", *HEADINGS)
_LEAST_ANSWERED = 0.9
"""The share of the head of a random queue that a table must answer for those answers to be a random sample."""


def write_list(session: Session, queue: str, count: int, target: Path) -> int:
    """Write the next bursts of a queue as a table with an empty `label` column, and return their number."""
    if target.exists():
        _refuse_to_lose_labels(session, target)
    rows = []
    present = (asked for asked in session.waiting(queue) if session.bursts[asked.number].frame.is_on_disk())
    for asked in islice(present, count):
        burst = session.bursts[asked.number]
        frame = burst.frame
        where = (frame.time, as_text(str(frame.path)), picture_cell(frame.picture))
        rows.append((frame.file, frame.site, asked.suggestion, "", asked.why, len(burst.frames), *where, *NO_DETAILS))
    write_table(target, pd.DataFrame(rows, columns=_COLUMNS))
    return len(rows)


def import_labels(session: Session, path: Path) -> int:
    """Save the labels of a table, all or none, and return the number of bursts that they answer."""
    table, known, book = _labelled_rows(path), session.species(), session.book
    frames = frames_of_rows(session, table, path)
    if lost := [file for line, file in table["file"].items() if line not in frames]:
        message = f"{len(lost)} of the files in {path} match no frame, or several ({name_some(lost, 3)})."
        if not frames:
            raise UserError(f"{message} {FOR_A_SEASON}")
        log.warning("%s Their labels are not saved.", message)

    names: dict[int, dict[Frame, list[str]]] = defaultdict(lambda: defaultdict(list))
    details: dict[Frame, dict[str, Details]] = defaultdict(dict)
    cells = detail_cells(table, path)
    for line, frame in frames.items():
        try:
            typed = list(filter(str.strip, re.split("[|;+]", unlisted(table["label"][line]))))
            label = label_of(typed, known, book.memory.people)
            for name, more in _details_of(typed, list(cells.loc[line]), known, book.memory.people).items():
                details[frame][name] = details[frame].get(name, NO_DETAILS).beside(more)
        except UserError as error:
            raise UserError(f"{path}, line {line}: {error} Nothing was saved.") from error
        names[book.number_of[frame.picture]][frame] += label.split(SEPARATOR)
    counts = pd.to_numeric(table.get("frames", pd.Series("", table.index)), errors="coerce")
    count_of = {frame: counts[line] for line, frame in frames.items()}

    random_queue = next(queue for queue in session.queues.names if queue in RANDOM_QUEUES)
    sampled, given = _answered_head(session, random_queue, set(names)), []
    for number, own in names.items():
        queue = random_queue if number in sampled else session.queue_of(number)
        for covered in _covered(session.bursts[number], list(own), count_of):
            earlier = [book.answers.standing(frame.picture) for frame in covered]
            label = label_of(_with_what_stands(own[covered[0]], earlier[0]), known)
            added = details[covered[0]]
            is_news = not all(answer and answer.label == label and _has(answer, added) for answer in earlier)
            if is_news or number in sampled or session.bursts[number].overruled:
                given.append(Said(covered, label, queue, added))
    replaced = book.save(given)
    _warn_of_surprises(session, given, replaced, known)
    return len(names)


def _details_of(
    typed: Sequence[str], cells: list[str], known: list[str], people: tuple[str, ...]
) -> dict[str, Details]:
    labels = [label_of([name], known, people).partition(SEPARATOR)[0] for name in typed]
    try:
        return in_cells([label for label in labels if label != NO_PERSON], cells)
    except ValueError as error:
        raise UserError(f"{error}. Correct it, or give each species a row of its own.") from error


def _has(answer: Answer, details: Mapping[str, Details]) -> bool:
    earlier = answer.details
    return all(name in earlier and own.with_gaps_from(earlier[name]) == earlier[name] for name, own in details.items())


def _covered(burst: Burst, named: Sequence[Frame], count_of: Mapping[Frame, float]) -> Iterator[list[Frame]]:
    """Yield each named frame, ahead of the others that its label is for. A row of a list says of how many it speaks."""
    others = [frame for frame in burst.frames if frame not in count_of]
    is_alone = list(named) == [burst.frame] and count_of[burst.frame] != 1
    speaker = next((frame for frame in named if count_of[frame] > 1 or is_alone), None)
    for frame in named:
        yield [frame, *others] if frame is speaker else [frame]


def _with_what_stands(names: Sequence[str], earlier: Answer | None) -> list[str]:
    """`no person` alone keeps a frame's species, and a species alone keeps its `no person`."""
    if earlier is None:
        return list(names)
    if set(names) == {NO_PERSON}:
        return [*names, *(label for label in earlier.labels if not is_person(label))]
    return [*names, *[NO_PERSON] * earlier.denies_a_person]


def _warn_of_surprises(session: Session, given: Sequence[Said], replaced: Sequence[Answer], known: list[str]) -> None:
    for reviewer, count in Counter(answer.reviewer for answer in replaced).items():
        theirs = (f"{answer.file}, which was {answer.label}" for answer in replaced if answer.reviewer == reviewer)
        log.warning("This replaces what %s answered for %d file(s), such as %s.", reviewer, count, next(theirs))
    for name in sorted(set(session.species()) - set(known)) if known else ():
        hint = did_you_mean(name, known)[:200]
        log.warning("'%s' is a new species. If it is a slip, correct it and import again. %s", name, hint)
    chosen = (session.book.number_of[said.frames[0].picture] for said in given if said.queue not in RANDOM)
    if unscored := sum(session.bursts[number].split in ("val", "test") for number in chosen):
        log.warning(
            "%d answer(s) are from the validation and test sites. They help to finish these cards, but only a random "
            "sample counts for the score. `--list N --queue score` gives one; answer all of its rows.",
            unscored,
        )


def _labelled_rows(path: Path) -> pd.DataFrame:
    table = read_table(path, ["file", "label"])
    return table[~table["label"].isin(NOTHING | {""}) & (table["label"].map(label_key) != REVIEW)]


def _answered_head(session: Session, queue: str, answered: set[int]) -> set[int]:
    """Return the answered bursts of the longest head of a random queue that has nearly all been answered."""
    order = list(islice(session.queues.waiting(queue), int(len(answered) / _LEAST_ANSWERED) + 1))
    found, longest = 0, 0
    for length, number in enumerate(order, start=1):
        found += number in answered
        longest = length if found >= _LEAST_ANSWERED * length else longest
    return answered.intersection(order[:longest])


def _refuse_to_lose_labels(session: Session, target: Path) -> None:
    try:
        table = _labelled_rows(target)
    except UserError as error:
        raise UserError(f"{target} exists, and is not a list to label. Give --out another name.") from error
    answers = session.book.answers
    if "picture" in table and all(answers.standing(picture_in(cell)) for cell in table["picture"]):
        return
    frames: dict[int, Frame] = {}
    with suppress(UserError):
        frames = frames_of_rows(session, table, target)
    if not all(line in frames and answers.standing(frames[line].picture) for line in table.index):
        raise UserError(
            f"{target} holds labels that are not saved yet. Give it to --import first, or give --out another name."
        )
