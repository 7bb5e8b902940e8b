"""Constant folding: a stage that reads only constants is computed once, by NumPy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce as fold_left
from itertools import compress, product
from typing import Any

import numpy as np

from cinnpy.graphs.budget import Budget
from cinnpy.graphs.dataflow import length, plain_load
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES, is_float, numpy_dtype
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.visitor import rewrite
from cinnpy.workloads import Definition, static_shape
from cinnpy.workloads.rounding import contract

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
    names, rank = [name for name, _ in stage.all_axes], len(shape)
    extents = [*shape, *(length(extent) for _, extent in stage.reduce_axes)]
    # BLAS sums products from their two factors, and never holds the terms.
    is_product = _is_product(stage.body, term)
    parts = term.operands if is_product else (term,)
    spans = [*(x.variables for x in parts), stage.axes] if is_product else [names]
    steps = _box_shape(extents, [[name in span for name in names] for span in spans])
    if budget:
        boxes = math.prod(math.ceil(n / step) for n, step in zip(extents, steps, strict=True))
        terms = min(boxes * CHUNK, math.prod(extents)) * max(len(stage.loads), 1)
        budget.spend(math.prod(shape) * BYTES[stage.buffer.dtype], terms)

    def value_in(box: Sequence[range]) -> Any:
        axes = np.ix_(*(np.arange(each.start, each.stop) for each in box))
        values = map(_Reader(dict(zip(names, axes, strict=True)), constants), parts)
        inner = tuple(range(rank, len(box)))
        if is_product:
            left, right = (np.array(x, ndmin=len(box)) for x in values)
            return contract(left, right, inner)
        if not isinstance(stage.body, ir.Reduce):
            return next(values)
        terms = np.broadcast_to(next(values), [len(each) for each in box])
        return UFUNCS[stage.body.op].reduce(terms, inner, dtype=numpy_dtype(stage.body.dtype))

    result = np.empty(shape, numpy_dtype(stage.buffer.dtype))
    with np.errstate(all="ignore"):
        for cells in _boxes(shape, steps[:rank]):
            values = (value_in((*cells, *inner)) for inner in _boxes(extents[rank:], steps[rank:]))
            combine = UFUNCS[stage.body.op if isinstance(stage.body, ir.Reduce) else "sum"]
            result[tuple(slice(x.start, x.stop) for x in cells)] = fold_left(combine, values)
    return result if result.shape == whole_shape else np.broadcast_to(result, whole_shape)


def _is_product(body: ir.Expr, term: ir.Expr) -> bool:
    """Return whether it is a sum of products of floats, whose summed axes move both factors."""
    match body, term:
        case ir.Reduce("sum", axes), ir.Binary("*", a, b) if is_float(term.dtype):
            reads = all(plain_load(factor) is not None for factor in (a, b))
            return reads and all(axis in a.variables & b.variables for axis, _ in axes)
    return False


def _without_idle_indices(term: ir.Expr, constants: Mapping[str, np.ndarray]) -> ir.Expr:
    """Read cell 0 along each axis of a constant that only repeats one cell."""

    def settled(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Load):
            return node
        strides = zip(node.indices, constants[node.buffer].strides, strict=True)
        return replace(node, indices=tuple(i if stride else ir.ZERO for i, stride in strides))

    return rewrite(term, settled)


def _box_shape(extents: Sequence[int], arrays: Sequence[Sequence[bool]]) -> list[int]:
    """Double a box's sides in turn, while no array passes CHUNK cells.

    Each of `arrays` tells over which of the axes an array runs.
    """
    if math.prod(extents) <= CHUNK:
        return list(extents)
    shape = [1] * len(extents)
    for _, d in product(range(CHUNK.bit_length()), reversed(range(len(extents)))):
        wider = [*shape[:d], min(2 * shape[d], extents[d]), *shape[d + 1 :]]
        if all(math.prod(compress(wider, spanned)) <= CHUNK for spanned in arrays):
            shape = wider
    return shape


def _boxes(extents: Sequence[int], shape: Sequence[int]) -> Iterator[tuple[range, ...]]:
    """Cover the extents with boxes of this shape. The last ones may be smaller."""
    sides = [
        [range(start, min(start + step, extent)) for start in range(0, extent, step)]
        for extent, step in zip(extents, shape, strict=True)
    ]
    return product(*sides)
