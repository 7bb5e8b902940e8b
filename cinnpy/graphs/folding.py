"""Constant folding: a stage that reads only constants is computed once, by NumPy."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from cinnpy.graphs.dataflow import length
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.ir.evaluate import OPERATORS, Evaluator
from cinnpy.workloads import Definition, static_shape


class _Reader(Evaluator):
    """An evaluator that also reads arrays."""

    def __init__(self, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(values)
        self.arrays = arrays

    def _compute(self, expr: ir.Expr) -> Any:
        if not isinstance(expr, ir.Load):
            return super()._compute(expr)
        array = self.arrays[expr.buffer]
        # NumPy works out both sides of a select, and the one not taken may lie outside.
        places = zip(expr.indices, array.shape, strict=True)
        return array[tuple(np.clip(self(index), 0, extent - 1) for index, extent in places)]


def folded(stage: Definition, constants: Mapping[str, np.ndarray]) -> np.ndarray:
    """All cells of the stage, in the precision that a kernel would have."""
    shape = static_shape(stage.buffer)
    axes = dict(zip(stage.axes, np.ix_(*map(range, shape)), strict=True))
    with np.errstate(all="ignore"):
        if isinstance(stage.body, ir.Reduce):
            value = _reduced(stage.body, axes, constants)
        else:
            value = _Reader(axes, constants)(stage.body)
        return np.broadcast_to(value, shape).astype(numpy_dtype(stage.buffer.dtype), order="C")


def _reduced(body: ir.Reduce, axes: Mapping[str, Any], constants: Mapping[str, np.ndarray]) -> Any:
    """One term at a time, so that it needs no more memory than its result."""
    combine, names = OPERATORS[ir.REDUCTIONS[body.op]], [name for name, _ in body.axes]
    total = Evaluator({})(ir.identity(body.op, body.dtype))
    for point in product(*(range(length(extent)) for _, extent in body.axes)):
        values = {**axes, **dict(zip(names, point, strict=True))}
        total = combine(total, _Reader(values, constants)(body.value))
    return total
