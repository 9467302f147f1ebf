"""The cache for small values: JSON by key, in SQLite. A stopped job keeps its results, and memory stays flat."""

import json
import sqlite3
import time
import zlib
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
    """JSON values by key. What is put is committed within a few seconds, and when the cache is closed."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._committed_at = database, time.monotonic()

    def get(self, key: str) -> Any:
        row = self._database.execute("SELECT value FROM entries_1 WHERE key = ?", [key]).fetchone()
        return row and _parsed(row[0])

    def items(self) -> dict[str, Any]:
        rows = self._database.execute("SELECT key, value FROM entries_1")
        return {key: value for key, stored in rows if (value := _parsed(stored)) is not None}

    def delete(self, key: str) -> None:
        self._database.execute("DELETE FROM entries_1 WHERE key = ?", [key])

    def put(self, key: str, value: Any) -> None:
        text = json.dumps(value)
        self._database.execute("REPLACE INTO entries_1 VALUES (?, ?)", [key, f"{text}\t{zlib.crc32(text.encode())}"])
        if time.monotonic() - self._committed_at > _SECONDS_BETWEEN_COMMITS:
            self.commit()

    def commit(self) -> None:
        self._database.commit()
        self._committed_at = time.monotonic()


@contextmanager
def open_cache(path: Path | None, waits: bool = False) -> Iterator[DiskCache]:
    """Open a cache as its only user. Without a path, the cache is a temporary one."""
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


def _parsed(stored: object) -> Any:
    """Return a stored value, or None if it is damaged."""
    text, _, checksum = str(stored).partition("\t")
    return json.loads(text) if checksum == str(zlib.crc32(text.encode())) else None


def _connect(path: Path | None, patience: float) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path or "", timeout=patience)
    database.text_factory = lambda stored: stored.decode(errors="replace")
    try:
        # The lock comes before the mode, in which two that wait would keep their read locks and block each other.
        # The table's name carries the format's version.
        database.executescript(
            "BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE;"
            "CREATE TABLE IF NOT EXISTS entries_1 (key TEXT PRIMARY KEY, value TEXT); COMMIT;"
        )
        if database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
            return database
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            database.close()
            raise
    database.close()
    log.warning("%s is damaged, so its work is done again.", path)
    if path:
        path.unlink()
    return _connect(path, patience)
