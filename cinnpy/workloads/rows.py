"""Reductions, the softmax and the norms, for both the library and the operators of ONNX.

A *row* is the cells of a tensor that differ only along the reduced axes. For the shape (2, 3, 4)
and the axes (1, 2) there are 2 rows of 12 cells. A tensor with a value for each row then has the
shape (2,), or (2, 1, 1) with `keep_dims`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cinnpy.ir.dtypes import float_limits
from cinnpy.workloads.language import Shape, Tensor, compute, exp, maximum, reduce, rsqrt
from cinnpy.workloads.values import Operand, Value
from cinnpy.workloads.windows import with_axes

Index = tuple[Operand, ...]
Formula = Callable[[Index], Value]  # A cell's value, from its index.


@dataclass(frozen=True)
class Rows:
    """A shape, and the axes along which its rows lie."""

    shape: Shape
    axes: Sequence[int]  # In rising order.
    keep_dims: bool = False
    names: str = ""  # A letter for each axis, and then for each loop of a reduction.

    def per_cell(self, formula: Formula, name: str, dtype: str | None = None) -> Tensor:
        """Return a stage with a value for each cell."""
        element = with_axes(self.names[: len(self.shape)], lambda *index: formula(index))
        return compute(self.shape, element, name, dtype)

    def per_row(self, formula: Formula, name: str, dtype: str | None = None) -> Tensor:
        """Return a stage with a value for each row. The formula gets the index of a cell in it."""

        def element(*outer: Value) -> Value:
            given = dict(zip(self._kept, outer, strict=True))
            return formula(tuple(given.get(d, 0) for d in range(len(self.shape))))

        shape = [1 if d in self.axes else self.shape[d] for d in self._kept]
        names = [self.names[d] for d in self._kept] if self.names else []
        return compute(shape, with_axes(names, element), name, dtype)

    def at(self, per_row: Tensor, index: Index) -> Value:
        """Return the value that a result of `per_row` has for the row of this cell."""
        return per_row[tuple(0 if d in self.axes else index[d] for d in self._kept)]

    def reduce(self, op: str, formula: Formula, index: Index) -> Value:
        """Return the formula's "sum", "prod", "max" or "min" over the row of this cell."""

        def term(*inner: Value) -> Value:
            moved = dict(zip(self.axes, inner, strict=True))
            return formula(tuple(moved.get(d, i) for d, i in enumerate(index)))

        extents = [self.shape[d] for d in self.axes]
        return reduce(op, extents, with_axes(self.names[len(self.shape) :], term))

    def reduced(self, op: str, x: Tensor, name: str, dtype: str | None = None) -> Tensor:
        """Return a stage with each row of `x` reduced."""
        return self.per_row(lambda i: self.reduce(op, x.__getitem__, i), name, dtype)

    def mean(self, formula: Formula, index: Index) -> Value:
        """Return the formula's mean over the row of this cell."""
        return self.reduce("sum", formula, index) / math.prod(self.shape[d] for d in self.axes)

    @property
    def _kept(self) -> list[int]:
        return [d for d in range(len(self.shape)) if self.keep_dims or d not in self.axes]


def softmax_of(
    x: Tensor, rows: Rows, dtype: str, name: str = "y", total_name: str = "total",
    may_mask_rows: bool = False,
) -> Tensor:  # fmt: skip
    """Return the softmax of each row. Its largest cell is subtracted, so that no exp overflows.

    With `may_mask_rows`, a row that is all -inf gives zeros, and not NaN.
    """
    top = largest = rows.reduced("max", x, "top")
    if may_mask_rows:
        lowest = float(float_limits(top.dtype).min)
        top = rows.per_row(lambda i: maximum(rows.at(largest, i), lowest), "finite_top")
    power = rows.per_cell(lambda i: exp(x[i] - rows.at(top, i)), "power")
    total = rows.reduced("sum", power, total_name)

    def inverse(i: Index) -> Value:
        """Any row that is not masked has a term of 1."""
        return 1 / (maximum(rows.at(total, i), 0.5) if may_mask_rows else rows.at(total, i))

    scale = rows.per_row(inverse, "scale")
    return rows.per_cell(lambda i: power[i] * rows.at(scale, i), name, dtype)


def rms_norm_of(x: Formula, rows: Rows, eps: float, in_stages: bool) -> tuple[Formula, Tensor]:
    """Return x over the root of its row's mean square, and each row's factor.

    With `in_stages`, the squares are a stage of their own.
    """

    def square(i: Index) -> Value:
        return x(i) * x(i)

    squares = rows.per_cell(square, "square").__getitem__ if in_stages else square
    factor = rows.per_row(lambda i: rsqrt(rows.mean(squares, i) + eps), "factor")
    return lambda i: x(i) * rows.at(factor, i), factor


def layer_norm_of(
    x: Formula, rows: Rows, eps: float, in_stages: bool
) -> tuple[Formula, Tensor, Tensor]:
    """Return the RMS norm of x less its row's mean, and each row's mean and factor.

    With `in_stages`, the differences and their squares are stages of their own.
    """
    mean = rows.per_row(lambda i: rows.mean(x, i), "mean")

    def difference(i: Index) -> Value:
        return x(i) - rows.at(mean, i)

    centred = rows.per_cell(difference, "centred").__getitem__ if in_stages else difference
    normalised, factor = rms_norm_of(centred, rows, eps, in_stages)
    return normalised, mean, factor
