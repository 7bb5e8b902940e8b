"""Imports the databases of TVM's MetaSchedule: a file of workloads, and one of their records."""

import base64
import json
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cinnpy.bridges.imported import FAILED_SECONDS, Imported, Skipped, records_of_lines
from cinnpy.bridges.tvm.metaschedule.graph import refusing_damage
from cinnpy.bridges.tvm.metaschedule.targets import target_for
from cinnpy.bridges.tvm.metaschedule.translator import Translator
from cinnpy.data.dataset import Dataset
from cinnpy.data.record import Record
from cinnpy.errors import InputError
from cinnpy.files import MemoryCost, format_suffix, read_lines
from cinnpy.measure.outcome import Measurement
from cinnpy.space import Candidate
from cinnpy.targets import Target, get_target

RECORDS, WORKLOADS = "tuning_record", "workload"  # In the two files' names.
LENGTH_BYTES = 8  # Before a workload's JSON.
MOST_REASONS = 10
COMMENTS = (b"#", b"//")
WORKLOADS_COST = MemoryCost(2, {b"\n": 1000})  # All of the lines are kept.


def import_metaschedule(folder: str | Path, device: str | Target | None = None) -> Imported:
    """Read the MetaSchedule databases in a folder and below it. A bad line is skipped and reported.

    By default, `device` is a usual one of the architecture that the records name.
    """
    databases = database_files(Path(folder))
    if not databases:
        raise InputError(f"{folder} holds no MetaSchedule database: no *{RECORDS}.json is there")
    return import_databases(databases, None if device is None else get_target(device))


def import_databases(databases: Mapping[Path, Path], target: Target | None) -> Imported:
    """Read MetaSchedule's files of records, each of which is mapped to its file of workloads."""
    skipped: list[Skipped] = []

    def records() -> Iterator[Record]:
        for file, workloads in databases.items():
            parse = _Reader(workloads, target).read
            yield from records_of_lines(read_lines(file), parse, file.as_posix(), skipped)

    dataset = Dataset.of(records())
    reasons = Counter(each.reason for each in skipped).most_common(MOST_REASONS)
    decisions = [f"{count} skipped: {reason}" for reason, count in reasons]
    if target is None:
        devices = sorted({template.device for template, _, _ in dataset.candidates.groups()})
        decisions += [f"device: {name}, with usual rates; --device names one" for name in devices]
    return Imported(dataset, tuple(skipped), tuple(decisions))


def database_files(path: Path) -> dict[Path, Path]:
    """Map each file of records to its file of workloads. `path` is a folder, or either file."""
    if path.is_file():
        found = database_files(path.parent) if _is_part(path, RECORDS, WORKLOADS) else {}
        return {file: other for file, other in found.items() if path in (file, other)}
    databases = {}
    for file in sorted(path.rglob(f"*{RECORDS}*")):
        if _is_part(file, RECORDS):
            stem = file.name.partition(".json")[0].replace(RECORDS, WORKLOADS)
            beside = [f for f in sorted(file.parent.iterdir()) if f.name.startswith(f"{stem}.json")]
            if not beside:
                raise InputError(f"{file} needs its workloads beside it, as {stem}.json")
            databases[file] = beside[0]
    return databases


def _is_part(file: Path, *parts: str) -> bool:
    is_json = file.is_file() and format_suffix(file) == ".json"
    return is_json and not file.name.startswith(".") and any(p in file.name for p in parts)


class _Reader:
    def __init__(self, workloads: Path, target: Target | None) -> None:
        # Records refer to a workload by its position, which a comment must not shift.
        lines = (line for _, line in read_lines(workloads, WORKLOADS_COST))
        self.lines = [x for x in lines if not (isinstance(x, bytes) and x.startswith(COMMENTS))]
        self.target = target
        self.translators: dict[tuple[int, str], Translator | str] = {}  # Or why there is none.

    def read(self, line: bytes) -> tuple[Candidate, Measurement]:
        with refusing_damage("line"):
            number, (trace, seconds, described, _) = json.loads(line)
            if (key := (number, repr(described))) not in self.translators:
                self.translators[key] = self.translator(number, described)
            if isinstance(translator := self.translators[key], str):
                raise InputError(translator)
            return translator.candidate(trace), measurement_of(seconds)

    def translator(self, number: int, described: Any) -> Translator | str:
        try:
            return Translator(self.module(number), target_for(described, self.target))
        except InputError as error:
            return f"workload {number}: {error}"

    def module(self, number: int) -> bytes:
        if type(number) is not int or not 0 <= number < len(self.lines):
            raise InputError("it is not in the file of workloads")
        if isinstance(line := self.lines[number], InputError):
            raise line
        with refusing_damage("workload"):
            _, encoded = json.loads(line)
            return base64.b64decode(encoded, validate=True)[LENGTH_BYTES:]


def measurement_of(seconds: list[float] | None) -> Measurement:
    """Return the measurement for the times of one candidate's runs."""
    if not seconds:
        raise InputError("the record has not been timed")
    if not all(type(each) in (int, float) and each > 0 for each in seconds):
        raise InputError("the record has an impossible time")
    if max(seconds) >= FAILED_SECONDS:
        return Measurement("unknown", message="it failed to build or to run", compiler="tvm")
    method = "MetaSchedule's runner, mean"
    return Measurement(
        "ok", statistics.fmean(seconds), tuple(seconds), method=method, compiler="tvm"
    )
