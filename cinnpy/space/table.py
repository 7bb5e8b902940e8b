"""A table of knobs: someone else's kernel, whose knobs we know and whose program we do not."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir.serial import digest, to_json
from cinnpy.space.template import Subject, task_of

Level = int | float | str | tuple | None  # One value of a knob.


@dataclass(frozen=True)
class Table:
    """A template whose integers are positions in each knob's `levels`."""

    name: str
    device: str
    knobs: tuple[str, ...]
    levels: tuple[tuple[Level, ...], ...]

    subject = Subject.CANDIDATE
    features = "knobs"

    def __hash__(self) -> int:
        return hash((self.name, self.device, self.knobs))  # The levels may be very many.

    @cached_property
    def json(self) -> str:
        knobs = dict(zip(self.knobs, self.levels, strict=True))
        return to_json({"table": self.name, "device": self.device, "knobs": knobs})

    @staticmethod
    @lru_cache(maxsize=256)
    def from_json(text: str) -> Table:
        try:
            data = json.loads(text)
            levels = tuple(map(as_tuples, data["knobs"].values()))
            return Table(str(data["table"]), str(data["device"]), tuple(data["knobs"]), levels)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"not a table's description: {error}") from None

    @property
    def texts(self) -> tuple[str, str, str]:
        return self.json, "null", "[]"

    @cached_property
    def key(self) -> str:
        return digest(self.json)

    @cached_property
    def workload_key(self) -> str:
        return digest(to_json([self.name, sorted(self.knobs)]))

    def settings(self, values: Sequence[int]) -> dict[str, Any]:
        return {k: levels[v] for k, levels, v in zip(self.knobs, self.levels, values, strict=True)}

    def values_of(self, config: Mapping[str, Any]) -> tuple[int, ...] | None:
        """The reverse of `settings`; None if the config is not one of this table's."""
        if set(config) != set(self.knobs):
            return None
        pairs = zip(self.knobs, self._positions, strict=True)
        try:
            return tuple(positions[config[knob]] for knob, positions in pairs)
        except (KeyError, TypeError):
            return None

    @cached_property
    def _positions(self) -> list[dict[Level, int]]:
        return [{level: n for n, level in enumerate(levels)} for levels in self.levels]

    def describe(self, values: Sequence[int]) -> dict[str, str]:
        return {}

    def keys(self, values: np.ndarray) -> np.ndarray:
        return self.config_keys(values) + self._task_hash

    @cached_property
    def _task_hash(self) -> np.uint64:
        return np.uint64(int(digest(task_of(self)), 16))

    def config_keys(self, values: np.ndarray) -> np.ndarray:
        """Equal for equal configs, in whichever table they stand."""
        keys = np.zeros(len(values), np.uint64)
        for hashes, column in zip(self._level_hashes, values.T, strict=True):
            keys += hashes[column]
        return keys

    @cached_property
    def _level_hashes(self) -> list[np.ndarray]:
        return [
            np.array([_hash(knob, level) for level in levels], np.uint64)
            for knob, levels in zip(self.knobs, self.levels, strict=True)
        ]

    def knob_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """A knob that is not a number gets a column of 0 and 1 for each of its values."""
        columns = {}
        for knob, levels, column in zip(self.knobs, self.levels, values.T, strict=True):
            if are_numbers(levels):
                columns[knob] = np.array(levels)[column]
            else:
                columns |= {f"{knob}={level}": column == code for code, level in enumerate(levels)}
        return columns


def tabulate(
    name: str, device: str, configs: Sequence[Mapping[str, Any]]
) -> tuple[Table, np.ndarray]:
    """The table of all the values that the knobs take in these configs, and a row for each."""
    knobs = tuple(configs[0]) if configs else ()
    levels = [sorted({config[knob] for config in configs}, key=_numbers_first) for knob in knobs]
    rows = np.zeros((len(configs), len(knobs)), int)
    for column, knob, values in zip(rows.T, knobs, levels, strict=True):
        codes = {value: code for code, value in enumerate(values)}
        column[:] = [codes[config[knob]] for config in configs]
    return Table(name, device, knobs, tuple(map(tuple, levels))), rows


def _numbers_first(level: Level) -> tuple[int, float | str]:
    return (0, level) if isinstance(level, int | float) else (1, str(level))


def are_numbers(levels: Sequence[Level]) -> bool:
    """Whether a knob's values have an order, and are not just so many alternatives."""
    return all(isinstance(level, int | float) for level in levels)


def _hash(knob: str, level: Level) -> int:
    if isinstance(level, int | float) and level == int(level):
        level = int(level)  # 1, 1.0 and True are one value, as they are in Python.
    return int(digest(to_json([knob, level])), 16)


def as_tuples(value: Any) -> Any:
    """Turn the lists of a JSON value back into the tuples that they were."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value
