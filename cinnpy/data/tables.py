"""Imports tables of knobs and times from other tuners: Kernel Tuner caches, CSV and Parquet."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cinnpy.data.dataset import Dataset
from cinnpy.data.imported import Imported, Skipped
from cinnpy.data.record import Record
from cinnpy.errors import InputError
from cinnpy.files import cause_of, read_document
from cinnpy.measure.outcome import Measurement
from cinnpy.space import Candidate, Table

UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
TIME_NAME = re.compile(
    r"(?:(?:run|kernel)?[ _]?time|latency|duration)(?:[ _]*[(\[]?(s|ms|us|ns)[)\]]?)?"
    r"|(s)econds|(ms|us|ns)"
)
NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
SUMMARY_WORDS = ("total", "grand total", "average")
FAILURES = {
    "CompilationFailedConfig": "build_error",
    "RuntimeFailedConfig": "run_error",
    "InvalidConfig": "invalid",
}

Row = tuple[int, Sequence[Any], Any]  # A line, the knobs' values, and the time or a failure's text.


@dataclass(frozen=True)
class _Source:
    path: str
    name: str
    device: str
    knobs: Sequence[str]
    unit: float
    method: str


def import_kernel_tuner(path: str | Path) -> Imported:
    """A cache file. A record's `line` is its entry's position in the file, from 1."""
    try:
        text = read_document(path).decode("utf-8-sig").rstrip()
        # Kernel Tuner closes its braces only when it ends in good order.
        data = json.loads(text[:-1] + "}}" if text.endswith(",") else text)
        knobs, entries = list(map(str, data["tune_params_keys"])), list(data["cache"].values())
        name = f"{data['kernel_name']}:size={data.get('problem_size')}".replace(" ", "")
        source = _Source(
            Path(path).as_posix(),
            name,
            str(data["device_name"]),
            knobs,
            UNITS["ms"],
            "Kernel Tuner",
        )
        rows = [
            (line, [entry.get(k) for k in knobs], entry.get("time"))
            for line, entry in enumerate(entries, 1)
        ]
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else cause_of(error)
        raise InputError(f"{path} is not a Kernel Tuner cache: {cause}") from None
    return _assemble(source, rows)


def import_table(
    path: str | Path,
    time: str | None = None,
    unit: str | None = None,
    knobs: Sequence[str] | None = None,
    device: str | None = None,
) -> Imported:
    """A CSV or Parquet file with a time column; by default, all other columns are knobs.

    An empty or a worded time, such as "timeout", is a failure. The unit is `unit`, or the one in
    the column's name, as in time_ms, or else seconds.
    """
    if unit is not None and unit not in UNITS:
        raise InputError(f"the unit must be one of {', '.join(UNITS)}, not {unit!r}")
    lines = (
        _parquet_rows(path) if Path(path).suffix.lower() == ".parquet" else _csv_rows(path, time)
    )
    header_line, header = next(lines, (0, []))
    header = [str(name).strip() for name in header]
    times = [name for name in header if _is_time(name, time)]
    if len(times) != 1:
        wanted = (
            f"no column {time!r}"
            if time
            else f"{len(times) or 'no'} columns that look like the time; name one with --time"
        )
        raise InputError(
            f"{path}: line {header_line} has {wanted}. Its columns: {', '.join(header)[:200]}"
        )
    # A column with no name is a data frame's index, or the trace of a trailing comma.
    knobs = [name for name in header if name and name != times[0]] if knobs is None else list(knobs)
    if not knobs or (
        odd := [name for name in knobs if header.count(name) != 1 or name == times[0]]
    ):
        raise InputError(
            f"{path}: "
            + (f"{odd[0]!r} must name exactly one knob column" if knobs else "no knob column")
        )
    named = TIME_NAME.fullmatch(_plain(times[0]))
    unit = unit or next(filter(None, named.groups() if named else ()), "s")
    places = [header.index(name) for name in (*knobs, times[0])]
    rows: list[Row] = []
    for line, cells in lines:
        if len(cells) <= max(places) or any(cells[len(header) :]):
            raise InputError(f"{path}:{line}: {len(cells)} cells under {len(header)} column names")
        *values, taken = (_cell(cells[place], path, line) for place in places)
        if not rows and (stated := _plain(str(taken)).strip("()[]")) in UNITS:
            unit = stated  # A row of units under the header.
        elif str(cells[0]).strip().lower().rstrip(":") in SUMMARY_WORDS:
            raise InputError(f"{path}:{line}: a {cells[0]} row is no measurement; remove it")
        elif [str(cell).strip() for cell in cells] != header:
            rows.append((line, values, taken))
    stem = Path(path).name.partition(".")[0]
    return _assemble(
        _Source(
            Path(path).as_posix(), "table", device or stem, knobs, UNITS[unit], "another tuner"
        ),
        rows,
    )


def _plain(name: str) -> str:
    return re.sub("[µμ]", "u", name.strip().lower())


def _is_time(name: str, wanted: str | None) -> bool:
    return _plain(name) == _plain(wanted) if wanted else bool(TIME_NAME.fullmatch(_plain(name)))


def _parquet_rows(path: str | Path) -> Iterator[tuple[int, list[Any]]]:
    try:
        table = pq.read_table(pa.BufferReader(read_document(path)))
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file: {cause_of(error)}") from None
    table = table.drop_columns(
        [name for name in table.column_names if name.startswith("__index_level_")]
    )
    yield 0, table.column_names
    yield from enumerate(
        map(list, zip(*(column.to_pylist() for column in table.columns), strict=True)), 1
    )


def _csv_rows(path: str | Path, time: str | None) -> Iterator[tuple[int, list[Any]]]:
    """From the header on. That is the first line with a time column, whatever stands above it."""
    try:
        lines = io.StringIO(read_document(path).decode("utf-8-sig"), newline="").readlines()
        start, delimiter = next(
            (
                (number, delimiter)
                for number, line in enumerate(lines[:100])
                for delimiter in ",;\t|"
                if len(
                    names := next(
                        csv.reader([line], delimiter=delimiter, skipinitialspace=True), []
                    )
                )
                > 1
                and any(_is_time(name, time) for name in names)
            ),
            (0, ","),
        )
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
        for cells in reader:
            if any(map(str.strip, cells)) and not (
                cells[0].startswith("#") and reader.line_num > 1
            ):
                # Where semicolons part the cells, the comma is the decimal mark.
                numbers = [
                    re.sub(r"^(-?\d+),(\d+(?:[eE][-+]?\d+)?)$", r"\1.\2", c.strip()) for c in cells
                ]
                yield start + reader.line_num, numbers if delimiter == ";" else cells
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None


def _cell(value: Any, path: str | Path, line: int) -> Any:
    if not isinstance(value, str):
        return value
    text = unicodedata.normalize("NFKC", value).strip()
    if NUMBER.fullmatch(text):
        return float(text)
    if re.fullmatch(r"[-+−]?\d+([,.'’\s]\d{3})*[,.]\d+|[-+−]?\d+(['’\s]\d{3})+", text):
        raise InputError(f"{path}:{line}: {text!r} could be read two ways; write numbers as 1234.5")
    return {"true": 1, "false": 0}.get(text.lower(), text)


def _level(value: Any) -> int | float | str:
    if isinstance(value, int | float) and math.isfinite(value):
        return int(value) if value == int(value) else value
    return "" if value is None or value != value else str(value)


def _measurement(time: Any, source: _Source) -> Measurement:
    if isinstance(time, str) and (
        found := re.fullmatch(f"({NUMBER.pattern}) ?(s|ms|us|ns)?", _plain(time))
    ):
        time = float(found[1]) * UNITS.get(found[2], source.unit) / source.unit
    if (
        time is None
        or time != time
        or (isinstance(time, str) and not re.search(r"\d[.,]\d|^\W*\d", time))
    ):
        return Measurement(
            FAILURES.get(str(time), "unknown"), message=time if isinstance(time, str) else ""
        )
    if (
        isinstance(time, bool)
        or not isinstance(time, int | float)
        or not 0 < time * source.unit < 1e9
    ):
        raise InputError(f"impossible time {time!r}")
    return Measurement("ok", time * source.unit, (time * source.unit,), method=source.method)


def _assemble(source: _Source, rows: Sequence[Row]) -> Imported:
    kept, skipped = [], []
    for line, values, time in rows:
        try:
            kept.append((line, [_level(value) for value in values], _measurement(time, source)))
        except InputError as error:
            skipped.append(Skipped(source.path, line, str(error)))
    levels = [
        sorted(
            {values[number] for _, values, _ in kept},
            key=lambda level: (isinstance(level, str), level),
        )
        for number in range(len(source.knobs))
    ]
    table = Table(source.name, source.device, tuple(source.knobs), tuple(map(tuple, levels)))
    codes = [{level: code for code, level in enumerate(each)} for each in levels]
    records = (
        Record(
            Candidate(table, tuple(map(dict.__getitem__, codes, values))),
            result,
            "imported",
            source=source.path,
            line=line,
        )
        for line, values, result in kept
    )
    return Imported(Dataset.of(records), tuple(skipped))
