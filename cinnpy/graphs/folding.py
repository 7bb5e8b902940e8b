"""Constant folding: a stage that reads only constants is computed once, by NumPy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from cinnpy.graphs.budget import Budget
from cinnpy.graphs.dataflow import length
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES, numpy_dtype
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.visitor import rewrite
from cinnpy.workloads import Definition, static_shape

CHUNK = 1 << 17  # Terms evaluated at once, so that a fold needs little more memory than its result.
UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


class _Reader(Evaluator):
    """An evaluator that also reads arrays."""

    def __init__(self, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(values)
        self.arrays = arrays

    def _compute(self, expr: ir.Expr) -> Any:
        match expr:
            case ir.Load(name, indices):
                # NumPy works out both sides of a select, and the one not taken may lie outside.
                places = zip(indices, self.arrays[name].shape, strict=True)
                return self.arrays[name][tuple(np.clip(self(i), 0, n - 1) for i, n in places)]
            case ir.Select(condition, then) if np.all(self(condition)):
                return self(then)
            case ir.Select(condition, _, otherwise) if not np.any(self(condition)):
                return self(otherwise)
        return super()._compute(expr)


def folded(
    stage: Definition, constants: Mapping[str, np.ndarray], budget: Budget | None = None
) -> np.ndarray:
    """Return all cells of the stage, in the precision that a kernel would have.

    Along an axis on which they do not depend, as after an Expand, the cells are stored once.
    """
    term, whole_shape = _without_idle_indices(stage.term, constants), static_shape(stage.buffer)
    shape = [n if x in term.variables else 1 for x, n in zip(stage.axes, whole_shape, strict=True)]
    extents = [*shape, *(length(extent) for _, extent in stage.reduce_axes)]
    if budget:
        size = math.prod(shape) * BYTES[stage.buffer.dtype]
        budget.spend(size, terms=math.prod(extents) * max(len(stage.loads), 1))
    result = np.empty(shape, numpy_dtype(stage.buffer.dtype))
    names, rank, steps = [name for name, _ in stage.all_axes], len(shape), _box_shape(extents)

    def terms_in(box: Sequence[range]) -> np.ndarray:
        axes = np.ix_(*(np.arange(each.start, each.stop) for each in box))
        value = _Reader(dict(zip(names, axes, strict=True)), constants)(term)
        return np.broadcast_to(value, [len(each) for each in box])

    with np.errstate(all="ignore"):
        for cells in _boxes(shape, steps[:rank]):
            parts = (terms_in((*cells, *inner)) for inner in _boxes(extents[rank:], steps[rank:]))
            place = tuple(slice(each.start, each.stop) for each in cells)
            result[place] = _reduced(stage.body, parts) if stage.reduce_axes else next(parts)
    return result if result.shape == whole_shape else np.broadcast_to(result, whole_shape)


def _without_idle_indices(term: ir.Expr, constants: Mapping[str, np.ndarray]) -> ir.Expr:
    """Read cell 0 along each axis of a constant that only repeats one cell."""

    def settled(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Load):
            return node
        strides = zip(node.indices, constants[node.buffer].strides, strict=True)
        return replace(node, indices=tuple(i if stride else ir.ZERO for i, stride in strides))

    return rewrite(term, settled)


def _box_shape(extents: Sequence[int]) -> list[int]:
    """Return the shape of a box of at most CHUNK points, which fills the last axes first."""
    shape: list[int] = []
    for extent in reversed(extents):
        shape.insert(0, min(extent, CHUNK // math.prod(shape)))
    return shape


def _boxes(extents: Sequence[int], shape: Sequence[int]) -> Iterator[tuple[range, ...]]:
    """Cover the extents with boxes of this shape. The last ones may be smaller."""
    sides = [
        [range(start, min(start + step, extent)) for start in range(0, extent, step)]
        for extent, step in zip(extents, shape, strict=True)
    ]
    return product(*sides)


def _reduced(body: Any, parts: Iterator[np.ndarray]) -> Any:
    """Reduce each array of terms along its last axes, and combine the results."""
    combine, axes = UFUNCS[body.op], tuple(range(-len(body.axes), 0))
    total = Evaluator({})(ir.identity(body.op, body.dtype))
    for terms in parts:
        total = combine(total, combine.reduce(terms, axes, dtype=numpy_dtype(body.dtype)))
    return total
