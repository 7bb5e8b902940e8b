"""The compute language.

a, b = placeholder((64, 32), name="a"), placeholder((32, 16), name="b")
c = compute((64, 16), lambda i, j: reduce("sum", [32], lambda k: a[i, k] * b[k, j]))
work = define("my_matmul", [a, b], c)
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, NoReturn

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import clamped
from cinnpy.ir.dtypes import INDEX, arithmetic_type, check_dtype, is_float
from cinnpy.ir.serial import unique_name
from cinnpy.ir.visitor import bottom_up, find, map_children, rewrite
from cinnpy.workloads.definition import Definition, Workload
from cinnpy.workloads.domains import Domain, Example, Range
from cinnpy.workloads.indices import settle_indices
from cinnpy.workloads.values import (
    Operand,
    Value,
    as_value,
    build,
    common_type,
    float_type,
    operate,
)

Shape = Sequence[Operand]
Axes = tuple[tuple[str, ir.Expr], ...]

# Keeps axes of one name apart while definitions nest. `define` takes the numbers off again.
_serial_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input, or a stage's result. `tensor[i, j]` is one of its cells."""

    name: str
    shape: tuple[Value, ...]
    dtype: str
    axes: tuple[str, ...] = ()
    body: ir.Expr | None = field(default=None, repr=False)
    precise: Tensor | None = field(default=None, repr=False)  # Of weak floats: its float64 twin.
    domain: Domain | None = field(default=None, repr=False)

    def __getitem__(self, index: Operand | tuple[Operand, ...]) -> Value:
        given = index if isinstance(index, tuple) else (index,)
        if len(given) != len(self.shape):
            raise InputError(f"{self.name} has {len(self.shape)} dimensions, not {len(given)}")
        indices = tuple(map(_index, given, self.shape))
        cell = ir.cast(_Read(self.name, indices, self.dtype, self), arithmetic_type(self.dtype))
        return Value(cell, self.precise[index].expr if self.precise else None)

    def __iter__(self) -> NoReturn:
        raise InputError(f"{self.name} cannot be looped over; use reduce, or index its cells")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real | Value):
            raise InputError(f"{self.name} is a whole tensor; compare its cells")
        return self is other

    __hash__ = object.__hash__


def _index(given: Operand, extent: Value) -> ir.Expr:
    """One that is data counts from the end if it is negative, and never leaves its axis."""
    index = ir.as_expr(given)
    if not index.reads_memory or is_float(index.dtype) or index.dtype == "bool":
        return index
    wide = cast(given, INDEX)
    return clamped(where(wide < 0, wide + extent, wide).expr, extent.expr)


@dataclass(frozen=True, eq=False)
class _Read(ir.Load):
    """A load that still knows its tensor, which is how `define` finds the stages."""

    tensor: Tensor


def placeholder(
    shape: Shape,
    dtype: str = "float32",
    name: str = "x",
    *,
    range: tuple[float, float] | None = None,
    example: Any = None,
) -> Tensor:
    """An input. An extent is an integer, or a `Size` that is known only at the call.

    Kernels are checked on made-up inputs. Where not every value makes sense, give the `range`
    (lowest, highest) to draw them from, or an `example` array to use.
    """
    extents, dtype = _extents(shape), check_dtype(dtype)
    if range is not None and example is not None:
        raise InputError(f"give {name} a range or an example, not both")
    domain: Domain | None = None
    if range is not None:
        domain = Range.of(range, dtype)
    if example is not None:
        domain = Example.of(example, dtype, len(extents))
    return Tensor(name, extents, dtype, domain=domain)


def compute(
    shape: Shape, element: Callable[..., Operand], name: str = "t", dtype: str | None = None
) -> Tensor:
    """The tensor whose cell (i, j, ...) is `element(i, j, ...)`.

    Arithmetic on 16-bit floats is done in float32, and on 8-bit integers in int32. That is also
    the result's type, unless `dtype` says otherwise.
    """
    axes, value = _call(element, shape, "i")

    def tensor(body: ir.Expr, dtype: str) -> Tensor:
        staged = _own_stages(body, dict(axes), name)
        return Tensor(name, _extents(shape), check_dtype(dtype), tuple(dict(axes)), staged)

    if value.precise is None:
        return tensor(value.expr, dtype or value.dtype)
    if dtype is None:
        return replace(tensor(value.expr, "float32"), precise=tensor(value.precise, "float64"))
    is_short_float = is_float(check_dtype(dtype)) and dtype != "float64"
    return tensor(value.expr if is_short_float else value.precise, dtype)


def reduce(op: str, extents: Shape, term: Callable[..., Operand]) -> Value:
    """The "sum", "prod", "max" or "min" of `term(k, ...)` over all k, ... within `extents`.

    The result has the terms' type, except that bools are summed and multiplied as int32.
    """
    if op not in ir.REDUCTIONS:
        raise InputError(
            f"cannot reduce with {op!r}: schedules reorder the terms, "
            f"which only {', '.join(ir.REDUCTIONS)} allow"
        )
    axes, value = _call(term, extents, "k")
    counts = value.dtype == "bool" and op in ("sum", "prod")
    dtype = "int32" if counts else common_type(value)
    return build(lambda each: ir.Reduce(op, axes, each) if axes else each, dtype, value)


def argmax(extent: Operand, term: Callable[[Value], Operand]) -> Value:
    """The first k within `extent` at which `term(k)` is largest, or is NaN.

    The term must be a cell of an input or of a reduction. It is read twice and compared, and
    arithmetic need not round alike both times.
    """

    def cell(k: Value) -> Value:
        value = as_value(term(k))
        read = value.expr.value if isinstance(value.expr, ir.Cast) else value.expr
        if not (isinstance(read, _Read) and isinstance(read.tensor.body, ir.Reduce | None)):
            raise InputError("argmax takes a cell of an input or of a reduction, and no arithmetic")
        return value

    largest = reduce("max", [extent], cell)
    return reduce(
        "min", [extent], lambda k: where((cell(k) == largest) | (cell(k) != cell(k)), k, extent)
    )


def where(condition: Operand, then: Operand, otherwise: Operand) -> Value:
    """`then` where the condition holds, else `otherwise`. The other may index out of bounds."""
    select = partial(ir.Select, as_value(condition).to("bool"))
    return build(select, common_type(then, otherwise), then, otherwise)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger; NaN if either is."""
    return operate("max", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller; NaN if either is."""
    return operate("min", a, b)


def cast(value: Operand, dtype: str) -> Value:
    """The value in another type, as NumPy's `astype` gives it."""
    return build(lambda converted: converted, check_dtype(dtype), value)


def absolute(value: Operand) -> Value:
    """`abs(value)`."""
    return abs(as_value(value))


def _math(function: str, meaning: str) -> Callable[[Operand], Value]:
    def call(value: Operand) -> Value:
        return build(partial(ir.Call, function), float_type(value), value)

    call.__name__, call.__qualname__, call.__doc__ = function, function, meaning
    return call


exp = _math("exp", "e to the power of the value.")
log = _math("log", "The natural logarithm.")
sqrt = _math("sqrt", "The square root.")
rsqrt = _math("rsqrt", "One over the square root.")
tanh = _math("tanh", "The hyperbolic tangent.")
erf = _math("erf", "The error function.")
sin = _math("sin", "The sine of an angle in radians.")
cos = _math("cos", "The cosine of an angle in radians.")


def floor(value: Operand) -> Value:
    """The largest whole number that is no greater, in the value's own type."""
    return as_value(value).rounded("floor")


def sigmoid(value: Operand) -> Value:
    """`1 / (1 + exp(-value))`."""
    return 1 / (1 + exp(0.0 - as_value(value)))


def define(name: str, inputs: Sequence[Tensor], outputs: Tensor | Sequence[Tensor]) -> Workload:
    """The workload whose kernel takes `inputs`, in this order, and returns `outputs`.

    An output of weak floats is float64 if an input is, and otherwise float32.

    >>> x = placeholder((4, 8))
    >>> y = compute((4,), lambda i: reduce("max", [8], lambda k: x[i, k]), "y")
    >>> print(define("row_max", [x], y).stages[0])
    y[i] = max(x[i, k] for k in range(8))
    """
    outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    if not all(isinstance(tensor, Tensor) for tensor in (*inputs, *outputs)):
        raise InputError("inputs and outputs must come from placeholder() and compute()")
    if any(tensor.dtype == "float64" for tensor in inputs):
        outputs = [tensor.precise or tensor for tensor in outputs]
    names: dict[Tensor, str] = {}
    for tensor in inputs:
        if tensor.body is not None or tensor in names:
            raise InputError(f"the input {tensor.name} must be a placeholder, listed once")
        names[tensor] = unique_name(tensor.name, names.values())
    stages: list[Definition] = []
    for output in outputs:
        for tensor in producers_first(output):
            if tensor in names:
                continue
            if tensor.body is None:
                raise InputError(
                    f"the placeholder {tensor.name} is used but is not among the inputs"
                )
            names[tensor] = unique_name(tensor.name, names.values())
            stages.append(settle_indices(_definition(tensor, tensor.body, names)))
    buffers = tuple(_buffer(tensor, names) for tensor in inputs)
    domains = tuple((names[t], t.domain) for t in inputs if t.domain is not None)
    return Workload(name, buffers, tuple(stages), tuple(names[t] for t in outputs), domains)


def producers_first(output: Any) -> list[Tensor]:
    """Return a tensor and all that it is computed from, each after those that it reads."""

    def producers(tensor: Tensor) -> list[Tensor]:
        return [] if tensor.body is None else [read.tensor for read in find(tensor.body, _Read)]

    return bottom_up(output, producers)


def _extents(shape: Shape) -> tuple[Value, ...]:
    return tuple(map(as_value, shape if isinstance(shape, Sequence) else [shape]))


def _buffer(tensor: Tensor, names: Mapping[Tensor, str]) -> ir.Buffer:
    return ir.Buffer(names[tensor], tuple(extent.expr for extent in tensor.shape), tensor.dtype)


def _call(function: Callable[..., Operand], shape: Shape, stem: str) -> tuple[Axes, Value]:
    """Call `function` on fresh axes, which take the names of its parameters."""
    extents, signature = [extent.expr for extent in _extents(shape)], inspect.signature(function)
    try:
        signature.bind(*extents)
    except TypeError:
        raise InputError(f"a function of {signature} cannot take {len(extents)} axes") from None
    named = [p.name for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
    names = [named[d] if d < len(named) else f"{stem}{d}" for d in range(len(extents))]
    names = [f"{name}#{next(_serial_numbers)}" for name in names]
    result = function(*(Value(ir.Var(name)) for name in names))
    value = cast(result, INDEX) if type(result) is int else as_value(result)
    return tuple(zip(names, extents, strict=True)), value


def _own_stages(body: ir.Expr, axes: Mapping[str, ir.Expr], name: str) -> ir.Expr:
    """Give each reduction below the top of `body` a stage of its own, over the axes it uses."""
    extents = dict(axes)
    for reduction in find(body, ir.Reduce):
        extents |= reduction.axes
    reads: dict[ir.Expr, ir.Expr] = {}

    def lift(child: ir.Expr) -> ir.Expr:
        if isinstance(child, ir.Reduce) and child not in reads:
            used = tuple(axis for axis in extents if axis in child.variables)
            shape = _extents([extents[axis] for axis in used])
            tensor = Tensor(f"{name}_{child.op}", shape, child.dtype, used, child)
            reads[child] = tensor[tuple(map(ir.Var, used))].expr
        return reads.get(child, child)

    return rewrite(body, lambda node: map_children(node, lift))


def _definition(tensor: Tensor, body: ir.Expr, names: Mapping[Tensor, str]) -> Definition:
    plain: dict[str, str] = {}
    for axis in (*tensor.axes, *(dict(body.axes) if isinstance(body, ir.Reduce) else ())):
        plain[axis] = unique_name(axis.partition("#")[0], plain.values())

    def rename(node: ir.Expr) -> ir.Expr:
        match node:
            case _Read(_, indices, dtype, source):
                return ir.Load(names[source], indices, dtype)
            case ir.Var(axis):
                return ir.Var(plain.get(axis, axis))
            case ir.Reduce(_, axes):
                return replace(node, axes=tuple((plain[axis], extent) for axis, extent in axes))
        return node

    axes = tuple(plain[axis] for axis in tensor.axes)
    return Definition(_buffer(tensor, names), axes, rewrite(body, rename))
