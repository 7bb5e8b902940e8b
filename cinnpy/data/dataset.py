"""Datasets: many records, held as a population of candidates and a table, and saved as Parquet."""

from __future__ import annotations

import html
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cinnpy.data import format_1
from cinnpy.data.purpose import Purpose
from cinnpy.data.ranking import Results
from cinnpy.data.record import Record, template_from
from cinnpy.errors import InputError
from cinnpy.files import (
    JSON_COST,
    FileKind,
    cause_of,
    check_expansion,
    check_version,
    read_document,
    start_of,
    write_files,
)
from cinnpy.measure.outcome import OUTCOMES
from cinnpy.space import Candidates
from cinnpy.space.template import Subject, task_of
from cinnpy.tabular.parquet import PARQUET_SIGNATURE, read_parquet, text_bytes

FORMAT = 2
FORMAT_KEY = b"cinnpy.dataset"
TEXT = pa.dictionary(pa.int32(), pa.string())
TEMPLATE_COLUMNS = ("workload", "target", "trace")
SCHEMA = pa.schema(
    {
        "outcome": TEXT,
        "seconds": pa.float64(),
        "timings": pa.list_(pa.float64()),
        "message": TEXT,
        "method": TEXT,
        "machine": TEXT,
        "compiler": TEXT,
        "source_hash": pa.string(),
        "registers": pa.int32(),
        "spilled_bytes": pa.int32(),
        "control_seconds": pa.float64(),
        "origin": TEXT,
        "run": TEXT,
        "trial": pa.int64(),
        "source": TEXT,
        "line": pa.int64(),
        "purpose": TEXT,
        "subject": TEXT,
        "heat": TEXT,
        "cache": TEXT,
    }
)
CHUNK = 10_000  # Records that are Python objects at one time.
RECORD_BYTES, CELL_BYTES = 100, 16  # Of memory, while a file is being loaded.


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Many records, held as columns.

    Index it with a slice, a mask or positions for a part, and with an integer for a record.
    """

    candidates: Candidates
    table: pa.Table

    @staticmethod
    def of(records: Iterable[Record]) -> Dataset:
        """Return a dataset that holds these records."""
        parts, stream = [], iter(records)
        while chunk := list(itertools.islice(stream, CHUNK)):
            table = pa.Table.from_pylist([record.row() for record in chunk], SCHEMA)
            parts.append(Dataset(Candidates.of(record.candidate for record in chunk), table))
        return Dataset.concat(parts)

    @staticmethod
    def concat(parts: Iterable[Dataset]) -> Dataset:
        """Return one dataset with the records of all the parts, in order."""
        parts = list(parts)
        table = pa.concat_tables([part.table for part in parts] or [SCHEMA.empty_table()])
        return Dataset(
            Candidates.concat(part.candidates for part in parts), table.unify_dictionaries()
        )

    def __len__(self) -> int:
        return len(self.candidates)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            (row,) = self.table.slice(range(len(self))[index], 1).to_pylist()
            return Record.from_row(self.candidates[int(index)], row)
        rows = np.arange(len(self))[index]
        return Dataset(self.candidates[rows], self.table.take(rows))

    def __iter__(self) -> Iterator[Record]:
        rows = (row for batch in self.table.to_batches(CHUNK) for row in batch.to_pylist())
        return map(Record.from_row, self.candidates, rows)

    def column(self, name: str) -> np.ndarray:
        """Return one field of each record or of its measurement, such as "outcome"."""
        values = self.table[name].to_pandas()
        return values.to_numpy(object if isinstance(values.dtype, pd.CategoricalDtype) else None)

    @cached_property
    def seconds(self) -> np.ndarray:
        """Each record's time in seconds, or NaN where it failed."""
        return self.column("seconds")

    @cached_property
    def tasks(self) -> np.ndarray:
        """Each record's task key, which names its workload and its device."""
        return self._by_template(task_of)

    @cached_property
    def workloads(self) -> np.ndarray:
        """Each record's workload key. Group by it to split into training and test data."""
        return self._by_template(lambda template: template.workload_key)

    @property
    def own(self) -> Dataset:
        """The records of candidates, without those that time a vendor's library."""
        return self[self.column("subject") == Subject.CANDIDATE]

    @property
    def ok(self) -> Dataset:
        """The records of candidates that gave the right result, and so have a time."""
        return self[np.isfinite(self.seconds) & (self.column("subject") == Subject.CANDIDATE)]

    def best(self) -> dict[str, Record | None]:
        """Return each task's winner, as `tune` would name it, or None where nothing worked."""
        names = [field.name for field in fields(Results)]
        everything = Results(self.candidates.keys, *map(self.column, names[1:]))
        winners: dict[str, Record | None] = dict.fromkeys(self.tasks)
        for task, rows in pd.Series(self.tasks).groupby(self.tasks).indices.items():
            rows = rows[~everything[rows].spurious_failures()]
            if len(ranking := everything[rows].ranking()):
                winners[task] = self[int(rows[ranking[0]])]
        return winners

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with one row for each record."""
        labels = {
            "workload": lambda template: template.name,
            "operator": lambda template: template.name.partition(":")[0],
            "device": lambda template: template.device,
            "task": task_of,
        }
        head = pd.DataFrame(
            {name: pd.Categorical(self._by_template(f)) for name, f in labels.items()}
        )
        return pd.concat([head, self.table.to_pandas()], axis=1)

    def knob_frame(self) -> pd.DataFrame:
        """Return a data frame with a column for each knob, empty where a record lacks the knob."""
        return pd.DataFrame([candidate.knobs for candidate in self.candidates])

    def traces(self) -> list[list[Any]]:
        """Return each record's schedule steps as JSON data, with numbers in place of knobs."""
        programs = self.candidates.descriptions
        return [program.sketch.schedule.steps_with(program.knobs) for program in programs]

    def _by_template(self, function: Any) -> np.ndarray:
        return np.array([function(t) for t in self.candidates.templates], object)[
            self.candidates.which
        ]

    def save(self, path: str | Path) -> None:
        """Write the dataset as Parquet. It replaces an earlier dataset, and no other file."""
        used, which = np.unique(self.candidates.which, return_inverse=True)
        templates = [self.candidates.templates[number] for number in used]
        texts = [template.texts for template in templates]
        columns = {}
        for position, name in enumerate(TEMPLATE_COLUMNS):
            distinct = pa.array([each[position] for each in texts], pa.string()).dictionary_encode()
            columns[name] = distinct.take(which)
        counts = np.array([len(template.knobs) for template in templates], int)[which]
        flat = self.candidates.values[np.arange(self.candidates.values.shape[1]) < counts[:, None]]
        columns["knobs"] = pa.ListArray.from_arrays(np.append(0, counts.cumsum()), flat)
        columns |= dict(zip(self.table.column_names, self.table.columns, strict=True))
        table = pa.table(columns, metadata={FORMAT_KEY: str(FORMAT)})
        content = io.BytesIO()
        pq.write_table(table, content, compression="zstd")
        write_files(DATASET_FILE, {path: content.getvalue()})

    @staticmethod
    def load(path: str | Path) -> Dataset:
        """Read a file that `save` wrote."""
        try:
            source = _parquet_source(path)
            version = (pq.read_schema(source).metadata or {}).get(FORMAT_KEY, b"")
            check_version(path, "dataset", int(version) if version.isdigit() else None, FORMAT)
            table = read_parquet(path, source, RECORD_BYTES, CELL_BYTES)
            table = table.unify_dictionaries().combine_chunks()
            check_expansion(path, _memory_to_load(table))
            if int(version) == 1:
                table = format_1.with_new_columns(table)
            data = Dataset(
                _candidates(table),
                table.select(SCHEMA.names).cast(SCHEMA).replace_schema_metadata(),
            )
            outcomes = data.column("outcome")
            timed = (data.seconds > 0) & np.isfinite(data.seconds)
            if not np.isin(outcomes, OUTCOMES).all() or (timed != (outcomes == "ok")).any():
                raise ValueError("its outcomes and its times disagree")
            for purpose in pd.unique(data.column("purpose")):
                Purpose(purpose)
            return data
        except (OSError, KeyError, ValueError, pa.ArrowException) as error:
            if str(error).startswith(str(path)):
                raise
            raise InputError(f"{path} cannot be read as a dataset: {cause_of(error)}") from None

    def summary(self) -> pd.DataFrame:
        """Return a row for each task, with its counts of records and its best time."""
        tasks = self.own.to_frame().groupby("task", observed=True, sort=False)
        table = tasks.agg(
            workload=("workload", "first"),
            device=("device", "first"),
            records=("outcome", "size"),
            ok=("seconds", "count"),
        )
        times = {task: r.measurement.seconds if r else np.nan for task, r in self.best().items()}
        return table.assign(best_seconds=[times[t] for t in table.index]).reset_index(drop=True)

    def __repr__(self) -> str:
        return f"<dataset: {len(self)} records, {len(self.ok)} ok, of {len(set(self.tasks))} tasks>"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{self.summary().to_html(max_rows=10)}"


def _parquet_source(path: str | Path) -> str | Path | pa.NativeFile:
    """Return what PyArrow can open. It seeks to the end, so a compressed file is unpacked."""
    with open(path, "rb") as file:
        is_plain = file.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE
    return path if is_plain else pa.BufferReader(read_document(path))


def _memory_to_load(table: pa.Table) -> int:
    """Estimate the memory for the knobs, the hashes and the JSON, which the footer omits."""
    if not len(table):
        return 0
    most_knobs = pc.max(pc.list_value_length(table["knobs"])).as_py() or 0
    texts = (pc.unique(table[name]).cast(pa.binary()).to_pylist() for name in TEMPLATE_COLUMNS)
    parsed = max(map(JSON_COST.of, filter(None, itertools.chain(*texts))), default=0)
    return CELL_BYTES * most_knobs * len(table) + text_bytes(table["source_hash"]) + parsed


def is_foreign_parquet(path: str | Path) -> bool:
    """Return whether the file is valid Parquet that another program wrote."""
    metadata = _parquet_metadata(path)
    return metadata is not None and FORMAT_KEY not in metadata


def _parquet_metadata(path: str | Path) -> dict[bytes, bytes] | None:
    """Return a Parquet file's metadata, or None if the file is not valid Parquet."""
    if not start_of(path).startswith(PARQUET_SIGNATURE):
        return None
    try:
        return pq.read_schema(_parquet_source(path)).metadata or {}
    except (OSError, pa.ArrowException):
        return None


DATASET_FILE = FileKind(
    "dataset", lambda path: FORMAT_KEY in (_parquet_metadata(path) or {}), is_packed=True
)


def _candidates(table: pa.Table) -> Candidates:
    if not len(table):
        return Candidates.of([])
    columns = [table[name].chunk(0).dictionary_encode() for name in (*TEMPLATE_COLUMNS, "subject")]
    codes = np.stack([column.indices.to_numpy() for column in columns], axis=1)
    distinct, which = np.unique(codes, axis=0, return_inverse=True)
    templates = tuple(
        template_from(
            *(
                column.dictionary[int(code)].as_py()
                for column, code in zip(columns, row, strict=True)
            )
        )
        for row in distinct
    )
    knobs, which = table["knobs"].chunk(0), which.ravel()
    counts = np.diff(knobs.offsets.to_numpy())
    if (counts != np.array([len(template.knobs) for template in templates])[which]).any():
        raise ValueError("a record's knobs do not fit its trace")
    values = np.zeros((len(table), counts.max()), int)
    values[np.arange(counts.max()) < counts[:, None]] = knobs.flatten().to_numpy()
    return Candidates(templates, which, values)
