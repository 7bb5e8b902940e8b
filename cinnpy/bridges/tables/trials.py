"""Turns another tuner's trials into records, whichever kind of file they came from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cinnpy.bridges.imported import FAILED_SECONDS, imported_record
from cinnpy.data.dataset import Dataset
from cinnpy.errors import InputError
from cinnpy.measure.outcome import Measurement
from cinnpy.space import Candidates
from cinnpy.space.describing import Describe, Description
from cinnpy.space.table import tabulate

Level = int | float | str  # One value of a knob.
FAILURES = {  # Kernel Tuner's words, which also turn up in the tables that are made from its runs.
    "CompilationFailedConfig": "build_error",
    "RuntimeFailedConfig": "run_error",
    "InvalidConfig": "invalid",
}


@dataclass(frozen=True)
class Trial:
    """One row of a table, or one entry of a cache."""

    line: int
    config: dict[str, Level]
    measurement: Measurement


def level(value: Any) -> Level:
    """Return a cell as a knob's value. 8.0 and 8 are one value, and a missing one is ""."""
    if isinstance(value, int | float) and math.isfinite(value):
        return int(value) if value == int(value) else value
    return "" if is_blank(value) else str(value)


def is_blank(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def timed(time: Any, scale: float, method: str) -> Measurement:
    """Return the measurement of a success that took `time` units of `scale` seconds."""
    if type(time) not in (int, float) or not 0 < time < FAILED_SECONDS / scale:
        raise InputError(f"impossible time {time!r}")
    return Measurement("ok", time * scale, (time * scale,), method=method)


def failed(word: str) -> Measurement:
    """Return the measurement of a failure that the file describes with this word."""
    return Measurement(FAILURES.get(word, "unknown"), message=word)


def dataset_of(
    trials: Sequence[Trial],
    knobs: Sequence[str],
    name: str,
    device: str,
    source: str,
    description: Description | None = None,
) -> Dataset:
    """Return the trials as one task, whose space is all the values that their knobs take."""
    configs = Candidates.from_matrix(*tabulate(name, device, configs_of(trials, knobs)))
    candidates = description(configs) if description else configs
    return Dataset.of(
        imported_record(candidate, trial.measurement, source, trial.line)
        for trial, candidate in zip(trials, candidates, strict=True)
    )


def configs_of(trials: Sequence[Trial], knobs: Sequence[str]) -> list[dict[str, Level]]:
    """Return each trial's values of these knobs."""
    return [{knob: trial.config[knob] for knob in knobs} for trial in trials]


def description_of(
    describe: Describe | None, trials: Sequence[Trial], knobs: Sequence[str]
) -> Description | None:
    """Return a user's `describe` as a description of these trials, if there are both."""
    if describe is None or not trials:
        return None
    return Description(describe, configs_of(trials, knobs))
