"""Fetches a CPU task's next panel of weights from memory while it works on the present one.

A task that goes over its panel again and again would wait for memory in the first pass, and leave
it idle in all the others. So the fetches are spread evenly over the task's loops. With 2 cores and
panels of 6,400 cells:

    for task in parallel(32):
        for row in range(8):
            for k in range(400):
                prefetch weight[6400 * (task + 2) + 800 * row + 2 * k]
                tile[:] += x[row, k] * weight[6400 * task + 16 * k : 16 * (k + 1)]
"""

import math
from dataclasses import replace

from cinnpy.codegen.passes import map_statements
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.linear import linear
from cinnpy.ir.visitor import find
from cinnpy.targets import Target

SMALLEST_BYTES = 1 << 20  # Of an input. A smaller one costs little to wait for.
LINE_BYTES = 64  # A task that goes through a whole line at each step keeps memory busy by itself.


def prefetch_panels(body: ir.Stmt, program: ir.Program, target: Target) -> ir.Stmt:
    """Add prefetches if each parallel task reads its own dense part of a large input as vectors."""
    match body:
        case ir.For(task, ir.Const(int(tasks)), "parallel") if tasks > target.cores:
            pass
        case _:
            return body
    for buffer in program.inputs:
        cells = ir.product(buffer.shape)
        if not isinstance(cells, ir.Const) or cells.value * BYTES[buffer.dtype] < SMALLEST_BYTES:
            continue
        panel = int(cells.value) // tasks
        reads = _vector_reads(body, buffer.name)
        if reads and all(linear(x.indices[0]).terms.get(ir.Var(task)) == panel for x in reads):
            # The other cores take the tasks in between. Fetching past the end does no harm.
            start = replace(reads[0], indices=(ir.Var(task) * panel + target.cores * panel,))
            body = replace(body, body=_spread(body.body, start, panel))
    return body


def _vector_reads(stmt: ir.Stmt, buffer: str) -> list[ir.Load]:
    vectors = [loop for loop in find(stmt, ir.For) if loop.kind == "vector"]
    reads = [(x, loop.var) for loop in vectors for x in find(loop, ir.Load) if x.buffer == buffer]
    return [load for load, lane in reads if lane in load.variables]


def _spread(stmt: ir.Stmt, start: ir.Load, cells: int) -> ir.Stmt:
    """Give each iteration an equal share of the cells, down to the innermost rolled loop."""
    if not isinstance(stmt, ir.For):
        return map_statements(stmt, lambda child: _spread(child, start, cells))
    if not (isinstance(stmt.extent, ir.Const) and _vector_reads(stmt, start.buffer)):
        return stmt
    step = math.ceil(cells / stmt.extent.value)
    own = replace(start, indices=(start.indices[0] + ir.Var(stmt.var) * step,))
    if any(loop.kind == "serial" for loop in find(stmt.body, ir.For)):
        return replace(stmt, body=_spread(stmt.body, own, step))
    if stmt.kind == "serial" and step * BYTES[start.dtype] < LINE_BYTES:
        return replace(stmt, body=ir.seq([ir.Instruction("prefetch", (own,)), stmt.body]))
    return stmt
