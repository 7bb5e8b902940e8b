"""Running error analysis: each value goes with a bound on how far a right kernel may stray from it.

In float32, with u = 2**-24, the product of two exact inputs 3.0 and 0.7 is 2.1 ± 2.1u. Adding -2.0
gives 0.1 ± (2.1u + 0.1u): the error is carried on, and the sum adds its own. So the tolerance of a
result follows how it was computed, and not just its size.

An error that is infinite or NaN means that the inputs leave the value *undecided*: it overflows,
or is not a number, so that right kernels may give anything there.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import (
    float_limits,
    integer_range,
    is_float,
    is_half,
    numpy_dtype,
    rounding_error,
)
from cinnpy.ir.evaluate import apply

FUNCTION_ROUNDINGS = 4  # Vector and GPU math functions are a few units in the last place off.
MARGIN = 4  # Where a result can jump, an operand counts as this many times its error off.
NEVER_ROUND = ("min", "max", "neg", "abs", *ir.ROUNDINGS)
KEEP_WHOLE = ("+", "-", "*", *NEVER_ROUND)


@dataclass(frozen=True)
class Estimate:
    """Floats are held in float64, and other types as they are. A bool's error of 1 is a doubt."""

    value: Any
    error: Any = 0.0
    whole: bool = False  # All are floats with no fraction and no error, so sums of them are exact.

    @property
    def is_exact(self) -> bool:
        return not np.any(self.error)


def constant(value: float, dtype: str) -> Estimate:
    """A number, which the kernel holds rounded to its type."""
    held = numpy_dtype(dtype).type(value)
    if not is_float(dtype):
        return Estimate(held)
    error = _distance(np.float64(held), value)
    return Estimate(np.float64(value), error, whole=error == 0 and float(value).is_integer())


def operation(expr: ir.Binary | ir.Call, operands: Sequence[Estimate]) -> Estimate:
    """The node's result, given its operands'."""
    op = expr.op if isinstance(expr, ir.Binary) else expr.function
    value = apply(expr, [operand.value for operand in operands])
    if op in KEEP_WHOLE and all(x.whole for x in operands) and _is_small(value, expr.dtype):
        return Estimate(value, whole=True)
    exact = all(operand.is_exact for operand in operands)
    error = 0.0 if exact else _carried(expr, op, operands, value)
    if is_float(expr.dtype) and op not in NEVER_ROUND:
        roundings = 1 if op in ("+", "-", "*", "/") else FUNCTION_ROUNDINGS
        error = error + roundings * _own_error(value, expr.dtype)
    return Estimate(value, _with_infinities(value, error, operands))


def select(condition: Estimate, then: Estimate, otherwise: Estimate) -> Estimate:
    """Where the condition is in doubt, either side is right."""
    value = np.where(condition.value, then.value, otherwise.value)
    if condition.is_exact and then.is_exact and otherwise.is_exact:
        return Estimate(value, whole=then.whole and otherwise.whole)
    error = np.where(condition.value, then.error, otherwise.error)
    if not condition.is_exact:
        either = _distance(then.value, otherwise.value) + then.error + otherwise.error
        error = np.where(condition.error == 0, error, either)
    return Estimate(value, error)


def convert(x: Estimate, source: str, dtype: str) -> Estimate:
    """A cast from the type `source`."""
    if source == dtype:
        return x
    if is_float(dtype):
        value = np.asarray(x.value, float)
        whole = x.whole or (not is_float(source) and x.is_exact)
        if whole and _is_small(value, dtype):
            return Estimate(value, whole=True)
        if is_float(source) and not is_half(dtype) and source != "float64":
            return Estimate(value, x.error)
        return Estimate(value, _with_infinities(value, x.error + _own_error(value, dtype), [x]))
    value = np.asarray(x.value).astype(dtype)
    if dtype == "bool":
        return Estimate(value, _doubt(np.abs(x.value * 1.0), x.error))
    if not is_float(source):
        return Estimate(value, x.error)
    low, high = integer_range(dtype)
    fits = (x.value - MARGIN * x.error >= low) & (x.value + MARGIN * x.error < high)
    jump = np.trunc(x.value + MARGIN * x.error) - np.trunc(x.value - MARGIN * x.error)
    return Estimate(value, np.where(fits, jump, np.inf))


def reduction(op: str, dtype: str, terms: Estimate, axes: tuple[int, ...]) -> Estimate:
    """Over these axes of the terms' array, in whatever order."""
    combine: Any = getattr(np, op)
    count = math.prod(terms.value.shape[axis] for axis in axes)
    errors = np.broadcast_to(terms.error, terms.value.shape)
    if op in ("max", "min"):
        value = combine(terms.value, axes)
        if terms.is_exact:
            return Estimate(value, np.where(value == value, 0.0, np.inf), terms.whole)
        return Estimate(value, _moved(lambda moved: combine(moved, axes), [terms], value))
    value = combine(terms.value, axes, dtype=terms.value.dtype)
    if op == "prod":
        return _product(value, terms, errors, dtype, axes)
    carried = 0.0 if terms.is_exact else errors.sum(axes)
    if not is_float(dtype):
        return Estimate(value, carried)
    total = _sum(value, np.abs(terms.value).sum(axes), carried, count, dtype, terms.whole)
    if total.whole:
        return total
    # The same term rounds the same way each time, as in a norm or a softmax of inputs that are
    # all 1 or -1. At worst that makes count / 2 roundings of the total, which needs no margin.
    drift = _has_two_values(terms.value, axes) * count / (2 * MARGIN) * _own_error(value, dtype)
    return Estimate(value, total.error + drift)


def _has_two_values(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return whether each row along these axes has at most two values, beside a mask's zeros."""
    highest = values.max(axes, keepdims=True)
    others = np.where(values == 0, highest, values)
    return ((others == others.min(axes, keepdims=True)) | (others == highest)).all(axes)


def sum_of_products(dtype: str, a: Estimate, b: Estimate, axes: tuple[int, ...]) -> Estimate:
    """The same as the sum of `a * b`, through BLAS and without holding the terms."""

    def dot(x: Any, y: Any) -> Any:
        return contract(np.broadcast_to(x, a.value.shape), np.broadcast_to(y, b.value.shape), axes)

    value, carried = dot(a.value, b.value), 0.0
    if not a.is_exact:
        carried = carried + dot(a.error, np.abs(b.value * 1.0) + b.error)
    if not b.is_exact:
        carried = carried + dot(np.abs(a.value * 1.0), b.error)
    if not is_float(dtype):
        return Estimate(value, carried)
    magnitude = dot(np.abs(a.value), np.abs(b.value))
    count = math.prod(max(a.value.shape[axis], b.value.shape[axis]) for axis in axes)
    carried = carried + count * _own_error(magnitude / count, dtype)  # Each product's rounding.
    return _sum(value, magnitude, carried, count, dtype, a.whole and b.whole)


def contract(a: np.ndarray, b: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """`(a * b).sum(axes)`. An axis of length 1 is taken off first, or einsum would not use BLAS."""
    shape = np.broadcast_shapes(a.shape, b.shape)
    kept = [axis for axis in range(len(shape)) if axis not in axes]

    def long_axes(lengths: tuple[int, ...], among: Sequence[int]) -> list[int]:
        return [axis for axis in among if lengths[axis] > 1]

    operands = [x for m in (a, b) for x in (m.squeeze(), long_axes(m.shape, range(m.ndim)))]
    result = np.einsum(*operands, long_axes(shape, kept), optimize=True)
    return np.asarray(result, a.dtype).reshape([shape[axis] for axis in kept])


def _sum(total: Any, magnitude: Any, carried: Any, count: int, dtype: str, whole: bool) -> Estimate:
    """`magnitude` is the sum of the terms' absolute values, which bounds every partial sum."""
    if whole and _is_small(magnitude, dtype):
        return Estimate(total, whole=True)
    # Each addition rounds a partial sum, and those roundings add up like a random walk. In a
    # very long sum of one sign they turn systematic, once single terms are near the rounding.
    growth = math.sqrt(count) + rounding_error(dtype) * count**2
    error = carried + _own_error(magnitude, dtype) + growth * _own_error(total, dtype)
    return Estimate(total, error)


def _product(
    total: Any, terms: Estimate, errors: Any, dtype: str, axes: tuple[int, ...]
) -> Estimate:
    if not is_float(dtype):
        return Estimate(total, np.where(errors.any(axes), np.inf, 0.0))
    # In some order, all the large factors come first, and in another all the small ones.
    logs, limits = np.log(np.abs(np.where(terms.value == 0, 1, terms.value))), float_limits(dtype)
    highest, lowest = np.maximum(logs, 0).sum(axes), np.minimum(logs, 0).sum(axes)
    if terms.whole and _is_small(np.exp(highest) + 1, dtype):
        return Estimate(total, whole=True)
    in_range = (highest < math.log(limits.max)) & (lowest > math.log(limits.tiny))
    relative = np.where(errors == 0, 0, errors / np.abs(terms.value)) + rounding_error(dtype)
    return Estimate(total, np.where(in_range, np.abs(total) * relative.sum(axes), np.inf))


def _carried(expr: ir.Expr, op: str, operands: Sequence[Estimate], result: Any) -> Any:
    """How far the operands' errors can move the result."""
    a, b = operands[0], operands[-1]
    if op in ("neg", "abs", "not"):
        return a.error
    if op in ("+", "-", "and", "or"):
        return a.error + b.error
    if op == "*":
        return np.abs(a.value * 1.0) * b.error + (np.abs(b.value * 1.0) + b.error) * a.error
    if op in ir.COMPARISONS:
        return _doubt(_distance(a.value, b.value), a.error + b.error)
    if not is_float(expr.dtype) and op not in ("min", "max"):
        return np.where(a.error + b.error == 0, 0.0, np.inf)
    if op == "/":
        room = np.maximum(np.abs(b.value) - MARGIN * b.error, 0)  # None, if b could be 0.
        return (a.error + np.abs(result) * b.error) / room
    error = _moved(lambda *moved: apply(expr, list(moved)), operands, result)
    if op in ir.ROUNDINGS:  # It jumps by a whole step, or not at all.
        return MARGIN * error
    if op in ("sin", "cos"):  # Both sides of a wide error may happen to be level.
        return np.minimum(a.error, 2)
    if op in ("//", "%"):
        steps = _moved(np.floor_divide, operands, a.value // b.value)
        return np.where(steps == 0, error, np.inf)
    return error


def _moved(function: Callable[..., Any], operands: Sequence[Estimate], result: Any) -> Any:
    """The slope of a function times the errors, found by trying it on both sides."""
    sides = [
        [x.value] if x.is_exact else [x.value - MARGIN * x.error, x.value + MARGIN * x.error]
        for x in operands
    ]
    farthest = 0.0
    for corner in itertools.product(*sides):
        farthest = np.maximum(farthest, _distance(function(*corner), result))
    return farthest / MARGIN


def _own_error(value: Any, dtype: str) -> Any:
    """Of one rounding. Below the smallest normal number, the steps have a fixed size."""
    size, limits = np.abs(value), float_limits(dtype)
    error = rounding_error(dtype) * np.maximum(size, 2 * float(limits.tiny))
    near_overflow = float(limits.max) * (1 - MARGIN * rounding_error(dtype))
    return error if np.max(size) < near_overflow else np.where(size < near_overflow, error, np.inf)


def _with_infinities(value: Any, error: Any, operands: Sequence[Estimate]) -> Any:
    """An infinity that the definition spells out, as a mask does, is exact. A NaN never is."""
    if np.isfinite(value).all():
        return error
    inherited, sound = np.False_, np.isinf(value)
    for operand in operands:
        inherited = inherited | np.isinf(operand.value)
        sound = sound & np.isfinite(operand.error)
    return np.where(np.isfinite(value), error, np.where(inherited & sound, 0.0, np.inf))


def _doubt(gap: Any, error: Any) -> Any:
    """1 where the error could close the gap."""
    return np.where((error == 0) | (gap > MARGIN * error), 0.0, 1.0)


def _distance(a: Any, b: Any) -> Any:
    return np.where(a == b, 0.0, np.abs(a * 1.0 - b))


def _is_small(whole_numbers: Any, dtype: str) -> bool:
    """Whether the type holds every whole number up to these."""
    return bool(np.max(np.abs(whole_numbers)) * rounding_error(dtype) < 1)
