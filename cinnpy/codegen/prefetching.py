"""Prefetches for a CPU, where the processor cannot tell by itself what will be read next.

A prefetch of any address does no harm, so none of them has a guard.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import product

from cinnpy.codegen.passes import map_statements
from cinnpy.codegen.vectors import lane_step
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import is_gathered
from cinnpy.ir.dtypes import BYTES
from cinnpy.ir.linear import linear
from cinnpy.ir.simplify import Facts
from cinnpy.ir.visitor import find, substitute
from cinnpy.targets import Target

SMALLEST_BYTES = 1 << 18  # Of a tensor. A smaller one costs little to wait for.
LINE_BYTES = 64  # A task that goes through a whole line at each step keeps memory busy by itself.


def prefetch_panels(body: ir.Stmt, program: ir.Program, target: Target) -> ir.Stmt:
    """Add prefetches if the parallel tasks read a large input's dense parts in turn, as vectors.

    A task that goes over its panel again and again would wait for memory in the first pass, and
    leave it idle in all the others. So the fetches are spread evenly over the task's loops. With 2
    cores and panels of 6,400 cells:

        for task in parallel(32):
            for row in range(8):
                for k in range(400):
                    prefetch weight[6400 * (task + 2) + 800 * row + 2 * k]
                    tile[:] += x[row, k] * weight[6400 * task + 16 * k : 16 * (k + 1)]
    """
    match body:
        case ir.For(task, ir.Const(int(tasks)), "parallel") if tasks > target.cores:
            pass
        case _:
            return body
    for name, cells in _large_buffers(program.inputs).items():
        reads = _vector_reads(body, name)
        parts = {_part_of_task(load, task) for load in reads}
        match list(parts):
            case [(ir.Var() | ir.Binary("%", ir.Var(), ir.Const()) as number, panel)]:
                count = Facts().in_loop(task, body.extent).bounds(number)[1] + 1
            case _:
                continue
        if count * panel == cells and count > target.cores:
            # The other cores take the tasks in between.
            following = substitute(number, {task: ir.Var(task) + target.cores})
            start = replace(reads[0], indices=(following * panel,))
            body = replace(body, body=_spread(body.body, start, panel))
    return body


def _part_of_task(load: ir.Load, task: str) -> tuple[ir.Expr, int] | None:
    """Return the one term of an index that the task decides, as a number and its stride."""
    terms = [term for term in linear(load.indices[0]).terms.items() if task in term[0].variables]
    return terms[0] if len(terms) == 1 else None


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
        return replace(stmt, body=ir.seq([_prefetch(own), stmt.body]))
    return stmt


def prefetch_epilogues(stmt: ir.Stmt, program: ir.Program) -> ir.Stmt:
    """Fetch the lines that a register tile's epilogue reads and writes, before the tile is summed.

    Its rows lie far apart, so the processor does not see them coming:

        for r in unroll(6):
            prefetch residual[r, 15], y[r, 15]
        for k in range(terms):
            tile[:, :] += ...
        for r in unroll(6):
            y[r, 0:16] = tile[r, :] + residual[r, 0:16]
    """
    match stmt:
        case ir.Allocate(_, ir.Seq((start, summing, end))):
            is_tile = not (_is_rolled(start) or _is_rolled(end)) and _is_rolled(summing)
            if is_tile and (fetches := _fetches(end, _large_buffers(program.buffers))):
                return replace(stmt, body=ir.seq([*fetches, start, summing, end]))
    return map_statements(stmt, lambda child: prefetch_epilogues(child, program))


def _is_rolled(stmt: ir.Stmt) -> bool:
    return any(loop.kind not in ("unroll", "vector") for loop in find(stmt, ir.For))


def _fetches(stmt: ir.Stmt, buffers: Container[str]) -> list[ir.Stmt]:
    """Return the nest with prefetches in place of its vectors, and with no guards."""
    match stmt:
        case ir.For(_, _, "vector"):
            return [_prefetch(cell) for cell in _lines(stmt, buffers)]
        case ir.For(_, _, "unroll", body) if inner := _fetches(body, buffers):
            return [replace(stmt, body=ir.seq(inner))]
        case ir.If(_, then):
            return _fetches(then, buffers)
    return []


def prefetch_rows(stmt: ir.Stmt, program: ir.Program) -> ir.Stmt:
    """While a softmax works out a row's exponentials, fetch the next row, and this one's output.

    Its other passes over the row do almost no arithmetic, and would only wait for memory.
    """
    if not (isinstance(stmt, ir.For) and stmt.kind == "vector"):
        return map_statements(stmt, lambda child: prefetch_rows(child, program))
    written = {store.target.buffer for store in find(stmt, ir.Store)}
    is_exponential = any(call.function == "exp" for call in find(stmt, ir.Call))
    if not is_exponential or written & {buffer.name for buffer in program.buffers}:
        return stmt
    fetches, large = [], _large_buffers(program.inputs)
    for source, output in product(program.inputs, program.outputs):
        if source.name in large and source.shape == output.shape and len(source.shape) > 1:
            for cell in _lines(stmt, [source.name]):
                fetches.append(replace(cell, indices=(cell.indices[0] + source.shape[-1],)))
                fetches.append(ir.Load(output.name, cell.indices, output.dtype))
    return ir.seq([*map(_prefetch, fetches), stmt])


def _lines(vector: ir.For, buffers: Container[str]) -> list[ir.Load]:
    """Return a cell in each line of these buffers that a vector loop goes through."""
    if not isinstance(vector.extent, ir.Const):
        return []
    cells = [x for x in find(vector, ir.Load) if x.buffer in buffers and not is_gathered(x)]
    # The last cell lies in the line that the vector to its left has not reached.
    return [
        substitute(cell, {vector.var: ir.Const(last)})
        for cell in dict.fromkeys(cells)
        if lane_step(cell, vector.var) == 1
        for last in range(int(vector.extent.value) - 1, -1, -LINE_BYTES // BYTES[cell.dtype])
    ]


def _prefetch(cell: ir.Load) -> ir.Stmt:
    return ir.Instruction("prefetch", (cell,))


def _large_buffers(buffers: Sequence[ir.Buffer]) -> dict[str, int]:
    """Return the cells of each buffer that is worth prefetching, by name."""
    sizes = {buffer: ir.product(buffer.shape) for buffer in buffers}
    return {
        buffer.name: int(cells.value)
        for buffer, cells in sizes.items()
        if isinstance(cells, ir.Const) and cells.value * BYTES[buffer.dtype] >= SMALLEST_BYTES
    }
