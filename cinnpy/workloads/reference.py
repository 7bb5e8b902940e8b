"""A workload's right answer, straight from its definition, with the error that rounding allows.

Each value is computed in float64 together with a bound on how far a correct kernel may stray
from it. Cells are computed on demand, so sampling a large output costs only what it touches.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import is_float, numpy_dtype, rounding_error
from cinnpy.ir.evaluate import Evaluator, apply
from cinnpy.ir.printer import show
from cinnpy.workloads.definition import Definition, Workload, static_shape

Estimate = tuple[Any, Any]  # A value and its error bound.
CHUNK = 1 << 18  # Terms evaluated at once.
FUNCTION_ROUNDINGS = 4  # Vector and GPU math functions are a few units in the last place off.


class Reference:
    def __init__(self, workload: Workload, inputs: Sequence[np.ndarray]) -> None:
        self._stages = {stage.name: stage for stage in workload.stages}
        buffers = [*workload.inputs, *(stage.buffer for stage in workload.stages)]
        self._shapes = {buffer.name: static_shape(buffer) for buffer in buffers}
        self._inputs = {b.name: np.ravel(a) for b, a in zip(workload.inputs, inputs, strict=True)}
        self._cells: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def whole(self, name: str) -> Estimate:
        shape = self._shapes[name]
        return self.at(name, np.arange(math.prod(shape)).reshape(shape))

    def at(self, name: str, cells: np.ndarray) -> Estimate:
        """The values and error bounds of a tensor at row-major positions."""
        if name in self._inputs:
            values = self._inputs[name][cells]
            return (values.astype(float) if is_float(values.dtype.name) else values), 0.0
        stage, size = self._stages[name], math.prod(self._shapes[name])
        if name not in self._cells:
            dtype = float if is_float(stage.buffer.dtype) else numpy_dtype(stage.buffer.dtype)
            self._cells[name] = np.zeros(size, dtype), np.zeros(size), np.zeros(size, bool)
        values, errors, known = self._cells[name]
        missing = np.unique(np.asarray(cells)[~known[cells]])
        step = max(1, CHUNK // terms_per_cell(stage))
        with np.errstate(all="ignore"):
            for start in range(0, len(missing), step):
                part = missing[start : start + step]
                values[part], errors[part] = self._compute(stage, part)
        known[missing] = True
        return values[cells], errors[cells]

    def _compute(self, stage: Definition, cells: np.ndarray) -> Estimate:
        # Unravelled while flat: some NumPy versions get a long column of positions wrong.
        flat = np.unravel_index(cells, self._shapes[stage.name]) if stage.axes else ()
        outer = [index[:, None] for index in flat]
        extents = [Evaluator({})(extent) for _, extent in stage.reduce_axes]
        inner = np.indices(extents).reshape(len(extents), 1, terms_per_cell(stage))
        axes = dict(zip(dict(stage.all_axes), (*outer, *inner), strict=True))
        shape = (len(cells), terms_per_cell(stage))
        value, error = (np.broadcast_to(x, shape) for x in self._value(stage.term, axes, np.True_))
        if isinstance(stage.body, ir.Reduce):
            value, error = _reduce(stage.body, value, error)
        return _convert(value.ravel(), error.ravel(), stage.body.dtype, stage.buffer.dtype)

    def _value(self, expr: ir.Expr, axes: Mapping[str, Any], needed: Any) -> Estimate:
        match expr:
            case ir.Const(value, dtype):
                return np.asarray(value)[()], rounding_error(dtype) * _finite(value)
            case ir.Var(name):
                return axes[name], 0.0
            case ir.Load(name, indices):
                cells = np.zeros((), int)
                for index, extent in zip(indices, self._shapes[name], strict=True):
                    position = self._value(index, axes, needed)[0]
                    if np.any(needed & ((position < 0) | (position >= extent))):
                        raise InputError(f"the definition reads {show(expr)} out of bounds")
                    cells = cells * extent + np.clip(position, 0, extent - 1)
                return self.at(name, cells)
            case ir.Select(condition, then, otherwise):
                holds, doubt = self._value(condition, axes, needed)
                holds = np.asarray(holds, bool)
                a, a_error = self._value(then, axes, needed & holds)
                b, b_error = self._value(otherwise, axes, needed & ~holds)
                either = np.where(doubt, np.abs(a * 1.0 - b) + a_error + b_error, 0)
                return np.where(holds, a, b), np.where(holds, a_error, b_error) + either
            case ir.Cast(dtype, inner):
                return _convert(*self._value(inner, axes, needed), inner.dtype, dtype)
        estimates = [self._value(operand, axes, needed) for operand in expr.operands]
        values, errors = [e[0] for e in estimates], [e[1] for e in estimates]
        result = apply(expr, values)
        own = rounding_error(expr.dtype) * _finite(result) if is_float(expr.dtype) else 0.0
        return result, _carried(expr, values, errors, result) + own * _roundings(expr)


def terms_per_cell(stage: Definition) -> int:
    return math.prod(Evaluator({})(extent) for _, extent in stage.reduce_axes)


def _finite(value: Any) -> Any:
    magnitude = np.abs(value * 1.0)
    return np.where(magnitude < np.inf, magnitude, 0)


def _roundings(expr: ir.Expr) -> int:
    return FUNCTION_ROUNDINGS if isinstance(expr, ir.Call) else 1


def _carried(expr: ir.Expr, values: list[Any], errors: list[Any], result: Any) -> Any:
    """How far the operands' errors can move the result. For a bool, 1 means it could flip."""
    if not any(np.any(error) for error in errors):
        return 0.0
    match expr:
        case ir.Binary("*"):
            return _finite(values[0]) * errors[1] + _finite(values[1]) * errors[0]
        case ir.Binary("/"):
            return _finite((errors[0] + np.abs(result) * errors[1]) / values[1])
        case ir.Binary(op) if op in ir.COMPARISONS:
            return (np.abs(values[0] * 1.0 - values[1]) < sum(errors)) * 1.0
        case ir.Call(function) if function in ir.MATH_FUNCTIONS:
            moved = [_finite(apply(expr, [values[0] + s * errors[0]]) - result) for s in (-1, 1)]
            return np.maximum(*moved)
    return sum(errors)


def _convert(value: Any, error: Any, source: str, dtype: str) -> Estimate:
    if source == dtype:
        return value, error
    if is_float(dtype):
        # Below its smallest normal number, float16 rounds in steps of a fixed size.
        floor = 2.0**-14 if dtype == "float16" else 0.0
        return value * 1.0, error + rounding_error(dtype) * np.maximum(_finite(value), floor)
    low, exact, high = (np.asarray(v).astype(dtype) for v in (value - error, value, value + error))
    return exact, np.where(error > 0, np.abs(high * 1.0 - low), 0)


def _reduce(body: ir.Reduce, terms: np.ndarray, errors: np.ndarray) -> Estimate:
    count, rounding = terms.shape[1], rounding_error(body.dtype)
    if body.op in ("max", "min"):
        return getattr(terms, body.op)(axis=1), errors.max(axis=1)
    if body.op == "prod":
        total = terms.prod(axis=1)
        return total, _finite(total) * (_finite(errors / terms).sum(axis=1) + rounding * count)
    # Each addition rounds a partial sum, and those roundings add up like a random walk. In a
    # very long sum of one sign they turn systematic, once single terms are near the rounding.
    total = terms.sum(axis=1)
    growth = math.sqrt(count) + rounding * count**2
    return total, errors.sum(axis=1) + rounding * (
        _finite(terms).sum(axis=1) + growth * _finite(total)
    )
