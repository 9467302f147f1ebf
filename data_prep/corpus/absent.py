"""Keeps in a corpus the frames whose files have gone, through the crops that the run's shards hold of them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from data_prep.catalogue.answers import Answers
from data_prep.common.errors import UserError, name_some
from data_prep.common.progress import log
from data_prep.corpus.classes import LabelRules, classes_of
from data_prep.io.user_files import is_file, is_folder
from data_prep.schema.records import REVIEWED, Record, SkipReason

_MANY_IMAGES = 10


@dataclass(frozen=True)
class StoredFrames:
    """The frames that a run's shards hold, and what is to become of those whose files have gone."""

    other_than: Callable[[Collection[str]], list[Record]] = lambda _: []
    """Gives the records of all but these pictures."""
    sources: Collection[str] = field(default_factory=set)
    """The recipe's sources that are still where they were when the shards were written."""
    missing: Literal["keep", "stop", "skip"] = "keep"


def with_absent_frames(
    records: list[Record], unread: Collection[str], stored: StoredFrames, answers: Answers, rules: LabelRules
) -> list[Record]:
    """Add the stored frames whose pictures no record has. `unread` names the records whose files cannot be read."""
    absent = [_unanswered(frame) for frame in stored.other_than({record.picture for record in records})]
    if not absent:
        return records
    listed = {record.name: record for record in records}
    roots = {record.source: record.root for record in records}
    known = {label for record in records for label in record.labels}
    classes = classes_of(sorted({label for frame in absent for label in frame.labels}), known, rules)

    kept, lost = [], []
    for frame in absent:
        namesake = listed.get(frame.name)
        if namesake and namesake.skip is SkipReason.PERSON and not namesake.picture:
            continue
        is_lost = frame.source in stored.sources and _is_lost(frame, namesake, unread, roots)
        if is_lost and stored.missing != "skip":
            lost.append(frame)
        elif not answers.standing(frame.picture):
            continue
        if namesake and namesake.name in unread:
            kept.append(_as_listed(frame, listed.pop(frame.name)))
        elif all(classes[label] for label in frame.labels):
            kept.append(_apart_from(frame, namesake).renamed(classes))
    _report(lost, records, stored.missing)
    return [record for record in records if record.name in listed] + kept


def _unanswered(frame: Record) -> Record:
    """Return a stored frame under its source's own labels, since its answer may have changed."""
    frame = frame._replace(split=None)
    if frame.listed_labels is None:
        return frame
    return frame._replace(labels=frame.listed_labels, listed_labels=None, is_chosen=False, label_level="image")


def _is_lost(frame: Record, namesake: Record | None, unread: Collection[str], roots: Mapping[str, Path]) -> bool:
    """Return whether a frame's file has gone by accident, and was not taken out of the recipe or saved again."""
    if namesake and namesake.name not in unread:
        is_the_same_frame = (namesake.time, namesake.site, namesake.labels) == (frame.time, frame.site, frame.labels)
        return bool(namesake.picture) and frame.domain == "field" and not is_the_same_frame
    if frame.source not in roots:
        return True
    path = roots[frame.source] / frame.file
    if frame.domain == "clean":  # people weed out single photos, and can find others
        return not is_folder(path.parent)
    return namesake is not None or not is_file(path)


def _as_listed(frame: Record, listed: Record) -> Record:
    """Return a stored frame under what its labels file says of it now."""
    frame = frame._replace(site=listed.site, split=listed.split, label_level=listed.label_level)
    if listed.labels == frame.labels:
        return frame
    return frame._replace(labels=listed.labels, boxes=tuple(replace(box, label=None) for box in frame.boxes))


def _apart_from(frame: Record, namesake: Record | None) -> Record:
    """Give a stored frame a name of its own, if another picture has taken its file's."""
    if namesake is None:
        return frame
    path = PurePosixPath(frame.file)
    return frame._replace(file=str(path.with_stem(f"{path.stem} ({frame.picture[:8]})")))


def _report(lost: Sequence[Record], records: Sequence[Record], missing: str) -> None:
    lost = [frame for frame in lost if frame.source != REVIEWED]
    if not lost:
        return
    left = Counter(record.site for record in records if record.picture)
    emptied = sorted({frame.site for frame in lost if frame.site and not left[frame.site]})
    message = f"{len(lost)} of the images that this run was made from are missing or have been replaced"
    message += f", with all those of {name_some(emptied)}." if emptied else "."
    message += f" One is {lost[0].file}."
    if missing == "stop" and (emptied or len(lost) >= _MANY_IMAGES):
        raise UserError(f"{message} Nothing has been changed. Put them back, or add --set data.missing=keep.")
    log.warning("%s Their crops are kept, and still used. To do without them, add --set data.missing=skip.", message)
