"""The loop IR. Every node is immutable and compares by structure.

    Expr    = Const | Var | Knob | Size | Binary | Call | Cast | Select | Load | Reduce
    Stmt    = For | Let | If | Store | Allocate | Seq | Barrier | AllReduce
            | Intrinsic | Pipeline | Instruction
    Program = inputs, outputs, temporaries, Kernel*, Requirement*

A loop runs from 0 and its extent is its trip count. Operations mean what they mean in NumPy:
`//` and `%` round down, integers wrap around, and `min` and `max` pass a NaN on.
A loop bound to a GPU axis names that axis's index: it does not repeat its body within a thread.

An expression is either *index arithmetic* or *data*. Index arithmetic is exact integer arithmetic
on loop variables, sizes and knobs, and comparisons of it. The compiler rearranges it freely. Data
is the rest, such as anything with a load, a float or a cast in it, and is computed as written.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NoReturn, TypeAlias

from cinnpy.errors import InputError
from cinnpy.ir.dtypes import INDEX, arithmetic_type, integer_range, is_float, wrap_around
from cinnpy.ir.interning import Interned

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
GPU_AXES = BLOCK_AXES + THREAD_AXES
LOOP_KINDS = ("serial", "parallel", "vector", "unroll", "vthread", *GPU_AXES)
SCOPES = ("global", "shared", "warp", "local")
WARP_LANES = 32  # Of the GPUs whose tensor cores we use.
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
DATA_OPERATORS = ("**", "&", "|", "^", "<<", ">>")  # Never index arithmetic, and never folded.
MATH_FUNCTIONS = ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sin", "cos")
ROUNDINGS = ("floor", "rint")
FUNCTIONS = ("neg", "not", "abs", *ROUNDINGS, *MATH_FUNCTIONS)
# Only what is associative and commutative, so that no schedule can change a result.
REDUCTIONS = {"sum": "+", "prod": "*", "max": "max", "min": "min"}
NO_TRUTH_VALUE = "an expression has no truth value; use where, maximum, minimum, & or |"

Operand: TypeAlias = "Expr | Wrapper | int | float"


class Wrapper:
    """An expression with operators of its own, as the compute language has."""

    expr: Expr


def _operator(op: str, flip: bool = False) -> Callable[[Expr, Operand], Expr]:
    def apply(self: Expr, other: Operand) -> Expr:
        if isinstance(other, Wrapper):
            return NotImplemented  # Python then asks the wrapper.
        return binary(op, other, self) if flip else binary(op, self, other)

    return apply


class Expr(metaclass=Interned):
    """Python's operators build expressions, except `==`, which compares their structure."""

    # Worked out from the operands' when a node is made, so that asking never walks the tree.
    dtype: str
    variables: frozenset[str]  # The names of the loop variables that the value depends on.
    is_static: bool  # Made of constants and knobs alone, so the compiler knows the value.
    has_knobs: bool
    reads_memory: bool
    is_data: bool
    tree_size: int  # The nodes that it would take to write out, with every repeat.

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
        raise InputError(NO_TRUTH_VALUE)

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy, or an unpickled node, goes through the constructor and so is interned too."""
        return type(self), tuple(getattr(self, f.name) for f in fields(self))  # type: ignore[arg-type]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    def identity(self) -> Iterable[Any]:
        """What tells this node from others of its class. Asked before `summarise` adds to it."""
        return vars(self).values()

    def summarise(self) -> None:
        """Fill in the attributes that follow from the operands'."""
        dtype = _result_type(self)
        variables = frozenset([self.name] if isinstance(self, Var) else [])
        is_static = not isinstance(self, Var | Size | Load | Reduce)
        has_knobs = isinstance(self, Knob)
        reads_memory = isinstance(self, Load)
        is_data = dtype not in (INDEX, "bool") or _makes_data(self)
        tree_size = 1
        for operand in self.operands:
            variables |= operand.variables
            is_static &= operand.is_static
            has_knobs |= operand.has_knobs
            reads_memory |= operand.reads_memory
            is_data |= operand.is_data
            tree_size += operand.tree_size
        if isinstance(self, Reduce):
            variables -= {name for name, _ in self.axes}
        vars(self).update(
            dtype=dtype,
            variables=variables,
            is_static=is_static,
            has_knobs=has_knobs,
            reads_memory=reads_memory,
            is_data=is_data,
            tree_size=tree_size,
        )


def _result_type(expr: Expr) -> str:
    match expr:
        case Binary(op) if op in COMPARISONS:
            return "bool"
        case Binary(_, value) | Call(_, value) | Select(_, value) | Reduce(_, _, value):
            return value.dtype
        case Const(_, dtype) | Cast(dtype) | Load(_, _, dtype):
            return dtype
    return INDEX


def _makes_data(expr: Expr) -> bool:
    if isinstance(expr, Binary):
        return expr.op in DATA_OPERATORS
    return isinstance(expr, Load | Cast | Reduce)


@dataclass(frozen=True, eq=False)
class Const(Expr):
    """A number. A float keeps all of its digits here, and is rounded when it is printed."""

    value: int | float
    type: str = INDEX

    def __post_init__(self) -> None:
        python_type = float if is_float(self.type) else bool if self.type == "bool" else int
        object.__setattr__(self, "value", python_type(self.value))

    def identity(self) -> Iterable[Any]:
        return repr(self.value), self.type  # As text, 0.0 differs from -0.0, and NaN equals NaN.


@dataclass(frozen=True, eq=False)
class Var(Expr):
    """A loop's variable, or a name that a Let gave."""

    name: str


@dataclass(frozen=True, eq=False)
class Knob(Expr):
    """An integer that the search chooses, or with `pinned` one that a person chose.

    Lowering cannot see through either, so a hand-written schedule and a sketch with the same
    numbers give the same program, and so the same features.
    """

    name: str
    pinned: int | None = None


@dataclass(frozen=True, eq=False)
class Size(Expr):
    """An extent known only when the kernel is called, from `low` to `high` inclusive."""

    name: str
    low: int = 1
    high: int = 2**31 - 1

    @property
    def typical(self) -> int:
        return round(math.sqrt(self.low * self.high))


@dataclass(frozen=True, eq=False)
class Binary(Expr):
    """One of OPERATORS or DATA_OPERATORS, on two operands of one type."""

    op: str
    a: Expr
    b: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.a, self.b


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """One of FUNCTIONS."""

    function: str
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """A conversion. One to the type that the value has already marks it as data."""

    type: str
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """Only the chosen branch is evaluated, so the other may index out of bounds."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.condition, self.then, self.otherwise


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """One cell of a buffer."""

    buffer: str
    indices: tuple[Expr, ...]
    type: str

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.indices


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """The body of a reducing stage. Lowering turns it into loops."""

    op: str
    axes: tuple[tuple[str, Expr], ...]
    value: Expr
    where: Expr = field(default_factory=lambda: Const(True, "bool"))

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.value, self.where, *(extent for _, extent in self.axes)


@dataclass(frozen=True)
class Buffer:
    """Row-major storage, in one of SCOPES.

    A `local` buffer is private to a thread, and a `shared` one to a block. A `warp` buffer is
    spread over the registers of the 32 threads that differ only in threadIdx.x.
    """

    name: str
    shape: tuple[Expr, ...]
    dtype: str
    scope: str = "global"
    swizzle: Expr | None = None  # Not 0 if its addresses go through `ir.swizzle`.
    slots: Expr | None = None  # How many of it a Pipeline keeps, for that many iterations.


class Stmt:
    """A statement. A pass that meets a kind which it does not know must call `unknown`."""


@dataclass(frozen=True)
class For(Stmt):
    """`for var in range(extent): body`, run as `kind` says: one of LOOP_KINDS."""

    var: str
    extent: Expr
    kind: str
    body: Stmt


@dataclass(frozen=True)
class Let(Stmt):
    """A name for an index, within `body`."""

    var: str
    value: Expr
    body: Stmt


@dataclass(frozen=True)
class Seq(Stmt):
    """Statements in order."""

    statements: tuple[Stmt, ...] = ()


@dataclass(frozen=True)
class If(Stmt):
    """A guard."""

    condition: Expr
    then: Stmt
    otherwise: Stmt = Seq()


@dataclass(frozen=True)
class Store(Stmt):
    """`target = value`."""

    target: Load
    value: Expr


@dataclass(frozen=True)
class Allocate(Stmt):
    """A local or shared buffer that lives as long as `body` runs."""

    buffer: Buffer
    body: Stmt


@dataclass(frozen=True)
class Barrier(Stmt):
    """Waits for all of a block's threads."""


@dataclass(frozen=True)
class AllReduce(Stmt):
    """Combines a local cell over threadIdx.x, and leaves the result in it for every thread."""

    op: str
    target: Load
    scratch: str  # A shared buffer with a cell for each thread of the block.


@dataclass(frozen=True)
class Intrinsic(Stmt):
    """One instruction of a whole warp. `body` says what it does, as plain loops that run once."""

    name: str
    body: Stmt


@dataclass(frozen=True)
class Pipeline(Stmt):
    """A loop's body, in which `fill` writes shared buffers and `use` reads them.

    It means the one and then the other. But fills may run up to `depth - 1` iterations ahead.
    """

    depth: Expr
    fill: Stmt
    use: Stmt


@dataclass(frozen=True)
class Instruction(Stmt):
    """A CPU's prefetch, or one thread's part in a PTX instruction. Only codegen makes these."""

    opcode: str
    operands: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """One loop nest. On a GPU it is one launch."""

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
    """Kernels that run in order, and the buffers that they share."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    temporaries: tuple[Buffer, ...]
    kernels: tuple[Kernel, ...]
    requirements: tuple[Requirement, ...]

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """In the order in which the compiled code takes them."""
        return self.inputs + self.outputs + self.temporaries

    def __repr__(self) -> str:
        from cinnpy.ir.printer import show  # The printer imports this module.

        return show(self)


ZERO, ONE, TRUE, FALSE = Const(0), Const(1), Const(True, "bool"), Const(False, "bool")


def unknown(node: object) -> NoReturn:
    """Passing over a new kind of node would give a wrong program, or wrong features, in silence."""
    raise TypeError(f"this pass does not know the node {type(node).__name__}")


def as_expr(value: Operand) -> Expr:
    """A Python integer becomes an index, and a Python float a float32."""
    if isinstance(value, Expr):
        return value
    if type(value) is int:
        return _index_constant(value)
    if isinstance(value, Wrapper):
        return value.expr
    if isinstance(value, bool):
        return Const(value, "bool")
    if isinstance(value, Integral):
        return Const(int(value))
    if isinstance(value, Real):
        return Const(float(value), "float32")
    raise InputError(f"expected a number or an expression, not a {type(value).__name__}")


@lru_cache(maxsize=4096)
def _index_constant(value: int) -> Const:
    return Const(value)


def cast(value: Operand, dtype: str) -> Expr:
    """The value in another type. A constant is converted at once."""
    expr = as_expr(value)
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Const) and dtype == arithmetic_type(dtype):
        if dtype not in ("int32", INDEX):
            return Const(expr.value, dtype)
        if math.isfinite(expr.value):
            return Const(wrap_around(int(expr.value), dtype), dtype)
    return Cast(dtype, expr)


def as_data(expr: Expr) -> Expr:
    """The same value, which the compiler then takes as it is written."""
    return expr if expr.is_data else Cast(expr.dtype, expr)


def unify(a: Operand, b: Operand) -> tuple[Expr, Expr]:
    """Both in one type. A plain Python integer takes the type of the other side."""
    x, y = as_expr(a), as_expr(b)
    if x.dtype == y.dtype == INDEX:  # By far the most common case.
        return x, y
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
    if is_float(x.dtype) or op in DATA_OPERATORS:
        return Binary(op, x, y)
    if op in ("//", "%") and isinstance(y, Const) and y.value <= 0:
        if x.is_data:
            return Binary(op, x, y)
        raise InputError(f"the divisor of {op} must be positive, not {y.value}")
    if isinstance(x, Const) and isinstance(y, Const):
        result = OPERATORS[op](x.value, y.value)
        if op in COMPARISONS:
            return Const(result, "bool")
        if x.dtype == INDEX:
            return as_expr(result)
        return Const(wrap_around(result, x.dtype) if x.dtype == "int32" else result, x.dtype)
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
    """`a / b`, rounded up."""
    return (a + (as_expr(b) - 1)) // b


def product(factors: Iterable[Operand]) -> Expr:
    """The factors multiplied; 1 if there are none."""
    return math.prod(factors, start=ONE)  # type: ignore[type-var, return-value]


def all_of(conditions: Iterable[Expr]) -> Expr:
    """The conditions joined by `and`; true if there are none."""
    result: Expr = TRUE
    for condition in conditions:
        result = result & condition
    return result


def identity(op: str, dtype: str) -> Const:
    """The value that a reduction starts from."""
    if is_float(dtype):
        return Const({"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}[op], dtype)
    bottom, top = integer_range(dtype)
    return Const({"sum": 0, "prod": 1, "max": bottom, "min": top}[op], dtype)


def seq(statements: Iterable[Stmt]) -> Stmt:
    """The statements as one, with no Seq directly inside another."""
    flat = [
        s for item in statements for s in (item.statements if isinstance(item, Seq) else [item])
    ]
    return flat[0] if len(flat) == 1 else Seq(tuple(flat))
