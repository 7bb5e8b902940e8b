"""The visitor. It walks a sketch once, with each knob bound to a column of the population, so
every count that it finds is a column too. The feature sets are arithmetic on what it returns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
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
CLASS_OF |= dict.fromkeys(("**", *ir.ROUNDINGS, *ir.MATH_FUNCTIONS), "math_func")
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
    sharers: int = 1  # An intrinsic's outermost loop is the work of a whole warp.

    @cached_property
    def nest(self) -> tuple[LoopRecord, ...]:
        """The loops from the outermost down to this one."""
        return (*self.parent.nest, self) if self.parent else ()

    @cached_property
    def trips(self) -> Column:
        """How often one GPU thread, or all CPU threads together, run its body."""
        if self.parent is None:
            return 1.0
        own = 1 if self.kind in ir.GPU_AXES else self.length
        return self.parent.trips * (own if self.sharers == 1 else own / self.sharers)


@dataclass(frozen=True, eq=False)
class Place:
    """What is around a statement."""

    loop: LoopRecord
    guards: tuple[ir.Expr, ...] = ()
    intrinsic: str = ""  # The one whose body it is in.
    depth: Column = 1.0  # Of the pipeline whose fill it is in.


@dataclass(frozen=True, eq=False)
class Site(Place):
    """A store, a barrier, a pipeline or a reduction across threads, and where it stands."""

    stmt: ir.Stmt = field(kw_only=True)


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
        _visit(kernel.body, walk, Place(self.root))
        return walk


def _visit(stmt: ir.Stmt, walk: KernelWalk, place: Place) -> Column:
    """Returns the statement's length in stores once unrolled, as the code generator counts it."""
    loop = place.loop
    match stmt:
        case ir.For():
            return _visit_loop(stmt, walk, place)
        case ir.Let(var, value, body):
            walk.lets[var] = value
            _tally(loop, operations(value) + Counter(int_other_call=1))
            return _visit(body, walk, place)
        case ir.If(condition, then, otherwise):
            _tally(loop, operations(condition) + Counter(select_op=1))
            guarded = replace(place, guards=(*place.guards, condition))
            return _visit(then, walk, guarded) + _visit(otherwise, walk, place)
        case ir.Allocate(buffer, body):
            walk.buffers[buffer.name] = buffer
            walk.homes[buffer.name] = loop
            _tally(loop, Counter(mem_alloc=1, mem_free=1))
            return _visit(body, walk, place)
        case ir.Seq(statements):
            return sum(_visit(each, walk, place) for each in statements)
        case ir.Intrinsic(name, body):
            _visit(body, walk, replace(place, intrinsic=name))
            return 1.0
        case ir.Pipeline(depth, fill, use):
            walk.sites.append(Site(**vars(place), stmt=stmt))
            ahead = replace(place, depth=walk.number(depth) * 1.0)
            return _visit(fill, walk, ahead) + _visit(use, walk, place)
    if not isinstance(stmt, ir.Store | ir.Barrier | ir.AllReduce):
        ir.unknown(stmt)
    walk.sites.append(Site(**vars(place), stmt=stmt))
    # Along an axis that has no loop around it, every thread runs the statement all the same.
    around = {outer.kind for outer in loop.nest} | ({"threadIdx.x"} if place.intrinsic else set())
    copies = math.prod(extent for axis, extent in walk.launch.items() if axis not in around)
    _tally(loop, _statement_operations(stmt, loop), copies)
    return 1.0 if isinstance(stmt, ir.Store) else 0.0


def _visit_loop(stmt: ir.For, walk: KernelWalk, place: Place) -> Column:
    outer, kind = place.loop, stmt.kind
    walk.lengths[stmt.var] = length = walk.number(stmt.extent) * 1.0
    is_bound_again = kind in ir.GPU_AXES and any(each.kind == kind for each in outer.nest)
    runs = outer.runs if is_bound_again else outer.runs * length
    loop = LoopRecord(stmt.var, kind, length, runs, outer)
    if place.intrinsic and all(each.sharers == 1 for each in outer.nest):
        loop.sharers = ir.WARP_LANES
    walk.loops.append(loop)
    _tally(loop, operations(stmt.extent))
    steps = _visit(stmt.body, walk, replace(place, loop=loop))
    loop.steps = steps if kind in (*ir.GPU_AXES, "vector") else steps * length
    if kind in ("serial", "parallel"):
        may_unroll = kind == "serial" and stmt.extent.is_static
        limit = walk.number(walk.kernel.unroll_limit) if may_unroll else 0
        loop.unrolled = (loop.steps <= limit) | (length == 1)
        loop.steps = np.where(loop.unrolled, loop.steps, np.inf)
    return loop.steps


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
