"""Turns each vector loop into loops of a width that the hardware has, around one bare store."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial

from cinnpy.codegen.passes import holds_throughout, inner_facts, map_statements, versioned
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.linear import linear
from cinnpy.ir.simplify import Facts, conjuncts, simplify_stmt
from cinnpy.ir.visitor import find, substitute
from cinnpy.targets import Target

MOST_UNROLLED_VECTORS = 8
MOST_GPU_LANES = 8


def lane_step(access: ir.Load, lane: str) -> int | None:
    """How far apart neighbouring lanes' cells are; None if that varies."""
    terms = linear(access.indices[0]).terms
    if any(lane in atom.variables and not isinstance(atom, ir.Var) for atom in terms):
        return None
    return terms.get(ir.Var(lane), 0)


def moves_whole(cell: ir.Load, lane: str, width: int, local: Container[str]) -> bool:
    """Whether a GPU can load or store the lanes' cells with one instruction."""
    if cell.buffer in local or BYTES[cell.dtype] == 1 or width * BYTES[cell.dtype] > 16:
        return False
    form = linear(cell.indices[0])
    rest = [form.offset, *(c for atom, c in form.terms.items() if atom != ir.Var(lane))]
    return lane_step(cell, lane) == 1 and all(c % width == 0 for c in rest)


def legalise_vectors(body: ir.Stmt, target: Target) -> ir.Stmt:
    local = {node.buffer.name for node in find(body, ir.Allocate) if node.buffer.scope == "local"}
    body = _each_vector(body, Facts(), _fold_lanes)
    body = _each_vector(body, Facts(), partial(_native_widths, target=target))
    return _each_vector(body, Facts(), partial(_without_guards, target=target, local=local))


def _each_vector(
    stmt: ir.Stmt, facts: Facts, change: Callable[[ir.For, int, Facts], ir.Stmt]
) -> ir.Stmt:
    if isinstance(stmt, ir.For) and stmt.kind == "vector":
        return (
            change(stmt, facts.bounds(stmt.extent)[1], facts) if find(stmt, ir.Store) else ir.Seq()
        )
    return map_statements(stmt, lambda child: _each_vector(child, inner_facts(stmt, facts), change))


def _fold_lanes(loop: ir.For, count: int, facts: Facts) -> ir.Stmt:
    """Lowering ends a vectorised reduction with total = op(total, partial[lane]).

    The partial results are dead after that, so they can be folded in half, in place, instead.
    """
    match loop.body:
        case ir.Store(total, ir.Binary(op, _, ir.Load() as cell)) if (
            loop.var not in total.variables
        ):
            steps: list[ir.Stmt] = []
            while count > 1:
                half, count = count // 2, count - count // 2
                other = substitute(cell, {loop.var: ir.Var(loop.var) + count})
                steps.append(
                    ir.For(
                        loop.var,
                        ir.Const(half),
                        "vector",
                        ir.Store(cell, ir.Binary(op, cell, other)),
                    )
                )
            steps.append(ir.Store(total, substitute(cell, {loop.var: ir.ZERO})))
            return simplify_stmt(ir.seq(steps), facts)
    return loop


def _native_widths(loop: ir.For, count: int, facts: Facts, target: Target) -> ir.Stmt:
    lanes = [target.lanes(access.dtype) for access in find(loop, ir.Load)]
    width = min(MOST_GPU_LANES, max(lanes)) if target.is_gpu else min(lanes)
    if count <= width and count & (count - 1) == 0:
        return loop
    pieces, start, block = [], 0, ir.Var(f"{loop.var}#block")
    while start < count:
        if vectors := (count - start) // width:
            body = substitute(loop.body, {loop.var: block * width + ir.Var(loop.var) + start})
            kind = "unroll" if vectors <= MOST_UNROLLED_VECTORS else "serial"
            pieces.append(
                ir.For(
                    block.name,
                    ir.Const(vectors),
                    kind,
                    ir.For(loop.var, ir.Const(width), "vector", body),
                )
            )
        start, width = start + vectors * width, width // 2
    return simplify_stmt(ir.seq(pieces), facts)


def _without_guards(
    loop: ir.For, count: int, facts: Facts, target: Target, local: set[str]
) -> ir.Stmt:
    """A vector where all lanes pass the conditions on indices, and a plain loop elsewhere."""
    if target.is_gpu:
        pays = any(moves_whole(cell, loop.var, count, local) for cell in find(loop, ir.Load))
    else:
        pays = all(lane_step(store.target, loop.var) == 1 for store in find(loop, ir.Store))
    guards = [c for node in find(loop, ir.If) for c in conjuncts(node.condition)]
    choices = [c for node in find(loop, ir.Select) for c in conjuncts(node.condition)]
    found = {c: holds_throughout(c, {loop.var: loop.extent}) for c in guards + choices}
    checks = {condition: check for condition, check in found.items() if check is not None}
    if not pays or any(guard not in checks for guard in guards):
        return replace(loop, kind="unroll")
    # A GPU keeps a local array in registers only if no rolled loop indexes it.
    edge = replace(loop, kind="unroll" if target.is_gpu else "serial")
    return versioned(loop, checks, edge, facts) if checks else loop
