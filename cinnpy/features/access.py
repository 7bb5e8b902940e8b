"""What a store touches as some of its loops run, and how often its guards let it through."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from cinnpy.features.walk import Column, KernelWalk, LoopRecord, Site, occurrences
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.simplify import conjuncts, is_index
from cinnpy.ir.visitor import find

Terms = list[tuple[ir.Expr, Column]]  # Atoms and their coefficients.
Counts = Mapping[str, Column]  # How many values each of the running loops takes.

UNIT: Column = 1.0
SLOW_OPERATIONS = ("/", "**", *ir.MATH_FUNCTIONS)


def product(columns: Iterable[Column]) -> Column:
    return reduce(np.multiply, columns, 1.0)


def largest(columns: Iterable[Column], default: float = 0.0) -> Column:
    return reduce(np.maximum, columns, default)


def smallest(columns: Iterable[Column], default: float = 0.0) -> Column:
    items = list(columns)
    return reduce(np.minimum, items) if items else default


def share(part: Column, whole: Column) -> Column:
    return part / np.maximum(whole, 1e-30)


def alignment(*columns: Column, most: int) -> Column:
    """The largest power of two, up to `most`, that divides them all."""
    bits: Column = most
    for column in columns:
        bits = bits | np.asarray(column).astype(np.int64)
    return (bits & -bits) * 1.0


class Indices:
    """Arithmetic on the index expressions of one kernel."""

    def __init__(self, walk: KernelWalk) -> None:
        self.walk = walk
        self._loops: dict[ir.Expr, frozenset[str]] = {}
        self._sums: dict[ir.Expr, tuple[Terms, Column]] = {}
        self._spreads: dict[tuple, tuple[tuple[Column, Column], Counts]] = {}
        self._tops: dict[str, Column] = {}

    def split(self, expr: ir.Expr) -> tuple[Terms, Column]:
        """The terms and the constant of a sum."""
        if expr not in self._sums:
            self._sums[expr] = self._split(expr)
        return self._sums[expr]

    def _split(self, expr: ir.Expr) -> tuple[Terms, Column]:
        match expr:
            case _ if not expr.variables:
                return [], self.walk.number(expr) * 1.0
            case ir.Binary("+" | "-" as op, a, b):
                (left, x), (right, y) = self.split(a), self.split(b)
                return (
                    (left + right, x + y)
                    if op == "+"
                    else (left + [(t, -c) for t, c in right], x - y)
                )
            case ir.Binary("*", a, b) if not (a.variables and b.variables):
                terms, offset = self.split(a if a.variables else b)
                factor = self.walk.number(b if a.variables else a)
                return [(atom, c * factor) for atom, c in terms], offset * factor
        return [(expr, 1.0)], 0.0

    def loops_behind(self, expr: ir.Expr) -> frozenset[str]:
        """The loops that a value depends on, through any names that a Let gave."""
        if expr not in self._loops:
            lets = self.walk.lets
            behind = [self.loops_behind(lets[n]) if n in lets else {n} for n in expr.variables]
            self._loops[expr] = frozenset().union(*behind)
        return self._loops[expr]

    def interval(self, expr: ir.Expr) -> tuple[Column, Column]:
        terms, low = self.split(expr)
        high = low
        for atom, step in terms:
            reach = self._top(atom) * step
            low, high = low + np.minimum(reach, 0), high + np.maximum(reach, 0)
        return low, high

    def _top(self, atom: ir.Expr) -> Column:
        match atom:
            case ir.Var(name):
                if name not in self._tops:
                    value = self.walk.lets.get(name)
                    self._tops[name] = (
                        self.walk.lengths[name] - 1 if value is None else self.interval(value)[1]
                    )
                return self._tops[name]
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

    def spread(self, terms: Terms, counts: Counts) -> tuple[Column, Column, Column]:
        """How many values a sum takes, the range that they span, and their longest dense run.

        As i takes 3 values and j takes 2, `8 * i + j` is 0, 1, 8, 9, 16, 17: six values, which span
        18, in runs of 2.
        """
        moving = [term for term in terms if not self.loops_behind(term[0]).isdisjoint(counts)]
        values = span = run = 1.0
        if not moving:
            return values, span, run
        for atom, step in reversed(moving):
            taken, width = self._remembered_spread(atom, counts)
            stride = abs(step)
            reach = stride * (width - 1)
            run = run + reach * ((stride <= run) & (taken >= width))
            values, span = values * taken, span + reach
        values = np.minimum(values, span)
        return values, span, np.where(values == span, span, run)

    def _remembered_spread(self, atom: ir.Expr, counts: Counts) -> tuple[Column, Column]:
        """Many footprints differ only in loops that the atom does not depend on."""
        key = (atom, *(id(counts.get(name)) for name in self.loops_behind(atom)))
        if key not in self._spreads:  # The counts are kept, so that no others can take their ids.
            self._spreads[key] = self._atom_spread(atom, counts), dict(counts)
        return self._spreads[key][0]

    def _atom_spread(self, atom: ir.Expr, counts: Counts) -> tuple[Column, Column]:
        match atom:
            case ir.Var(name) if name in counts:
                return counts[name], counts[name]
            case ir.Var(name):
                return self.spread(self.split(self.walk.lets[name])[0], counts)[:2]
            case ir.Binary("//" | "%" as op, a, b) if is_index(atom):
                (values, span, run), divisor = (
                    self.spread(self.split(a)[0], counts),
                    self.walk.number(b),
                )
                span = np.ceil(span / divisor) if op == "//" else np.minimum(span, divisor)
                return np.minimum(
                    values / run * np.ceil(run / divisor) if op == "//" else values, span
                ), span
        values = product(counts[name] for name in sorted(self.loops_behind(atom)) if name in counts)
        return values, np.maximum(values, self._top(atom) + 1)


@dataclass(frozen=True)
class Footprint:
    cells: Column
    run: Column  # Cells that lie side by side.
    rows: Column  # Stretches of the last dimension, and the cells that each spans.
    row_span: Column


class Access:
    def __init__(self, load: ir.Load, indices: Indices, writes: bool) -> None:
        self.load, self.indices, self.writes = load, indices, writes
        self.buffer = indices.walk.buffers[load.buffer]
        self.scope, self.bytes = self.buffer.scope, BYTES[self.buffer.dtype]
        self.shape = [indices.walk.number(extent) * 1.0 for extent in self.buffer.shape]
        self.terms = [indices.split(index)[0] for index in load.indices]
        self.loops = indices.loops_behind(load)

    @cached_property
    def address(self) -> Terms:
        """The terms of its position in the buffer, in cells."""
        terms, stride = [], 1.0
        for dimension, extent in zip(self.terms[::-1], self.shape[::-1], strict=True):
            terms += [(atom, step * stride) for atom, step in dimension]
            stride = stride * extent
        return terms

    @cached_property
    def row_bytes(self) -> Column:
        """Of the last dimension that has more than one cell."""
        cells: Column = 1.0
        for extent in self.shape:
            cells = np.where(extent > 1, extent, cells)
        return cells * self.bytes

    def footprint(self, counts: Counts) -> Footprint:
        """What it touches as these loops run.

        In a buffer of 8 x 16, with 3 values of i, `a[i, j]` touches 12 cells in runs of 4 if j
        takes 4. If j takes all 16, the rows join up into one run of 48.
        """
        cells = run = row_cells = row_span = UNIT
        whole: Column = True  # Whether the dimensions so far are covered from end to end.
        for terms, extent in zip(self.terms[::-1], self.shape[::-1], strict=True):
            values, span, dense = (
                np.minimum(x, extent) for x in self.indices.spread(terms, counts)
            )
            cells = cells * values
            if np.any(whole):
                run, row_cells, row_span = (
                    np.where(whole, old * new, old)
                    for old, new in ((run, dense), (row_cells, values), (row_span, span))
                )
                whole = whole & (dense == extent)
        return Footprint(cells, run, cells / row_cells, row_span)

    def bytes_in_lines(self, footprint: Footprint, line: int) -> Column:
        """What moves when memory comes in aligned lines, partly used ones included."""

        def lines(cells: Column) -> Column:
            return (
                cells * self.bytes + line - alignment(cells * self.bytes, self.row_bytes, most=line)
            )

        by_runs = footprint.cells / footprint.run * lines(footprint.run)
        return np.minimum(by_runs, footprint.rows * lines(footprint.row_span))


class Statement:
    """A store, with its accesses and its arithmetic."""

    def __init__(self, site: Site, indices: Indices) -> None:
        assert isinstance(site.stmt, ir.Store)
        self.value, self.loop, self.nest, self.indices = (
            site.stmt.value,
            site.loop,
            site.loop.nest,
            indices,
        )
        self.store = Access(site.stmt.target, indices, writes=True)
        loads = dict.fromkeys(find(self.value, ir.Load))
        self.updates = site.stmt.target in loads
        self.loads = [Access(x, indices, writes=False) for x in loads if x != site.stmt.target]
        self.accesses = [*self.loads, self.store]
        self.arithmetic, self.slow_arithmetic = arithmetic(self.value)
        guards = [c for guard in site.guards for c in conjuncts(guard)]
        selects = [
            test
            for node, times in occurrences(self.value).items()
            if isinstance(node, ir.Select)
            for test in list(conjuncts(node.condition)) * times
        ]
        self.tests = guards + selects
        chances, choices = ([indices.chance(c) for c in each] for each in (guards, selects))
        self.live = product(chances)  # The share of its iterations that pass the guards.
        self.guards = sum((chance < 1 for chance in chances), 0.0)
        self.selects = sum((chance < 1 for chance in choices), 0.0)
        self.lanes = self.loop.length if self.loop.kind == "vector" else 1.0

    @cached_property
    def serial(self) -> list[LoopRecord]:
        """The loops that one thread runs itself, outermost first."""
        return [loop for loop in self.nest if loop.kind not in ir.GPU_AXES]

    @cached_property
    def straight(self) -> dict[str, Column]:
        """The innermost loops that become straight-line code, with 1 where a row's does not."""
        counts, flat = {}, np.True_
        for loop in reversed(self.serial):
            flat = flat & loop.unrolled
            if not flat.any():
                break
            counts[loop.name] = np.where(flat, loop.length, 1.0)
        return counts

    @cached_property
    def first_rolled(self) -> dict[str, Column]:
        """The innermost loop that stays a loop, with 1 where it is another for that row."""
        counts, flat = {}, np.True_
        for loop in reversed(self.serial):
            counts[loop.name] = np.where(flat & np.logical_not(loop.unrolled), loop.length, 1.0)
            if not (flat := flat & loop.unrolled).any():
                break
        return counts


def arithmetic(value: ir.Expr) -> tuple[float, float]:
    """Instructions on data, with a multiply-add as one; and divisions and math functions."""
    fast = slow = 0.0
    for node, times in occurrences(value).items():
        match node:
            case _ if not node.reads_memory or isinstance(node, ir.Load):
                pass
            case ir.Binary("+" | "-", ir.Binary("*")) | ir.Binary("+" | "-", _, ir.Binary("*")):
                pass
            case ir.Select(condition) if not condition.reads_memory:
                pass
            case ir.Binary(op) | ir.Call(op) if op in SLOW_OPERATIONS:
                slow += times
            case _:
                fast += times
    return fast, slow


def statements(walk: KernelWalk) -> list[Statement]:
    indices = Indices(walk)
    return [Statement(site, indices) for site in walk.sites_of(ir.Store)]


def running(loops: Iterable[LoopRecord]) -> dict[str, Column]:
    return {loop.name: loop.length for loop in loops}
