"""The campaign's SQLite database, shared by the server, its tasks and the CLI."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asfosda.errors import AsfosdaError

SCHEMA = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value JSON);
CREATE TABLE cases (
    id TEXT PRIMARY KEY,
    path TEXT NOT NULL UNIQUE,           -- relative to the studies folder
    stamp TEXT NOT NULL,                 -- size and modification time
    digest TEXT,                         -- SHA-256 of the file, once something needed it
    lot TEXT NOT NULL,                   -- place in the seeded random order
    present INTEGER NOT NULL DEFAULT 1,
    problem TEXT,                        -- why the scan cannot be read
    labeled INTEGER NOT NULL DEFAULT 0,  -- has a usable final label
    excluded TEXT,                       -- why a user took it out
    test INTEGER NOT NULL DEFAULT 0,     -- set aside: nothing trains on it
    place INTEGER NOT NULL DEFAULT 0,    -- above 0 at the front of the queue, below 0 skipped
    leased_until REAL NOT NULL DEFAULT 0,
    info JSON NOT NULL DEFAULT '{}'
);
CREATE VIEW scans AS SELECT * FROM cases WHERE present AND problem IS NULL AND excluded IS NULL;
CREATE VIEW pool AS SELECT * FROM scans WHERE NOT labeled AND NOT test;
CREATE INDEX cases_by_lot ON cases (lot);
CREATE INDEX cases_by_place ON cases (place) WHERE place != 0;
CREATE TABLE labels (
    case_id TEXT NOT NULL REFERENCES cases,
    tag TEXT NOT NULL,
    path TEXT NOT NULL,
    stamp TEXT NOT NULL,
    digest TEXT,
    scan TEXT,                           -- the digest of the scan that it was drawn on
    names JSON,                          -- the class of each value in the file
    complete JSON,                       -- the classes that the label speaks for
    contains JSON,                       -- the classes with at least one voxel
    info JSON NOT NULL DEFAULT '{}',
    problem TEXT,
    PRIMARY KEY (case_id, tag)
);
CREATE TABLE scores (
    version INTEGER NOT NULL,
    case_id TEXT NOT NULL REFERENCES cases,
    cau REAL NOT NULL,
    ceu REAL NOT NULL,
    embedding BLOB NOT NULL,             -- little-endian float32
    UNIQUE (version, case_id)
);
CREATE TABLE queue (                     -- the current round of each strategy
    strategy TEXT NOT NULL,
    position INTEGER NOT NULL,
    case_id TEXT NOT NULL,
    reason TEXT NOT NULL,
    figures JSON NOT NULL,
    PRIMARY KEY (strategy, position),
    UNIQUE (strategy, case_id)
);
CREATE TABLE versions (version INTEGER PRIMARY KEY, record JSON NOT NULL);
CREATE TABLE checks (                    -- a model's Dice on a label that it had not been trained on
    case_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    version INTEGER NOT NULL,
    dice JSON NOT NULL,
    PRIMARY KEY (case_id, digest)
);
CREATE TABLE schedules (id INTEGER PRIMARY KEY AUTOINCREMENT, rule JSON NOT NULL, next_run TEXT);
CREATE TABLE scheduled_runs (
    id INTEGER PRIMARY KEY,
    schedule_id INTEGER NOT NULL,
    time TEXT NOT NULL,
    outcome TEXT NOT NULL,
    reason TEXT,
    version INTEGER,
    labels TEXT                          -- a digest of the labels that the run had
);
CREATE TABLE credentials (name TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, created TEXT NOT NULL);
CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    who TEXT NOT NULL,
    action TEXT NOT NULL,
    case_id TEXT,
    detail JSON NOT NULL
);
""".replace(" JSON", " JSON TEXT")  # Text affinity, or SQLite would turn the document `3` into a number.
MEASURES = """
CREATE TABLE measures (                  -- what the query baselines need
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    case_id TEXT NOT NULL REFERENCES cases,
    value BLOB NOT NULL,                 -- safetensors
    UNIQUE (name, version, case_id)
);
"""
PACS = """
CREATE TABLE series (                    -- the cohort of a campaign on a PACS
    uid TEXT PRIMARY KEY,                -- also the id of its case
    study TEXT NOT NULL,
    patient TEXT NOT NULL,
    instances INTEGER NOT NULL,          -- as the PACS lists it
    tags JSON TEXT NOT NULL,
    fetched INTEGER,                     -- its instances when it was last fetched
    path TEXT,
    problem TEXT
);
CREATE INDEX series_by_study ON series (study);
CREATE INDEX series_by_patient ON series (patient);
CREATE TABLE segs (                      -- the SEG series that were read or sent, oldest first
    uid TEXT PRIMARY KEY,
    instances INTEGER,
    case_id TEXT,
    digest TEXT,                         -- of the label that it is, if it is one
    problem TEXT
);
CREATE INDEX segs_by_case ON segs (case_id);
CREATE INDEX history_by_case ON history (case_id);
"""
ORGANS = """
DELETE FROM scores;
DELETE FROM queue;
DELETE FROM meta WHERE key = 'scored_version';
ALTER TABLE scores ADD COLUMN organs BLOB;
ALTER TABLE scores ADD COLUMN thumbnail BLOB;
"""
MIGRATIONS = (SCHEMA, MEASURES, PACS, ORGANS)
"""The script at index n leads from schema version n to the next."""
SCHEMA_VERSION = len(MIGRATIONS)

sqlite3.register_converter("JSON", json.loads)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Database:
    """One connection per thread. Lists and dicts go in and come out of JSON columns as they are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._local = threading.local()
        try:
            self._prepare()
        except sqlite3.DatabaseError as error:
            raise AsfosdaError(f"{path} cannot be opened: {error}.") from error

    def _prepare(self) -> None:
        if self.value("PRAGMA user_version") < SCHEMA_VERSION:
            self.run("PRAGMA journal_mode = WAL")
            with self.transaction():  # Another process may be doing the same.
                for script in MIGRATIONS[self.value("PRAGMA user_version") :]:
                    for statement in script.split(";\n"):
                        self.run(statement)
                self.run(f"PRAGMA user_version = {SCHEMA_VERSION}")
        version = self.value("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise AsfosdaError(
                f"{self.path} has schema version {version}, and this ASFOSDA reads up to {SCHEMA_VERSION}. Upgrade it."
            )

    @property
    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._local, "connection"):
            connection = sqlite3.connect(
                self.path, timeout=60, isolation_level=None, detect_types=sqlite3.PARSE_DECLTYPES
            )
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = FULL")
            self._local.connection = connection
        return self._local.connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and one writer at a time across threads and processes. Nested blocks join the outer one."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def run(self, sql: str, *values: Any) -> sqlite3.Cursor:
        encoded = [json.dumps(value) if isinstance(value, dict | list | tuple) else value for value in values]
        return self._connection.execute(sql, encoded)

    def rows(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        return self.run(sql, *values).fetchall()

    def row(self, sql: str, *values: Any) -> sqlite3.Row | None:
        return next(iter(self.rows(sql, *values)), None)

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *values)]

    def value(self, sql: str, *values: Any) -> Any:
        return next(iter(self.column(sql, *values)), None)

    def put(self, table: str, **columns: Any) -> None:
        """Insert a row, in place of any with the same key."""
        marks = ", ".join("?" * len(columns))
        self.run(f"INSERT OR REPLACE INTO {table} ({', '.join(columns)}) VALUES ({marks})", *columns.values())

    def get(self, key: str) -> Any:
        return self.value("SELECT value FROM meta WHERE key = ?", key)

    def set(self, key: str, value: Any) -> None:
        self.put("meta", key=key, value=json.dumps(value))

    def log(self, who: str, action: str, case_id: str | None = None, **detail: Any) -> None:
        self.put("history", time=now(), who=who, action=action, case_id=case_id, detail=detail)

    def copy_to(self, other: sqlite3.Connection) -> None:
        """A consistent snapshot, even while others write."""
        self._connection.backup(other)
