"""How many animals each frame and each event shows, and of which sex and age."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.common.caveats import caveat
from data_prep.common.errors import name_some
from data_prep.imaging.media_files import VIDEO_SUFFIXES
from data_prep.io.tables import column_key
from data_prep.schema.details import HEADINGS, NO_DETAILS, OF_A_DETAIL, in_cells, words_of
from data_prep.schema.labels import is_animal, label_key
from data_prep.schema.records import boxes_in_text
from trainer.survey.frames import UNDECIDED, burst_keys, names_typed

PERSON, BOXES = "person", "boxes"
"""Where a count comes from."""
COLUMNS = ["count", "count_source", "sex", "age"]
_A_CLEAR_BOX = r"(?:^|\|)(?:[^ |]+ ){4}(?:1(?![\d.]*e-)|0\.[5-9])[^|]*"
"""One with a confidence of 0.5 or more. A fainter box beside an animal is seldom another animal."""


def is_about_details(heading: str) -> bool:
    """Return whether a column may hold a count, a sex or an age."""
    return bool(_detail_under(heading) or OF_A_DETAIL.search(heading))


def detail_cells(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return a table's `count`, `sex` and `age`, under whichever headings it has them."""
    cells, unread = pd.DataFrame("", table.index, list(HEADINGS), dtype="str"), []
    for name in sorted(filter(is_about_details, table), key=lambda name: name not in HEADINGS):
        if detail := _detail_under(name):
            cells[detail] = cells[detail].mask(cells[detail] == "", table[name])
        elif name not in COLUMNS and (table[name] != "").any():
            unread.append(name)
    if unread:
        caveat(f"The column(s) {name_some(unread)} of {path} are not used. Those that are used are count, sex and age.")
    return cells


def _detail_under(heading: str) -> str | None:
    return next((detail for detail, own in HEADINGS.items() if own.fullmatch(column_key(heading))), None)


def individuals_in(frames: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return a row for each frame and animal that has a count, a sex or an age, under the frame's index.

    The animal goes by the `key` of its label. A count is a person's, or else the most boxes of it in one picture.
    """
    is_a_clip = frames["file"].str.lower().str.endswith(tuple(VIDEO_SUFFIXES))
    boxes = frames["box_coordinates"].str.count(r"[^|]+").where(frames["box_coordinates"] != "", frames["boxes"])
    facts = detail_cells(frames, path).assign(
        clear=frames["box_coordinates"].str.count(_A_CLEAR_BOX).clip(1).where(frames["box_coordinates"] != "", 10**6),
        said=frames["said"],
        boxes=pd.to_numeric(boxes, errors="coerce").fillna(-1).astype(int),
        is_of_all_boxes=frames["reviewed"] | (frames["said"] != frames["all_decisions"]),
        clip=frames["box_coordinates"].where(is_a_clip, ""),
    )
    facts["kind"] = facts.groupby(list(facts)).ngroup()
    rows, unclear = [], []
    for kind in facts.drop_duplicates("kind").itertuples():
        try:
            rows += [(kind.kind, *own) for own in _individuals(kind)]
        except ValueError as error:
            unclear.append(f"line {kind.Index}: {error}")
    if unclear:
        caveat(f"Some counts, sexes and ages of {path} are not used, as in {'; '.join(unclear[:5])}.")
    kinds = pd.DataFrame(rows, columns=["kind", "key", *COLUMNS]).astype({"kind": int, "key": "str", "count": float})
    return facts[["kind"]].join(kinds.set_index("kind"), on="kind", how="inner").drop(columns="kind")


def of_events(records: pd.DataFrame, individuals: pd.DataFrame, frames: pd.DataFrame) -> pd.DataFrame:
    """Return the count, sex and age of each `event` of these records that has any.

    Its count is that of its fullest burst, in which a person's count overrules the boxes.
    """
    keys = records["label"].map({label: label_key(label) for label in records["label"].unique()}).astype("str")
    rows = records[["event"]].assign(key=keys, burst=burst_keys(frames)).reset_index(names="frame")
    rows = rows.merge(individuals.reset_index(names="frame"), on=["frame", "key"])
    is_given = rows["count_source"] == PERSON
    counted = rows[is_given | ~is_given.groupby([rows["event"], rows["burst"]]).transform("any")].dropna(subset="count")
    fullest = counted.sort_values(["count", "count_source"]).drop_duplicates("event", keep="last").set_index("event")
    words = {name: rows[rows[name] != ""].groupby("event")[name].agg(words_of) for name in ("sex", "age")}
    return pd.concat([fullest[["count", "count_source"]], pd.DataFrame(words)], axis=1)


def _individuals(frame: Any) -> Iterator[tuple[str, float | None, str, str, str]]:
    of_boxes = list(map(label_key, names_typed(frame.said)))
    keys = list(dict.fromkeys(of_boxes))
    animals = [key for key in keys if is_animal(key) and key not in UNDECIDED]
    given = in_cells(keys, (frame.count, frame.sex, frame.age)) if animals else {}
    for key in animals:
        count, sex, age = given.get(key, NO_DETAILS)
        boxes = min(_boxes_of(frame, of_boxes.count(key), is_alone=len(animals) == 1), frame.clear)
        if count or boxes or sex or age:
            yield key, int(count or boxes) or None, PERSON if count else BOXES if boxes else "", sex, age


def _boxes_of(frame: Any, decisions: int, is_alone: bool) -> int:
    """Return the most boxes of one species in one picture. A model's table has a decision for each box of an image."""
    if frame.boxes <= 0:
        return decisions if frame.boxes < 0 and decisions > 1 else 0
    if is_alone and frame.clip:
        with suppress(ValueError):
            clear = boxes_in_text("|".join(re.findall(_A_CLEAR_BOX, frame.clip)))
            return max(Counter(box.frame for box in clear).values(), default=1)
    return frame.boxes if is_alone and frame.is_of_all_boxes else decisions
