"""A program's kernels, each as a candidate of its own, so that whatever describes a candidate can
describe a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.space.candidates import Candidates
from cinnpy.space.described import DescribedTable
from cinnpy.space.sketch import Sketch
from cinnpy.space.template import Template


@dataclass(frozen=True, eq=False, repr=False)
class OneKernel(Sketch):
    """A sketch with all of its kernels left out but one. It is described, and never run."""

    number: int

    @cached_property
    def texts(self) -> tuple[str, str, str]:
        """Those of the whole sketch, marked with the kernel's number."""
        return self.workload.json, self.target.json, f"kernel {self.number} of {self.schedule.json}"

    @cached_property
    def program(self) -> ir.Program:
        """The loop IR of that kernel alone."""
        whole = self.schedule.program
        return replace(whole, kernels=(whole.kernels[self.number],))


@dataclass(frozen=True)
class Kernels:
    """The kernels of a population, candidate by candidate, in the order in which they run.

    If three candidates have 1, 3 and 1 kernels, then `owners` is 0, 1, 1, 1, 2, and `numbers` is
    0, 0, 1, 2, 0.
    """

    each: Candidates
    owners: np.ndarray
    numbers: np.ndarray

    @staticmethod
    def of(population: Candidates) -> Kernels:
        """A candidate that has one kernel stands for itself."""
        which = population.which
        parts = {n: _parts(population.templates[n]) for n in np.unique(which).tolist()}
        if all(len(each) == 1 for each in parts.values()):
            return Kernels.undivided(population)
        counts = np.array([len(parts.get(n, ())) for n in range(len(population.templates))])
        owners, numbers = _count_off(counts[which])
        first_part = np.cumsum(counts) - counts
        templates = tuple(part for each in parts.values() for part in each)
        kernels = Candidates(
            templates, first_part[which[owners]] + numbers, population.values[owners]
        )
        return Kernels(kernels, owners, numbers)

    @staticmethod
    def undivided(programs: Any) -> Kernels:
        """Each program, or each row that describes one, as if it were one kernel."""
        return Kernels(programs, *_count_off(np.ones(len(programs), int)))

    def of_owners(self, positions: np.ndarray) -> Kernels:
        """The kernels of the candidates at these positions, in that order."""
        first = np.searchsorted(self.owners, positions, side="left")
        counts = np.searchsorted(self.owners, positions, side="right") - first
        owners, numbers = _count_off(counts)
        return Kernels(self.each[first[owners] + numbers], owners, numbers)

    def total(self, values: np.ndarray) -> np.ndarray:
        """For each candidate, the sum of its kernels' values or rows."""
        if not self.numbers.any():
            return values
        return np.add.reduceat(values, np.flatnonzero(self.numbers == 0))


def _count_off(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The owners and the numbers of the kernels of candidates that have this many each."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - np.searchsorted(owners, owners)


@lru_cache(maxsize=4096)
def _parts(template: Template) -> tuple[Template, ...]:
    if isinstance(template, DescribedTable):
        return tuple(replace(template, sketch=part) for part in _sketch_parts(template.sketch))
    return _sketch_parts(template) if isinstance(template, Sketch) else (template,)


def _sketch_parts(sketch: Sketch) -> tuple[Sketch, ...]:
    if len(sketch.program.kernels) == 1:
        return (sketch,)
    numbers = range(len(sketch.program.kernels))
    return tuple(OneKernel(sketch.schedule, sketch.target, number) for number in numbers)
