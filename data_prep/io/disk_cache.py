"""Slow results, kept on disk by key as they come, so that a stopped job carries on and memory stays flat."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from data_prep.common.errors import UserError
from data_prep.common.progress import log

_SECONDS_BETWEEN_COMMITS = 2
_LONGEST_WAIT = 60
"""Enough for another run of a sweep to look its images up."""


class DiskCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._committed_at = database, time.monotonic()

    def get(self, key: str) -> Any:
        row = self._database.execute("SELECT value FROM entries_1 WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        self._database.execute("REPLACE INTO entries_1 VALUES (?, ?)", [key, json.dumps(value)])
        if time.monotonic() - self._committed_at > _SECONDS_BETWEEN_COMMITS:
            self._database.commit()
            self._committed_at = time.monotonic()


@contextmanager
def open_cache(path: Path | None, waits: bool = False) -> Iterator[DiskCache]:
    """As its only user. Without a path it is a temporary one."""
    try:
        with closing(_connect(path, _LONGEST_WAIT if waits else 0.5)) as database:
            try:
                yield DiskCache(database)
            finally:
                database.commit()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise UserError(f"Another process is using {path}. Wait for it to end, or stop it.") from error
        raise UserError(
            f"Cannot keep results in {path or 'the temporary folder'} ({error}). "
            "Check that there is room and that it can be written to; if it is damaged, delete it."
        ) from error


def _connect(path: Path | None, patience: float) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path or "", timeout=patience)
    try:
        # The table's name carries the format's version.
        database.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
            "CREATE TABLE IF NOT EXISTS entries_1 (key TEXT PRIMARY KEY, value TEXT); COMMIT;"
        )
    except sqlite3.DatabaseError as error:
        database.close()
        if not path or error.sqlite_errorcode != sqlite3.SQLITE_CORRUPT:
            raise
        log.warning("%s is damaged, so its work is done again.", path)
        path.unlink()
        return _connect(path, patience)
    return database
