"""Imports the logs of TVM's Ansor, which TenSet also uses."""

import codecs
import json
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cinnpy.bridges.imported import FAILED_SECONDS, Imported, Skipped, records_of_lines
from cinnpy.bridges.tables.kernel_tuner import is_kernel_tuner_file
from cinnpy.bridges.tvm import ansor_steps
from cinnpy.bridges.tvm.ansor_keys import readings
from cinnpy.data.dataset import Dataset
from cinnpy.data.record import Record
from cinnpy.errors import InputError
from cinnpy.files import format_suffix, read_lines, start_of
from cinnpy.ir.evaluate import Evaluator
from cinnpy.measure.outcome import Measurement
from cinnpy.space import Candidate, Sketch
from cinnpy.tabular.reader import JSON_SUFFIXES
from cinnpy.targets import Target, get_target

FAILURES = {
    1: ("invalid", "bad schedule"),
    2: ("build_error", "host compile"),
    3: ("build_error", "device compile"),
    4: ("run_error", "device run time"),
    5: ("wrong_result", "wrong answer"),
    6: ("timeout", "build time-out"),
    7: ("timeout", "run time-out"),
    8: ("unknown", "unknown error"),
}
LOG_SUFFIXES = (".log", ".json", ".jsonl")
KERNEL_TUNER = "a Kernel Tuner file, not an Ansor log; use cinnpy import kernel-tuner"
OTHER_JSON = "it holds no Ansor record; a JSON list of configs is read by cinnpy import table"
ANSOR_KEY = re.compile(rb'"i"\s*:\s*\[')


def import_ansor(paths: str | Path | Iterable[str | Path], device: str | Target) -> Imported:
    """Read Ansor's log files, and the logs in folders. A bad line is skipped and reported."""
    return import_logs({file.as_posix(): file for file in log_files(paths)}, get_target(device))


def import_logs(files: Mapping[str, Path], target: Target) -> Imported:
    """Read Ansor's logs. Each file's key is the `source` that its records get."""
    reader, skipped = _Reader(target), []

    def records() -> Iterator[Record]:
        for source, file in files.items():
            # A stray line of TVM's other tuners costs only itself, as any bad line does.
            if (other := other_format(file)) in (KERNEL_TUNER, OTHER_JSON):
                skipped.append(Skipped(source, 1, str(other)))
            else:
                yield from records_of_lines(_uncommented_lines(file), reader.read, source, skipped)

    return Imported(Dataset.of(records()), tuple(skipped))


def other_format(file: Path) -> str | None:
    """Say what the file is, if its start shows it to be another tuner's, or some other JSON."""
    if is_kernel_tuner_file(file):
        return KERNEL_TUNER
    if other := _other_record(_first_record(file)):
        return other
    start = start_of(file).strip()
    is_json = format_suffix(file) in JSON_SUFFIXES
    return OTHER_JSON if is_json and start and not ANSOR_KEY.search(start) else None


def is_ansor_log(file: Path) -> bool:
    """Return whether the file's first record has Ansor's form."""
    match _first_record(file):
        case {"i": [list(), *_], "r": _}:
            return True
    return False


def _first_record(file: Path) -> Any:
    lines = (line.strip() for line in start_of(file).removeprefix(codecs.BOM_UTF8).splitlines())
    with suppress(ValueError, RecursionError):
        return json.loads(next((line for line in lines if line[:1] not in b"#"), b""))
    return None


def _other_record(data: Any) -> str | None:
    """Say which of TVM's other two tuners wrote this line of JSON, if one of them did."""
    match data:
        case {"config": _, "result": _} | {"i": [str(), *_], "r": _}:
            return "an AutoTVM record, not one of Ansor's; cinnpy cannot import those"
        case [int(), [list(), *_]] | [str(), str()]:
            return "a line of MetaSchedule's, not of Ansor's; use cinnpy import metaschedule"
    return None


def _uncommented_lines(file: Path) -> Iterator[tuple[int, bytes | InputError]]:
    for number, line in read_lines(file):
        if not (isinstance(line, bytes) and line.lstrip(codecs.BOM_UTF8 + b" \t").startswith(b"#")):
            yield number, line


def log_files(paths: str | Path | Iterable[str | Path]) -> list[Path]:
    """Return the named files and the logs in the named folders, each once."""
    paths = [paths] if isinstance(paths, str | Path) else paths
    return list({file.resolve(): file for path in paths for file in _logs_at(Path(path))}.values())


def _logs_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    files = [f for f in sorted(path.rglob("[!.]*")) if f.is_file()]
    logs = [file for file in files if format_suffix(file) in LOG_SUFFIXES]
    if not logs:
        raise InputError(
            f"{path} holds no log: no {', '.join(LOG_SUFFIXES)} file, plain, .gz or .xz"
        )
    return logs


class _Reader:
    def __init__(self, target: Target) -> None:
        self.target = target.with_all_local_memory()
        self.sketches: dict[tuple[str, str], tuple[Sketch, Any] | str] = {}

    def read(self, line: bytes) -> tuple[Candidate, Measurement]:
        try:
            data = json.loads(line)
            if other := _other_record(data):
                raise InputError(other)
            (key, target, *rest), (_, steps) = data["i"]
            self.check_device(target, rest[0] if rest else None)
            return self.candidate(key, steps), _measurement(*data["r"][:2])
        except InputError:
            raise
        except (json.JSONDecodeError, UnicodeError, RecursionError):
            raise InputError("damaged line: not JSON, or nested too deeply") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise InputError("damaged line: not an Ansor record") from None

    def check_device(self, target: str, hardware: list[int] | None) -> None:
        on_gpu = not target.startswith("llvm")
        warp = hardware[7] if on_gpu and hardware and len(hardware) > 7 else self.target.warp_size
        if on_gpu != self.target.is_gpu or warp != self.target.warp_size:
            raise InputError(
                f"a record for {target.split()[0][:20]} cannot be from {self.target.key}"
            )

    def candidate(self, key: str, steps: list[Any]) -> Candidate:
        shape, knobs = ansor_steps.separate(steps)
        if (key, shape) not in self.sketches:
            self.sketches[key, shape] = self.sketch(key, steps)
        if isinstance(found := self.sketches[key, shape], str):
            raise InputError(found)
        sketch, extents = found
        evaluate = Evaluator(knobs)
        for number, extent in extents:
            if steps[number][3] not in (None, expected := evaluate(extent)):
                raise InputError(
                    f"step {number} splits a loop of {steps[number][3]}, "
                    f"where {sketch.name} has {expected}: "
                    "the key means another workload in this log"
                )
        return Candidate(sketch, tuple(knobs[name] for name in sketch.knobs))

    def sketch(self, key: str, steps: list[Any]) -> tuple[Sketch, Any] | str:
        try:
            name, *arguments = json.loads(key)
        except ValueError:
            return f"the workload key {key[:60]!r} is not a JSON list"
        try:
            replay = _replay(name, arguments, steps)
            sketch = Sketch(replay.schedule, self.target)
            sketch.program  # noqa: B018  Lowering now makes a fault this record's, and not a later reader's.
        except InputError as error:
            return str(error)
        return sketch, replay.extents


def _replay(name: str, arguments: list[Any], steps: list[Any]) -> ansor_steps.Replay:
    """Replay the steps on the first of the key's meanings that they fit."""
    faults = []
    for reading in readings(name, arguments):
        try:
            return ansor_steps.replay(*reading(), steps)
        except InputError as error:
            faults.append(error)
    raise faults[0]


def _measurement(costs: list[float], error: int) -> Measurement:
    if type(error) is not int:
        raise TypeError(error)
    if error:
        outcome, message = FAILURES.get(error, FAILURES[8])
        return Measurement(outcome, message=message, compiler="tvm")
    if not costs or not all(
        type(cost) in (int, float) and 0 < cost < FAILED_SECONDS for cost in costs
    ):
        raise InputError(f"impossible time {str(costs)[:60]}")
    return Measurement(
        "ok", statistics.fmean(costs), tuple(costs), method="Ansor's runner, mean", compiler="tvm"
    )
