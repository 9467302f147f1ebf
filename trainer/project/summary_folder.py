"""A folder that `summarise` writes, in which nothing edited or of another season is replaced without a copy."""

import shutil
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path

from data_prep.common.errors import UserError
from data_prep.common.progress import log
from data_prep.io.storage import atomic, read_versioned_json, write_json
from trainer.inference.outputs import digest_as_written
from trainer.schema import survey

FORMAT_VERSION = 1
SUMMARY, _RECORD = "summary.json", ".written.json"


class SummaryFolder:
    """The files of one summary, and the record of those that it replaces. `frames` has a short key for each frame."""

    def __init__(self, root: Path, frames: Collection[str]) -> None:
        self._root, self._frames = root, frames
        listed = (
            read_versioned_json(root / SUMMARY, survey.FORMAT_VERSION)["files"] if (root / SUMMARY).exists() else []
        )
        self._earlier = [name for name in listed if (root / name).resolve().is_relative_to(root.resolve())]
        record = read_versioned_json(root / _RECORD, FORMAT_VERSION) if (root / _RECORD).exists() else {}
        self._digests: dict[str, str] = record.get("digests", {})
        self.is_another_season = not set(record.get("frames", "").split()) <= set(frames)

    def make_way(self, files: Sequence[str]) -> Path | None:
        """Refuse to replace what no summary wrote, and mark these files as ours. Return the folder of any copies."""
        foreign = [name for name in files if name not in self._earlier and (self._root / name).exists()]
        if foreign:
            raise UserError(
                f"{self._root / foreign[0]} was not written by `summarise`, and would be replaced. "
                "Give --out another folder."
            )
        kept = self._keep_copies()
        listed = sorted({*self._earlier, *files})
        write_json(self._root / SUMMARY, {"format_version": survey.FORMAT_VERSION, "files": listed})
        return kept

    def finish(self, summary: survey.SurveySummary) -> None:
        """Remove an earlier summary's other files, and record this one's."""
        for name in set(self._earlier) - set(summary["files"]):
            (self._root / name).unlink(missing_ok=True)
        write_json(self._root / SUMMARY, summary)
        digests = {name: digest_as_written(self._root / name) for name in summary["files"]}
        record = {"format_version": FORMAT_VERSION, "digests": digests, "frames": " ".join(self._frames)}
        write_json(self._root / _RECORD, record)

    def _keep_copies(self) -> Path | None:
        present = [name for name in self._earlier if (self._root / name).is_file()]
        edited = [name for name in present if digest_as_written(self._root / name) != self._digests.get(name)]
        if not (edited or (present and self.is_another_season)):
            return None
        folders = (self._root / f"earlier-{number}" for number in count(1))
        target = next(folder for folder in folders if not folder.exists())
        with atomic(target) as partial:
            for name in (*present, SUMMARY):
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._root / name, partial / name)
        why = "count frames that are not in this table" if self.is_another_season else f"may have edits ({edited[0]})"
        log.warning("The tables in %s %s. They are kept in %s.", self._root, why, target)
        return target
