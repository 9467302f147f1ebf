"""Opens the catalogue, and changes it in transactions."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from data_prep.common.errors import UserError
from data_prep.io.storage import check_format_version

CATALOGUE = "catalogue.sqlite"
FORMAT_VERSION = 3
AMONG = "IN (SELECT value FROM json_each(?))"
"""Tests a column against a parameter that `listed` made, which may hold any number of values."""
_LONGEST_WAIT = 120
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_FIRST_TABLES = (
    """CREATE TABLE files (
        folder TEXT, file TEXT, content TEXT, source TEXT, picture TEXT, site TEXT, time TEXT, burst TEXT, boxes TEXT,
        detector_answer TEXT, detector_confidence REAL, doubt TEXT, detections TEXT, name TEXT, listed TEXT,
        is_stated INTEGER, verdict TEXT, is_in_the_run INTEGER, UNIQUE (file, folder, content, source))""",
    "CREATE INDEX files_by_picture ON files (picture)",
    "CREATE TABLE bursts (picture TEXT, burst TEXT, PRIMARY KEY (picture, burst)) WITHOUT ROWID",
    "CREATE INDEX bursts_by_name ON bursts (burst)",
    "CREATE TABLE people (picture TEXT, evidence TEXT, PRIMARY KEY (picture, evidence)) WITHOUT ROWID",
    "CREATE TABLE sites (key TEXT PRIMARY KEY, name TEXT, formerly TEXT)",
    """CREATE TABLE answers (
        file TEXT, site TEXT, label TEXT, queue TEXT, answered_at TEXT, time TEXT, burst TEXT, boxes TEXT, copy TEXT,
        bytes TEXT, digest TEXT, reviewer TEXT, picture TEXT, inferred_from TEXT, number INTEGER PRIMARY KEY)""",
    "CREATE INDEX answers_by_picture ON answers (picture)",
    "CREATE TABLE outputs (kind TEXT, folder TEXT, PRIMARY KEY (kind, folder))",
    "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT)",
)
_RULINGS = """CREATE TABLE rulings (
    picture TEXT PRIMARY KEY, label TEXT, confidence REAL, reason TEXT, box TEXT, aim TEXT, model TEXT) WITHOUT ROWID"""
_DETAILS = tuple(f"ALTER TABLE answers ADD COLUMN {name} TEXT DEFAULT ''" for name in ("count", "sex", "age"))
_ADDED_IN = {1: _FIRST_TABLES, 2: (_RULINGS,), 3: _DETAILS}
"""The statements that each version adds."""


class Catalogue:
    """The open catalogue of a run. Several processes may have it open, and any thread may use it."""

    def __init__(self, folder: Path, is_a_copy: bool = False) -> None:
        """Open it, or a copy that is dropped when it is closed. A read-only run always gets a copy."""
        self.folder, self.path = folder, folder / CATALOGUE
        self.is_a_copy = is_a_copy or not _can_be_written(folder)
        self._turn = threading.RLock()
        with self._in_plain_words():
            self._database = sqlite3.connect(
                "" if self.is_a_copy else self.path,
                timeout=_LONGEST_WAIT,
                isolation_level=None,
                check_same_thread=False,
            )
            if self.is_a_copy and self.path.exists():
                with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)) as stored:
                    stored.backup(self._database)
        if self._version() < FORMAT_VERSION:
            with self.transaction() as database:
                for version in range(self._version() + 1, FORMAT_VERSION + 1):  # another process may have come first
                    for statement in (*_ADDED_IN[version], f"PRAGMA user_version = {version}"):
                        database.execute(statement)
        check_format_version(self.path, self._version(), FORMAT_VERSION)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._turn:
            self._database.close()

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self._turn, self._in_plain_words():
            return self._database.execute(query, parameters).fetchall()

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement for each of the rows, in one transaction."""
        with self.transaction() as database:
            database.executemany(statement, rows)

    def note(self, key: str) -> str | None:
        return next((value for (value,) in self.rows("SELECT value FROM notes WHERE key = ?", key)), None)

    def set_note(self, key: str, value: str) -> None:
        self.write("REPLACE INTO notes VALUES (?, ?)", [(key, value)])

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Make all of the block's changes or none, while no other process makes any. Blocks may be nested."""
        with self._turn, self._in_plain_words():
            if self._database.in_transaction:
                yield self._database
                return
            self._database.execute("BEGIN IMMEDIATE")
            try:
                yield self._database
                self._database.commit()
            finally:
                self._database.rollback()

    def _version(self) -> int:
        return int(self.rows("PRAGMA user_version")[0][0])

    @contextmanager
    def _in_plain_words(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
                raise UserError(
                    f"{self.path} is damaged. Restore it from a copy. Or delete it, and use `fieldtune run` and "
                    "`predict` again: the answers come back from corrections.csv."
                ) from error
            if isinstance(error, sqlite3.OperationalError):
                raise UserError(
                    f"{self.path} cannot be used ({error}), so nothing was saved. Check that its disk has room and "
                    "that no other program holds it, and try again."
                ) from error
            raise


def listed(values: Iterable[str]) -> str:
    """Return the parameter for `AMONG`."""
    return json.dumps(list(values))


def _can_be_written(folder: Path) -> bool:
    return all(os.access(path, os.W_OK) for path in (folder, folder / CATALOGUE) if path == folder or path.exists())
