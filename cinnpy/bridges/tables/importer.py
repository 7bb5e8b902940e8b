"""Imports a table of knobs and times, as any tuner or script may write one."""

import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from cinnpy.bridges.imported import Imported, Skipped
from cinnpy.bridges.tables import calls, knob_columns
from cinnpy.bridges.tables.statuses import UNFINISHED, Verdict, status_columns
from cinnpy.bridges.tables.trials import (
    Level,
    Trial,
    dataset_of,
    description_of,
    failed,
    is_blank,
    level,
    timed,
)
from cinnpy.bridges.triton import sweeps
from cinnpy.errors import InputError
from cinnpy.measure.outcome import Measurement
from cinnpy.space.describing import Describe
from cinnpy.tabular.reader import COMMENT, IsKey, Row, UserTable, plain_name, read_table
from cinnpy.tabular.units import ANY_UNIT, UNITS, check_unit, unit_named, units_in

TIME_NAME = re.compile(
    rf"(?:(?:run|kernel)?[ _]?time|latency|duration)(?:[ _/]*[(\[]?(?:{ANY_UNIT})[)\]]?)?"
    r"|seconds|ms|us|ns"
)
RATE_NAME = re.compile(rf"(/|(?<![a-z])per[ _]?)({ANY_UNIT})\b")
TIME_WITH_UNIT = re.compile(rf"(.*[0-9]) ?({ANY_UNIT})", re.IGNORECASE)
DAMAGED_NUMBER = re.compile(r"\d[.,]\d|^\W*\d")  # Such as "about 1.5", and unlike "error 700".


def import_table(
    path: str | Path,
    time: str | None = None,
    unit: str | None = None,
    knobs: Sequence[str] | None = None,
    device: str | None = None,
    decimal: str | None = None,
    name: str | None = None,
    ignore: Sequence[str] = (),
    ok: Mapping[str, Any] | None = None,
    describe: Describe | None = None,
) -> Imported:
    """Read a CSV, JSON or Parquet table with a time column. Its other columns are the knobs.

    The time's unit is `unit`, or the one that the file states, as in time_ms. `decimal` is the
    decimal mark, "." or ",", for numbers such as 1.250. `knobs` names the columns that are knobs,
    or `ignore` those to pass over. What is ambiguous is refused, with the option that settles it.
    The result's `report()` says what was decided.

    An empty or a worded time, such as "timeout", is a failure, and so is a row with a status such
    as OOM, or whose `correct` is False. `ok` gives the values that mean success in a column of
    your own, as in {"status": ["fresh", "cached"]}; its other values are then failures.

    Files are one task if they have the same knobs, `device` and kernel `name`. The file's own name
    stands in for the device, or if that is given, for the kernel's.

    `describe` is as for `knob_space`. The records then have features, and the device is by default
    that of the descriptions.

    A sweep of 16-bit matmuls, with columns m, n, k, block_m, block_n and block_k, is described
    by our own tensor-core sketch, with a task for each shape. It needs a GPU's name as `device`, or
    a column of them. To read it as plain knobs, name the `knobs`. The same goes for a table
    of a library's times, whose column `call` has cells such as "norm:rows=8,cols=64,dtype=float16".
    """
    check_unit(unit)
    if isinstance(knobs, str) or isinstance(ignore, str):
        raise InputError("knobs and ignore are lists of columns' names, and not one name")
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be . or , and not {decimal!r}")

    def is_time(column: str) -> bool:
        return column == plain_name(time) if time else bool(TIME_NAME.fullmatch(column))

    table = read_table(path, is_time)
    table.decimal = decimal
    table.number_advice += ", or name the decimal mark with --decimal"
    times = _Times(table, _time_place(table, is_time, time), unit, knobs or (), ignore, ok or {})
    chosen = _knob_names(table, times, knobs, ignore)
    trials, skipped = _trials(table, times, chosen)
    if time is None:
        _check_has_times(table, times, trials)
    times.refuse_doubts()

    def completed(special: Imported, columns_read: Sequence[str]) -> Imported:
        decisions = (*_decisions(table, times, columns_read), *special.decisions)
        return Imported(special.dataset, _in_order([*skipped, *special.skipped]), decisions)

    doubts, is_ours_to_read = [], knobs is None and describe is None
    if is_ours_to_read and calls.has_calls(trials):
        return completed(calls.import_calls(trials, device, table.path), calls.columns_read(trials))
    if is_ours_to_read and sweeps.is_sweep(chosen):
        sweep = sweeps.import_sweep(trials, device, table.path)
        if len(sweep.dataset):
            return completed(sweep, sweeps.columns_read(trials))
        if sweep.skipped:
            cause = sweep.skipped[0].reason
            doubts.append(f"it was read as plain knobs, and not as matmuls: {cause}")
    if knobs is None:
        chosen = knob_columns.default_knobs(trials, chosen, table.path)
    for doubt in [*doubts, *knob_columns.doubts(trials, chosen)]:
        warnings.warn(f"{path}: {doubt}", stacklevel=2)
    description = description_of(describe, trials, chosen)
    device = device or (description.target.key if description else None)
    stem = Path(path).name.partition(".")[0]
    kernel = name or (stem if device else "table")
    return Imported(
        dataset_of(trials, chosen, kernel, device or stem, table.path, description),
        _in_order(skipped),
        _decisions(table, times, chosen),
    )


def _in_order(skipped: Sequence[Skipped]) -> tuple[Skipped, ...]:
    return tuple(sorted(skipped, key=lambda each: each.line))


def _time_place(table: UserTable, is_time: IsKey, time: str | None) -> int:
    places = table.places(is_time)
    if len(places) == 1:
        return places[0]
    header = table.header or _likely_header(table)
    where = f"{table.path}: line {header.line}" if header.line else table.path
    if table.delimiter == " " and len(header.cells) > 1:
        raise table.error(header, "spaces do not part cells; use commas, semicolons or tabs")
    if time:
        cause = f"{len(places) or 'no'} column{'s' if places else ''} {time!r}"
    else:
        cause = f"{len(places) or 'no'} columns that look like the time; name one with --time"
    raise InputError(f"{where} has {cause}. {_listing(header.cells)}")


def _likely_header(table: UserTable) -> Row:
    """Return the first of the widest rows that holds no number."""
    if not table.rows:
        raise InputError(f"{table.path} has no columns: it is empty")
    width = max(len(row.filled) for row in table.rows)
    for row in table.rows:
        # One name may be missing, over a data frame's index.
        is_wide = len(row.cells) >= width and len(row.filled) >= width - 1
        if is_wide and not row.has_number and not row.has_value:
            return row
    raise InputError(
        f"{table.path} has no header; add a line above the rows that names the {width} columns, "
        "such as tile,time_ms"
    )


def _listing(names: Sequence[str]) -> str:
    return f"Its columns: {', '.join(names)[:300]}"


class _Times:
    """The time column, with the columns that say how to read it."""

    def __init__(
        self,
        table: UserTable,
        place: int,
        given_unit: str | None,
        knobs: Collection[str],
        ignore: Collection[str],
        ok: Mapping[str, Any],
    ) -> None:
        self.table = table
        self.place = place
        self.name = table.names[place]
        self.unit, self.unit_source = self._stated_unit(given_unit)
        self.doubt: InputError | None = None  # The first row that the options leave ambiguous.
        for name in (*ignore, *ok):
            if name not in table.names:
                raise InputError(f"{table.path} has no column {name!r}. {_listing(table.names)}")
        no_status = {"", self.name, *ignore, *knobs}
        self.statuses = status_columns(
            table,
            [n for n, name in enumerate(table.names) if name in ok or name not in no_status],
            {name: v if isinstance(v, list | tuple | set) else [v] for name, v in ok.items()},
        )
        self.unit_columns = [
            place
            for place in table.places(lambda name: "unit" in name)
            if (words := self._words(place)) and all(map(unit_named, words))
        ]

    def _words(self, place: int) -> set[str]:
        cells = (row.cells[place] for row in self.table.rows if place < len(row.cells))
        return {str(cell).lower() for cell in cells if not is_blank(cell)}

    def _stated_unit(self, given: str | None) -> tuple[str | None, str]:
        """Return the unit of the whole column, and where it is stated."""
        table, name = self.table, plain_name(self.name)
        if not given and RATE_NAME.search(name) and not TIME_NAME.fullmatch(name):
            raise InputError(
                f"{table.path}: {self.name} looks like a rate; name a time with --time, "
                "or if this is one, give its --unit"
            )
        stated = {given} if given else units_in(self.name)
        source = "as given" if given else "by its name"
        if table.units:
            cell = table.cell(table.units, self.place)
            if under := unit_named(cell):
                stated.add(under)
                source = f"by line {table.units.line}"
            elif not stated:
                raise table.error(
                    table.units, f"{cell} is not one of {', '.join(UNITS)}; use --unit"
                )
        if len(stated) > 1:
            raise InputError(
                f"{table.path}: {self.name} is said to be in {' and in '.join(sorted(stated))}; "
                "leave one unit in the file, or give the right one with --unit"
            )
        return next(iter(stated), None), source

    def read(self, row: Row) -> tuple[Any, str | None]:
        """Return a row's time, as a number if it is one, and its unit."""
        cell = self.table.cell(row, self.place)
        units = [unit_named(self.table.cell(row, place)) for place in self.unit_columns]
        if isinstance(cell, str) and (found := TIME_WITH_UNIT.fullmatch(cell)):
            return self.table.number(row, found[1]), unit_named(found[2])
        return self.table.number(row, cell), next(filter(None, [self.unit, *units]), None)

    def measurement(self, row: Row, time: Any, unit: str | None) -> Measurement:
        """Return the measurement in a row. Raise an InputError if the row is to be skipped."""
        cells = [(column, row.cells[column.place]) for column in self.statuses]
        # Where there is no time, any column may say why.
        words = row.cells if is_blank(time) or isinstance(time, str) else []
        unfinished = [word for word in map(str, words) if UNFINISHED.fullmatch(word.lower())]
        unfinished += [cell for column, cell in cells if column.verdict(cell) is Verdict.UNFINISHED]
        if unfinished:
            raise InputError(f"the trial has not finished: it is {unfinished[0]!r}")
        for column, cell in cells:
            if column.verdict(cell) is Verdict.FAILURE:  # Even a fast time is worthless then.
                return column.failure(cell)
        if is_blank(time):
            return failed("")
        if time == math.inf or (isinstance(time, str) and not DAMAGED_NUMBER.search(time)):
            return failed(str(time))
        measurement = timed(time, UNITS[unit or "ms"], "another tuner")
        if unit is None:
            self.doubt = self.doubt or self.table.error(
                row,
                f"{self.name} states no unit; import the table with --unit "
                f"({', '.join(UNITS)}), or put one in the column's name, as in time_ms",
            )
        for column, cell in cells:
            if column.verdict(cell) is Verdict.UNCLEAR and not self.doubt:
                self.doubt = self.table.error(
                    row,
                    f"{column.name} is {cell!r}, which may or may not be a failure. Import the "
                    f"table with --ok {column.name}=VALUE for each value that means success; "
                    "or if the column is no status, name it with --knob or --ignore",
                )
        return measurement

    def refuse_doubts(self) -> None:
        """Refuse the table if a row was ambiguous. A wrong header is named first, by the caller."""
        if self.doubt:
            raise self.doubt


def _knob_names(
    table: UserTable, times: _Times, given: Sequence[str] | None, ignore: Collection[str]
) -> list[str]:
    if given is None:
        taken = (times.place, *(column.place for column in times.statuses), *times.unit_columns)
        # A column with no name is a data frame's index, or the trace of a trailing comma.
        given = [name for place, name in enumerate(table.names) if name and place not in taken]
    given = [name for name in given if name not in ignore]
    if not given:
        raise InputError(f"{table.path}: no knob column")
    for name in given:
        if table.names.count(name) != 1 or name == times.name:
            raise InputError(
                f"{table.path}: {name!r} must name exactly one knob column. {_listing(table.names)}"
            )
    return list(dict.fromkeys(given))


def _trials(
    table: UserTable, times: _Times, knobs: Sequence[str]
) -> tuple[list[Trial], list[Skipped]]:
    places = {name: table.names.index(name) for name in knobs}
    trials, skipped = [], [Skipped(table.path, line, COMMENT) for line in table.comments]
    values: dict[Any, Level] = {}  # A table has few distinct cells, so each is read only once.
    for row in table.rows:
        config = {}
        for name, place in places.items():
            if (cell := table.cell(row, place)) not in values:
                values[cell] = _knob_value(table, row, cell)
            config[name] = values[cell]
        time, unit = times.read(row)
        try:
            trials.append(Trial(row.line, config, times.measurement(row, time, unit)))
        except InputError as error:
            skipped.append(Skipped(table.path, row.line, str(error)))

    # A row with neither a time nor a word is no failure of a config that is seen to work.
    working = {tuple(trial.config.values()) for trial in trials if trial.measurement.ok}
    kept = []
    for trial in trials:
        is_silent = not trial.measurement.ok and not trial.measurement.message
        if is_silent and tuple(trial.config.values()) in working:
            reason = "it has no time, and another row has one for the same knobs"
            skipped.append(Skipped(table.path, trial.line, reason))
        else:
            kept.append(trial)
    return kept, skipped


def _knob_value(table: UserTable, row: Row, cell: Any) -> Level:
    value = table.number(row, cell)
    return level({"true": 1, "false": 0}.get(str(value).lower(), value))


def _check_has_times(table: UserTable, times: _Times, trials: Sequence[Trial]) -> None:
    """Refuse a time column that was picked by its name and holds no times."""
    if not table.rows:
        return
    first = table.rows[0]
    if not any(trial.measurement.ok for trial in trials):
        raise table.error(
            first,
            f"{times.name} holds {first.cells[times.place]!r} and no time that can be used; "
            f"name the time column with --time. {_listing(table.names)}",
        )
    # As under "Runtime,CUDA", a note whose first word looks like the time column's name.
    start = next(number for number, trial in enumerate(trials) if trial.measurement.ok)
    if any(_holds_numbers(trials[start:], knob) for knob in trials[0].config):
        for row in table.rows:
            is_all_words = len(row.filled) == len(row.cells) and not row.has_number
            if is_all_words and row.line < trials[start].line:
                raise table.error(row, "this may be the header; name the time column with --time")


def _holds_numbers(trials: Sequence[Trial], knob: str) -> bool:
    return not any(isinstance(trial.config[knob], str) for trial in trials)


def _decisions(table: UserTable, times: _Times, knobs: Sequence[str]) -> tuple[str, ...]:
    unit = f"in {times.unit}, {times.unit_source}" if times.unit else "in each row's own unit"
    said = [f"time: {times.name}, {unit}", f"knobs: {', '.join(knobs)}"]
    if others := [name for name in table.names if name and name not in (times.name, *knobs)]:
        said.append(f"not knobs: {', '.join(others)}")
    if table.header and table.header.line > 1:
        said.append(f"header: line {table.header.line}; the lines above it were not read")
    return tuple(said)
