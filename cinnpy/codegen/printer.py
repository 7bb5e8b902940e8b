"""The part of printing that C, CUDA and HIP share."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from cinnpy.codegen import arithmetic
from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import dynamic_sizes, largest
from cinnpy.ir.dtypes import is_float, is_half
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.serial import unique_name
from cinnpy.ir.simplify import Facts, is_index
from cinnpy.targets import Target

SYMBOLS = {"//": "/", "and": "&&", "or": "||"}
LOOSEST_FIRST = [
    ["or"], ["and"], ["|"], ["^"], ["&"], ["==", "!="], ["<", "<="], ["+", "-"],
    ["*", "/", "//", "%"],
]  # fmt: skip
PRECEDENCE = {op: level for level, ops in enumerate(LOOSEST_FIRST, 1) for op in ops}
TIGHTEST = len(LOOSEST_FIRST) + 1
RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected
    public register reinterpret_cast requires restrict return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof union unsigned using virtual void volatile while xor xor_eq
    linux unix errno stdin stdout stderr assert math_errhandling omp parallel num_threads schedule
    unroll min max abs exp expf log logf sqrt sqrtf rsqrt rsqrtf tanh tanhf erf erff fabs fabsf
    pow powf fmod fmodf rint rintf all_reduce bfloat16 hip_bfloat16 from_bfloat16 to_bfloat16
    dyn_shared_buffer sin sinf cos cosf floor floorf""".split()
)
# Vector types, and the helpers that are named after a type.
HELPER_NAME = re.compile(r"(float|double|int|longlong)[24]|(.*_)?b?[fiu](8|16|32|64)(x\d+)?|.*_t")


def identifier(text: str, taken: Iterable[str] = ()) -> str:
    """A safe name for any text. In lower case it cannot meet a header's macro."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40].rstrip("_")
    name = name if name[:1].isalpha() else f"v{name}"
    return unique_name(name + "_" * (name in RESERVED or bool(HELPER_NAME.fullmatch(name))), taken)


def check_function_name(given: str) -> str:
    """The name that a user gave, if C allows it."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", given):
        raise InputError(
            f"{given!r} cannot name a function: use ASCII letters, digits and _, a letter first"
        )
    if given == "main" or given in RESERVED or HELPER_NAME.fullmatch(given):
        raise InputError(f"{given!r} cannot name a function: C or the generated code uses it")
    return given


def indent(lines: Iterable[str]) -> Iterator[str]:
    return ("  " + line for line in lines)


@dataclass(frozen=True)
class Scope:
    """The names and facts in force at one place in the source."""

    names: Mapping[tuple[str, str], str] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)

    def declare(self, kind: str, name: str, wanted: str) -> "Scope":
        return replace(
            self, names={**self.names, (kind, name): identifier(wanted, self.names.values())}
        )

    def with_variable(self, name: str, low: float, high: float) -> "Scope":
        label = name.partition("#")[0]
        short = (
            label[0] + label[-1] if label in ir.GPU_AXES else "".join(label.split(".")[1:]) or label
        )
        facts = replace(self.facts, ranges={**self.facts.ranges, name: (low, high)})
        return replace(self.declare("var", name, short), facts=facts)


class Printer:
    """A dialect supplies its types, functions, vectors, and the frame around the kernels."""

    types: Mapping[str, str] = {
        "bool": "bool",
        "int8": "signed char",
        "uint8": "unsigned char",
        "int32": "int",
        "int64": "long long",
        "float32": "float",
        "float64": "double",
    }
    inline = "static inline"
    restrict = "restrict"
    infinity = "INFINITY"
    nan = "NAN"

    def __init__(self, program: ir.Program, target: Target, name: str, wide: bool) -> None:
        self.program = program
        self.target = target
        self.name = name  # Of the function that users call.
        self.index = "long long" if wide else "int"
        self.sizes = dynamic_sizes(program.inputs)
        self.helpers: dict[str, str] = {}  # What the code turns out to need, in order.
        self.top = Scope()
        for buffer in program.buffers:
            self.top = self.top.declare("buffer", buffer.name, buffer.name)
        for size in self.sizes:
            self.top = self.top.declare("size", size.name, size.name)

    def need(self, name: str, definition: str) -> str:
        self.helpers.setdefault(name, definition)
        return name

    def type(self, dtype: str) -> str:
        return self.types[dtype]

    def parameters(self) -> list[str]:
        pointers = [
            f"{'const ' * (b in self.program.inputs)}{self.type(b.dtype)}* {self.restrict} "
            + self.top.names["buffer", b.name]
            for b in self.program.buffers
        ]
        return pointers + [f"{self.index} {self.top.names['size', s.name]}" for s in self.sizes]

    def describe_arguments(self) -> Iterator[str]:
        yield "Arguments, in order; arrays are dense, row-major and must not overlap:"
        for b in self.program.buffers:
            role = (
                "in"
                if b in self.program.inputs
                else "out"
                if b in self.program.outputs
                else "scratch"
            )
            shape = ", ".join(self.expr(extent, self.top) for extent in b.shape)
            yield f"  {self.top.names['buffer', b.name]}: {b.dtype}[{shape}], {role}"
        for size in self.sizes:
            yield (
                f"  {self.top.names['size', size.name]}: {self.index}, "
                f"from {size.low} to {size.high}"
            )

    def statement(self, stmt: ir.Stmt, scope: Scope) -> Iterator[str]:
        match stmt:
            case ir.For(_, _, "vector", ir.Store() as store):
                yield from self.vector_store(stmt, store, scope)
            case ir.For():
                yield from self.loop(stmt, scope)
            case ir.Let(var, value, body):
                inner = scope.with_variable(var, *scope.facts.bounds(value))
                yield f"const {self.index} {inner.names['var', var]} = {self.expr(value, scope)};"
                yield from self.statement(body, inner)
            case ir.If(condition, then, otherwise):
                yield f"if ({self.expr(condition, scope)}) {{"
                yield from indent(self.statement(then, scope))
                if otherwise != ir.Seq():
                    yield "} else {"
                    yield from indent(self.statement(otherwise, scope))
                yield "}"
            case ir.Store(target, ir.Binary("+", total, term)) if total == target and is_float(
                total.dtype
            ):
                yield f"{self.expr(target, scope)} += {self.expr(term, scope)};"
            case ir.Store(target, value):
                yield f"{self.expr(target, scope)} = {self.expr(value, scope)};"
            case ir.Allocate(ir.Buffer(name, shape, dtype, "local"), body) if (
                ir.product(shape) == ir.ONE
            ):
                inner = scope.declare("scalar", name, name)
                yield f"{self.type(dtype)} {inner.names['scalar', name]};"
                yield from self.statement(body, inner)
            case ir.Allocate(buffer, body):
                inner = scope.declare("buffer", buffer.name, buffer.name)
                yield self.allocate(buffer, inner.names["buffer", buffer.name])
                yield from self.statement(body, inner)
            case ir.Seq(statements):
                for number, each in enumerate(statements, 1):
                    # Its names must end before the next statement may use them again.
                    fenced = isinstance(each, ir.Let | ir.Allocate) and number < len(statements)
                    lines = self.statement(each, scope)
                    yield from ["{", *indent(lines), "}"] if fenced else lines
            case ir.Barrier() | ir.AllReduce():
                yield from self.synchronise(stmt, scope)
            case ir.Instruction():
                yield self.instruction(stmt, scope)
            case _:
                ir.unknown(stmt)

    def loop(self, loop: ir.For, scope: Scope) -> Iterator[str]:
        inner = scope.with_variable(loop.var, 0, scope.facts.bounds(loop.extent)[1] - 1)
        name, end = inner.names["var", loop.var], self.expr(loop.extent, scope, PRECEDENCE["+"])
        yield from self.pragmas(loop)
        yield f"for ({self.index} {name} = 0; {name} < {end}; ++{name}) {{"
        yield from indent(self.statement(loop.body, inner))
        yield "}"

    def allocate(self, buffer: ir.Buffer, name: str) -> str:
        """A dynamic extent gets room for its largest value: kernels have no heap."""
        cells = Evaluator({})(largest(ir.product(buffer.shape)))
        return f"{self.type(buffer.dtype)} {name}[{cells}];"

    def expr(self, expr: ir.Expr, scope: Scope, outer: int = 0) -> str:
        """In parentheses, if it binds less tightly than `outer`."""
        text, precedence = self._expr(expr, scope)
        return f"({text})" if precedence < outer else text

    def _expr(self, expr: ir.Expr, scope: Scope) -> tuple[str, int]:
        def operand(inner: ir.Expr, outer: int = 0) -> str:
            return self.expr(inner, scope, outer)

        match expr:
            case ir.Const(value, dtype):
                return self.constant(value, dtype), TIGHTEST - (value < 0)
            case ir.Var(name):
                return scope.names["var", name], TIGHTEST
            case ir.Size(name):
                return scope.names["size", name], TIGHTEST
            case ir.Load(buffer) if ("scalar", buffer) in scope.names:
                return scope.names["scalar", buffer], TIGHTEST
            case ir.Load(buffer, (index,)):
                return f"{scope.names['buffer', buffer]}[{operand(index)}]", TIGHTEST
            case ir.Binary(op, a, b) if _needs_function(expr, scope.facts):
                narrow = is_index(expr) and self.index == "int"
                dtype = "int32" if narrow else expr.dtype
                return self.function(op, dtype, operand(a), operand(b)), TIGHTEST
            case ir.Binary(op, a, b):
                level = PRECEDENCE[op]
                return f"{operand(a, level)} {SYMBOLS.get(op, op)} {operand(b, level + 1)}", level
            case ir.Select(condition, then, otherwise):
                chosen = operand(then, 1)
                if is_index(expr) and self.index != "int":  # C takes two small literals as int.
                    chosen = f"({self.index}){operand(then, TIGHTEST)}"
                return f"{operand(condition, 1)} ? {chosen} : {operand(otherwise, 1)}", 0
            case ir.Call("neg", value) if value.is_data and not is_float(value.dtype):
                return self.function("-", value.dtype, "0", operand(value)), TIGHTEST
            case ir.Call("neg" | "not" as op, value):
                return f"{'-' if op == 'neg' else '!'}{operand(value, TIGHTEST)}", TIGHTEST - 1
            case ir.Call("abs", value) if not is_float(value.dtype):
                if value.is_data:
                    return self.function("abs", value.dtype, operand(value)), TIGHTEST
                return self._expr(ir.Binary("max", value, -value), scope)
            case ir.Call(function, value):
                return self.call(function, value.dtype, operand(value)), TIGHTEST
            case ir.Cast(dtype, value) if is_half(dtype):
                return self.to_half(dtype, operand(ir.cast(value, "float32"))), TIGHTEST
            case ir.Cast("float32", value) if is_half(value.dtype):
                return self.from_half(value.dtype, operand(value)), TIGHTEST
            case ir.Cast(dtype, value):
                value = ir.cast(value, "float32") if is_half(value.dtype) else value
                return f"({self.type(dtype)}){operand(value, TIGHTEST)}", TIGHTEST
        ir.unknown(expr)

    def constant(self, value: float, dtype: str) -> str:
        if is_half(dtype):
            return self.to_half(dtype, self.constant(value, "float32"))
        if dtype == "bool":
            return "true" if value else "false"
        if not is_float(dtype):
            # The lowest integer has no literal: the minus sign is an operator.
            if value in (-(2**31), -(2**63)):
                return f"({self.constant(value + 1, dtype)} - 1)"
            return f"{value}{'LL' * (abs(value) >= 2**31)}"
        with np.errstate(over="ignore"):
            number = np.dtype(dtype).type(value)
        if not math.isfinite(number):
            return self.nan if math.isnan(number) else "-" * (value < 0) + self.infinity
        return f"{number!s}{'f' * (dtype == 'float32')}"

    def call(self, function: str, dtype: str, argument: str) -> str:
        return f"{'f' * (function == 'abs')}{function}{'f' * (dtype == 'float32')}({argument})"

    def function(self, op: str, dtype: str, *operands: str) -> str:
        """A call of the helper that does an operation as NumPy does."""
        name, definition = arithmetic.function(op, dtype, self.type(dtype))
        return f"{self.need(name, f'{self.inline} {definition}')}({', '.join(operands)})"

    def pragmas(self, loop: ir.For) -> list[str]:
        raise NotImplementedError

    def vector_store(self, loop: ir.For, store: ir.Store, scope: Scope) -> Iterator[str]:
        raise NotImplementedError

    def synchronise(self, stmt: ir.Stmt, scope: Scope) -> Iterator[str]:
        raise NotImplementedError

    def instruction(self, stmt: ir.Instruction, scope: Scope) -> str:
        raise NotImplementedError

    def to_half(self, dtype: str, value: str) -> str:
        raise NotImplementedError

    def from_half(self, dtype: str, value: str) -> str:
        raise NotImplementedError


def _needs_function(expr: ir.Binary, facts: Facts) -> bool:
    """Index arithmetic never overflows, and its divisors are positive: C's operators mostly do."""
    if expr.is_data:
        return arithmetic.has_function(expr.op, expr.a.dtype)
    may_round_down = expr.op in ("//", "%") and facts.bounds(expr.a)[0] < 0
    return may_round_down or expr.op in ("min", "max")
