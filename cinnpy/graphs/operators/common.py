"""What operators share: broadcasting, axes, and constants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import arithmetic_type
from cinnpy.workloads.language import Tensor, compute, placeholder
from cinnpy.workloads.values import Operand, Value, as_value

Ints = Sequence[int]


@dataclass(frozen=True, eq=False)
class Literal(Tensor):
    """A constant of one cell. Its number is written into the kernels that read it."""

    number: float = 0

    def __getitem__(self, index: Operand | tuple[Operand, ...]) -> Value:
        return Value(ir.Const(self.number, arithmetic_type(self.dtype)))


@dataclass(frozen=True, eq=False)
class Table(Tensor):
    """A constant that an operator makes for itself. Kernels take it as an input, like a weight."""

    array: np.ndarray = field(kw_only=True, repr=False)


def table(array: np.ndarray) -> Table:
    """Return the array as a tensor that formulas can read."""
    tensor = placeholder(array.shape, array.dtype.name, "table")
    return Table(tensor.name, tensor.shape, tensor.dtype, array=array)


def shape_of(x: Tensor) -> tuple[int, ...]:
    """In plain numbers, since a graph's shapes are all fixed."""
    return tuple(map(int, x.shape))


def axis_of(axis: int, rank: int) -> int:
    """ONNX counts a negative axis from the end."""
    if not -rank <= axis < rank:
        raise InputError(f"there is no axis {axis} among {rank}")
    return axis % rank


def distinct_axes(axes: Ints, rank: int) -> list[int]:
    """Return the axes counted from the front, and refuse one that is named twice."""
    counted = [axis_of(axis, rank) for axis in axes]
    if len(set(counted)) < len(counted):
        raise InputError(f"its axes {list(axes)} name one axis twice")
    return counted


def broadcast(x: Tensor, index: Sequence[Operand]) -> Value:
    """The cell that NumPy's broadcasting pairs with an index into a larger tensor."""
    own = index[len(index) - len(x.shape) :]
    return x[tuple(0 if extent == 1 else i for i, extent in zip(own, shape_of(x), strict=True))]


def cellwise(function: Callable[..., Operand], *xs: Tensor, dtype: str | None = None) -> Tensor:
    """`function` of the tensors' cells, with broadcasting. By default in the first one's type."""
    shape = np.broadcast_shapes(*map(shape_of, xs))
    return compute(
        shape, lambda *i: function(*(broadcast(x, i) for x in xs)), dtype=dtype or xs[0].dtype
    )


def narrowed(x: Tensor, dtype: str) -> Tensor:
    """A sum is kept in the type of its arithmetic until it is whole, and only then rounded."""
    return x if x.dtype == dtype else cellwise(lambda value: value, x, dtype=dtype)


def log_of_one_plus(x: Value) -> Value:
    """Return log(1 + x) for x from 0 to 1, without the sum, in which a small x would be lost.

    It is 2 (s + s^3 / 3 + s^5 / 5 + ...) with s = x / (2 + x). Each term is under a ninth of the
    one before.
    """
    s, series = x / (2 + x), as_value(0.0)
    for n in reversed(range(17 if x.dtype == "float64" else 7)):
        series = 2 / (2 * n + 1) + s * s * series
    return s * series


def with_index(index: Sequence[Operand], axis: int, *new: Operand) -> tuple[Operand, ...]:
    """An index or a shape with one entry replaced by any number of others."""
    return (*index[:axis], *new, *index[axis + 1 :])
