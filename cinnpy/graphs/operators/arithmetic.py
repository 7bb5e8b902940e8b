"""The operators that work cell by cell."""

import math
import operator as python
from collections.abc import Callable
from functools import reduce as fold_left

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.onnx_tensors import dtype_named
from cinnpy.graphs.operators.common import (
    Literal,
    axis_of,
    cellwise,
    log_of_one_plus,
    shape_of,
    table,
    with_index,
)
from cinnpy.graphs.operators.movement import as_tree
from cinnpy.graphs.operators.registry import OPERATORS, register_operator
from cinnpy.ir.dtypes import arithmetic_type, float_limits, integer_range, is_float, numpy_dtype
from cinnpy.workloads.language import (
    Tensor,
    cast,
    compute,
    cos,
    erf,
    exp,
    floor,
    log,
    maximum,
    minimum,
    sigmoid,
    sin,
    sqrt,
    tanh,
    where,
)
from cinnpy.workloads.values import MOST_MULTIPLIED, Operand, Value


def _divide(a: Value, b: Value) -> Value:
    """ONNX rounds a quotient of integers towards zero, where the language rounds it down."""
    if is_float(a.dtype):
        return a / b
    return a // b + cast((a % b != 0) & ((a < 0) != (b < 0)), a.dtype)


def _clamp(x: Operand, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


FORMULAS: dict[str, Callable[..., Operand]] = {
    "Add": python.add,
    "Sub": python.sub,
    "Mul": python.mul,
    "Div": _divide,
    "Neg": python.neg,
    "Abs": abs,
    "Sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": sqrt,
    "Exp": exp,
    "Log": log,
    "Tanh": tanh,
    "Erf": erf,
    "Sin": sin,
    "Cos": cos,
    "Floor": floor,
    "Ceil": lambda x: -floor(-x),
    "Round": round,
    "Relu": lambda x: maximum(x, 0),
    # Unlike `where`, which would be plainer, this runs on whole vectors.
    "PRelu": lambda x, slope: maximum(x, 0) + slope * minimum(x, 0),
    "Sigmoid": sigmoid,
    "HardSwish": lambda x: x * _clamp(x * (1 / 6) + 0.5, 0, 1),
    "Softplus": lambda x: maximum(x, 0) + log_of_one_plus(exp(-abs(x))),
    "Min": lambda *xs: fold_left(minimum, xs),
    "Max": lambda *xs: fold_left(maximum, xs),
    "Sum": lambda *xs: fold_left(python.add, xs),
    "And": python.and_,
    "Or": python.or_,
    "Xor": python.xor,
    "Not": python.invert,
    "Identity": lambda x: x,
}
TESTS: dict[str, Callable[..., Operand]] = {
    "Equal": python.eq,
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
    "IsNaN": lambda x: x != x,
}


def _enter(name: str, formula: Callable[..., Operand], dtype: str | None) -> None:
    @register_operator(name)
    def apply(*xs: Tensor) -> Tensor:
        if len({x.dtype for x in xs}) > 1:
            raise InputError(f"its inputs have different types: {', '.join(x.dtype for x in xs)}")
        return as_tree(lambda run: cellwise(formula, *run, dtype=dtype), xs)


for _name, _formula in FORMULAS.items():
    _enter(_name, _formula, dtype=None)
for _name, _formula in TESTS.items():
    _enter(_name, _formula, dtype="bool")


@register_operator("Mean")
def mean(*xs: Tensor) -> Tensor:
    return cellwise(lambda total: total / len(xs), OPERATORS["Sum"].function(*xs))


@register_operator("Where")
def choose(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return cellwise(where, condition, then, otherwise, dtype=then.dtype)


@register_operator("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The two may differ in type. They then meet in float64, which holds more of either."""
    number = exponent.number if isinstance(exponent, Literal) else math.nan
    if number in range(MOST_MULTIPLIED + 1):
        return cellwise(lambda x, _: x ** int(number), base, exponent)
    dtype = arithmetic_type(base.dtype, exponent.dtype)
    if is_float(base.dtype) != is_float(exponent.dtype):
        dtype = "float64"

    def element(x: Value, y: Value) -> Value:
        x = cast(x, dtype)
        if number == 0.5:  # It becomes a square root, which differs from a power just there.
            x = where(x == -math.inf, math.inf, x)
        return cast(x ** cast(y, dtype), arithmetic_type(base.dtype))

    return cellwise(element, base, exponent)


@register_operator("Mod")
def mod(a: Tensor, b: Tensor, fmod: int = 0) -> Tensor:
    """With `fmod` the result has the sign of a, and else that of b."""
    if not fmod:
        return cellwise(python.mod, a, b)
    if is_float(a.dtype):
        return cellwise(lambda x, y: where(x < 0, -(-x % abs(y)), x % abs(y)), a, b)
    # The lowest integer has no absolute value.
    return cellwise(lambda x, y: x - _divide(x, y) * y, a, b)


@register_operator("Clip")
def clip(
    x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None, *, opset: int
) -> Tensor:
    """Before opset 11 the limits are attributes. A missing one is the type's last finite number."""
    if is_float(x.dtype):
        largest = float(float_limits(x.dtype if opset >= 11 else "float32").max)
        min, max = -largest if min is None else min, largest if max is None else max
    y = cellwise(lambda value: value, x)
    for limit, keep in ((min, maximum), (max, minimum)):
        if isinstance(limit, Tensor):
            y = cellwise(keep, y, limit)
        elif limit is not None:
            y = cellwise(lambda value: keep(value, limit), y)  # noqa: B023 (It is called at once.)
    return y


@register_operator("LeakyRelu")
def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return cellwise(lambda value: maximum(value, 0) + alpha * minimum(value, 0), x)


@register_operator("Elu")
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return cellwise(lambda value: maximum(value, 0) + alpha * (exp(minimum(value, 0)) - 1), x)


@register_operator("HardSigmoid")
def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return cellwise(lambda value: _clamp(alpha * value + beta, 0, 1), x)


@register_operator("Gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise InputError(f"there is no approximation {approximate!r}")

    def gate(value: Value) -> Value:
        if approximate == "tanh":
            return tanh(math.sqrt(2 / math.pi) * (value + 0.044715 * value**3))
        return erf(value * math.sqrt(0.5))

    return cellwise(lambda value: 0.5 * value * (1 + gate(value)), x)


@register_operator("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | float = 0.5, training_mode: bool = False, seed: int = 0
) -> list[Tensor]:
    """Outside training it keeps every cell, and its mask says so."""
    if training_mode:
        raise InputError("it is in training mode; export the model after model.eval()")
    return [cellwise(lambda value: value, x), cellwise(lambda _: True, x, dtype="bool")]


@register_operator("Cast")
def cast_to(x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` are for 8-bit floats alone, which we refuse."""
    return _converted(x, dtype_named(to))


@register_operator("CastLike")
def cast_like(x: Tensor, like: Tensor, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _converted(x, like.dtype)


def _converted(x: Tensor, dtype: str) -> Tensor:
    return cellwise(lambda value: cast(value, arithmetic_type(dtype)), x, dtype=dtype)


@register_operator("QuantizeLinear")
def quantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1,
    block_size: int = 0, output_dtype: int = 0, saturate: int = 1, precision: int = 0,
) -> Tensor:  # fmt: skip
    """As ONNX Runtime does, it divides in float32 whatever the `precision`."""
    dtype = zero.dtype if zero else dtype_named(output_dtype) if output_dtype else "uint8"
    step, offset = (_quantization(each, x, axis, block_size) for each in (scale, zero))

    def element(*i: Value) -> Value:
        return cast(_clamp(round(x[i] / step(i)) + offset(i), *integer_range(dtype)), "int32")

    return compute(x.shape, element, dtype=dtype)


@register_operator("DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None,
    axis: int = 1, block_size: int = 0, output_dtype: int = 0,
) -> Tensor:  # fmt: skip
    dtype = dtype_named(output_dtype) if output_dtype else scale.dtype
    step, offset = (_quantization(each, x, axis, block_size) for each in (scale, zero))
    return compute(x.shape, lambda *i: (x[i] - offset(i)) * step(i), dtype=dtype)


def _quantization(
    parameter: Tensor | None, x: Tensor, axis: int, block_size: int
) -> Callable[[tuple[Value, ...]], Operand]:
    """A scale or a zero point by x's index. It is one for all, for each slice or for each block."""
    if parameter is None:
        return lambda i: 0
    if isinstance(parameter, Literal):
        # Written into the kernel, the number would make each layer a workload of its own.
        stored = table(np.array(parameter.number, numpy_dtype(parameter.dtype)))
        return lambda i: stored[()]
    if np.prod(shape_of(parameter)) == 1:
        return lambda i: parameter[(0,) * len(parameter.shape)]
    d = axis_of(axis, len(x.shape))
    extent = shape_of(x)[d]
    fitting = (
        with_index(shape_of(x), d, math.ceil(extent / block_size)) if block_size else (extent,)
    )
    if shape_of(parameter) != fitting:
        raise InputError(f"its scale and zero point need the shape {fitting}, or just one cell")
    if block_size:
        return lambda i: parameter[(*i[:d], i[d] // block_size, *i[d + 1 :])]
    return lambda i: parameter[i[d]]
