"""Imports Kernel Tuner's two kinds of file: its cache, and results in the T4 format."""

import codecs
import json
import re
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cinnpy.bridges.imported import Imported, Skipped
from cinnpy.bridges.tables.trials import (
    FAILURES,
    Trial,
    dataset_of,
    description_of,
    failed,
    is_blank,
    level,
    timed,
)
from cinnpy.errors import InputError
from cinnpy.files import JSON_COST, cause_of, check_expansion, read_document, start_of
from cinnpy.measure.outcome import Measurement
from cinnpy.space.describing import Describe
from cinnpy.tabular.reader import CELL_BYTES, ROW_BYTES
from cinnpy.tabular.units import UNITS, check_unit, unit_named

METHOD = "Kernel Tuner"
OWN_KEYS = re.compile(
    rb'"(tune_params_keys|schema_version)"\s*:|"cache"\s*:\s*\{|"results"\s*:\s*\[\s*\{'
)
T4_FAILURES = {  # By an entry's "invalidity", which is "correct" for a success.
    "compile": "build_error",
    "runtime": "run_error",
    "timeout": "timeout",
    "correctness": "wrong_result",
    "constraints": "invalid",
}

Entry = dict[str, Any]


class _NoUnitError(Exception):
    """A time has no unit. This refuses the whole file, whereas other faults skip one entry."""


@dataclass(frozen=True)
class _Run:
    """A run's entries and how to read them, for either kind of file."""

    name: str
    device: str
    knobs: Sequence[str]
    entries: Sequence[Entry]
    config_of: Callable[[Entry], Entry]
    measurement_of: Callable[[Entry], Measurement]
    about_time: str


def is_kernel_tuner_file(path: str | Path) -> bool:
    """Return whether the file begins as a cache or as T4 results do."""
    start = start_of(path).removeprefix(codecs.BOM_UTF8).lstrip()
    return start.startswith(b"{") and bool(OWN_KEYS.search(start))


def import_kernel_tuner(
    path: str | Path,
    device: str | None = None,
    unit: str | None = None,
    describe: Describe | None = None,
) -> Imported:
    """Read a run of Kernel Tuner.

    A cache file, finished or not, or a file of results in the T4 format.

    A record's `line` is its entry's position in the file, from 1. `device` labels the records;
    by default it is the one that a cache names, or the name of a T4 file. `unit` is that of T4
    times which state none. `describe` is as for `knob_space`.
    """
    check_unit(unit)
    source, content = Path(path).as_posix(), read_document(path, JSON_COST)
    try:
        data, is_cut = _parse(content.decode("utf-8-sig"))
        run = _t4_run(data, path, unit) if "results" in data else _cache_run(data)
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a Kernel Tuner cache, nor T4 results: {_fault(error)}"
        ) from None
    check_expansion(path, len(run.entries) * (ROW_BYTES + CELL_BYTES * len(run.knobs)))
    trials, skipped = [], []
    for line, entry in enumerate(run.entries, 1):
        try:
            given = run.config_of(entry)
            config = {knob: level(given[knob]) for knob in run.knobs}
            trials.append(Trial(line, config, run.measurement_of(entry)))
        except _NoUnitError:
            raise InputError(
                f"{path} states no unit for the time of entry {line}; "
                f"import it with --unit ({', '.join(UNITS)})"
            ) from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            skipped.append(Skipped(source, line, _fault(error)))
    if is_cut:
        skipped.append(Skipped(source, len(run.entries) + 1, "the file ends within this entry"))
    description = description_of(describe, trials, run.knobs)
    device = device or (description.target.key if description else run.device)
    dataset = dataset_of(trials, run.knobs, run.name, device, source, description)
    decisions = (f"time: {run.about_time}", f"knobs: {', '.join(run.knobs)}")
    return Imported(dataset, tuple(skipped), decisions)


def _fault(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else cause_of(error)


def _parse(text: str) -> tuple[Any, bool]:
    """Return the file's data, and whether its last entry had to be left out.

    Kernel Tuner adds a line for each entry, and closes its two braces only if it ends in good
    order. If it is killed, it may even stop within a line.
    """
    text = text.rstrip()
    whole_lines = text.rpartition("\n")[0].rstrip()
    endings = [(text, ""), (text, "}"), (text, "}}"), (whole_lines, "}}")]
    for kept, braces in endings:
        with suppress(json.JSONDecodeError):
            return json.loads(kept.removesuffix(",") + braces), kept != text
    return json.loads(text), False  # It raises, and says where the fault is.


def _cache_run(data: Entry) -> _Run:
    knobs = [str(knob) for knob in data["tune_params_keys"]]

    def measurement(entry: Entry) -> Measurement:
        # A failure is a word under __error__, or under the objective, which need not be the time.
        results = [value for key, value in entry.items() if key not in knobs]
        if words := [value for value in results if isinstance(value, str) and value in FAILURES]:
            return failed(words[0])
        if word := entry.get("__error__"):
            return failed(str(word))
        time = entry.get("time")
        with suppress(ValueError):
            time = float(time) if isinstance(time, str) else time
        if is_blank(time):
            return failed("")
        return failed(time) if isinstance(time, str) else timed(time, UNITS["ms"], METHOD)

    return _Run(
        name=f"{data['kernel_name']}:size={data.get('problem_size')}".replace(" ", ""),
        device=str(data["device_name"]),
        knobs=knobs,
        entries=list(data["cache"].values()),
        config_of=lambda entry: entry,
        measurement_of=measurement,
        about_time="time, in ms, as in every cache",
    )


def _t4_run(data: Entry, path: str | Path, given_unit: str | None) -> _Run:
    entries = list(data["results"])
    knobs = list(dict.fromkeys(knob for entry in entries for knob in entry["configuration"]))
    file_unit = data.get("metadata", {}).get("timeunit") or given_unit

    def measurement(entry: Entry) -> Measurement:
        invalidity = entry.get("invalidity", "correct")
        if invalidity in T4_FAILURES:
            return Measurement(T4_FAILURES[invalidity], message=invalidity)
        if invalidity != "correct":
            raise InputError(f"the T4 format has no invalidity {invalidity!r}")
        if entry.get("correctness") == 0:
            return Measurement("wrong_result", message="correctness")
        by_name = {each["name"]: each for each in entry.get("measurements", ())}
        stated = by_name.get("time", {})
        time = stated["value"] if stated else statistics.fmean(entry["times"]["runtimes"])
        if not (word := stated.get("unit") or file_unit):
            raise _NoUnitError
        if not (unit := unit_named(word)):
            raise InputError(f"the unit {word!r} is not one of {', '.join(UNITS)}")
        return timed(time, UNITS[unit], METHOD)

    return _Run(
        name="table",  # The format names neither the kernel nor the device.
        device=Path(path).name.partition(".")[0],
        knobs=knobs,
        entries=entries,
        config_of=lambda entry: dict.fromkeys(knobs) | entry["configuration"],
        measurement_of=measurement,
        about_time="the measurement called time, or else the mean run, in the file's own unit",
    )
