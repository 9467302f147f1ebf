"""reviewed/: the run's copies of answered frames, which teach after their cards have been wiped."""

import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from data_prep.catalogue.answer import Answer
from data_prep.catalogue.answers import Answers
from data_prep.catalogue.files import files_of
from data_prep.common.progress import log
from data_prep.imaging.identity import content_digest, identify
from data_prep.imaging.media_files import UnreadableImageError, open_media
from data_prep.io.storage import atomic
from data_prep.schema.records import REVIEWED


def keep_copies(answers: Answers, given: Iterable[Answer], people: Collection[str]) -> None:
    """Make the copies that these answers name and the run lacks, wherever their pictures are now."""
    home = answers.catalogue.folder
    wanted = (answer for answer in given if _is_in_reviewed(answer) and answer.picture not in people)
    lacking = {answer.picture: answer for answer in wanted if not (home / answer.copy).exists()}
    try:
        for entry in reversed(files_of(answers.catalogue, lacking)):
            answer = lacking.get(entry.picture)
            if answer and _copied(entry.path, answer, home / answer.copy):
                del lacking[entry.picture]
    except OSError as error:
        log.warning(
            "The answers are saved, but their frames cannot be copied to %s (%s). Keep the cards until they can be.",
            home / REVIEWED,
            error.strerror,
        )


def remove_copies(answers: Answers, people: Collection[str]) -> None:
    """Remove every copy of these pictures."""
    home = answers.catalogue.folder
    names = {Path(own.copy).name for own in answers.every() if own.picture in people and _is_in_reviewed(own)}
    for copy in (home / REVIEWED).iterdir() if names and (home / REVIEWED).is_dir() else ():
        # One that was cut short is named .NAME.ID.partial.
        if copy.name in names or copy.name[1:].rsplit(".", 2)[0] in names:
            copy.unlink(missing_ok=True)


def _is_in_reviewed(answer: Answer) -> bool:
    return answer.copy.rpartition("/")[0] == REVIEWED  # a log that was edited could name any file


def _copied(original: Path, answer: Answer, target: Path) -> bool:
    with suppress(UnreadableImageError):
        if content_digest(original) == answer.digest or identify(original).picture == answer.picture:
            with atomic(target) as partial, open_media(original) as source, partial.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            return True
    return False
