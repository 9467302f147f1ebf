"""Finds the frame that each row of a table of labels is about, and refuses a row that may be about another."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.catalogue.files import files_named
from data_prep.common.errors import UserError
from data_prep.imaging.identity import identify
from data_prep.imaging.media_files import UnreadableImageError
from data_prep.io.pairing import pair_paths
from data_prep.io.user_files import portable
from data_prep.schema.labels import label_key
from trainer.inference.rows import picture_in
from trainer.review.bursts import Frame
from trainer.review.session import Session
from trainer.survey.frames import is_same_time, with_columns

FOR_A_SEASON = "For a season's frames, give its folder and --answers too."
_TELLING = ("picture", "time", "path", "site")


def frames_of_rows(session: Session, table: pd.DataFrame, path: Path) -> dict[int, Frame]:
    """Return the frame of each row that names just one, by the row's line."""
    rows = with_columns(table, _TELLING).assign(file=table["file"].map(portable))
    of_picture = {frame.picture: frame for burst in session.bursts for frame in burst.frames}
    named = _by_their_names(of_picture.values(), set(rows["file"]))
    # A season is named on the command line, while the run's own frames are only the default.
    namesakes = {} if session.is_season else _others_of_the_same_names(session, named)

    frames = {}
    for row in rows.itertuples():
        candidates = named.get(row.file, [])
        if row.picture:
            frame = of_picture.get(picture_in(row.picture))
            doubt = "its `picture` is another file's" if candidates and frame not in candidates else ""
        else:
            frame = _the_one(candidates, row)
            doubt = _doubt_about(frame, row, namesakes) if frame else ""
        if doubt:
            remedy = "Check that this is the right season." if session.is_season else FOR_A_SEASON
            raise UserError(
                f"{path}, line {row.Index} may be about another frame than {(frame or candidates[0]).path}: {doubt}. "
                f"Nothing was saved. {remedy} If it is that frame, {_what_would_tell(row)}."
            )
        if frame:
            frames[row.Index] = frame
    return frames


def _by_their_names(frames: Iterable[Frame], names: set[str]) -> dict[str, list[Frame]]:
    of_file = defaultdict(list)
    for frame in frames:
        of_file[portable(frame.file)].append(frame)
    pairs = pair_paths(list(of_file), names)
    ours = {theirs: file for file, theirs in pairs.theirs.items() if file not in pairs.doubtful}
    return {name: of_file[ours.get(name, name)] for name in names if ours.get(name, name) in of_file}


def _others_of_the_same_names(session: Session, named: Mapping[str, Sequence[Frame]]) -> dict[str, str]:
    """Return the folder of another picture that the run has met, for each name that has one."""
    files = {frame.file for frames in named.values() for frame in frames}
    entries = files_named(session.book.memory.catalogue, files)
    return {entry.file: entry.folder for entry in entries if entry.picture not in session.book.number_of}


def _the_one(candidates: Sequence[Frame], row: Any) -> Frame | None:
    for tells in (
        lambda frame: str(frame.path) == row.path,
        lambda frame: label_key(frame.site) == label_key(row.site),
        lambda frame: row.time and is_same_time(row.time, frame.time),
        lambda frame: row.path and frame.name,
    ):
        candidates = list(filter(tells, candidates)) or candidates
    return candidates[0] if len(candidates) == 1 else None


def _doubt_about(frame: Frame, row: Any, namesakes: Mapping[str, str]) -> str:
    if not is_same_time(row.time, frame.time):
        return f"its `time` is {row.time}, and the frame's is {frame.time}"
    if row.path:
        with suppress(UnreadableImageError):
            return "" if identify(Path(row.path)).picture == frame.picture else f"{row.path} is another picture"
    if frame.file in namesakes and not (row.time and frame.time):
        return f"the run has met another picture of that name, in {namesakes[frame.file]}"
    return ""


def _what_would_tell(row: Any) -> str:
    if row.picture or row.time or row.path:
        return "correct or empty the row's `picture`, `time` and `path`"
    return "add a `time` or a `path` column"
