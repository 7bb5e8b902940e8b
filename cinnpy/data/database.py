"""The tuning database: SQLite, written one record at a time, and safe to share."""

from __future__ import annotations

import json
import math
import os
import platform
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from cinnpy.cache import key_of
from cinnpy.data import format_1, run_locks
from cinnpy.data.dataset import SCHEMA, Dataset
from cinnpy.data.record import Record, template_from
from cinnpy.errors import InputError, SetupError
from cinnpy.files import (
    COMPRESSORS,
    OTHER_COMPRESSIONS,
    check_version,
    check_writable,
    has_content,
    is_read_only,
    is_stream,
    real_path,
)
from cinnpy.space import Candidate, Candidates
from cinnpy.space.table import as_tuples
from cinnpy.space.template import Template, task_of

FORMAT = 2
APPLICATION_ID = 0x63696E6E  # "cinn"
SQLITE_SIGNATURE = b"SQLite format 3"
SQLITE_HEADER_BYTES = 100
BUSY_SECONDS = 60
TABLES = (
    "CREATE TABLE sketches (id INTEGER PRIMARY KEY, task TEXT, "
    "workload TEXT, target TEXT, trace TEXT,"
    " UNIQUE (workload, target, trace))",
    "CREATE TABLE records (id INTEGER PRIMARY KEY, sketch INTEGER REFERENCES sketches, knobs TEXT,"
    " outcome TEXT, seconds REAL, timings TEXT, message TEXT, "
    "method TEXT, machine TEXT, compiler TEXT,"
    " source_hash TEXT, registers INTEGER, spilled_bytes INTEGER, "
    "control_seconds REAL, origin TEXT,"
    " run TEXT, trial INTEGER, source TEXT, line INTEGER)",
    "CREATE INDEX records_by_sketch ON records (sketch)",
    "CREATE TABLE runs (id TEXT PRIMARY KEY, task TEXT, started REAL, finished REAL)",
    "CREATE TABLE claims (task TEXT, candidate TEXT, run TEXT, "
    "host TEXT, process INTEGER, renewed REAL,"
    " PRIMARY KEY (task, candidate))",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
# Format 1 had just the tables above. Its rows stay as they are, and are translated when read.
TO_FORMAT_2 = (
    *(f"ALTER TABLE records ADD COLUMN {name} TEXT" for name in format_1.NEW_FIELDS),
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(frozen=True)
class Run:
    """One search of one task, as the database notes it."""

    id: str
    task: str
    started: float  # Unix time.
    finished: float | None  # None if it was interrupted, or is still going.


class Database:
    """Every measurement of a tuning run, in a file that several processes may share.

    Without a path, it lives in memory. A read-only file can be consulted, but not added to.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = path
        self._seen: dict[str | None, tuple[int, list[Record]]] = {}
        self._templates: dict[tuple[int, str, str], Template] = {}  # As `_template` keys them.
        self._sketch_ids: dict[Template, int] = {}
        self._own_runs: set[str] = set()
        self._lock = threading.RLock()
        self._file = None if path is None else real_path(path)
        self._read_only = path is not None and has_content(path) and is_read_only(path)
        where = ":memory:" if path is None else _address(Path(path), self._read_only)
        with self._guarded():
            self._sql = sqlite3.connect(
                where, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            if not self._sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                with self.transaction():
                    if not self._sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                        for statement in (*TABLES, *TO_FORMAT_2):
                            self._sql.execute(statement)
            ours, version = (
                self._sql.execute(f"PRAGMA {p}").fetchone()[0]
                for p in ("application_id", "user_version")
            )
        check_version(path, "database", version if ours == APPLICATION_ID else None, FORMAT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file, and end the runs that are still open."""
        try:
            for run in list(self._own_runs):
                self.end_run(run, finished=False)
        finally:
            self._sql.close()

    def add(self, record: Record) -> None:
        """Store a record at once. The first addition to a file of format 1 upgrades the file."""
        candidate, row = record.candidate, record.row()
        row["timings"] = json.dumps(row["timings"])
        values = [
            None if isinstance(v, float) and math.isnan(v) else v
            for v in map(row.get, SCHEMA.names)
        ]
        with self.transaction():
            if self._sql.execute("PRAGMA user_version").fetchone()[0] == 1:
                for statement in TO_FORMAT_2:
                    self._sql.execute(statement)
            self._sql.execute(
                f"INSERT INTO records VALUES (NULL, ?, ?{', ?' * len(values)})",
                (self._sketch_id(candidate.template), json.dumps(candidate.values), *values),
            )
            self._sql.execute(
                "DELETE FROM claims WHERE task = ? AND candidate = ?",
                (task_of(candidate.template), _claim_text(candidate)),
            )

    def _sketch_id(self, template: Template) -> int:
        if template not in self._sketch_ids:
            self._sql.execute(
                "INSERT OR IGNORE INTO sketches VALUES (NULL, ?, ?, ?, ?)",
                (task_of(template), *template.texts),
            )
            (self._sketch_ids[template],) = self._sql.execute(
                "SELECT id FROM sketches WHERE workload = ? AND target = ? AND trace = ?",
                template.texts,
            ).fetchone()
        return self._sketch_ids[template]

    def records(self, task: str | None = None, start: int = 0) -> list[Record]:
        """Return the records of a task, or of all tasks, in the order in which they were added.

        Other processes' records are included. The first `start` records are left out.
        """
        with self._guarded():
            last, records = self._seen.get(task, (0, []))
            cursor = self._sql.execute(
                "SELECT records.* FROM records JOIN sketches ON sketch = sketches.id"
                " WHERE records.id > ?1 AND (?2 IS NULL OR task = ?2) ORDER BY records.id",
                (last, task),
            )
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, row, strict=True)) for row in cursor]
            records += [self._record(row) for row in rows]
            self._seen[task] = (rows[-1]["id"] if rows else last, records)
            return records[start:]

    def tasks(self) -> list[str]:
        """Return the keys of the tasks that have records."""
        with self._guarded():
            return [task for (task,) in self._sql.execute("SELECT DISTINCT task FROM sketches")]

    def digest(self) -> str:
        """Return a digest that changes with any record."""
        with self._guarded():
            tables = (self._sql.execute(f"SELECT * FROM {x}") for x in ("sketches", "records"))
            return key_of(*(repr(row) for table in tables for row in table))

    def dataset(self) -> Dataset:
        """Return all the records as a dataset."""
        return Dataset.of(self.records())

    def _record(self, row: dict[str, Any]) -> Record:
        try:
            is_format_1 = row.get("purpose") is None
            if is_format_1:
                row |= format_1.new_fields(row["origin"], row["method"])
            template = self._template(row, is_format_1)
            candidate = Candidate(template, tuple(map(int, json.loads(row["knobs"]))))
            return Record.from_row(candidate, row | {"timings": json.loads(row["timings"])})
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{self.path}: record {row['id']} is damaged: {error}") from None

    def _template(self, row: dict[str, Any], is_format_1: bool) -> Template:
        """Return a row's template. It is cached, since its JSON can be far longer than a record."""
        key = (row["sketch"], row["subject"], row["origin"] if is_format_1 else "")
        if key not in self._templates:
            workload, target, trace = self._sql.execute(
                "SELECT workload, target, trace FROM sketches WHERE id = ?", (row["sketch"],)
            ).fetchone()
            if is_format_1:
                target = format_1.new_target(row["origin"], target)
            self._templates[key] = template_from(workload, target, trace, row["subject"])
        return self._templates[key]

    def begin_run(self, task: str) -> str:
        """Start a run and return its id. A read-only file does not note the run."""
        run = uuid.uuid4().hex[:12]
        if self._read_only:
            return run
        with self.transaction():
            self._sql.execute("INSERT INTO runs VALUES (?, ?, ?, NULL)", (run, task, time.time()))
            if self._file:
                run_locks.hold(self._file, run)
        self._own_runs.add(run)
        return run

    def end_run(self, run: str, finished: bool, keep_claims: bool = False) -> None:
        """Note how the run ended. With `keep_claims`, its claims stay and count as abandoned."""
        if run not in self._own_runs:
            return
        self._own_runs.remove(run)
        with self.transaction():
            if self._file:
                run_locks.release(self._file, run)
            self._sql.execute(
                "UPDATE runs SET finished = ? WHERE id = ?",
                (time.time() if finished else None, run),
            )
            if not keep_claims:
                self._sql.execute("DELETE FROM claims WHERE run = ?", (run,))

    def is_running(self, run: str) -> bool:
        """Return whether a run has not ended yet and its process is alive."""
        if run in self._own_runs:
            return True
        if self._file is None or self._read_only:
            return False
        with self.transaction():
            return run_locks.is_held(self._file, run)

    def runs(self) -> list[Run]:
        """Return the searches that have used this database, oldest first."""
        with self._guarded():
            return [Run(*row) for row in self._sql.execute("SELECT * FROM runs ORDER BY started")]

    def claimed(self, task: str) -> set[int]:
        """Return the keys of the candidates that live runs have reserved for measuring."""
        return {int(key) for key, _ in self._claims(task, alive=True)}

    def abandoned(self, task: str) -> list[dict[str, Any]]:
        """Return the knobs of the candidates that were still reserved when their process ended."""
        configs = [json.loads(knobs) for _, knobs in self._claims(task, alive=False) if knobs]
        return [{knob: as_tuples(value) for knob, value in config.items()} for config in configs]

    def _claims(self, task: str, alive: bool) -> list[tuple[str, str]]:
        with self._guarded():
            query = "SELECT candidate, run FROM claims WHERE task = ? ORDER BY rowid"
            rows = self._sql.execute(query, (task,)).fetchall()
            is_running = cache(self.is_running)  # A run's claims share one answer.
            return [text.partition(" ")[::2] for text, run in rows if is_running(run) == alive]

    def claim(
        self,
        task: str,
        run: str,
        candidates: Candidates,
        budget: float = math.inf,
        tried: Set[int] = frozenset(),
    ) -> Candidates:
        """Reserve candidates for a run, so that no other process measures them, and return them.

        Those that are `tried` or already reserved are left out, and count towards the `budget`.
        """
        with self.transaction():
            claimed = {key for key in self.claimed(task) if key not in tried}
            keys = candidates.keys.tolist()
            free = [n for n, key in enumerate(keys) if key not in tried and key not in claimed]
            left = max(budget - len(tried) - len(claimed), 0)
            granted = candidates[free[: int(min(left, len(free)))]]
            owner = (run, platform.node(), os.getpid(), time.time())
            rows = [(task, _claim_text(candidate), *owner) for candidate in granted]
            self._sql.executemany("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?)", rows)
        return granted

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Store what is added within this block all at once, or not at all."""
        with self._guarded():
            if self._sql.in_transaction:
                yield
                return
            try:
                with self._sql:
                    self._sql.execute("BEGIN IMMEDIATE")
                    yield
            except BaseException:
                self._sketch_ids.clear()  # Their rows may just have been rolled back.
                raise

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Hold the threads' lock, and turn SQLite's errors into messages that name the file."""
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError as error:
            raise SetupError(
                f"the database {self.path} cannot be used: {error}; its records are intact"
            ) from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path} is not a cinnpy database: {error}") from None


def _address(path: Path, read_only: bool) -> str:
    """Return the path as a URI, so that a file called ":memory:" is an ordinary file."""
    if not read_only:
        check_writable(path)
    if is_stream(path):
        raise InputError(f"a database must be an ordinary file, and {path} is a pipe or a device")
    if not has_content(path):
        if path.suffix.lower() in (*COMPRESSORS, *OTHER_COMPRESSIONS):
            raise InputError(f"a database cannot be compressed; leave {path.suffix} off {path}")
    elif path.stat().st_size < SQLITE_HEADER_BYTES:
        # SQLite would take a file of one byte for an empty one, and write over it.
        raise InputError(f"{path} is not a cinnpy database")
    return f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"


def _claim_text(candidate: Candidate) -> str:
    """Return the candidate's key and its knobs. A later run rebuilds it from the knobs."""
    return f"{candidate.key} {json.dumps(candidate.knobs, sort_keys=True)}"
