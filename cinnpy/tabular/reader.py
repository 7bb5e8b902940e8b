"""The one reader of users' tables: knobs and times, histograms of shapes, and folds.

It finds the header, parts the cells and reads the numbers. What the columns mean is left to its
callers, who name one column of numbers, the key, by which the header is known. With a time as
the key:

    Date,2024-01-01     no key, so not the header
    Time,12:30          has the key, but beside a value, so not the header
    bx,time             the header
    ,(ms)               a row of units
    # warm cache        a comment: skipped, and counted
    32,2.5              a row
"""

import csv
import io
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from cinnpy.errors import InputError
from cinnpy.files import (
    JSON_COST,
    MemoryCost,
    cause_of,
    check_expansion,
    format_suffix,
    read_document,
    start_of,
)
from cinnpy.tabular.parquet import PARQUET_SIGNATURE, read_parquet, text_bytes
from cinnpy.tabular.units import unit_named

DELIMITERS = "\t;|,"  # The comma is last, since it also turns up inside the cells of the others.
HEADER_LINES = 100  # How far down the header may be.
MOST_COLUMNS = 1000
ROW_BYTES, CELL_BYTES = 800, 100  # Of memory, from reading a table to its records.
CSV_COST = MemoryCost(
    4,
    {b"\n": ROW_BYTES, b"\r": ROW_BYTES, b"\r\n": -ROW_BYTES}  # Each line counts once.
    | {mark.encode(): CELL_BYTES for mark in f"{DELIMITERS} "},
)
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
NO_JSON_TABLE = (
    "is JSON of an unknown format; cinnpy reads Ansor's, MetaSchedule's and Kernel Tuner's files, "
    'and tables as a list of objects, such as [{"block": 64, "time_ms": 0.5}]'
)
COMMENT = "it starts with #, as a comment"
SUMMARY_WORDS = ("total", "grand total", "subtotal", "average")
NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# Digits with other marks among them: 12,5 or 1,234.5 or 1 234.
MARKED_NUMBER = re.compile(
    r"[-+]?[0-9]+(?:(?:[,.'’ ][0-9]{3})*[,.][0-9]+|(?:['’ ][0-9]{3})+)(?:[eE][-+]?[0-9]+)?"
)
# 1.250 and 1,250 are a little over one in some countries, and over a thousand in others.
TWO_WAYS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
STARTS_AS_NUMBER = re.compile(r"[-+]?\.?[0-9]")
VALUE = re.compile(r"[0-9]+[-:./][0-9]")  # The start of a date, a time of day or a fraction.
PLAIN_NUMBERS = "write numbers as 1234 or 1234.5, with no mark between thousands"

IsKey = Callable[[str], bool]  # Of a column's name, in lower case.


@dataclass(frozen=True)
class Row:
    """One line's cells: text from a CSV file, and values of any type from Parquet or JSON."""

    line: int
    cells: list[Any]

    @property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if cell != ""]

    @property
    def has_number(self) -> bool:
        return any(NUMBER.fullmatch(str(cell).replace(",", ".")) for cell in self.cells)

    @property
    def has_value(self) -> bool:
        """Whether a cell is a date, a time of day or a fraction, and so cannot name a column."""
        return any(VALUE.match(str(cell)) for cell in self.cells)


@dataclass
class UserTable:
    """A file's rows under their header. Where no header has the key, `header` is None."""

    path: str
    header: Row | None
    rows: list[Row]
    delimiter: str = ""
    decimal: str | None = None  # The decimal mark, if the user has named it.
    number_advice: str = PLAIN_NUMBERS
    units: Row | None = None
    comments: list[int] = field(default_factory=list)  # The lines that were skipped.

    @property
    def names(self) -> list[str]:
        return self.header.cells if self.header else []

    def error(self, row: Row, cause: str) -> InputError:
        return InputError(f"{self.path}:{row.line}: {cause}")

    def places(self, is_wanted: IsKey) -> list[int]:
        """Return the positions of the columns whose names are wanted."""
        return _places(self.names, is_wanted)

    def cell(self, row: Row, place: int) -> Any:
        """Return a row's cell in one column. Refuse a row that does not match the header."""
        if place >= len(row.cells) or any(row.cells[len(self.names) :]):
            raise self.error(row, f"{len(row.cells)} cells under {len(self.names)} column names")
        return row.cells[place]

    def number(self, row: Row, cell: Any) -> Any:
        """Return the number that a cell spells, or else the cell as it is."""
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, Decimal) else cell
        text = cell.replace("−", "-")
        if not NUMBER.fullmatch(text) and not MARKED_NUMBER.fullmatch(text):
            return cell
        plain = _without_groups(text, self.decimal) if self.decimal else self._only_reading(text)
        if not NUMBER.fullmatch(plain):
            if self.decimal:  # Then it is no number at all, but a list such as 64,64.
                return cell
            raise self.error(row, f"{cell!r} could be read two ways; {self.number_advice}")
        return int(plain) if re.fullmatch(r"[-+]?[0-9]{1,19}", plain) else float(plain)

    def whole_number(self, row: Row, cell: Any) -> int | None:
        """Return a cell's integer, or None. 12.0 is one, but 1.000 is refused as ambiguous."""
        self._refuse_two_ways(row, cell)
        value = self.number(row, cell)
        return int(value) if type(value) in (int, float) and value % 1 == 0 else None

    def count(self, row: Row, cell: Any) -> Any:
        """Like `number`, but refuse 1.200 unless other numbers have that decimal mark."""
        if not any(mark in str(cell) for mark in self._decimal_marks):
            self._refuse_two_ways(row, cell)
        return self.number(row, cell)

    def _refuse_two_ways(self, row: Row, cell: Any) -> None:
        if isinstance(cell, str) and TWO_WAYS.fullmatch(cell):
            raise self.error(row, f"{cell!r} could be read two ways; {PLAIN_NUMBERS}")

    def _only_reading(self, text: str) -> str:
        """Return the number with a decimal point, or "" if the file leaves its meaning open."""
        if self.delimiter != ";":
            return text
        # Semicolons part the cells where the comma is the decimal mark. So in 1.250 the point is
        # one only if the file's other numbers show it to be, and in 1,250 the comma is one unless
        # they show otherwise.
        if TWO_WAYS.fullmatch(text):
            mark = "." if "." in text else ","
            if (self._decimal_marks or {","}) != {mark}:
                return ""
        return text.replace(",", ".")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks of the table's numbers that can be read only one way."""
        texts = (cell for row in self.rows for cell in row.cells if isinstance(cell, str))
        cells = (text for text in texts if not TWO_WAYS.fullmatch(text))
        found = (re.fullmatch(r"[-+]?[0-9]+([.,])[0-9]+", cell) for cell in cells)
        return {match[1] for match in found if match}

    def warn_of_skipped(self) -> None:
        """Warn of the comments, for a caller that returns no list of the skipped lines."""
        if self.comments:
            count, first = len(self.comments), f"{self.path}:{self.comments[0]}: {COMMENT}"
            warnings.warn(f"{count} lines were skipped; the first is {first}", stacklevel=3)


def read_table(path: str | Path, is_key: IsKey) -> UserTable:
    """Read a CSV, JSON or Parquet file. See the top of this module for an example."""
    source, suffix = Path(path).as_posix(), format_suffix(path)
    if suffix == ".parquet" or start_of(path).startswith(PARQUET_SIGNATURE):
        table = _read_parquet(source)
    else:
        table = _read_json(source) if suffix in JSON_SUFFIXES else _read_csv(source, is_key)
    if table.header and len(table.header.filled) > MOST_COLUMNS:
        raise InputError(f"{path} has more than the limit of {MOST_COLUMNS:,} columns")
    return table


def _read_csv(path: str, is_key: IsKey) -> UserTable:
    data = read_document(path, CSV_COST)
    if data.startswith(PARQUET_SIGNATURE):  # From a pipe, whose start could not be looked at.
        return _read_parquet(path, data)
    try:
        lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
        header, delimiter = _find_header(lines, is_key)
        delimiter = delimiter or _delimiter_of(lines)
        table = UserTable(path, header, [], delimiter)
        _add_rows(table, list(_rows(lines, header.line if header else 0, delimiter)), is_key)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from None
    return table


def _read_parquet(path: str, data: bytes | None = None) -> UserTable:
    source = pa.BufferReader(data or read_document(path))
    try:
        table = read_parquet(path, source, ROW_BYTES, CELL_BYTES)
        check_expansion(path, CSV_COST.each_byte * sum(map(text_bytes, table.columns)))
        # Pandas stores a frame's unnamed index so.
        index = [name for name in table.column_names if name.startswith("__index_level_")]
        table = table.drop_columns(index)
        columns = [map(_clean, column.to_pylist()) for column in table.columns]
    except InputError:
        raise
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {cause_of(error)}") from None
    rows = [Row(line, list(cells)) for line, cells in enumerate(zip(*columns, strict=True), 1)]
    return UserTable(path, Row(0, [name.strip() for name in table.column_names]), rows)


def _read_json(path: str) -> UserTable:
    """Read a list of objects, or one object after another. A row's `line` is its position."""
    data = read_document(path, JSON_COST)
    try:
        values = list(_json_values(data.decode("utf-8-sig")))
        is_one_value = len(values) == 1 and (
            isinstance(values[0], list) or format_suffix(path) == ".json"
        )
        objects = values[0] if is_one_value else values
        if not isinstance(objects, list) or not all(isinstance(each, dict) for each in objects):
            raise InputError(f"{path} {NO_JSON_TABLE}")
        cells = [dict(_json_cells(each)) for each in objects]
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {cause_of(error)}") from None
    keys = list(dict.fromkeys(key for each in cells for key in each))
    check_expansion(path, len(cells) * (ROW_BYTES + CELL_BYTES * len(keys)))
    # {"config": {"block": 64}} has a column called block, or config.block if there are two such.
    uses = Counter(key[-1] for key in keys)
    names = [_clean(key[-1] if uses[key[-1]] == 1 else ".".join(key)) for key in keys]
    rows = [Row(n, [_clean(each.get(key)) for key in keys]) for n, each in enumerate(cells, 1)]
    return UserTable(path, Row(0, names) if names else None, rows if names else [])


def _json_values(text: str) -> Iterator[Any]:
    """Yield the values that stand one after another in a text, as in a file of JSON lines."""
    decoder, position, next_value = json.JSONDecoder(), 0, re.compile(r"\S")
    while found := next_value.search(text, position):
        value, position = decoder.raw_decode(text, found.start())
        yield value


def _json_cells(
    row: Mapping[str, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value of an object and of the objects inside it, with the keys that lead to it."""
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _json_cells(value, (*above, key))
        else:
            yield (*above, key), value


def _find_header(lines: Sequence[str], is_key: IsKey) -> tuple[Row | None, str]:
    """Return the last line before the numbers that names the key column, and its delimiter."""
    header, delimiter, key = None, "", 0
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        if header:
            below = Row(number, _split(line, delimiter))
            if _is_units(below, key) or STARTS_AS_NUMBER.match(_cell_or_blank(below, key)):
                break
        for each in DELIMITERS:
            row = Row(number, _split(line, each))
            keys = _places(row.cells, is_key)
            is_data = row.has_value or (header and row.has_number)
            if keys and len(row.cells) > 1 and not is_data and not _is_note(row, keys[0]):
                header, delimiter, key = row, each, keys[0]
                break
    return header, delimiter


def _is_note(row: Row, key: int) -> bool:
    """Return whether the row is a name and then its value, such as Runtime,12."""
    return key == 0 and bool(NUMBER.fullmatch(row.cells[1]))


def _delimiter_of(lines: Sequence[str]) -> str:
    """Guess the delimiter of a table with no header from its last row, as titles come first."""
    rows = (line for line in reversed(lines) if line.strip(f" \r\n`{DELIMITERS}"))
    last = next((line for line in rows if not line.startswith("#")), "")
    present = [delimiter for delimiter in f"{DELIMITERS} " if delimiter in last]
    with_numbers = [each for each in present if Row(0, _split(last, each)[-1:]).has_number]
    return next(iter([*with_numbers, *present]), ",")


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _rows(lines: Sequence[str], start: int, delimiter: str) -> Iterator[Row]:
    """Yield the rows after line `start`, without those that are blank or only draw a rule."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    for cells in reader:
        if "".join(cells).strip(" \t-=:"):
            yield Row(start + reader.line_num, [_clean(cell) for cell in cells])


def _add_rows(table: UserTable, rows: list[Row], is_key: IsKey) -> None:
    """Sort out the comments, the row of units and repeats of the header, and keep the rest."""
    names = [_clean(name) for name in table.names]
    key = next(iter(table.places(is_key)), None)
    # If every row starts so, as in #1, #2 and #3, the sign is part of a label.
    sign = "# " if all(row.cells[0].startswith("#") for row in rows) else "#"
    for row in rows:
        first = row.cells[0]
        if row.cells == names:
            continue  # As where several runs' files were joined.
        if first.startswith(sign):
            table.comments.append(row.line)
        elif first.lower().rstrip(":") in SUMMARY_WORDS:
            raise table.error(row, f"a {first} row sums up the others; remove it")
        elif key is None:
            table.rows.append(row)
        elif not table.rows and _is_units(row, key):
            table.units = row
        elif _is_second_header(row, is_key):
            raise table.error(row, "a second header, unlike the first; give each table a file")
        else:
            table.rows.append(row)


def _is_second_header(row: Row, is_key: IsKey) -> bool:
    if row.has_number:
        return False
    return any(not unit_named(row.cells[place]) for place in _places(row.cells, is_key))


def _is_units(row: Row, key: int) -> bool:
    cell = _cell_or_blank(row, key)
    is_bracketed = cell.startswith(("(", "[")) and cell.endswith((")", "]"))
    return bool(unit_named(cell) or is_bracketed) and not row.has_number


def _cell_or_blank(row: Row, place: int) -> str:
    return row.cells[place] if place < len(row.cells) else ""


def _places(names: Sequence[str], is_wanted: IsKey) -> list[int]:
    return [place for place, name in enumerate(names) if is_wanted(plain_name(name))]


def plain_name(name: str) -> str:
    """Return a column's name as it is compared: in lower case, without NumPy's leading #."""
    return _clean(name).lower().lstrip("# ").replace("μ", "u")


def _clean(cell: Any) -> Any:
    """Normalise a cell, so that accents, full-width digits and no-break spaces compare equal."""
    if isinstance(cell, list | dict):  # A cell must be hashable.
        return str(cell)
    return unicodedata.normalize("NFKC", cell).strip() if isinstance(cell, str) else cell


def _without_groups(text: str, decimal: str) -> str:
    """Turn 1.234,5 into 1234.5, given its decimal mark. Other marks must precede three digits."""
    whole, mark, fraction = text.partition(decimal)
    whole = re.sub(r"(?<=[0-9])[,.'’ ](?=[0-9]{3}(?![0-9]))", "", whole)
    if "." in whole or re.match(r"[-+]?0[^0-9eE]", text.partition(decimal)[0]):
        return ""
    return f"{whole}.{fraction}" if mark else whole
