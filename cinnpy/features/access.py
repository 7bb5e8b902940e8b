"""What a store touches as some of its loops run, and how often its guards let it through.

A `Statement` is one store, and each cell that it names is an `Access`. An access's *footprint* is
the cells that it touches while some loops run and all others stand still. For a[8, 16] in

    for i in range(3):
        for j in range(4):
            y[i] += a[i, j]

    running      cells    in runs of    bytes in lines of 32, for float32
    j              4          4              32
    i              3          1              96
    i and j       12          4              96

If j took all 16 values, the rows would join up into one run of 48. Features are made of such
footprints: that of the unrolled loops says what registers can keep, that of a block's loops what
it fetches, and so on. Every number is a column, with a value for each candidate.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cinnpy.features.columns import UNIT, alignment, product
from cinnpy.features.indices import Counts, Indices
from cinnpy.features.walk import Column, KernelWalk, LoopRecord, Site, occurrences
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.linear import Terms
from cinnpy.ir.simplify import conjuncts
from cinnpy.ir.visitor import find

SLOW_OPERATIONS = ("/", "**", *ir.MATH_FUNCTIONS)


@dataclass(frozen=True)
class Footprint:
    """Some cells of a buffer."""

    cells: Column
    run: Column  # Cells that lie side by side.
    rows: Column  # Stretches of the last dimension, and the cells that each spans.
    row_span: Column


class Access:
    """One cell that a statement loads or stores."""

    def __init__(self, load: ir.Load, indices: Indices, writes: bool) -> None:
        self.load = load
        self.indices = indices
        self.writes = writes
        self.buffer = indices.walk.buffers[load.buffer]
        self.scope = self.buffer.scope
        self.bytes = BYTES[self.buffer.dtype]  # Of one cell.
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
        """What it touches as these loops run."""
        cells = run = row_cells = row_span = UNIT
        whole: Column = True  # Whether the dimensions so far are covered from end to end.
        for terms, extent in zip(self.terms[::-1], self.shape[::-1], strict=True):
            values, span, dense = (
                np.minimum(x, extent) for x in self.indices.spread(terms, counts)
            )
            cells = cells * values
            if np.any(whole):  # Then this dimension's rows join up.
                run = np.where(whole, run * dense, run)
                row_cells = np.where(whole, row_cells * values, row_cells)
                row_span = np.where(whole, row_span * span, row_span)
                whole = whole & (dense == extent)
        return Footprint(cells, run, cells / row_cells, row_span)

    def bytes_in_lines(self, footprint: Footprint, line: int) -> Column:
        """What moves when memory comes in aligned lines, partly used ones included."""

        def lines(cells: Column) -> Column:
            """A stretch that may start anywhere in a line drags in more than an aligned one."""
            size = cells * self.bytes
            return size + line - alignment(size, self.row_bytes, most=line)

        by_runs = footprint.cells / footprint.run * lines(footprint.run)
        return np.minimum(by_runs, footprint.rows * lines(footprint.row_span))


class Statement:
    """A store, with its accesses and its arithmetic."""

    def __init__(self, site: Site, indices: Indices) -> None:
        assert isinstance(site.stmt, ir.Store)
        self.value = site.stmt.value
        self.loop = site.loop
        self.nest = site.loop.nest
        self.intrinsic = site.intrinsic
        self.depth = site.depth
        self.indices = indices
        self.store = Access(site.stmt.target, indices, writes=True)
        loads = dict.fromkeys(find(self.value, ir.Load))
        self.updates = site.stmt.target in loads
        self.loads = [Access(x, indices, writes=False) for x in loads if x != site.stmt.target]
        self.accesses = [*self.loads, self.store]
        self.arithmetic, self.slow_arithmetic = arithmetic(self.value)
        if site.intrinsic == "mma":  # Its casts are free.
            self.arithmetic = 1.0
        guards = [c for guard in site.guards for c in conjuncts(guard)]
        selects = [
            test
            for node, times in occurrences(self.value).items()
            if isinstance(node, ir.Select)
            for test in list(conjuncts(node.condition)) * times
        ]
        self.tests = guards + selects
        chances = [indices.chance(guard) for guard in guards]
        self.live = product(chances)  # The share of its iterations that pass the guards.
        # A test that always holds is left out of the source, so only the others count.
        self.guards = sum((chance < 1 for chance in chances), 0.0)
        self.selects = sum((indices.chance(test) < 1 for test in selects), 0.0)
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
    """All of a kernel's stores."""
    indices = Indices(walk)
    return [Statement(site, indices) for site in walk.sites_of(ir.Store)]


def running(loops: Iterable[LoopRecord]) -> dict[str, Column]:
    """The counts of loops that run from start to end."""
    return {loop.name: loop.length for loop in loops}
