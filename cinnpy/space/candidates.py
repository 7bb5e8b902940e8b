"""A candidate is a template and a row of integers; a population is a matrix of such rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, overload

import numpy as np

from cinnpy.codegen import generate
from cinnpy.errors import InputError
from cinnpy.ir.nodes import Program
from cinnpy.ir.visitor import specialise
from cinnpy.schedule import Schedule
from cinnpy.space.described import DescribedTable, sketch_of, table_of
from cinnpy.space.sketch import Sketch
from cinnpy.space.table import Table
from cinnpy.space.template import Template


@dataclass(frozen=True, repr=False)
class Candidate:
    """One kernel to try: a sketch, or a table of knobs, with a value for each knob.

    A sketch's values may be given by name, as a dict. Other names in it are passed over.
    """

    template: Template
    values: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if type(self.values) is not tuple or any(type(value) is not int for value in self.values):
            object.__setattr__(self, "values", _integers(self.template, self.values))
        if len(self.values) != len(self.template.knobs):
            raise InputError(
                f"the knobs {self.template.knobs} cannot take the values {self.values}"
            )

    @property
    def description(self) -> Candidate:
        """The candidate of ours that describes this config. Any other candidate is its own."""
        if isinstance(self.template, DescribedTable):
            return Candidate(self.template.sketch, self.values[self.template.width :])
        return self

    @property
    def sketch(self) -> Sketch:
        """The candidate's schedule with knobs. For a described config, it is the description's."""
        if sketch := sketch_of(self.template):
            return sketch
        name = self.template.name
        raise InputError(f"{name} is a table of knobs or a library's call, which has no program")

    @property
    def table(self) -> Table:
        """The table of knobs that this config belongs to. A program of ours has none."""
        if table := table_of(self.template):
            return table
        raise InputError(f"{self.template.name} is a program of ours, and no table of knobs")

    @property
    def knobs(self) -> dict[str, Any]:
        """Each knob's value, by name."""
        return self.template.settings(self.values)

    @cached_property
    def key(self) -> int:
        """A 64-bit identity, the same in every process."""
        return int(self.template.keys(np.array([self.values], int))[0])

    @property
    def schedule(self) -> Schedule:
        """The sketch's steps, with the numbers filled in."""
        return self.sketch.schedule.with_values(self.description.knobs)

    @property
    def program(self) -> Program:
        """The loop IR, with the numbers filled in, before simplification."""
        return specialise(self.sketch.program, self.description.knobs)

    def source(self) -> str:
        """A complete C, CUDA or HIP file."""
        return generate(self.program, self.sketch.target).source

    def __repr__(self) -> str:
        knobs = ", ".join(f"{name}={value}" for name, value in self.knobs.items())
        return f"<{self.template.name} on {self.template.device}: {knobs or 'no knobs'}>"


def _integers(template: Template, given: Any) -> tuple[int, ...]:
    """Return a candidate's values in its knobs' order, from a dict or from any sequence."""
    if isinstance(given, Mapping):
        if missing := [knob for knob in template.knobs if knob not in given]:
            raise InputError(f"the knob {missing[0]} has no value")
        given = [given[knob] for knob in template.knobs]
    for value in (values := tuple(given)):
        if not (isinstance(value, Real | np.bool_) and float(value).is_integer()):
            raise InputError(f"the knobs {template.knobs} take whole numbers, and not {value!r}")
    return tuple(map(int, values))


@dataclass(frozen=True, eq=False, repr=False)
class Candidates(Sequence[Candidate]):
    """A population: a sequence of candidates, held as one matrix of integers.

    It also takes an array of positions, or a mask, as its index.
    """

    templates: tuple[Template, ...]
    which: np.ndarray  # Each row's template.
    values: np.ndarray  # A row's knobs come first; the rest of the row is 0.

    @staticmethod
    def of(candidates: Iterable[Candidate] | Candidate | Any) -> Candidates:
        """The population of one candidate, of several, or of a dataset."""
        candidates = getattr(candidates, "candidates", candidates)
        if isinstance(candidates, Candidates):
            return candidates
        items = list(candidates) if isinstance(candidates, Iterable) else [candidates]
        if not all(isinstance(item, Candidate) for item in items):
            raise InputError("expected candidates, as a search space's sample() or a dataset gives")
        return Candidates.from_rows([c.template for c in items], [c.values for c in items])

    @staticmethod
    def from_rows(templates: Sequence[Template], rows: Sequence[Sequence[int]]) -> Candidates:
        """From each row's template, and its values."""
        numbers: dict[Template, int] = {}
        which = np.array([numbers.setdefault(t, len(numbers)) for t in templates], int)
        values = np.zeros((len(rows), max((len(t.knobs) for t in numbers), default=0)), int)
        for position, row in enumerate(rows):
            values[position, : len(row)] = row
        return Candidates(tuple(numbers), which, values)

    @staticmethod
    def from_matrix(template: Template, values: np.ndarray) -> Candidates:
        """From one template, and a row of values for each candidate."""
        return Candidates((template,), np.zeros(len(values), int), values)

    @staticmethod
    def concat(parts: Iterable[Candidates]) -> Candidates:
        """One population after another."""
        parts = [part for part in parts if len(part)]
        numbers: dict[Template, int] = {}
        which = np.zeros(sum(map(len, parts)), int)
        values = np.zeros((len(which), max((p.values.shape[1] for p in parts), default=0)), int)
        start = 0
        for part in parts:
            rows = slice(start, start + len(part))
            renumbered = np.array([numbers.setdefault(t, len(numbers)) for t in part.templates])
            which[rows] = renumbered[part.which]
            values[rows, : part.values.shape[1]] = part.values
            start = rows.stop
        return Candidates(tuple(numbers), which, values)

    def groups(self) -> Iterator[tuple[Template, np.ndarray, np.ndarray]]:
        """Each template in use, the positions of its rows, and their knobs."""
        order = np.argsort(self.which, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.which[order])) + 1):
            if len(rows):
                template = self.templates[self.which[rows[0]]]
                yield template, rows, self.values[rows, : len(template.knobs)]

    @cached_property
    def keys(self) -> np.ndarray:
        """Each candidate's `key`."""
        keys = np.zeros(len(self), np.uint64)
        for template, rows, values in self.groups():
            keys[rows] = template.keys(values)
        return keys

    @property
    def configs(self) -> Candidates:
        """The same candidates without their descriptions."""
        return self._halves(lambda each: (each.table, slice(each.width)))

    @property
    def descriptions(self) -> Candidates:
        """Each candidate's `description`."""
        return self._halves(lambda each: (each.sketch, slice(each.width, None)))

    def _halves(self, half: Callable[[DescribedTable], tuple[Template, slice]]) -> Candidates:
        """Keep one half of each described row: a template, and its columns."""
        if not any(isinstance(template, DescribedTable) for template in self.templates):
            return self
        numbers: dict[Template, int] = {}
        which, values = np.zeros_like(self.which), np.zeros_like(self.values)
        for template, rows, own in self.groups():
            kept, columns = template, slice(None)
            if isinstance(template, DescribedTable):
                kept, columns = half(template)
            which[rows] = numbers.setdefault(kept, len(numbers))
            values[rows, : len(kept.knobs)] = own[:, columns]
        width = max((len(template.knobs) for template in numbers), default=0)
        return Candidates(tuple(numbers), which, values[:, :width])

    def distinct(self) -> Candidates:
        """Each candidate once, where it first stands."""
        return self.without(())

    def without(self, keys: Iterable[int] | np.ndarray) -> Candidates:
        """The distinct candidates that have none of these keys."""
        barred = keys if isinstance(keys, np.ndarray) else np.fromiter(keys, np.uint64)
        distinct, firsts = np.unique(self.keys, return_index=True)
        return self[np.sort(firsts[~np.isin(distinct, barred)])]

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
