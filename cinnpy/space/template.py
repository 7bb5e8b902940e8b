"""What a sketch and a table of knobs have in common."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from typing import Any, Protocol

import numpy as np

from cinnpy.ir.serial import digest


class Subject(StrEnum):
    """What a record's time is of."""

    CANDIDATE = "candidate"
    VENDOR = "vendor"


class Template(Protocol):
    """A kernel with knobs, on one device. With an integer for each knob, it is a candidate.

    `values` are one candidate's integers, or a matrix with a row for each of many.
    """

    @property
    def name(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def knobs(self) -> tuple[str, ...]: ...

    @property
    def workload_key(self) -> str:
        """Equal for templates that compute the same thing, on whatever device."""

    @property
    def key(self) -> str:
        """Equal for templates whose values mean the same."""

    @property
    def subject(self) -> Subject:
        """What is timed for it."""

    @property
    def features(self) -> str:
        """The feature set that describes its candidates by default."""

    @property
    def texts(self) -> tuple[str, str, str]:
        """The workload, the target and the trace as JSON: all that rebuilding it takes."""

    def settings(self, values: Sequence[int]) -> dict[str, Any]:
        """Each knob's value, by name."""

    def describe(self, values: Sequence[int]) -> dict[str, str]:
        """What there is to show of a candidate beside its knobs, by title."""

    def keys(self, values: np.ndarray) -> np.ndarray:
        """A 64-bit identity for each row, the same in every process."""

    def knob_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """The knobs as numbers to learn from."""


def task_of(template: Template) -> str:
    """One workload on one device. Times are compared within a task and never across."""
    return f"{template.workload_key}@{template.device}"


def row_keys(values: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row."""
    return values.astype(np.uint64) @ _multipliers(values.shape[1])


@cache
def _multipliers(count: int) -> np.ndarray:
    return np.array([int(digest(str(column)), 16) | 1 for column in range(count)], np.uint64)
