"""The visitor. It walks a sketch once, with each knob bound to a column of the population, so
every count that it finds is a column too. The feature sets are arithmetic on what it returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import launch_shape
from cinnpy.ir.dtypes import is_float
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.visitor import bottom_up
from cinnpy.space import Sketch

Column = Any  # One number for each candidate, or a single number that holds for all of them.

CLASS_OF = {
    "+": "add_or_sub",
    "-": "add_or_sub",
    "neg": "add_or_sub",
    "*": "mul",
    "abs": "math_func",
}
CLASS_OF |= dict.fromkeys(("/", "//", "%"), "div_or_mod") | dict.fromkeys(ir.COMPARISONS, "cmp")
CLASS_OF |= dict.fromkeys(("**", *ir.MATH_FUNCTIONS), "math_func")
CLASS_OF |= dict.fromkeys(("&", "|", "^", "<<", ">>"), "add_or_sub")  # They cost as much.
UNTYPED = {
    "and": "bool_op",
    "or": "bool_op",
    "not": "bool_op",
    "min": "select_op",
    "max": "select_op",
}
REDUCE_CLASS = {"sum": "sum_or_sub", "prod": "mul", "max": "max_or_min", "min": "max_or_min"}
LONG_COMPUTATION = 24  # In operations on data, loads included.


@dataclass(eq=False)
class LoopRecord:
    name: str
    kind: str
    length: Column
    runs: Column  # How often its body runs in the whole program.
    parent: LoopRecord | None = None
    counts: dict[str, Column] = field(default_factory=dict)  # In one run, inner loops apart.
    unrolled: Column = True  # Whether the compiler is told to leave no loop here.
    steps: Column = 1.0  # The stores in all of its iterations once unrolled; else infinite.

    @cached_property
    def nest(self) -> tuple[LoopRecord, ...]:
        """The loops from the outermost down to this one."""
        return (*self.parent.nest, self) if self.parent else ()

    @cached_property
    def trips(self) -> Column:
        """How often one GPU thread, or all CPU threads together, run its body."""
        if self.parent is None:
            return 1.0
        return self.parent.trips * (1 if self.kind in ir.GPU_AXES else self.length)


@dataclass(frozen=True, eq=False)
class Site:
    """A store, a barrier or a reduction across threads, and where it stands."""

    stmt: ir.Stmt
    loop: LoopRecord
    guards: tuple[ir.Expr, ...]


@dataclass(eq=False)
class KernelWalk:
    kernel: ir.Kernel
    number: Evaluator
    launch: dict[str, Column]
    buffers: dict[str, ir.Buffer]
    homes: dict[str, LoopRecord] = field(default_factory=dict)  # Where each buffer is allocated.
    loops: list[LoopRecord] = field(default_factory=list)  # Parents first.
    lengths: dict[str, Column] = field(default_factory=dict)
    lets: dict[str, ir.Expr] = field(default_factory=dict)
    sites: list[Site] = field(default_factory=list)

    def sites_of(self, kind: type) -> Iterator[Site]:
        return (site for site in self.sites if isinstance(site.stmt, kind))


class Walk:
    """One sketch's population. `number(expr)` is the column of any extent in its program."""

    def __init__(self, sketch: Sketch, values: np.ndarray) -> None:
        self.sketch, self.target, self.size = sketch, sketch.target, len(values)
        self.number = sketch.evaluator(values)
        self.root = LoopRecord("(root)", "serial", 1.0, 1.0)
        self.kernels = [self._walk(kernel) for kernel in sketch.program.kernels]

    @property
    def loops(self) -> list[LoopRecord]:
        return [self.root, *(loop for kernel in self.kernels for loop in kernel.loops)]

    def _walk(self, kernel: ir.Kernel) -> KernelWalk:
        launch = {axis: self.number(extent) * 1.0 for axis, extent in launch_shape(kernel).items()}
        buffers = {buffer.name: buffer for buffer in self.sketch.program.buffers}
        walk = KernelWalk(kernel, self.number, launch, buffers)
        _visit(kernel.body, walk, self.root, ())
        return walk


def _visit(
    stmt: ir.Stmt, walk: KernelWalk, loop: LoopRecord, guards: tuple[ir.Expr, ...]
) -> Column:
    """Returns the statement's length in stores once unrolled, as the code generator counts it."""
    match stmt:
        case ir.For(var, extent, kind, body):
            walk.lengths[var] = length = walk.number(extent) * 1.0
            again = kind in ir.GPU_AXES and any(outer.kind == kind for outer in loop.nest)
            inner = LoopRecord(var, kind, length, loop.runs if again else loop.runs * length, loop)
            walk.loops.append(inner)
            _tally(inner, operations(extent))
            steps = _visit(body, walk, inner, guards)
            inner.steps = steps if kind in (*ir.GPU_AXES, "vector") else steps * length
            if kind in ("serial", "parallel"):
                limit = (
                    walk.number(walk.kernel.unroll_limit)
                    if kind == "serial" and extent.is_static
                    else 0
                )
                inner.unrolled = (inner.steps <= limit) | (length == 1)
                inner.steps = np.where(inner.unrolled, inner.steps, np.inf)
            return inner.steps
        case ir.Let(var, value, body):
            walk.lets[var] = value
            _tally(loop, operations(value) + Counter(int_other_call=1))
            return _visit(body, walk, loop, guards)
        case ir.If(condition, then, otherwise):
            _tally(loop, operations(condition) + Counter(select_op=1))
            return _visit(then, walk, loop, (*guards, condition)) + _visit(
                otherwise, walk, loop, guards
            )
        case ir.Allocate(buffer, body):
            walk.buffers[buffer.name], walk.homes[buffer.name] = buffer, loop
            _tally(loop, Counter(mem_alloc=1, mem_free=1))
            return _visit(body, walk, loop, guards)
        case ir.Seq(statements):
            return sum(_visit(each, walk, loop, guards) for each in statements)
    if not isinstance(stmt, ir.Store | ir.Barrier | ir.AllReduce):
        ir.unknown(stmt)
    walk.sites.append(Site(stmt, loop, guards))
    # Along an axis that has no loop around it, every thread runs the statement all the same.
    around = {outer.kind for outer in loop.nest}
    copies = np.prod(
        np.broadcast_arrays(*(n for a, n in walk.launch.items() if a not in around), 1), axis=0
    )
    _tally(loop, _statement_operations(stmt, loop), copies)
    return float(isinstance(stmt, ir.Store))


def _statement_operations(stmt: ir.Stmt, loop: LoopRecord) -> Counter[str]:
    match stmt:
        case ir.Store(target, value):
            counts = (
                operations(target) + operations(value) + Counter(mem_write=1) - Counter(mem_read=1)
            )
            for node, times in occurrences(value).items() if loop.kind == "vector" else ():
                if isinstance(node, ir.Load) and loop.name not in node.variables:
                    counts[f"{_family(node.dtype)}_broadcast"] += times
            return counts
        case ir.AllReduce(op, target):
            return Counter([f"{_family(target.dtype)}_reduce_{REDUCE_CLASS[op]}"])
    return Counter()


@lru_cache(maxsize=4096)
def occurrences(expr: ir.Expr) -> Mapping[ir.Expr, int]:
    """How often each node counts: wherever it is written, but a long computation only once.

    What is made of constants and knobs alone is the compiler's work, and is left out.
    """

    def operands(node: ir.Expr) -> list[ir.Expr]:
        return [operand for operand in node.operands if not operand.is_static]

    nodes = [] if expr.is_static else bottom_up(expr, operands)
    steps: dict[ir.Expr, int] = {}  # The operations on data in each node, as written out.
    for node in nodes:
        steps[node] = sum(steps[operand] for operand in operands(node)) + (1 if node.is_data else 0)
    times = Counter({expr: 1})
    for node in reversed(nodes):
        if steps[node] > LONG_COMPUTATION:
            times[node] = 1
        for operand in operands(node):
            times[operand] += times[node]
    return {node: times[node] for node in reversed(nodes)}


@lru_cache(maxsize=4096)
def operations(expr: ir.Expr) -> Counter[str]:
    """The expression's operations, by class."""
    counts = Counter[str]()
    for node, times in occurrences(expr).items():
        match node:
            case ir.Binary(op, operand) | ir.Call(op, operand):
                counts[UNTYPED.get(op) or f"{_family(operand.dtype)}_{CLASS_OF[op]}"] += times
            case ir.Cast(dtype):
                counts[f"{_family(dtype)}_other_call"] += times
            case ir.Select():
                counts["select_op"] += times
            case ir.Load():
                counts["mem_read"] += times
    return counts


def _family(dtype: str) -> str:
    return "float" if is_float(dtype) else "int"


def _tally(loop: LoopRecord, counts: Counter[str], copies: Column = 1) -> None:
    for name, count in counts.items():
        loop.counts[name] = loop.counts.get(name, 0) + count * copies
