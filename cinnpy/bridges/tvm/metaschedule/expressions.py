"""Translates TIR's expressions into our compute language."""

from collections.abc import Callable, Sequence
from functools import partial

from cinnpy.bridges.tvm.metaschedule.graph import Node
from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import arithmetic_type, check_dtype, is_float
from cinnpy.ir.simplify import is_index
from cinnpy.workloads import language
from cinnpy.workloads.values import Value, operate

DEEPEST = 128  # Operators inside one another.

BINARY = {
    "Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%", "Min": "min",
    "Max": "max", "LT": "<", "LE": "<=", "EQ": "==", "NE": "!=", "And": "&", "Or": "|",
    "BitwiseAnd": "&", "BitwiseOr": "|", "BitwiseXor": "^", "LShift": "<<", "RShift": ">>",
}  # fmt: skip
MIRRORED = {"GT": "<", "GE": "<="}
CALLS: dict[str, Callable[..., Value]] = {
    **{name: getattr(language, name) for name in ir.MATH_FUNCTIONS},
    "if_then_else": language.where,
    "likely": lambda condition: condition,
    "fabs": abs,
    "sigmoid": lambda x: 1 / (1 + language.exp(-x)),
    "floor": language.floor,
    "exp2": lambda x: 2.0**x,
    "isnan": lambda x: x != x,
    "pow": partial(operate, "**"),
    "bitwise_and": partial(operate, "&"),
    "bitwise_or": partial(operate, "|"),
    "bitwise_xor": partial(operate, "^"),
    "shift_left": partial(operate, "<<"),
    "shift_right": partial(operate, ">>"),
}


class Expressions:
    """Reads the expressions of one block. `cell(buffer, indices)` gives one of our loads."""

    def __init__(self, cell: Callable[[Node, Sequence[ir.Expr]], ir.Load]) -> None:
        self.known: dict[Node, Value] = {}  # The variables, and all that has been read.
        self._cell = cell
        self._open: set[Node] = set()

    def read(self, node: Node) -> Value:
        """Return a node's value. A node that is used twice is read once."""
        if node not in self.known:
            if node in self._open:
                raise InputError("damaged graph: an expression contains itself")
            if len(self._open) >= DEEPEST:
                raise InputError(f"an expression is nested more than {DEEPEST} deep")
            self._open.add(node)
            self.known[node] = self._read(node)
            self._open.remove(node)
        return self.known[node]

    def _read(self, node: Node) -> Value:
        match node.kind:
            case "IntImm":
                return Value(ir.Const(node.integer, "bool" if node.dtype == "bool" else "int64"))
            case "FloatImm":
                dtype = arithmetic_type(check_dtype(node.dtype))
                return Value(ir.Const(float(node.value("value")), dtype))
            case "BufferLoad":
                indices = [self.read(index).expr for index in node["indices"].items]
                load = self._cell(node.first("buffer", "source"), indices)
                return Value(ir.cast(load, arithmetic_type(load.dtype)))
            case "Cast":
                return _cast(self.read(node["value"]), node.dtype)
            case "Not" | "BitwiseNot":
                return ~self.read(node["a"])
            case "Select":
                parts = ("condition", "true_value", "false_value")
                return language.where(*(self.read(node[part]) for part in parts))
            case "Let":
                self.known[node["var"]] = self.read(node["value"])
                return self.read(node["body"])
            case "Call":
                name = node["op"].text.rpartition(".")[2]
                if name not in CALLS:
                    raise InputError(f"the workload calls {name[:40]}, which cinnpy lacks")
                return CALLS[name](*map(self.read, node["args"].items))
            case "Var" | "SizeVar":
                raise InputError("the workload has a variable that is no axis, such as a size")
        if node.kind not in (*BINARY, *MIRRORED, "Div", "Mod"):
            raise InputError(f"the workload has an expression of the kind {node.kind[:40]}")
        a, b = self.read(node["a"]), self.read(node["b"])
        return _in_own_type(_binary(node.kind, a, b), node.dtype)


def _binary(kind: str, a: Value, b: Value) -> Value:
    if kind in BINARY:
        return operate(BINARY[kind], a, b)
    if kind in MIRRORED:
        return operate(MIRRORED[kind], b, a)
    # TIR's Div and Mod of integers round towards zero, as C's do.
    quotient = a / b if is_float(a.dtype) else _towards_zero(a, b)
    if kind == "Div":
        return quotient
    if is_float(a.dtype):
        raise InputError("the workload takes a remainder of floats")
    return a - quotient * b


def _towards_zero(a: Value, b: Value) -> Value:
    if isinstance(b.expr, ir.Const) and b.expr.value > 0:
        return language.where(a >= 0, a // b, -(-a // b))
    return language.where((a < 0) == (b < 0), abs(a) // abs(b), -(abs(a) // abs(b)))


def _cast(value: Value, dtype: str) -> Value:
    """Cast a value, but leave an index alone: our indices have one type, whatever TIR's had."""
    if is_index(value.expr) and dtype in ("int32", "int64"):
        return value
    return language.cast(value, dtype)


def _in_own_type(value: Value, dtype: str) -> Value:
    """Cast an int32 result back to int32. Constants are read as int64, and would widen it."""
    return _cast(value, dtype) if dtype == "int32" else value
