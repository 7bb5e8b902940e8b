"""The loop IR. Every node is immutable and compares by structure.

    Expr    = Const | Var | Knob | Size | Binary | Call | Cast | Select | Load | Reduce
    Stmt    = For | Let | If | Store | Allocate | Seq | Barrier | AllReduce
    Program = inputs, outputs, temporaries, Kernel*, Requirement*

A loop runs from 0 and its extent is its trip count. `//` and `%` round down, as in Python.
A loop bound to a GPU axis names that axis's index: it does not repeat its body within a thread.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAlias

from cinnpy.errors import InputError
from cinnpy.ir.dtypes import INDEX, arithmetic_type, is_float

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
GPU_AXES = BLOCK_AXES + THREAD_AXES
LOOP_KINDS = ("serial", "parallel", "vector", "unroll", "vthread", *GPU_AXES)
COMPARISONS = ("<", "<=", "==", "!=")
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
}
MATH_FUNCTIONS = ("exp", "log", "sqrt", "rsqrt", "tanh", "erf")
FUNCTIONS = ("neg", "not", "abs", *MATH_FUNCTIONS)
# Only what is associative and commutative, so that no schedule can change a result.
REDUCTIONS = {"sum": "+", "prod": "*", "max": "max", "min": "min"}

Operand: TypeAlias = "Expr | int | float"


def _operator(op: str, flip: bool = False) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: binary(op, other, self) if flip else binary(op, self, other)


class Expr:
    """Python's operators build expressions, except `==`, which compares them."""

    __array_ufunc__ = None  # Lets a NumPy scalar on the left defer to these operators.
    __add__, __radd__ = _operator("+"), _operator("+", flip=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", flip=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", flip=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", flip=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", flip=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", flip=True)
    __lt__, __gt__ = _operator("<"), _operator("<", flip=True)
    __le__, __ge__ = _operator("<="), _operator("<=", flip=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> Expr:
        return Call("neg", self)

    def __invert__(self) -> Expr:
        return Call("not", cast(self, "bool"))

    def __bool__(self) -> NoReturn:
        raise InputError("an expression has no truth value; use where, maximum, minimum, & or |")

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    @cached_property
    def dtype(self) -> str:
        match self:
            case Const(_, dtype) | Cast(dtype) | Load(_, _, dtype):
                return dtype
            case Binary(op) if op in COMPARISONS:
                return "bool"
            case Binary(_, value) | Call(_, value) | Select(_, value) | Reduce(_, _, value):
                return value.dtype
        return INDEX

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names of the loop variables that the value depends on."""
        if isinstance(self, Var):
            return frozenset([self.name])
        found = frozenset[str]().union(*(operand.variables for operand in self.operands))
        return found - {name for name, _ in self.axes} if isinstance(self, Reduce) else found

    @cached_property
    def is_static(self) -> bool:
        """Whether the compiler knows the value: it is made of constants and knobs alone."""
        if isinstance(self, Var | Size | Load | Reduce):
            return False
        return all(operand.is_static for operand in self.operands)

    @cached_property
    def reads_memory(self) -> bool:
        return isinstance(self, Load) or any(operand.reads_memory for operand in self.operands)


@dataclass(frozen=True)
class Const(Expr):
    value: int | float
    type: str = INDEX


@dataclass(frozen=True)
class Var(Expr):
    name: str


@dataclass(frozen=True)
class Knob(Expr):
    """An integer that the search chooses, or with `pinned` one that a person chose.

    Lowering cannot see through either, so a hand-written schedule and a sketch with the same
    numbers give the same program, and so the same features.
    """

    name: str
    pinned: int | None = None


@dataclass(frozen=True)
class Size(Expr):
    """An extent known only when the kernel is called, from `low` to `high` inclusive."""

    name: str
    low: int = 1
    high: int = 2**31 - 1

    @property
    def typical(self) -> int:
        return round(math.sqrt(self.low * self.high))


@dataclass(frozen=True)
class Binary(Expr):
    op: str
    a: Expr
    b: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.a, self.b


@dataclass(frozen=True)
class Call(Expr):
    function: str
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True)
class Cast(Expr):
    type: str
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True)
class Select(Expr):
    """Only the chosen branch is evaluated, so the other may index out of bounds."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.condition, self.then, self.otherwise


@dataclass(frozen=True)
class Load(Expr):
    buffer: str
    indices: tuple[Expr, ...]
    type: str

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices


@dataclass(frozen=True)
class Reduce(Expr):
    """The body of a reducing stage. Lowering turns it into loops."""

    op: str
    axes: tuple[tuple[str, Expr], ...]
    value: Expr
    where: Expr = Const(True, "bool")

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.value, self.where, *(extent for _, extent in self.axes)


@dataclass(frozen=True)
class Buffer:
    """Row-major storage. A `local` one is private to a thread, a `shared` one to a block."""

    name: str
    shape: tuple[Expr, ...]
    dtype: str
    scope: str = "global"


class Stmt:
    pass


@dataclass(frozen=True)
class For(Stmt):
    var: str
    extent: Expr
    kind: str
    body: Stmt


@dataclass(frozen=True)
class Let(Stmt):
    var: str
    value: Expr
    body: Stmt


@dataclass(frozen=True)
class Seq(Stmt):
    statements: tuple[Stmt, ...] = ()


@dataclass(frozen=True)
class If(Stmt):
    condition: Expr
    then: Stmt
    otherwise: Stmt = Seq()


@dataclass(frozen=True)
class Store(Stmt):
    target: Load
    value: Expr


@dataclass(frozen=True)
class Allocate(Stmt):
    buffer: Buffer
    body: Stmt


@dataclass(frozen=True)
class Barrier(Stmt):
    pass


@dataclass(frozen=True)
class AllReduce(Stmt):
    """Combines a local cell over threadIdx.x, and leaves the result in it for every thread."""

    op: str
    target: Load
    scratch: str  # A shared buffer with a cell for each thread of the block.


@dataclass(frozen=True)
class Kernel:
    name: str
    body: Stmt
    unroll_limit: Expr = Const(0)  # Inner nests of up to this many stores are unrolled.
    min_blocks: Expr = Const(0)  # Blocks that must fit on one SM; 0 leaves it to the compiler.


@dataclass(frozen=True)
class Requirement:
    """A condition on the knobs, without which the program is not legal."""

    reason: str
    holds: Expr


@dataclass(frozen=True, repr=False)
class Program:
    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    temporaries: tuple[Buffer, ...]
    kernels: tuple[Kernel, ...]
    requirements: tuple[Requirement, ...] = ()

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """In the order in which the compiled code takes them."""
        return self.inputs + self.outputs + self.temporaries

    def __repr__(self) -> str:
        from cinnpy.ir.printer import show  # The printer imports this module.

        return show(self)


ZERO, ONE, TRUE, FALSE = Const(0), Const(1), Const(True, "bool"), Const(False, "bool")


def as_expr(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool):
        return Const(value, "bool")
    if isinstance(value, Integral):
        return Const(int(value))
    if isinstance(value, Real):
        return Const(float(value), "float32")
    raise InputError(f"expected a number or an expression, not a {type(value).__name__}")


def cast(value: Operand, dtype: str) -> Expr:
    expr = as_expr(value)
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Const) and dtype == arithmetic_type(dtype):
        convert = float if is_float(dtype) else bool if dtype == "bool" else int
        return Const(convert(expr.value), dtype)
    return Cast(dtype, expr)


def unify(a: Operand, b: Operand) -> tuple[Expr, Expr]:
    """Both in one type. A plain Python integer takes the type of the other side."""
    x, y = as_expr(a), as_expr(b)
    typed = [e.dtype for raw, e in ((a, x), (b, y)) if type(raw) is not int]
    dtype = arithmetic_type(*typed) if typed and typed != ["bool"] else INDEX
    return cast(x, dtype), cast(y, dtype)


def binary(op: str, a: Operand, b: Operand) -> Expr:
    """`a op b` with the types unified, integer constants folded and identities dropped."""
    x, y = (cast(a, "bool"), cast(b, "bool")) if op in ("and", "or") else unify(a, b)
    if op == "/" and not is_float(x.dtype):
        x, y = cast(x, "float32"), cast(y, "float32")
    if op in ("+", "-", "*") and x.dtype == "bool":
        x, y = cast(x, "int32"), cast(y, "int32")
    if is_float(x.dtype):
        return Binary(op, x, y)
    if op in ("//", "%") and isinstance(y, Const) and y.value <= 0:
        raise InputError(f"the divisor of {op} must be positive, not {y.value}")
    if isinstance(x, Const) and isinstance(y, Const):
        return Const(OPERATORS[op](x.value, y.value), "bool" if op in COMPARISONS else x.dtype)
    for constant, other, on_right in ((y, x, True), (x, y, False)):
        if isinstance(constant, Const):
            case = (op, constant.value)
            if case in (("+", 0), ("*", 1), ("and", 1), ("or", 0)):
                return other
            if on_right and case in (("-", 0), ("//", 1)):
                return other
            if case in (("*", 0), ("and", 0), ("or", 1)):
                return constant
    return Binary(op, x, y)


def ceil_div(a: Expr, b: Operand) -> Expr:
    return (a + (b - 1)) // b


def product(factors: Iterable[Operand]) -> Expr:
    return math.prod(factors, start=ONE)  # type: ignore[type-var, return-value]


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result = result & condition
    return result


def identity(op: str, dtype: str) -> Const:
    """The value that a reduction starts from."""
    if is_float(dtype):
        return Const({"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}[op], dtype)
    top = {"bool": 1, "int32": 2**31 - 1, "int64": 2**63 - 1}[dtype]
    bottom = 0 if dtype == "bool" else -top - 1
    return Const({"sum": 0, "prod": 1, "max": bottom, "min": top}[op], dtype)


def seq(statements: Iterable[Stmt]) -> Stmt:
    flat = [
        s for item in statements for s in (item.statements if isinstance(item, Seq) else [item])
    ]
    return flat[0] if len(flat) == 1 else Seq(tuple(flat))
