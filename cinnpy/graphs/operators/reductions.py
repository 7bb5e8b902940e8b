"""The operators that reduce along axes, and the normalisations that are made of those."""

import math
from collections.abc import Callable

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.onnx_tensors import dtype_named
from cinnpy.graphs.operators.common import (
    Ints,
    axis_of,
    cellwise,
    log_of_one_plus,
    narrowed,
    shape_of,
    with_index,
)
from cinnpy.graphs.operators.movement import reshape, squeeze
from cinnpy.graphs.operators.registry import register_operator
from cinnpy.ir.dtypes import arithmetic_type, is_float
from cinnpy.ir.nodes import identity
from cinnpy.workloads.language import Tensor, argmax, cast, compute, exp, log, reduce, sqrt, where
from cinnpy.workloads.rows import Rows, layer_norm_of, rms_norm_of, softmax_of
from cinnpy.workloads.values import Operand, Value


def _rows(x: Tensor, axes: Ints) -> Rows:
    return Rows(shape_of(x), sorted({axis_of(axis, len(x.shape)) for axis in axes}), keep_dims=True)


def reduced(op: str, x: Tensor, axes: Ints) -> Tensor:
    """`x` reduced along some axes, which stay with an extent of 1 so that it broadcasts."""
    rows, dtype = _rows(x, axes), arithmetic_type(x.dtype)
    if 0 in shape_of(x):  # With no terms, a reduction gives the value that it starts from.
        start = identity(op, x.dtype).value
        return rows.per_row(lambda _: cast(start, dtype), "reduced")
    return rows.reduced(op, x, "reduced")


def mean(x: Tensor, axes: Ints) -> Tensor:
    """As `reduced`."""
    totals = reduced("sum", _as_floats(x), axes)
    count = math.prod(shape_of(x)) // max(math.prod(shape_of(totals)), 1)
    return _widely(lambda total: total / count, totals)


def _as_floats(x: Tensor) -> Tensor:
    """Return integers as float64, since their sum may overflow where their mean or norm fits."""
    return x if is_float(x.dtype) else cellwise(lambda value: value, x, dtype="float64")


def _widely(function: Callable[..., Operand], *xs: Tensor) -> Tensor:
    """As `cellwise`, for an intermediate result: one of 16-bit floats is not rounded."""
    return cellwise(function, *xs, dtype=arithmetic_type(xs[0].dtype))


def _squares(x: Tensor) -> Tensor:
    return _widely(lambda value: value * value, x)


REDUCTIONS: dict[str, Callable[[Tensor, Ints], Tensor]] = {
    "ReduceSum": lambda x, axes: reduced("sum", x, axes),
    "ReduceProd": lambda x, axes: reduced("prod", x, axes),
    "ReduceMax": lambda x, axes: reduced("max", x, axes),
    "ReduceMin": lambda x, axes: reduced("min", x, axes),
    "ReduceMean": mean,
    "ReduceL2": lambda x, axes: _widely(sqrt, reduced("sum", _squares(_as_floats(x)), axes)),
}


def _enter(name: str) -> None:
    @register_operator(name)
    def apply(
        x: Tensor, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = axes or ([] if noop_with_empty_axes else range(len(x.shape)))
        y = narrowed(REDUCTIONS[name](x, chosen), x.dtype)
        return y if keepdims else squeeze(y, chosen)


for _name in REDUCTIONS:
    _enter(_name)


@register_operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return narrowed(mean(x, range(2, len(x.shape))), x.dtype)


@register_operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return narrowed(reduced("max", x, range(2, len(x.shape))), x.dtype)


@register_operator("ArgMax")
def arg_max(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    d = axis_of(axis, len(x.shape))
    length = shape_of(x)[d]

    def place(k: Value) -> Value:
        """The last of several is the first, when they are read backwards."""
        return length - 1 - k if select_last_index else k

    def element(*i: Value) -> Operand:
        if length == 1:
            return 0
        return place(argmax(length, lambda k: x[with_index(i, d, place(k))]))

    y = compute(with_index(x.shape, d, 1), element, dtype="int64")
    return y if keepdims else squeeze(y, [d])


@register_operator("CumSum")
def cumulative_sum(x: Tensor, axis: int | Ints, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Each cell has a sum of its own, so it suits short axes, such as those of a mask."""
    d = axis_of(np.array(axis).item(), len(x.shape))

    def element(*i: Value) -> Value:
        def term(k: Value) -> Value:
            behind = k - i[d] if reverse else i[d] - k
            return where(behind >= (1 if exclusive else 0), x[with_index(i, d, k)], 0)

        return reduce("sum", [x.shape[d]], term)

    return narrowed(compute(x.shape, element), x.dtype)


def _softmax_axes(x: Tensor, axis: int | None, opset: int) -> Ints:
    """Before opset 13 it runs over all the axes from `axis` on."""
    if opset >= 13:
        return [-1 if axis is None else axis]
    return _from_axis(x, 1 if axis is None else axis)


def _from_axis(x: Tensor, axis: int) -> Ints:
    return range(axis_of(axis, len(x.shape)), len(x.shape))


@register_operator("Softmax")
def softmax(x: Tensor, axis: int | None = None, *, opset: int) -> Tensor:
    return softmax_of(x, _rows(x, _softmax_axes(x, axis, opset)), x.dtype)


@register_operator("LogSoftmax")
def log_softmax(x: Tensor, axis: int | None = None, *, opset: int) -> Tensor:
    """The largest cell adds 1 to the sum, which would swallow the small terms if they met."""
    axes = _softmax_axes(x, axis, opset)
    shifted = _widely(lambda value, top: value - top, x, reduced("max", x, axes))
    small = reduced("sum", _widely(lambda value: where(value < 0, exp(value), 0), shifted), axes)
    # The other cells are 0, or else NaN, which must spread.
    ties = reduced("sum", _widely(lambda value: where(value < 0, 0, 1 + value), shifted), axes)
    rest = _widely(lambda total, ones: total + (ones - 1), small, ties)
    log_total = _widely(lambda r: where(r < 1, log_of_one_plus(r), log(1 + r)), rest)
    return cellwise(lambda a, b: a - b, shifted, log_total, dtype=x.dtype)


@register_operator("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None,
    axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1,
) -> list[Tensor]:  # fmt: skip
    rows = _rows(x, _from_axis(x, axis))
    # In stages, since fusion would take a sum of two cells' products for a matrix product.
    normalised, average, factor = layer_norm_of(x.__getitem__, rows, epsilon, in_stages=True)
    y = _widely(lambda a, b: a * b, rows.per_cell(normalised, "normalised"), scale)
    if bias:
        y = _widely(lambda a, b: a + b, y, bias)
    stashed = dtype_named(stash_type)
    return [narrowed(y, x.dtype), narrowed(average, stashed), narrowed(factor, stashed)]


@register_operator("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    rows = _rows(x, _from_axis(x, axis))
    normalised, _ = rms_norm_of(x.__getitem__, rows, epsilon, in_stages=True)
    y = rows.per_cell(normalised, "normalised")
    return cellwise(lambda a, b: a * b, y, scale, dtype=scale.dtype)


@register_operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return _norm_of_groups(x, scale, bias, shape_of(x)[1], epsilon)


@register_operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, num_groups: int,
    epsilon: float = 1e-5, stash_type: int = 1,
) -> Tensor:  # fmt: skip
    return _norm_of_groups(x, scale, bias, num_groups, epsilon)


def _norm_of_groups(x: Tensor, scale: Tensor, bias: Tensor, groups: int, epsilon: float) -> Tensor:
    """Normalise each image's groups of channels. Each channel then has its own scale and bias."""
    batch, channels, *extents = shape_of(x)
    if groups < 1 or channels % groups:
        raise InputError(f"{channels} channels do not fall into {groups} equal groups")
    if {shape_of(scale), shape_of(bias)} != {(channels,)}:
        raise InputError(f"it needs a scale and a bias for each channel of {shape_of(x)}")
    size = channels // groups
    grouped = reshape(x, [batch, groups, size, *extents])
    rows = _rows(grouped, _from_axis(grouped, 2))
    normalised, _, _ = layer_norm_of(grouped.__getitem__, rows, epsilon, in_stages=True)
    y = rows.per_cell(
        lambda i: normalised(i) * scale[i[1] * size + i[2]] + bias[i[1] * size + i[2]], "y", x.dtype
    )
    return reshape(y, shape_of(x))
