"""Keeps the last few clips that were converted for the browser."""

import tempfile
import threading
from pathlib import Path

from data_prep.imaging.playback import write_webm
from data_prep.io.storage import atomic
from trainer.review.bursts import Frame

_MOST_KEPT = 20


class ConvertedClips:
    """A temporary folder of WebM files, which goes when this does."""

    def __init__(self) -> None:
        self._folder, self._turn = tempfile.TemporaryDirectory(prefix="fieldtune-"), threading.Lock()

    def of(self, clip: Frame) -> Path:
        folder = Path(self._folder.name)
        target = folder / f"{clip.picture}.webm"
        with self._turn:
            if not target.exists():
                for old in sorted(folder.glob("*.webm"), key=lambda file: file.stat().st_mtime)[:-_MOST_KEPT]:
                    old.unlink()
                with atomic(target) as partial:
                    write_webm(clip.path, partial)
        return target
