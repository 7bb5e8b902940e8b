"""The compute language.

a, b = placeholder((64, 32), name="a"), placeholder((32, 16), name="b")
c = compute((64, 16), lambda i, j: reduce("sum", [32], lambda k: a[i, k] * b[k, j]))
work = define("my_matmul", [a, b], c)
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import arithmetic_type, check_dtype, is_float
from cinnpy.ir.serial import unique_name
from cinnpy.ir.visitor import find, map_children, rewrite
from cinnpy.workloads.definition import Definition, Workload

Shape = Sequence[int | ir.Expr]
Axes = tuple[tuple[str, ir.Expr], ...]

# Keeps axes of one name apart while definitions nest. `define` takes the numbers off again.
_serial_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: tuple[ir.Expr, ...]
    dtype: str
    axes: tuple[str, ...] = ()
    body: ir.Expr | None = None

    def __getitem__(self, index: ir.Operand | tuple[ir.Operand, ...]) -> ir.Expr:
        indices = tuple(map(ir.as_expr, index if isinstance(index, tuple) else (index,)))
        if len(indices) != len(self.shape):
            raise InputError(f"{self.name} has {len(self.shape)} dimensions, not {len(indices)}")
        return ir.cast(_Read(self.name, indices, self.dtype, self), arithmetic_type(self.dtype))


@dataclass(frozen=True)
class _Read(ir.Load):
    """A load that still knows its tensor, which is how `define` finds the stages."""

    tensor: Tensor


def placeholder(shape: Shape, dtype: str = "float32", name: str = "x") -> Tensor:
    """An input. An extent is an integer, or a `Size` that is known only at the call."""
    return Tensor(name, _extents(shape), check_dtype(dtype))


def compute(
    shape: Shape, element: Callable[..., ir.Operand], name: str = "t", dtype: str | None = None
) -> Tensor:
    """The tensor whose cell (i, j, ...) is `element(i, j, ...)`.

    Arithmetic on 16-bit floats is done in float32, which is also the result's type unless
    `dtype` says otherwise.
    """
    axes, body = _call(element, shape, "i")
    body = _own_stages(body, dict(axes), name)
    names = tuple(axis for axis, _ in axes)
    return Tensor(name, _extents(shape), check_dtype(dtype or body.dtype), names, body)


def reduce(op: str, extents: Shape, term: Callable[..., ir.Operand]) -> ir.Expr:
    """The "sum", "prod", "max" or "min" of `term(k, ...)` over all k, ... within `extents`."""
    if op not in ir.REDUCTIONS:
        raise InputError(
            f"cannot reduce with {op!r}: schedules reorder the terms, "
            f"which only {', '.join(ir.REDUCTIONS)} allow"
        )
    axes, value = _call(term, extents, "k")
    counts = value.dtype == "bool" and op in ("sum", "prod")
    value = ir.cast(value, "int32" if counts else arithmetic_type(value.dtype))
    return ir.Reduce(op, axes, value) if axes else value


def where(condition: ir.Expr, then: ir.Operand, otherwise: ir.Operand) -> ir.Expr:
    if not isinstance(condition, ir.Expr):
        raise InputError("the condition is not an expression; for == write equal(a, b)")
    return ir.Select(ir.cast(condition, "bool"), *ir.unify(then, otherwise))


def equal(a: ir.Operand, b: ir.Operand) -> ir.Expr:
    return ir.binary("==", a, b)


def maximum(a: ir.Operand, b: ir.Operand) -> ir.Expr:
    return ir.binary("max", a, b)


def minimum(a: ir.Operand, b: ir.Operand) -> ir.Expr:
    return ir.binary("min", a, b)


def cast(value: ir.Operand, dtype: str) -> ir.Expr:
    return ir.cast(value, check_dtype(dtype))


def absolute(value: ir.Expr) -> ir.Expr:
    return ir.Call("abs", ir.cast(value, arithmetic_type(value.dtype)))


def _math(function: str) -> Callable[[ir.Operand], ir.Expr]:
    def call(value: ir.Operand) -> ir.Expr:
        dtype = ir.as_expr(value).dtype
        return ir.Call(
            function, ir.cast(value, arithmetic_type(dtype) if is_float(dtype) else "float32")
        )

    return call


exp, log, sqrt, rsqrt, tanh, erf = map(_math, ("exp", "log", "sqrt", "rsqrt", "tanh", "erf"))


def define(name: str, inputs: Sequence[Tensor], outputs: Tensor | Sequence[Tensor]) -> Workload:
    """The workload whose kernel takes `inputs`, in this order, and returns `outputs`."""
    outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
    if not all(isinstance(tensor, Tensor) for tensor in (*inputs, *outputs)):
        raise InputError("inputs and outputs must come from placeholder() and compute()")
    names: dict[Tensor, str] = {}
    for tensor in inputs:
        if tensor.body is not None or tensor in names:
            raise InputError(f"the input {tensor.name} must be a placeholder, listed once")
        names[tensor] = unique_name(tensor.name, names.values())
    stages: list[Definition] = []

    def add(tensor: Tensor) -> None:
        if tensor in names:
            return
        if tensor.body is None:
            raise InputError(f"the placeholder {tensor.name} is used but is not among the inputs")
        for read in find(tensor.body, _Read):
            add(read.tensor)
        names[tensor] = unique_name(tensor.name, names.values())
        stages.append(_definition(tensor, tensor.body, names))

    for tensor in outputs:
        add(tensor)
    buffers = tuple(ir.Buffer(names[t], t.shape, t.dtype) for t in inputs)
    return Workload(name, buffers, tuple(stages), tuple(names[t] for t in outputs))


def _extents(shape: Shape) -> tuple[ir.Expr, ...]:
    return tuple(map(ir.as_expr, shape if isinstance(shape, Sequence) else [shape]))


def _call(function: Callable[..., ir.Operand], shape: Shape, stem: str) -> tuple[Axes, ir.Expr]:
    """Call `function` on fresh axes, which take the names of its parameters."""
    extents, signature = _extents(shape), inspect.signature(function)
    try:
        signature.bind(*extents)
    except TypeError:
        raise InputError(f"a function of {signature} cannot take {len(extents)} axes") from None
    named = [p.name for p in signature.parameters.values() if p.kind != p.VAR_POSITIONAL]
    names = [named[d] if d < len(named) else f"{stem}{d}" for d in range(len(extents))]
    names = [f"{name}#{next(_serial_numbers)}" for name in names]
    return tuple(zip(names, extents, strict=True)), ir.as_expr(function(*map(ir.Var, names)))


def _own_stages(expr: ir.Expr, extents: Mapping[str, ir.Expr], name: str) -> ir.Expr:
    """Give each reduction below `expr` a stage of its own, over the axes that it uses."""
    if isinstance(expr, ir.Reduce):
        extents = {**extents, **dict(expr.axes)}

    def lift(child: ir.Expr) -> ir.Expr:
        child = _own_stages(child, extents, name)
        if not isinstance(child, ir.Reduce):
            return child
        axes = tuple(axis for axis in extents if axis in child.variables)
        tensor = Tensor(
            f"{name}_{child.op}", tuple(extents[a] for a in axes), child.dtype, axes, child
        )
        return tensor[tuple(map(ir.Var, axes))]

    return map_children(expr, lift)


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

    buffer = ir.Buffer(names[tensor], tensor.shape, tensor.dtype)
    return Definition(buffer, tuple(plain[axis] for axis in tensor.axes), rewrite(body, rename))
