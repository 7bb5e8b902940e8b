"""Unfolds each pipeline, and places its waits and barriers. With a depth of 3:

    barrier                             an earlier use of the buffers has ended
    fill(0), commit, fill(1), commit
    for k in range(n):
        wait for all but the last 1 commit       so this thread's part of tile k is there
        barrier                         everyone's is, and everyone has finished with tile k - 1
        if k + 2 < n: fill(k + 2)       into the slot that tile k - 1 had
        commit
        use(k)

Tile k lies in slot k % 3. From sm_80 on, a plain copy is a cp.async, which goes on in the
background. Any other fill holds its thread up, so it comes after the use, and needs no wait.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cinnpy.codegen.passes import inner_facts, map_statements
from cinnpy.codegen.vectors import moves_whole
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import largest, plain_copy
from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.simplify import Facts, simplify_stmt
from cinnpy.ir.visitor import find, rewrite, substitute
from cinnpy.targets import Target

ASYNC_BYTES = (4, 8, 16)
SLOT = ir.Var("#slot")
COMMIT = ir.Instruction("cp.async.commit_group")


def unfold_pipelines(stmt: ir.Stmt, target: Target, facts: Facts) -> ir.Stmt:
    """The indices must be flat and simplified."""
    if isinstance(stmt, ir.For) and stmt.kind == "serial":
        loop = stmt
    else:  # The simplifier drops a pipeline's loop if it runs only once.
        loop = ir.For("#once", ir.ONE, "serial", stmt)
    buffers, pipeline = [], loop.body
    while isinstance(pipeline, ir.Allocate) and pipeline.buffer.slots is not None:
        buffers.append(pipeline.buffer)
        pipeline = pipeline.body
    if not isinstance(pipeline, ir.Pipeline):
        return map_statements(stmt, lambda s: unfold_pipelines(s, target, inner_facts(stmt, facts)))
    use = unfold_pipelines(pipeline.use, target, inner_facts(loop, facts))
    body = _unfolded(loop, replace(pipeline, use=use), buffers, target)
    for buffer in reversed(buffers):
        body = ir.Allocate(buffer, body)
    return simplify_stmt(body, facts)


def _unfolded(
    loop: ir.For, pipeline: ir.Pipeline, buffers: Sequence[ir.Buffer], target: Target
) -> ir.Stmt:
    depth, k = Evaluator({})(pipeline.depth), ir.Var(loop.var)
    starts = {buffer.name: SLOT * largest(ir.product(buffer.shape)) for buffer in buffers}
    fill, use = _in_slots(pipeline.fill, starts), _in_slots(pipeline.use, starts)
    if depth == 1:
        body = ir.seq([ir.Barrier(), fill, ir.Barrier(), use])
        return replace(loop, body=substitute(body, {SLOT.name: ir.ZERO}))
    if target.has_mma:
        fill = _with_async_copies(fill)
    is_async = bool(find(fill, ir.Instruction))
    commit = [COMMIT] if is_async else []
    wait = [ir.Instruction("cp.async.wait_group", (ir.Const(depth - 2),))] if is_async else []

    def start(tile: ir.Expr, slot: ir.Expr) -> ir.Stmt:
        copies = substitute(fill, {loop.var: tile, SLOT.name: slot})
        return ir.seq([ir.If(tile < loop.extent, copies), *commit])

    prologue = ir.For(loop.var, ir.Const(depth - 1), "unroll", start(k, slot=k))
    slot = k % depth
    # A select is far cheaper than a second remainder.
    ahead = start(k + (depth - 1), slot=ir.Select(slot < 1, ir.Const(depth - 1), slot - 1))
    use = substitute(use, {SLOT.name: slot})
    steps = [use, ahead] if find(fill, ir.Store) else [ahead, use]
    main_loop = replace(loop, body=ir.seq([*wait, ir.Barrier(), *steps]))
    return ir.seq([ir.Barrier(), prologue, main_loop])


def _in_slots(stmt: ir.Stmt, starts: Mapping[str, ir.Expr]) -> ir.Stmt:
    """With the accesses to these buffers moved on by so many cells."""

    def moved(node: object) -> object:
        if isinstance(node, ir.Load) and node.buffer in starts:
            return replace(node, indices=(starts[node.buffer] + node.indices[0],))
        return node

    match stmt:
        case ir.Instruction(opcode, (*registers, ir.Load() as row, offset)) if row.buffer in starts:
            # With the slot kept apart, the compiler sees that the row's address never changes.
            offset = offset + starts[row.buffer] * BYTES[row.dtype]
            return ir.Instruction(opcode, (*registers, row, offset))
        case ir.Store() | ir.Instruction():
            return rewrite(stmt, moved)
    return map_statements(stmt, lambda child: _in_slots(child, starts))


def _with_async_copies(stmt: ir.Stmt) -> ir.Stmt:
    match stmt:
        case ir.For(lane, ir.Const(int(width)), "vector", ir.Store() as store):
            return _async_copy(store, lane, width) or stmt
        case ir.For(_, _, "vector"):
            return stmt
        case ir.Store():
            return _async_copy(stmt, lane="", width=1) or stmt
    return map_statements(stmt, _with_async_copies)


def _async_copy(store: ir.Store, lane: str, width: int) -> ir.Instruction | None:
    """None unless the store moves one aligned piece, or zeroes all of it."""
    if (copy := plain_copy(store.value)) is None:
        return None
    source, is_inside = copy
    size = width * BYTES[source.dtype]
    is_aligned = width == 1 or all(moves_whole(x, lane, width, ()) for x in (source, store.target))
    if size not in ASYNC_BYTES or not is_aligned or lane in is_inside.variables:
        return None
    # Only the widest copy can go past L1, which has no use for a tile that is read once.
    opcode = f"cp.async.{'cg' if size == max(ASYNC_BYTES) else 'ca'}.shared.global"
    operands = (store.target, source, ir.Const(size), is_inside)
    return substitute(ir.Instruction(opcode, operands), {lane: ir.ZERO})
