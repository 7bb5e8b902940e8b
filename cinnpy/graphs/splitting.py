"""Changes to the axes of a layer that move no cell in memory, so that no other layer is affected.

Tensors lie in row-major order. So y[8, 5] is also y[2, 4, 5], and y[1, 8, 5].
"""

import math
from dataclasses import replace

from cinnpy.graphs.dataflow import Stage, factors, length
from cinnpy.graphs.fusion import Group
from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import find, substitute

LONGEST_SINGLE_ROW = 1 << 16  # In cells. A longer one is worth sharing out among all the cores.


def with_axis_split(group: Group, axis: int, inner: int) -> Group:
    """Split an axis of the group's product, and of its epilogue, into blocks of `inner` cells."""
    position = next(n for n, stage in enumerate(group) if factors(stage))
    product, *epilogue = (_split(stage, axis, inner) for stage in group[position:])

    def reading_split(stage: Stage) -> Stage:
        cell = replace(product.target, indices=stage.target.indices)
        return stage.with_loads(lambda load: cell if load.buffer == product.name else load)

    return [*group[:position], product, *map(reading_split, epilogue)]


def _split(stage: Stage, d: int, inner: int) -> Stage:
    axis, shape = stage.axes[d], stage.buffer.shape
    high, low = f"{axis}.0", f"{axis}.1"
    extents = ir.Const(length(shape[d]) // inner), ir.Const(inner)
    return replace(
        stage,
        buffer=replace(stage.buffer, shape=(*shape[:d], *extents, *shape[d + 1 :])),
        axes=(*stage.axes[:d], high, low, *stage.axes[d + 1 :]),
        body=substitute(stage.body, {axis: ir.Var(high) * inner + ir.Var(low)}),
    ).simplified()


def without_quotients(group: Group) -> Group:
    """Split each axis of the group's product that an index divides.

    y[h, j]    = sum(q[h, d] * k[h // 4, j, d])
    y[g, r, j] = sum(q[4 * g + r, d] * k[g, j, d])       and a tile reuses k along r
    """
    for product in filter(factors, group):
        for division in divisions(product):
            match division:
                case ir.Binary(_, ir.Var(axis), ir.Const(int(inner))) if axis in product.axes:
                    d = product.axes.index(axis)
                    if length(product.buffer.shape[d]) % inner == 0:
                        return without_quotients(with_axis_split(group, d, inner))
    return group


def divisions(stage: Stage) -> list[ir.Binary]:
    """Return the quotients and remainders in a stage's indices."""
    nodes = [node for load in stage.loads for node in find(load, ir.Binary)]
    return [node for node in nodes if node.op in ("//", "%")]


def with_row_axis(group: Group) -> Group:
    """Give a norm or a softmax of one row an axis of rows, of extent 1.

    Stages share a kernel by sharing their rows. With no such axis, each would be a launch.
    """
    totals = [stage for stage in group[:-1] if stage.reduce_axes and not stage.axes]
    cells = max(math.prod(length(extent) for _, extent in stage.all_axes) for stage in group)
    if not totals or cells > LONGEST_SINGLE_ROW or any(map(factors, group)):
        return group
    own, row = {stage.name for stage in group}, ir.Var("#row")

    def in_row(load: ir.Load) -> ir.Load:
        return replace(load, indices=(row, *load.indices)) if load.buffer in own else load

    return [
        replace(
            stage.with_loads(in_row),
            buffer=replace(stage.buffer, shape=(ir.ONE, *stage.buffer.shape)),
            axes=(row.name, *stage.axes),
        )
        for stage in group
    ]
