"""Computes once what a store's value uses twice, into a cell of a small local array.

    y[i] = exp(x[i]) * exp(x[i])      becomes      part[0] = exp(x[i])
                                                   y[i] = part[0] * part[0]

In a vector loop each part has a cell for each lane, and a loop of its own. Compilers keep such
cells in registers.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from cinnpy.codegen.passes import inner_facts, map_statements
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import largest
from cinnpy.ir.parts import parts_of, take_apart
from cinnpy.ir.simplify import Facts, simplify_expr
from cinnpy.ir.visitor import rewrite, unconditional


def share_parts(body: ir.Stmt, program: ir.Program) -> ir.Stmt:
    """The indices must be flat, and each vector loop must hold one bare store."""
    buffers = {buffer.name: buffer for buffer in program.buffers}

    def visit(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
        match stmt:
            case ir.For(_, _, "vector", ir.Store() as store):
                return _in_parts(store, stmt, inner_facts(stmt, facts), buffers)
            case ir.Store():
                return _in_parts(stmt, None, facts, buffers)
            case ir.Allocate(buffer):
                buffers[buffer.name] = buffer
        return map_statements(stmt, lambda child: visit(child, inner_facts(stmt, facts)))

    return visit(body, Facts())


def _in_parts(
    store: ir.Store, lanes: ir.For | None, facts: Facts, buffers: Mapping[str, ir.Buffer]
) -> ir.Stmt:
    """The store, or the vector loop `lanes` around it, after the stores of its parts."""
    originals = parts_of(store.value)
    if not originals:
        return lanes or store
    width = facts.bounds(lanes.extent)[1] if lanes else 1
    used_cells = Counter[str]()  # By type.
    cells: list[ir.Load] = []

    def differs_by_lane(expr: ir.Expr) -> bool:
        return lanes is not None and lanes.var in expr.variables

    def next_cell(_: int, part: ir.Expr) -> ir.Load:
        position: ir.Expr = ir.Const(used_cells[part.dtype])
        if lanes and differs_by_lane(part):
            position = ir.Var(lanes.var) + position
        used_cells[part.dtype] += width if differs_by_lane(part) else 1
        cells.append(ir.Load(_array_name(part.dtype), (position,), part.dtype))
        return cells[-1]

    parts, rest = take_apart(store.value, next_cell)
    always_needed = set(unconditional(store.value))
    steps: list[ir.Stmt] = []
    for original, part, cell in zip(originals, parts, cells, strict=True):
        safe = part if original in always_needed else _within_bounds(part, facts, buffers)
        step = ir.Store(cell, safe)
        steps.append(replace(lanes, body=step) if lanes and differs_by_lane(cell) else step)
    last = ir.Store(store.target, rest)
    result = ir.seq([*steps, replace(lanes, body=last) if lanes else last])
    for dtype, count in used_cells.items():
        array = ir.Buffer(_array_name(dtype), (ir.Const(count),), dtype, "local")
        result = ir.Allocate(array, result)
    return result


def _array_name(dtype: str) -> str:
    return f"#{dtype} parts"


def _within_bounds(part: ir.Expr, facts: Facts, buffers: Mapping[str, ir.Buffer]) -> ir.Expr:
    """A part that stood in a branch of a select now runs either way, so its loads need a guard."""

    def guarded(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Load) or node.buffer not in buffers:
            return node
        (position,), buffer = node.indices, buffers[node.buffer]
        size = ir.product(buffer.shape)
        size = size if buffer.scope == "global" else largest(size)
        size = size if buffer.slots is None else size * buffer.slots  # A pipeline's tiles.
        inside = (position >= 0) & (position < size)
        return simplify_expr(ir.Select(inside, node, ir.Const(0, node.dtype)), facts)

    return rewrite(part, guarded)
