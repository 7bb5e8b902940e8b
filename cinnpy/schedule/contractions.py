"""Any sum of products as a product of matrices, which is all that a tensor core can do.

The axes sort themselves by which of the two factors they move. For a convolution,

    y[n, f, h, w] = sum(x[n, c, h + r, w + s] * weight[f, c, r, s] for c, r, s)

f moves the weights alone, and gives the rows. n, h and w move x alone, and together give the
columns. c, r and s give the inner dimension. An axis that moved both would be a batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import is_half
from cinnpy.ir.serial import unique_name
from cinnpy.ir.visitor import find, substitute
from cinnpy.schedule.stages import untouched
from cinnpy.schedule.state import State
from cinnpy.workloads import Definition

Axes = tuple[str, ...]


@dataclass(frozen=True)
class Contraction:
    """`result[batch, rows, columns] = sum(left * right for inner)`."""

    left: ir.Expr
    right: ir.Expr
    batch: Axes
    rows: Axes
    columns: Axes  # They end in the result's last axis, unless that is a batch.
    inner: Axes


def contraction_of(definition: Definition) -> Contraction | None:
    """None unless the stage is a sum of products, with rows and columns."""
    match definition.body:
        case ir.Reduce("sum", _, ir.Binary("*", first, second), where):
            left, right = _as_stored(first), _as_stored(second)
        case _:
            return None
    batch = tuple(a for a in definition.axes if a in left.variables and a in right.variables)
    free = [axis for axis in definition.axes if axis not in batch]
    if len(free) < 2:
        return None
    # The factor that the last axis moves goes on the right. An axis of length 1 may move neither.
    moves_neither = free[-1] not in left.variables | right.variables
    if free[-1] in left.variables or (moves_neither and left.variables.isdisjoint(free)):
        left, right = right, left
    rows = tuple(axis for axis in free if axis in left.variables)
    rows = rows or tuple(axis for axis in free[:-1] if axis not in right.variables)
    columns = tuple(axis for axis in free if axis not in rows)
    inner = tuple(axis for axis, _ in definition.reduce_axes)
    if not rows or not where.variables <= {*batch, *inner}:
        return None
    if where != ir.TRUE:  # Zeros stand in for the terms that are left out.
        left, right = (ir.Select(where, x, ir.Const(0, x.dtype)) for x in (left, right))
    return Contraction(left, right, batch, rows, columns, inner)


def as_matrices(state: State, stage: str) -> State:
    """Two new stages gather the factors, a third multiplies them, and the old one copies that.

    For a convolution along one axis, over 3 channels with 2 taps:

    y[f, w] = sum(                  y_left[i, k] = weight[i, k // 2, k % 2]
        x[c, w + s]                 y_right[k, j] = x[k // 2, j + k % 2]
        * weight[f, c, s]           y_matrix[i, j] = sum(y_left[i, k] * y_right[k, j] for k)
        for c, s)                   y[f, w] = y_matrix[f, w]

    Once they are inlined into copies of one tile, the gathered matrices take no memory.
    """
    old = untouched(state, stage)
    definition = old.definition
    if (found := contraction_of(definition)) is None:
        raise ScheduleError(f"{stage} is not a sum of products with rows and columns")
    groups: dict[str, Axes] = {f"b{number}": (axis,) for number, axis in enumerate(found.batch)}
    batch = tuple(groups)
    groups |= {"i": found.rows, "j": found.columns, "k": found.inner}
    extents = dict(definition.all_axes)
    lengths = {new: ir.product(extents[a] for a in olds) for new, olds in groups.items()}
    digits = {a: d for new, olds in groups.items() for a, d in _digits(new, olds, extents).items()}

    def matrix(suffix: str, axes: Axes, body: ir.Expr) -> Definition:
        name = unique_name(f"{stage}_{suffix}", state.names)
        shape = tuple(lengths[axis] for axis in (*batch, *axes))
        return Definition(ir.Buffer(name, shape, body.dtype), (*batch, *axes), body)

    def gathered(suffix: str, own_axis: str, factor: ir.Expr) -> Definition:
        # The matrix keeps the orientation that the factor has in memory, so its rows copy whole.
        last_indices = [load.indices[-1] for load in find(factor, ir.Load) if load.indices]
        runs_along_own = any(groups[own_axis][-1] in index.variables for index in last_indices)
        axes = ("k", own_axis) if runs_along_own else (own_axis, "k")
        return matrix(suffix, axes, substitute(factor, digits))

    left, right = gathered("left", "i", found.left), gathered("right", "j", found.right)
    dtype = definition.body.dtype
    term = ir.Binary("*", ir.cast(left.target, dtype), ir.cast(right.target, dtype))
    product = matrix("matrix", ("i", "j"), ir.Reduce("sum", (("k", lengths["k"]),), term))
    cell = tuple(_position(groups[axis], extents) for axis in product.axes)
    copy = replace(definition, body=replace(product.target, indices=cell))
    return state.swap(old, left, right, product, copy)


def _as_stored(factor: ir.Expr) -> ir.Expr:
    """Without the cast that widens a 16-bit value for arithmetic."""
    return factor.value if isinstance(factor, ir.Cast) and is_half(factor.value.dtype) else factor


def _position(axes: Sequence[str], extents: Mapping[str, ir.Expr]) -> ir.Expr:
    """Several axes as one, in row-major order."""
    position: ir.Expr = ir.ZERO
    for axis in axes:
        position = position * extents[axis] + ir.Var(axis)
    return position


def _digits(whole: str, axes: Sequence[str], extents: Mapping[str, ir.Expr]) -> dict[str, ir.Expr]:
    """The reverse of `_position`: each of the axes, from the one that stands for them all."""
    digits = {}
    for place, axis in enumerate(axes):
        quotient = ir.Var(whole) // ir.product(extents[later] for later in axes[place + 1 :])
        digits[axis] = quotient % extents[axis] if place else quotient
    return digits
