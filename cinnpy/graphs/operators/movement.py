"""The operators that make constants, and those that only move cells."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.operators.common import (
    Ints,
    Literal,
    axis_of,
    broadcast,
    distinct_axes,
    shape_of,
    with_index,
)
from cinnpy.graphs.operators.registry import register_operator
from cinnpy.workloads.language import Tensor, compute, maximum, minimum, where
from cinnpy.workloads.values import Operand, Value, as_value

MOST_OPERANDS = 8  # Of one formula. The compiler's time grows with the square of their number.


@register_operator("Constant")
def constant(
    value: np.ndarray | None = None,
    value_float: float | None = None, value_floats: list[float] | None = None,
    value_int: int | None = None, value_ints: Ints | None = None,
) -> np.ndarray:  # fmt: skip
    if value is not None:
        return value
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, "float32")
    return np.array(value_ints if value_int is None else value_int, "int64")


@register_operator("ConstantOfShape")
def constant_of_shape(shape: Ints, value: np.ndarray | None = None) -> np.ndarray:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@register_operator("Shape")
def shape(x: Tensor, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(shape_of(x)[start:end], "int64")


@register_operator("Size")
def size(x: Tensor) -> np.ndarray:
    return np.array(math.prod(shape_of(x)), "int64")


@register_operator("Range")
def count(start: Tensor, limit: float, delta: float, stash_type: int = 1) -> Tensor:
    if not isinstance(start, Literal):
        raise InputError("its start must be a constant")
    length = max(math.ceil((limit - start.number) / delta), 0)
    return compute([length], lambda i: start.number + i * delta, dtype=start.dtype)


@register_operator("Reshape")
def reshape(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    """An extent of 0 is copied from x, and one of -1 takes what is left."""
    old = shape_of(x)
    new = [old[d] if n == 0 and not allowzero else n for d, n in enumerate(shape)]
    if new.count(-1) == 1:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    if math.prod(new) != math.prod(old) or min(new, default=0) < 0:
        raise InputError(f"the shape {old} cannot become {tuple(shape)}")

    def element(*index: Value) -> Value:
        if 0 in old:
            return as_value(0)
        steps = [(i, math.prod(new[d + 1 :])) for d, i in enumerate(index)]

        def place(d: int) -> Operand:
            """An axis whose steps are whole turns of this one does not move it."""
            flat = sum(i * step for i, step in steps if step % math.prod(old[d:]))
            return flat // math.prod(old[d + 1 :]) % old[d]

        return x[tuple(map(place, range(len(old))))]

    return compute(new, element, dtype=x.dtype)


@register_operator("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    if abs(axis) > len(x.shape):
        raise InputError(f"there is no axis {axis} among {len(x.shape)}")
    return reshape(x, [math.prod(shape_of(x)[:axis]), math.prod(shape_of(x)[axis:])], allowzero=1)


@register_operator("Squeeze")
def squeeze_node(x: Tensor, axes: Ints | None = None) -> Tensor:
    """An empty list of axes, like none, means all those of extent 1, as in ONNX Runtime."""
    units = [d for d, extent in enumerate(shape_of(x)) if extent == 1]
    return squeeze(x, axes or units)


def squeeze(x: Tensor, axes: Ints) -> Tensor:
    """Return x without just these axes, each of which has the extent 1."""
    old = shape_of(x)
    gone = [axis_of(axis, len(old)) for axis in axes]
    return reshape(x, [extent for d, extent in enumerate(old) if d not in gone], allowzero=1)


@register_operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    new, listed = list(shape_of(x)), np.ravel(axes).tolist()
    for axis in sorted(distinct_axes(listed, len(new) + len(listed))):
        new.insert(axis, 1)
    return reshape(x, new, allowzero=1)


@register_operator("Transpose")
def transpose(x: Tensor, perm: Ints | None = None) -> Tensor:
    order = list(perm or reversed(range(len(x.shape))))
    if sorted(order) != list(range(len(x.shape))):
        raise InputError(f"{order} is no order of {len(x.shape)} axes")

    def element(*i: Value) -> Value:
        return x[tuple(i[order.index(d)] for d in range(len(order)))]

    return compute([x.shape[d] for d in order], element, dtype=x.dtype)


@register_operator("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    new = np.broadcast_shapes(shape_of(x), tuple(shape))
    return compute(new, lambda *i: broadcast(x, i), dtype=x.dtype)


@register_operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    old = shape_of(x)
    new = [extent * times for extent, times in zip(old, repeats, strict=True)]
    return compute(new, lambda *i: x[tuple(i[d] % n for d, n in enumerate(old))], dtype=x.dtype)


def as_tree(join: Callable[[Sequence[Tensor]], Tensor], xs: Sequence[Tensor]) -> Tensor:
    """Return `join(xs)`. Of many tensors, runs of neighbours are joined first, and then those."""
    while len(xs) > MOST_OPERANDS:
        xs = [join(xs[n : n + MOST_OPERANDS]) for n in range(0, len(xs), MOST_OPERANDS)]
    return join(xs)


@register_operator("Concat")
def concat(*xs: Tensor, axis: int) -> Tensor:
    d = axis_of(axis, len(xs[0].shape))
    parts = [x for x in xs if shape_of(x)[d]] or [xs[0]]
    if len({with_index(shape_of(x), d) for x in parts}) > 1:
        raise InputError(f"the shapes {[shape_of(x) for x in xs]} differ beside axis {axis}")
    if len({x.dtype for x in xs}) > 1:
        raise InputError(f"its inputs have different types: {sorted({x.dtype for x in xs})}")
    return as_tree(lambda run: _side_by_side(run, d), parts)


def _side_by_side(parts: Sequence[Tensor], d: int) -> Tensor:
    starts = [0, *accumulate(shape_of(x)[d] for x in parts)]

    def element(*i: Value) -> Value:
        cells = [x[with_index(i, d, i[d] - start)] for x, start in zip(parts, starts, strict=False)]
        chosen = cells[-1]
        for number in reversed(range(len(parts) - 1)):
            chosen = where(i[d] < starts[number + 1], cells[number], chosen)
        return chosen

    return compute(with_index(parts[0].shape, d, starts[-1]), element, dtype=parts[0].dtype)


@register_operator("Slice")
def sliced(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    """ONNX slices as Python does, except that a backward slice may start before the axis."""
    taken = [range(extent) for extent in shape_of(x)]
    sliced_axes = distinct_axes(axes or range(len(starts)), len(taken))
    steps = steps or [1] * len(starts)
    for axis, start, end, step in zip(sliced_axes, starts, ends, steps, strict=True):
        cells = taken[axis]
        if step < 0 and end in (2**31 - 1, 2**63 - 1):  # ONNX Runtime reads these as "to the end".
            end = -len(cells) - 1
        taken[axis] = cells[max(start, -len(cells)) : end : step]

    def element(*i: Value) -> Value:
        return x[tuple(cells.start + i[d] * cells.step for d, cells in enumerate(taken))]

    return compute([len(cells) for cells in taken], element, dtype=x.dtype)


@register_operator("Split")
def split(
    x: Tensor, split: Ints | None = None, axis: int = 0, num_outputs: int = 0, *, outputs: int
) -> list[Tensor]:
    """The parts are equal by default. With `num_outputs`, the last may be shorter."""
    extent = shape_of(x)[axis_of(axis, len(x.shape))]
    lengths = list(split or [math.ceil(extent / outputs)] * outputs)
    if num_outputs and not split:
        lengths[-1] = extent - sum(lengths[:-1])
    if len(lengths) != outputs or sum(lengths) != extent or min(lengths) < 0:
        raise InputError(f"an axis of {extent} cells does not split into its {outputs} outputs")
    ends = list(accumulate(lengths))
    return [sliced(x, [end - n], [end], [axis]) for n, end in zip(lengths, ends, strict=True)]


@register_operator("Pad")
def pad(
    x: Tensor, pads: Ints, value: Tensor | float | None = None, axes: Ints | None = None,
    mode: str = "constant",
) -> Tensor:  # fmt: skip
    """A negative pad crops the axis, before the others are added."""
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise InputError(f"its mode {mode!r} is not supported")
    padded_axes = distinct_axes(range(len(x.shape)) if axes is None else axes, len(x.shape))
    starts, ends = pads[: len(padded_axes)], pads[len(padded_axes) :]
    if mode != "constant" and min(pads) < 0:
        stops = [
            end if end < 0 else shape_of(x)[d] for d, end in zip(padded_axes, ends, strict=True)
        ]
        cropped = sliced(x, [max(-start, 0) for start in starts], stops, padded_axes)
        return pad(cropped, [max(each, 0) for each in pads], value, axes, mode)
    old = shape_of(x)
    before, new = [0] * len(old), list(old)
    for axis, start, end in zip(padded_axes, starts, ends, strict=True):
        before[axis] = start
        new[axis] += start + end

    def element(*index: Value) -> Value:
        places = [i - shift for i, shift in zip(index, before, strict=True)]
        if mode != "constant":
            return x[tuple(_folded_back(i, n, mode) for i, n in zip(places, old, strict=True))]
        inside = as_value(True)
        for place, extent in zip(places, old, strict=True):
            inside &= (place >= 0) & (place < extent)
        fill = value[(0,) * len(value.shape)] if isinstance(value, Tensor) else value or 0
        return where(inside, x[tuple(places)], fill)

    return compute(new, element, dtype=x.dtype)


def _folded_back(place: Value, extent: int, mode: str) -> Value:
    """The cell that stands for a place outside the axis."""
    if mode == "wrap":
        return place % extent
    if mode == "edge" or extent == 1:
        return minimum(maximum(place, 0), extent - 1)
    period = 2 * (extent - 1)  # Of the mirror images.
    return minimum(place % period, period - place % period)


@register_operator("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    def element(*i: Value) -> Value:
        above = i[-1] - i[-2] - (k[(0,) * len(k.shape)] if k else 0)
        return where(above >= 0 if upper else above <= 0, x[i], False if x.dtype == "bool" else 0)

    return compute(x.shape, element, dtype=x.dtype)


@dataclass(frozen=True)
class Lookup:
    """A gather's result, with the indices that must be checked against its table's extents."""

    result: Tensor
    indices: Tensor
    extents: tuple[int, ...]


@register_operator("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Lookup:
    d, rank = axis_of(axis, len(x.shape)), len(indices.shape)

    def element(*i: Value) -> Value:
        return x[(*i[:d], _place(indices, i[d : d + rank], x.shape[d]), *i[d + rank :])]

    y = compute(with_index(x.shape, d, *indices.shape), element, dtype=x.dtype)
    return Lookup(y, indices, (shape_of(x)[d],))


@register_operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Lookup:
    d = axis_of(axis, len(x.shape))

    def element(*i: Value) -> Value:
        return x[with_index(i, d, _place(indices, i, x.shape[d]))]

    return Lookup(compute(indices.shape, element, dtype=x.dtype), indices, (shape_of(x)[d],))


@register_operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Lookup:
    """The last axis of `indices` holds an index into several of x's."""
    *outer, depth = shape_of(indices)

    def element(*i: Value) -> Value:
        own, rest = i[: len(outer)], i[len(outer) :]
        places = [_place(indices, (*own, n), x.shape[batch_dims + n]) for n in range(depth)]
        return x[(*own[:batch_dims], *places, *rest)]

    y = compute((*outer, *x.shape[batch_dims + depth :]), element, dtype=x.dtype)
    return Lookup(y, indices, shape_of(x)[batch_dims : batch_dims + depth])


def _place(indices: Tensor, index: tuple[Operand, ...], extent: Value) -> Operand:
    """The language counts a negative index from the end only if it is data."""
    if isinstance(indices, Literal) and indices.number < 0:
        return indices[index] + extent
    return indices[index]
