"""Which values an index takes as some loops run.

`ir/linear.py` reads an index as a sum of terms. With i in range(3) and j in range(2):

    8 * i + j + 1     has the terms (i, 8) and (j, 1), and the offset 1
    its interval      1 to 18
    its spread        1, 2, 9, 10, 17, 18: 6 values, that span 18, in runs of 2
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cinnpy.features.columns import UNIT, largest, product
from cinnpy.features.walk import Column, KernelWalk
from cinnpy.ir import nodes as ir
from cinnpy.ir.linear import Interval, SumReader, Terms, sum_range
from cinnpy.ir.simplify import is_index

Counts = Mapping[str, Column]  # How many values each of the running loops takes.


class Spread(NamedTuple):
    """How the values of an index lie."""

    values: Column  # How many there are.
    span: Column  # From the least to the greatest, both included.
    run: Column  # How many follow one another without a gap.


class Indices:
    """Arithmetic on the index expressions of one kernel."""

    def __init__(self, walk: KernelWalk) -> None:
        self.walk = walk
        self.split = SumReader(
            lambda part: None if part.variables or part.reads_memory else walk.number(part) * 1.0
        )
        self._loops: dict[ir.Expr, frozenset[str]] = {}
        self._spreads: dict[tuple, tuple[tuple[Column, Column], Counts]] = {}
        self._intervals: dict[ir.Expr, Interval] = {}

    def loops_behind(self, expr: ir.Expr) -> frozenset[str]:
        """The loops that a value depends on, through any names that a Let gave."""
        if expr not in self._loops:
            lets = self.walk.lets
            behind = [self.loops_behind(lets[n]) if n in lets else {n} for n in expr.variables]
            self._loops[expr] = frozenset().union(*behind)
        return self._loops[expr]

    def interval(self, expr: ir.Expr) -> Interval:
        """Return the least and the greatest value of a sum, as all loops run."""
        if expr not in self._intervals:
            self._intervals[expr] = sum_range(*self.split(expr), lambda atom: (0, self._top(atom)))
        return self._intervals[expr]

    def _top(self, atom: ir.Expr) -> Column:
        """An atom's greatest value. Its least is taken to be 0."""
        match atom:
            case ir.Var(name):
                value = self.walk.lets.get(name)
                return self.walk.lengths[name] - 1 if value is None else self.interval(value)[1]
            case ir.Binary("//", a, b) if is_index(atom):
                return np.floor(self.interval(a)[1] / self.walk.number(b))
            case ir.Binary("%", a, b) if is_index(atom):
                return np.minimum(self.interval(a)[1], self.walk.number(b) - 1)
        return largest(self.interval(operand)[1] for operand in atom.operands if is_index(operand))

    def chance(self, condition: ir.Expr) -> Column:
        """The share of iterations in which an inequality holds; a half for anything else."""
        match condition:
            case ir.Binary("<" | "<=" as op, a, b) if is_index(a) and is_index(b):
                low, high = self.interval(ir.Binary("-", a, b))
                return np.clip(((op == "<=") - low) / (high - low + 1), 0, 1)
        return 0.5

    def spread(self, terms: Terms, counts: Counts) -> Spread:
        """Of a sum, as these loops run. The terms come with the largest step first."""
        moving = [term for term in terms if not self.loops_behind(term[0]).isdisjoint(counts)]
        values = span = run = UNIT
        if not moving:
            return Spread(values, span, run)
        for atom, step in reversed(moving):
            atom_values, atom_span = self._remembered_spread(atom, counts)
            reach = abs(step) * (atom_span - 1)
            leaves_no_gap = (abs(step) <= run) & (atom_values >= atom_span)
            run = np.where(leaves_no_gap, run + reach, run)
            values = values * atom_values
            span = span + reach
        values = np.minimum(values, span)
        return Spread(values, span, np.where(values == span, span, run))

    def _remembered_spread(self, atom: ir.Expr, counts: Counts) -> tuple[Column, Column]:
        """Many footprints differ only in loops that the atom does not depend on."""
        key = (atom, *(id(counts.get(name)) for name in self.loops_behind(atom)))
        if key not in self._spreads:  # The counts are kept, so that no others can take their ids.
            self._spreads[key] = self._atom_spread(atom, counts), dict(counts)
        return self._spreads[key][0]

    def _atom_spread(self, atom: ir.Expr, counts: Counts) -> tuple[Column, Column]:
        """How many values an atom takes, and their span."""
        match atom:
            case ir.Var(name) if name in counts:
                return counts[name], counts[name]
            case ir.Var(name):
                named = self.spread(self.split(self.walk.lets[name])[0], counts)
                return named.values, named.span
            case ir.Binary("//" | "%" as op, a, b) if is_index(atom):
                top, divisor = self.spread(self.split(a)[0], counts), self.walk.number(b)
                if op == "%":
                    span = np.minimum(top.span, divisor)
                    return np.minimum(top.values, span), span
                runs, span = top.values / top.run, np.ceil(top.span / divisor)
                return np.minimum(runs * np.ceil(top.run / divisor), span), span
        # Of anything else, assume that every iteration gives a new value.
        values = product(counts[name] for name in sorted(self.loops_behind(atom)) if name in counts)
        return values, np.maximum(values, self._top(atom) + 1)
