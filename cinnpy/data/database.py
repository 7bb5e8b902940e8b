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
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from cinnpy.data.dataset import SCHEMA, Dataset
from cinnpy.data.record import SEARCHED, Record, task_of, template_from, template_texts
from cinnpy.errors import InputError, SetupError
from cinnpy.files import (
    COMPRESSORS,
    OTHER_COMPRESSIONS,
    check_version,
    check_writable,
    has_content,
    is_read_only,
    is_stream,
)
from cinnpy.space import Candidate, Candidates

FORMAT = 1
APPLICATION_ID = 0x63696E6E  # "cinn"
SQLITE_SIGNATURE = b"SQLite format 3"
SQLITE_HEADER_BYTES = 100
BUSY_SECONDS = 60
CLAIM_SECONDS = 600  # A claim from another host is given up after this long without news.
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
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(frozen=True)
class Run:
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
        self._lock = threading.RLock()
        self._read_only = path is not None and has_content(path) and is_read_only(path)
        where = ":memory:" if path is None else _address(Path(path), self._read_only)
        with self._explained():
            self._sql = sqlite3.connect(
                where, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            if not self._sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                with self._writing():
                    if not self._sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                        for statement in TABLES:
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
        self._sql.close()

    def add(self, record: Record) -> None:
        candidate, row = record.candidate, record.row()
        texts, task = template_texts(candidate.template), task_of(candidate.template)
        row["timings"] = json.dumps(row["timings"])
        values = [
            None if isinstance(v, float) and math.isnan(v) else v
            for v in map(row.get, SCHEMA.names)
        ]
        with self._writing():
            self._sql.execute(
                "INSERT OR IGNORE INTO sketches VALUES (NULL, ?, ?, ?, ?)", (task, *texts)
            )
            self._sql.execute(
                f"INSERT INTO records SELECT NULL, id, ?{', ?' * len(values)} FROM sketches"
                " WHERE workload = ? AND target = ? AND trace = ?",
                (json.dumps(candidate.values), *values, *texts),
            )
            self._sql.execute(
                "DELETE FROM claims WHERE task = ? AND candidate = ?", (task, str(candidate.key))
            )
            self._sql.execute(
                "UPDATE claims SET renewed = ? WHERE run = ?", (time.time(), record.run)
            )

    def records(self, task: str | None = None) -> list[Record]:
        """In the order in which they were added, by whichever process."""
        with self._explained():
            last, records = self._seen.get(task, (0, []))
            rows = self._sql.execute(
                f"SELECT records.id, workload, target, trace, knobs, {', '.join(SCHEMA.names)}"
                " FROM records JOIN sketches ON sketch = sketches.id"
                " WHERE records.id > ?1 AND (?2 IS NULL OR task = ?2) ORDER BY records.id",
                (last, task),
            ).fetchall()
            self._seen[task] = (rows[-1][0] if rows else last, [*records, *map(self._record, rows)])
            return list(self._seen[task][1])

    def dataset(self) -> Dataset:
        return Dataset.of(self.records())

    def _record(self, row: tuple[Any, ...]) -> Record:
        try:
            fields = dict(zip(SCHEMA.names, row[5:], strict=True))
            candidate = Candidate(template_from(*row[1:4]), tuple(map(int, json.loads(row[4]))))
            return Record.from_row(candidate, fields | {"timings": json.loads(fields["timings"])})
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{self.path}: record {row[0]} is damaged: {error}") from None

    def begin_run(self, task: str) -> str:
        """A new run's id. A read-only file keeps no note of the runs that consult it."""
        run = uuid.uuid4().hex[:12]
        if self._read_only:
            return run
        with self._writing():
            self._sql.execute("INSERT INTO runs VALUES (?, ?, ?, NULL)", (run, task, time.time()))
        return run

    def end_run(self, run: str, finished: bool) -> None:
        """Note how the run ended, and give up its claims."""
        if self._read_only:
            return
        with self._writing():
            self._sql.execute(
                "UPDATE runs SET finished = ? WHERE id = ?",
                (time.time() if finished else None, run),
            )
            self._sql.execute("DELETE FROM claims WHERE run = ?", (run,))

    def runs(self) -> list[Run]:
        with self._explained():
            return [Run(*row) for row in self._sql.execute("SELECT * FROM runs ORDER BY started")]

    def claimed(self, task: str) -> set[int]:
        """The keys of the candidates that living runs are about to measure."""
        with self._explained():
            claims = self._sql.execute(
                "SELECT candidate, host, process, renewed FROM claims WHERE task = ?", (task,)
            )
            return {int(key) for key, *owner in claims.fetchall() if _is_alive(*owner)}

    def claim(self, task: str, run: str, candidates: Candidates, budget: float) -> Candidates:
        """Those that nobody has measured or claimed, as far as the task's budget goes."""
        with self._writing():
            records = self.records(task)
            used = {r.candidate.key for r in records if r.origin in SEARCHED} | self.claimed(task)
            free = [n for n, key in enumerate(candidates.keys.tolist()) if key not in used]
            granted = candidates[free[: int(min(max(budget - len(used), 0), len(free)))]]
            owner = (run, platform.node(), os.getpid(), time.time())
            rows = [(task, str(key), *owner) for key in granted.keys.tolist()]
            self._sql.executemany("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?)", rows)
        return granted

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._explained(), self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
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
    """A URI, so that SQLite reads no special meaning into a name such as ":memory:"."""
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


def _is_alive(host: str, process: int, renewed: float) -> bool:
    if time.time() - renewed > CLAIM_SECONDS:
        return False
    try:
        return host != platform.node() or psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
