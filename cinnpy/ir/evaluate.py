"""Expressions evaluated with NumPy, for many values of their variables at once."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import numpy_dtype

OPERATORS: dict[str, Any] = {**ir.OPERATORS, "min": np.minimum, "max": np.maximum}
FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "neg": np.negative,
    "not": np.logical_not,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
}


class Evaluator:
    """The value of expressions that read no memory, given variables, knobs and sizes by name.

    With a column for each knob, one call gives an extent for a whole population. A size that
    is not given takes its typical value.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        # Holding the node keeps its id from being given to another.
        self._known: dict[int, tuple[ir.Expr, Any]] = {}

    def __call__(self, expr: ir.Expr | int) -> Any:
        if not isinstance(expr, ir.Expr):
            return expr
        if id(expr) not in self._known:
            self._known[id(expr)] = expr, self._compute(expr)
        return self._known[id(expr)][1]

    def _compute(self, expr: ir.Expr) -> Any:
        match expr:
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
        case ir.Binary("/"):
            return np.divide(*operands)
        case ir.Binary(op):
            return OPERATORS[op](*operands)
        case ir.Call(function):
            return FUNCTIONS[function](*operands)
        case ir.Cast(dtype):
            return np.asarray(operands[0]).astype(numpy_dtype(dtype))
        case ir.Select():
            return np.where(*operands)
    raise TypeError(f"cannot evaluate a {type(expr).__name__} here")
