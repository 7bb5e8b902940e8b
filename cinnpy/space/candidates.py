"""A candidate is a template and a row of integers; a population is a matrix of such rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, overload

import numpy as np

from cinnpy.codegen import generate
from cinnpy.codegen.limits import requirements
from cinnpy.errors import InputError
from cinnpy.ir.nodes import Program
from cinnpy.ir.serial import digest
from cinnpy.ir.visitor import specialise
from cinnpy.schedule import Schedule
from cinnpy.space.sketch import Sketch
from cinnpy.space.table import Table
from cinnpy.targets import Target

Template = Sketch | Table


@dataclass(frozen=True, repr=False)
class Candidate:
    template: Template
    values: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(self.values) != len(self.template.knobs):
            raise InputError(
                f"the knobs {self.template.knobs} cannot take the values {self.values}"
            )

    @property
    def sketch(self) -> Sketch:
        if not isinstance(self.template, Sketch):
            raise InputError(f"{self.template.name} is a table of knobs, which has no program")
        return self.template

    @property
    def knobs(self) -> dict[str, Any]:
        return self.template.settings(self.values)

    @cached_property
    def key(self) -> int:
        return (int(self.template.key, 16) + int(row_keys(np.array([self.values], int))[0])) % 2**64

    @property
    def schedule(self) -> Schedule:
        return self.sketch.schedule.with_values(self.knobs)

    @property
    def program(self) -> Program:
        """With the numbers filled in, before simplification."""
        return specialise(self.sketch.program, self.knobs)

    def source(self) -> str:
        """A complete C, CUDA or HIP file."""
        return generate(self.program, self.sketch.target).source

    def __repr__(self) -> str:
        knobs = ", ".join(f"{name}={value}" for name, value in self.knobs.items())
        return f"<{self.template.name} on {self.template.device}: {knobs or 'no knobs'}>"


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Sequence[Candidate]):
    """A sequence that also takes an array of positions, or a mask, as its index."""

    templates: tuple[Template, ...]
    which: np.ndarray  # Each row's template.
    values: np.ndarray  # A row's knobs come first; the rest of the row is 0.

    @staticmethod
    def of(candidates: Iterable[Candidate] | Candidate | Any) -> Candidates:
        """Also takes a dataset."""
        candidates = getattr(candidates, "candidates", candidates)
        if isinstance(candidates, Candidates):
            return candidates
        items = list(candidates) if isinstance(candidates, Iterable) else [candidates]
        if not all(isinstance(item, Candidate) for item in items):
            raise InputError("expected candidates, as a search space's sample() or a dataset gives")
        return Candidates.from_rows([c.template for c in items], [c.values for c in items])

    @staticmethod
    def from_rows(templates: Sequence[Template], rows: Sequence[Sequence[int]]) -> Candidates:
        numbers: dict[Template, int] = {}
        which = np.array([numbers.setdefault(t, len(numbers)) for t in templates], int)
        values = np.zeros((len(rows), max((len(t.knobs) for t in numbers), default=0)), int)
        for position, row in enumerate(rows):
            values[position, : len(row)] = row
        return Candidates(tuple(numbers), which, values)

    @staticmethod
    def from_matrix(template: Template, values: np.ndarray) -> Candidates:
        return Candidates((template,), np.zeros(len(values), int), values)

    @staticmethod
    def concat(parts: Iterable[Candidates]) -> Candidates:
        parts = [Candidates.of([]), *parts]
        numbers: dict[Template, int] = {}
        width = max(part.values.shape[1] for part in parts)
        which = [
            np.array([numbers.setdefault(t, len(numbers)) for t in part.templates], int)[part.which]
            for part in parts
        ]
        values = [
            np.pad(part.values, ((0, 0), (0, width - part.values.shape[1]))) for part in parts
        ]
        return Candidates(tuple(numbers), np.concatenate(which), np.concatenate(values))

    def groups(self) -> Iterator[tuple[Template, np.ndarray, np.ndarray]]:
        """Each template in use, the positions of its rows, and their knobs."""
        order = np.argsort(self.which, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.which[order])) + 1):
            if len(rows):
                template = self.templates[self.which[rows[0]]]
                yield template, rows, self.values[rows, : len(template.knobs)]

    @property
    def keys(self) -> np.ndarray:
        """A 64-bit identity for each row, the same in every process."""
        seeds = np.array([int(template.key, 16) for template in self.templates], np.uint64)
        return seeds[self.which] + row_keys(self.values)

    def within_limits(self, target: Target) -> np.ndarray:
        """Whether each row keeps this target's limits, which may be lower than it was made for."""
        keeps = np.ones(len(self), bool)
        for template, rows, values in self.groups():
            if isinstance(template, Sketch):
                evaluate = template.evaluator(values)
                for need in requirements(template.program, target):
                    keeps[rows] &= evaluate(need.holds)
        return keeps

    def distinct(self) -> Candidates:
        return self[np.sort(np.unique(self.keys, return_index=True)[1])]

    def __len__(self) -> int:
        return len(self.which)

    @overload
    def __getitem__(self, index: int) -> Candidate: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int]) -> Candidates: ...
    def __getitem__(self, index: Any) -> Candidate | Candidates:
        if isinstance(index, int | np.integer):
            template = self.templates[self.which[index]]
            return Candidate(template, tuple(self.values[index, : len(template.knobs)].tolist()))
        return Candidates(self.templates, self.which[index], self.values[index])

    def __repr__(self) -> str:
        return f"<{len(self)} candidates of {len(np.unique(self.which))} sketches>"


def row_keys(values: np.ndarray) -> np.ndarray:
    return values.astype(np.uint64) @ _multipliers(values.shape[1])


@cache
def _multipliers(count: int) -> np.ndarray:
    return np.array([int(digest(str(column)), 16) | 1 for column in range(count)], np.uint64)
