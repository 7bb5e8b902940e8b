"""A workload's right answer, straight from its definition, with the error that rounding allows.

A stage is evaluated by NumPy, with an array for each axis that broadcasts against the others'. For
a box of cells those are an open grid. For scattered cells, the spatial axes share one dimension.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import is_float, numpy_dtype
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.printer import show
from cinnpy.ir.visitor import bottom_up
from cinnpy.workloads import rounding
from cinnpy.workloads.definition import Definition, Workload, static_shape
from cinnpy.workloads.rounding import Estimate

Axes = Mapping[str, np.ndarray]
Box = tuple[range, ...]

CHUNK = 1 << 16  # Terms evaluated at once: few enough to stay in the cache.
BLAS_CHUNK = 1 << 21  # Cells of a factor, in a sum of products.
BLAS_SPEEDUP = 128  # Terms of such a sum that cost as much as one of any other stage.


class Reference:
    """The right values of a static workload's tensors, for these inputs."""

    def __init__(self, workload: Workload, inputs: Sequence[np.ndarray]) -> None:
        self._stages = workload.stages
        buffers = [*workload.inputs, *(stage.buffer for stage in workload.stages)]
        self._shapes = {buffer.name: static_shape(buffer) for buffer in buffers}
        self._inputs = {b.name: np.ravel(a) for b, a in zip(workload.inputs, inputs, strict=True)}
        self._computed: dict[str, Estimate] = {}  # Flat, and filled in where cells were needed.
        self._is_complete = False

    def whole(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The values and error bounds of a stage."""
        if not self._is_complete:
            for stage in self._stages:
                self._fill(stage, self._by_boxes(stage))
            self._is_complete = True
        result = self._computed[name]
        return result.value.reshape(self._shapes[name]), result.error.reshape(self._shapes[name])

    def at(self, name: str, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same at some row-major positions. It computes only what those depend on."""
        needed = self._needed(name, cells)
        for stage in self._stages:
            if stage.name in needed:
                self._fill(stage, self._by_cells(stage, np.flatnonzero(needed[stage.name])))
        self._is_complete = False
        return self._computed[name].value[cells], self._computed[name].error[cells]

    def _needed(self, name: str, cells: np.ndarray) -> dict[str, np.ndarray]:
        """For each stage, a mask of the cells that the wanted ones depend on."""
        needed: dict[str, np.ndarray] = {}

        def mark(name: str, cells: np.ndarray) -> None:
            if name not in needed:
                needed[name] = np.zeros(math.prod(self._shapes[name]), bool)
            needed[name][cells] = True

        mark(name, cells)
        for stage in reversed(self._stages):
            loads = [load for load in stage.loads if load.buffer not in self._inputs]
            if loads and stage.name in needed:
                for _, axes in self._by_cells(stage, np.flatnonzero(needed[stage.name])):
                    for load in loads:
                        mark(load.buffer, self._position(load, Evaluator(axes), {})[0])
        return needed

    def _by_cells(self, stage: Definition, cells: np.ndarray) -> Iterator[tuple[Any, Axes]]:
        """Some of the cells at a time, with the values of the axes for them."""
        step = max(1, CHUNK // terms_per_cell(stage))
        terms = [range(_length(extent)) for _, extent in stage.reduce_axes]
        for start in range(0, len(cells), step):
            part = cells[start : start + step]
            row, *inner = np.ix_(range(len(part)), *terms)
            places = np.unravel_index(part, self._shapes[stage.name]) if stage.axes else ()
            outer = [place[row] for place in places]
            yield part, dict(zip(dict(stage.all_axes), (*outer, *inner), strict=True))

    def _by_boxes(self, stage: Definition) -> Iterator[tuple[Any, Axes]]:
        """A box of cells at a time, with the values of the axes for them."""
        if not stage.axes:
            yield from self._by_cells(stage, np.zeros(1, int))
            return
        everything = tuple(range(_length(extent)) for _, extent in stage.all_axes)
        for box in _boxes(stage, everything):
            spatial = np.ix_(*box[: len(stage.axes)])
            cells = np.ravel_multi_index(spatial, self._shapes[stage.name])
            yield cells, dict(zip(dict(stage.all_axes), np.ix_(*box), strict=True))

    def _fill(self, stage: Definition, chunks: Iterator[tuple[Any, Axes]]) -> None:
        size, dtype = math.prod(self._shapes[stage.name]), stage.buffer.dtype
        values = np.zeros(size, float if is_float(dtype) else numpy_dtype(dtype))
        errors, whole = np.zeros(size), True
        with np.errstate(all="ignore"):
            for cells, axes in chunks:
                result = rounding.convert(self._body(stage, axes), stage.body.dtype, dtype)
                values[cells], errors[cells] = result.value, result.error
                whole &= result.whole
        self._computed[stage.name] = Estimate(values, errors, whole)

    def _body(self, stage: Definition, axes: Axes) -> Estimate:
        body = stage.body
        if not isinstance(body, ir.Reduce):
            return self._evaluate(body, axes)
        shape = np.broadcast_shapes(*(axis.shape for axis in axes.values()))
        reduced = tuple(range(len(shape) - len(body.axes), len(shape)))
        if factors := _factors(stage):
            a, b = (self._evaluate(factor, axes) for factor in factors)
            return rounding.sum_of_products(body.dtype, a, b, reduced)
        term = body.value
        if body.where != ir.TRUE:
            term = ir.Select(body.where, term, ir.identity(body.op, body.dtype))
        terms = self._evaluate(term, axes)
        terms = replace(terms, value=np.broadcast_to(terms.value, shape))
        return rounding.reduction(body.op, body.dtype, terms, reduced)

    def _evaluate(self, expr: ir.Expr, axes: Axes) -> Estimate:
        """Both branches of a select are evaluated, so each node notes where it read astray."""
        index = Evaluator(axes)
        results: dict[ir.Expr, Estimate] = {}
        astray: dict[ir.Expr, Any] = {}
        for node in bottom_up(expr, _data_operands):
            operands = [results[operand] for operand in _data_operands(node)]
            astray[node] = False
            for operand in _data_operands(node):
                astray[node] = astray[node] | astray[operand]
            match node:
                case ir.Const(value, dtype):
                    results[node] = rounding.constant(value, dtype)
                case _ if not node.is_data:
                    results[node] = Estimate(np.asarray(index(node)))
                case ir.Load(name):
                    data = {i: results[i] for i in node.indices if i.reads_memory}
                    cells, outside = self._position(node, index, data)
                    astray[node] = astray[node] | outside
                    results[node] = _with_doubts(self._read(name, cells), data.values())
                case ir.Select(condition, then, otherwise):
                    results[node] = rounding.select(*operands)
                    if np.any(astray[node]):
                        chosen = np.where(operands[0].value, astray[then], astray[otherwise])
                        astray[node] = astray[condition] | chosen
                case ir.Cast(dtype, inner):
                    results[node] = rounding.convert(operands[0], inner.dtype, dtype)
                case ir.Binary() | ir.Call():
                    results[node] = rounding.operation(node, operands)
                case _:
                    ir.unknown(node)
        if np.any(astray[expr]):
            culprit = next(node for node in astray if np.any(astray[node] & astray[expr]))
            raise InputError(f"the definition reads {show(culprit)} out of bounds")
        return results[expr]

    def _position(
        self, load: ir.Load, index: Evaluator, data: Mapping[ir.Expr, Estimate]
    ) -> tuple[np.ndarray, Any]:
        """The cells that a load reads, moved inside the tensor, and where they were outside it.

        `data` holds those of its indices that read memory.
        """
        cells = np.zeros((), int)
        outside: Any = False
        for expr, extent in zip(load.indices, self._shapes[load.buffer], strict=True):
            with np.errstate(all="ignore"):
                place = np.asarray(data[expr].value if expr in data else index(expr))
            if place.min() < 0 or place.max() >= extent:
                outside = outside | (place < 0) | (place >= extent)
                place = np.clip(place, 0, extent - 1)
            cells = cells * extent + place
        return cells, outside

    def _read(self, name: str, cells: np.ndarray) -> Estimate:
        if name in self._computed:
            stage = self._computed[name]
            return Estimate(stage.value[cells], stage.error[cells], stage.whole)
        values = self._inputs[name][cells]
        if not is_float(values.dtype.name):
            return Estimate(values)
        values = values.astype(float)
        return Estimate(values, whole=bool((values == np.rint(values)).all()))


def terms_per_cell(stage: Definition) -> int:
    """The length of a stage's reduction; 1 if it has none."""
    return math.prod(_length(extent) for _, extent in stage.reduce_axes)


def all_terms(work: Workload) -> int:
    """The terms that a kernel evaluates, over all stages."""
    return sum(math.prod(static_shape(s.buffer)) * terms_per_cell(s) for s in work.stages)


def cost_of_whole(work: Workload) -> int:
    """What `Reference.whole` costs, counted in plain terms."""
    cost = 0
    for stage in work.stages:
        everything = tuple(range(_length(extent)) for _, extent in stage.all_axes)
        cost += sum(_array_sizes(stage, everything).values())
        if _factors(stage):
            cost += math.prod(map(len, everything)) // BLAS_SPEEDUP
    return cost


def _length(extent: ir.Expr) -> int:
    return int(Evaluator({})(extent))


def _data_operands(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    if isinstance(expr, ir.Load):
        return tuple(index for index in expr.indices if index.reads_memory)
    return expr.operands if expr.is_data else ()


def _with_doubts(cells: Estimate, indices: Iterable[Estimate]) -> Estimate:
    """Where rounding leaves an index in doubt, the cell is undecided."""
    for index in indices:
        if not index.is_exact:
            cells = Estimate(cells.value, np.where(index.error == 0, cells.error, np.inf))
    return cells


def _factors(stage: Definition) -> tuple[ir.Expr, ir.Expr] | None:
    """The two factors of a sum of products, such as a matmul. A sum of squares is a plain sum."""
    match stage.body:
        case ir.Reduce("sum", axes, ir.Binary("*", a, b), ir.TRUE):
            if a != b and all(axis in a.variables and axis in b.variables for axis, _ in axes):
                return a, b
    return None


def _array_sizes(stage: Definition, box: Box) -> dict[frozenset[str], int]:
    """The largest arrays that evaluating a box takes, by the axes that each runs over."""
    lengths = dict(zip(dict(stage.all_axes), map(len, box), strict=True))
    factors = _factors(stage)
    arrays = [x.variables for x in (*factors, stage.target)] if factors else [frozenset(lengths)]
    return {axes: math.prod(lengths[axis] for axis in axes) for axes in arrays}


def _boxes(stage: Definition, box: Box) -> Iterator[Box]:
    """Halve the box along the outermost spatial axis of an array that is too large, and so on."""
    limit = BLAS_CHUNK if _factors(stage) else CHUNK
    large = [axes for axes, size in _array_sizes(stage, box).items() if size > limit]
    for d, axis in enumerate(stage.axes):
        if len(box[d]) > 1 and any(axis in axes for axes in large):
            middle = len(box[d]) // 2
            for half in (box[d][:middle], box[d][middle:]):
                yield from _boxes(stage, (*box[:d], half, *box[d + 1 :]))
            return
    yield box
