"""Described kernels: a config of someone else's kernel, beside a candidate of ours that is like it.

The config is what is run, stored and told apart. The candidate gives the features. One row of
integers holds both:

    the table's knobs     the sketch's knobs
    BLOCK  num_warps      tile  threads
    2      1              128   64             (2 and 1 are positions among the knobs' values)
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cinnpy.ir.serial import digest, to_json
from cinnpy.space.sketch import Sketch
from cinnpy.space.table import Table
from cinnpy.space.template import Subject, Template

WORKLOAD_FIELD = "described_as"


@dataclass(frozen=True)
class DescribedTable:
    """The template of those configs of a table that one sketch describes."""

    table: Table
    sketch: Sketch

    subject = Subject.CANDIDATE
    features = "full"

    @staticmethod
    def from_json(table: str, target: str, trace: str) -> DescribedTable:
        """Return the template that has these `texts`."""
        fields = json.loads(table)
        sketch = Sketch.from_json(fields.pop(WORKLOAD_FIELD), target, trace)
        return DescribedTable(Table.from_json(to_json(fields)), sketch)

    @cached_property
    def texts(self) -> tuple[str, str, str]:
        workload, target, trace = self.sketch.texts
        return to_json(json.loads(self.table.json) | {WORKLOAD_FIELD: workload}), target, trace

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def device(self) -> str:
        return self.table.device

    @property
    def workload_key(self) -> str:
        return self.table.workload_key

    @cached_property
    def key(self) -> str:
        return digest(self.table.key + self.sketch.key)

    @cached_property
    def knobs(self) -> tuple[str, ...]:
        return (*self.table.knobs, *self.sketch.knobs)

    @property
    def width(self) -> int:
        """How many of a row's integers are the config's."""
        return len(self.table.knobs)

    def settings(self, values: Sequence[int]) -> dict[str, Any]:
        return self.table.settings(values[: self.width])

    def describe(self, values: Sequence[int]) -> dict[str, str]:
        knobs = self.sketch.settings(values[self.width :])
        return {"Described as": repr(self.sketch.schedule.with_values(knobs))}

    def keys(self, values: np.ndarray) -> np.ndarray:
        return self.table.keys(values[:, : self.width])

    def knob_columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return self.table.knob_columns(values[:, : self.width])


def sketch_of(template: Template) -> Sketch | None:
    """Return the sketch that gives a template's features. A plain table has none."""
    found = template.sketch if isinstance(template, DescribedTable) else template
    return found if isinstance(found, Sketch) else None


def table_of(template: Template) -> Table | None:
    """Return the table whose configs a template holds. A sketch has none."""
    found = template.table if isinstance(template, DescribedTable) else template
    return found if isinstance(found, Table) else None


def is_blank_description(template: Template) -> bool:
    """Return whether a table's configs have only the plain loops, as after a failed `describe`."""
    return isinstance(template, DescribedTable) and not template.sketch.schedule.trace
