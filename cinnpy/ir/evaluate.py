"""Expressions evaluated with NumPy, for many values of their variables at once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import numpy_dtype


def _power(base: Any, exponent: Any) -> Any:
    """NumPy refuses an integer to a negative power. A kernel cannot, and drops the fraction."""
    if np.result_type(base).kind == "f":
        return np.power(base, exponent)
    whole_power = np.power(base, np.where(exponent < 0, exponent % 2, exponent))
    return whole_power * ((exponent >= 0) | (np.abs(base) == 1))


def _erf(x: Any) -> Any:
    from scipy.special import erf  # Slow to import, and seldom needed.

    return erf(x)


OPERATORS: dict[str, Any] = {
    **ir.OPERATORS,
    "/": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "**": _power,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": np.left_shift,
    ">>": np.right_shift,
}
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "neg": np.negative,
    "not": np.logical_not,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "erf": _erf,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "rint": np.rint,
}


class Evaluator:
    """The value of expressions that read no memory, given variables, knobs and sizes by name.

    With a column for each knob, one call gives an extent for a whole population. A size that
    is not given takes its typical value.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self._known: dict[ir.Expr | int, Any] = {}

    def __call__(self, expr: ir.Expr | int) -> Any:
        if expr not in self._known:
            if not isinstance(expr, ir.Expr):
                return expr
            self._known[expr] = self._compute(expr)
        return self._known[expr]

    def _compute(self, expr: ir.Expr) -> Any:
        match expr:
            case ir.Binary():
                return OPERATORS[expr.op](self(expr.a), self(expr.b))
            case ir.Const(value, dtype) if expr.is_data:
                return numpy_dtype(dtype).type(value)
            case ir.Const(value) | ir.Knob(_, int(value)):
                return value
            case ir.Var(name) | ir.Knob(name):
                return self.values[name]
            case ir.Size(name):
                return self.values.get(name, expr.typical)
        return apply(expr, [self(operand) for operand in expr.operands])


def apply(expr: ir.Expr, operands: list[Any]) -> Any:
    """The operation of one node on the values of its operands."""
    match expr:
        case ir.Binary(op):
            return OPERATORS[op](*operands)
        case ir.Call(function):
            return FUNCTIONS[function](*operands)
        case ir.Cast(dtype):
            return np.asarray(operands[0]).astype(numpy_dtype(dtype))
        case ir.Select():
            return np.where(*operands)
    ir.unknown(expr)
