"""The values of the compute language, on which Python's operators mean what they mean in NumPy.

There is one departure. NumPy gives `i / 3`, `sqrt(2.0)` and `where(c, 0.1, 0.2)` the type float64,
which would slow every float32 kernel that used them. Here such a float, made of integers and Python
numbers alone, is *weak*: as a Python float does in NumPy, it takes the precision of what it meets.
To that end a weak value carries two expressions, one in float32 and one in float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import INDEX, arithmetic_type, integer_range, is_float, wrap_around
from cinnpy.ir.printer import show
from cinnpy.ir.simplify import Facts, is_index, simplify_expr

Operand: TypeAlias = "Value | ir.Expr | int | float"
WEAK = "weak float"  # Stands where a type is expected.
ON_BOOLS = {"+": "or", "|": "or", "*": "and", "&": "and", "^": "!="}
BITWISE = ("&", "|", "^", "<<", ">>")
MOST_MULTIPLIED = 16  # A whole power up to this is worked out by multiplying.


def _operator(op: str, flip: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda self, other: operate(op, other, self) if flip else operate(op, self, other)


class Value(ir.Wrapper):
    """An axis, an extent, a tensor's cell, or anything computed from them."""

    def __init__(self, expr: ir.Expr, precise: ir.Expr | None = None) -> None:
        self.expr = expr
        self.precise = precise  # For a weak float only: the same in float64.

    __array_ufunc__ = None  # Lets a NumPy scalar on the left defer to these operators.
    __add__, __radd__ = _operator("+"), _operator("+", flip=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", flip=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", flip=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", flip=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", flip=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", flip=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", flip=True)
    __and__, __rand__ = _operator("&"), _operator("&", flip=True)
    __or__, __ror__ = _operator("|"), _operator("|", flip=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", flip=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", flip=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", flip=True)
    __lt__, __gt__ = _operator("<"), _operator("<", flip=True)
    __le__, __ge__ = _operator("<="), _operator("<=", flip=True)

    def __eq__(self, other: Any) -> Value:  # type: ignore[override]
        return operate("==", self, other) if self._compares_with(other) else NotImplemented

    def __ne__(self, other: Any) -> Value:  # type: ignore[override]
        return operate("!=", self, other) if self._compares_with(other) else NotImplemented

    def _compares_with(self, other: object) -> bool:
        """An extent simply differs from what is no number, such as None."""
        return not self._is_extent or isinstance(other, Value | ir.Expr | Real)

    def __divmod__(self, other: Operand) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Value, Value]:
        return operate("//", other, self), operate("%", other, self)

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        if self.dtype == "bool":
            raise InputError("a bool has no negative; for its opposite write ~")
        return build(partial(ir.Call, "neg"), common_type(self), self)

    def __abs__(self) -> Value:
        if self.dtype == "bool":
            return self
        return build(partial(ir.Call, "abs"), common_type(self), self)

    def __round__(self, digits: int | None = None) -> Value:
        if digits:
            raise InputError("round gives whole numbers only; scale the value first")
        return self.rounded("rint")

    def rounded(self, function: str) -> Value:
        """By "floor", or by "rint", which takes a tie to the even side. An integer stays."""
        if not is_float(self.dtype):
            return self
        dtype = "float64" if self.precise is not None else common_type(self)
        whole = ir.Call(function, self.to(dtype))
        # A weak float is rounded in float64, where i / 3 is exact enough to tell.
        return Value(whole) if self.precise is None else Value(ir.cast(whole, "float32"), whole)

    def __invert__(self) -> Value:
        if is_float(self.dtype):
            raise InputError(f"~ takes an integer or a bool, not a {self.dtype}")
        return Value(~self.expr) if self.dtype == "bool" else self ^ -1

    def __bool__(self) -> bool:
        """Only what holds, or fails, for every call: such as `x.shape[0] == 1` in a fixed shape."""
        condition = self.expr if self.dtype == "bool" else (self != 0).expr
        if (truth := _truth(condition)) is None:
            raise InputError(ir.NO_TRUTH_VALUE)
        return truth

    def __index__(self) -> int:
        if not isinstance(self.expr, ir.Const) or is_float(self.dtype):
            raise InputError(f"{self!r} is known only when the kernel runs, so it is no Python int")
        return int(self.expr.value)

    def __hash__(self) -> int:
        if not self._is_extent:  # `i in {0, 1}` would be false, in silence.
            raise InputError("an expression cannot be looked up in a set or a dict; use == and |")
        return hash(self.expr.value if isinstance(self.expr, ir.Const) else self.expr)

    def __repr__(self) -> str:
        return show(self.expr)

    @property
    def _is_extent(self) -> bool:
        return not (self.expr.variables or self.expr.reads_memory)

    @property
    def dtype(self) -> str:
        """A weak float says float32."""
        return self.expr.dtype

    def to(self, dtype: str) -> ir.Expr:
        """The expression in this type. A weak float is exact on its way to all but short floats."""
        if self.precise is not None and (dtype == "float64" or not is_float(dtype)):
            return ir.cast(self.precise, dtype)
        if isinstance(self.expr, ir.Const) and (self.dtype, dtype) == ("float32", "float64"):
            return ir.Const(float(np.float32(self.expr.value)), dtype)  # It was cast, so it rounds.
        return ir.cast(self.expr, dtype)


class Size(Value):
    """An extent known only when the kernel is called, from `low` to `high` inclusive."""

    expr: ir.Size

    def __init__(self, name: str, low: int = 1, high: int = 2**31 - 1) -> None:
        if not (isinstance(low, Integral) and isinstance(high, Integral) and 1 <= low <= high):
            raise InputError(
                f"the size {name} has the range {low}..{high}; "
                "it needs two positive integers, the lower one first"
            )
        super().__init__(ir.Size(name, int(low), int(high)))
        self.name = name
        self.low: int = low
        self.high: int = high
        self.typical = self.expr.typical

    def __repr__(self) -> str:
        return repr(self.expr)


def as_value(operand: Operand) -> Value:
    """A number or an expression of the IR, as a value of the language."""
    match operand:
        case Value():
            return operand
        case ir.Size(name, low, high):
            return Size(name, low, high)
        case bool() | np.bool_():
            return Value(ir.Const(bool(operand), "bool"))
        case Integral():
            is_int32 = isinstance(operand, np.int32)
            return Value(ir.Const(int(operand), "int32" if is_int32 else INDEX))
        case Real():
            return Value(ir.Const(float(operand), "float32"), ir.Const(float(operand), "float64"))
    return Value(ir.as_expr(operand))


def common_type(*operands: Operand) -> str:
    """The type that an operation is done in. A Python integer takes the type of the others."""
    values = [as_value(operand) for operand in operands if type(operand) is not int]
    floats = [value for value in values if is_float(value.dtype)]
    if floats and all(value.precise is not None for value in floats):
        return WEAK
    dtype = arithmetic_type("bool", *(value.dtype for value in values))
    return INDEX if dtype == "bool" and len(values) < len(operands) else dtype


def float_type(*operands: Operand) -> str:
    """The type of a quotient or of a math function's result."""
    dtype = common_type(*operands)
    return dtype if dtype == WEAK or is_float(dtype) else WEAK


def build(make: Callable[..., ir.Expr], dtype: str, *operands: Operand) -> Value:
    """`make(*operands)`, with the operands converted to one type."""
    if dtype == WEAK:
        return Value(make(*_converted(operands, "float32")), make(*_converted(operands, "float64")))
    return Value(make(*_converted(operands, dtype)))


def _converted(operands: Sequence[Operand], dtype: str) -> list[ir.Expr]:
    if dtype in ("int32", INDEX):
        low, high = integer_range(dtype)
        for operand in operands:
            if isinstance(operand, Real) and not low <= operand <= high:  # type: ignore[operator]
                raise InputError(f"{operand} does not fit in {dtype}; cast to a wider type first")
    return [as_value(operand).to(dtype) for operand in operands]


def operate(op: str, a: Operand, b: Operand) -> Value:
    """`a op b`, where `op` is one of Python's operators, "min" or "max"."""
    if op in ir.COMPARISONS:
        return build(partial(ir.binary, op), _comparison_type(a, b), a, b)
    dtype = float_type(a, b) if op == "/" else common_type(a, b)
    if dtype == "bool" and op in ON_BOOLS:
        return build(partial(ir.binary, ON_BOOLS[op]), dtype, a, b)
    if dtype == "bool" and op not in ("min", "max"):
        dtype = "int32"
    if op in BITWISE and dtype not in ("int32", INDEX):
        raise InputError(f"{op} takes integers and bools, not floats")
    return build(_power if op == "**" else partial(_arithmetic, op), dtype, a, b)


def _comparison_type(a: Operand, b: Operand) -> str:
    """Wide enough to hold both sides, so that 16777217 differs from 16777216.0."""
    dtype = common_type(a, b)
    sides = [as_value(side).expr for side in (a, b)]
    has_integer_data = any(side.is_data and side.dtype in ("int32", INDEX) for side in sides)
    if dtype == WEAK or (is_float(dtype) and has_integer_data):
        return "float64"
    low, high = integer_range("int32")
    if dtype == "int32" and any(type(side) is int and not low <= side <= high for side in (a, b)):
        return INDEX
    return dtype


def _arithmetic(op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    # An index's shifts and masks are divisions and remainders, which schedules can see through.
    if is_index(a) and isinstance(b, ir.Const) and (number := int(b.value)) >= 0:
        if op in ("<<", ">>") and number < 62:
            return a * 2**number if op == "<<" else a // 2**number
        if op == "&" and number & (number + 1) == 0 and number < 2**62:
            return a % (number + 1)
    if op in ("//", "%") and not (a.reads_memory or _always_positive(b)):
        return ir.Binary(op, a, ir.as_data(b))
    result = ir.binary(op, a, b)
    if isinstance(result, ir.Const) and result.dtype == INDEX:
        return ir.Const(wrap_around(int(result.value), INDEX))
    return result


def _always_positive(divisor: ir.Expr) -> bool:
    return not (divisor.variables or divisor.reads_memory) and Facts().bounds(divisor)[0] > 0


def _power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    if isinstance(exponent, ir.Const):
        if exponent.value < 0 and not is_float(base.dtype):
            raise InputError("an integer cannot be raised to a negative power; cast it to a float")
        if exponent.value == 0.5:
            return ir.Call("sqrt", base)
        if exponent.value in range(MOST_MULTIPLIED + 1):
            return _by_squaring(base, int(exponent.value))
    return ir.Binary("**", base, exponent)


def _by_squaring(base: ir.Expr, exponent: int) -> ir.Expr:
    if exponent <= 1:
        return base if exponent == 1 else ir.Const(1, base.dtype)
    root = _by_squaring(base, exponent // 2)
    square = _arithmetic("*", root, root)
    return _arithmetic("*", square, base) if exponent % 2 else square


def _truth(condition: ir.Expr) -> bool | None:
    """What a condition on constants and sizes comes to; None if that depends on the call."""
    match condition:
        case _ if condition.variables or condition.is_data:
            return None
        case ir.Binary("==", a, b) if is_index(a):
            return _truth((a <= b) & (b <= a))
        case ir.Binary("!=", a, b) if is_index(a):
            return _truth((a < b) | (b < a))
    simple = simplify_expr(condition, Facts())
    return bool(simple.value) if isinstance(simple, ir.Const) else None
