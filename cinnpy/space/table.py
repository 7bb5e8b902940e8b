"""A kernel of another tuner: knobs with no program behind them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from cinnpy.errors import InputError
from cinnpy.ir.serial import digest, to_json


@dataclass(frozen=True)
class Table:
    """A candidate's value for a knob is a position in that knob's `levels`."""

    name: str
    device: str
    knobs: tuple[str, ...]
    levels: tuple[tuple[int | float | str, ...], ...]

    def settings(self, values: Sequence[int]) -> dict[str, Any]:
        return {k: levels[v] for k, levels, v in zip(self.knobs, self.levels, values, strict=True)}

    @cached_property
    def json(self) -> str:
        knobs = dict(zip(self.knobs, self.levels, strict=True))
        return to_json({"table": self.name, "device": self.device, "knobs": knobs})

    @cached_property
    def key(self) -> str:
        return digest(self.json)

    @property
    def workload_key(self) -> str:
        return digest(to_json([self.name, sorted(self.knobs)]))

    @staticmethod
    @lru_cache(maxsize=256)
    def from_json(text: str) -> Table:
        try:
            data = json.loads(text)
            levels = tuple(map(tuple, data["knobs"].values()))
            return Table(str(data["table"]), str(data["device"]), tuple(data["knobs"]), levels)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"not a table's description: {error}") from None
