"""The IR as Python-like text."""

from collections.abc import Iterator

from cinnpy.ir import nodes as ir
from cinnpy.ir.parts import SMALL_TREE, take_apart
from cinnpy.ir.visitor import Node

LOOSEST_FIRST = [
    ["or"], ["and"], ir.COMPARISONS, ["|"], ["^"], ["&"], ["<<", ">>"], ["+", "-"],
    ["*", "/", "//", "%"],
]  # fmt: skip
PRECEDENCE = {op: level for level, ops in enumerate(LOOSEST_FIRST, 1) for op in ops}


def show(node: Node) -> str:
    """Any node as text."""
    if isinstance(node, ir.Expr):
        return _with_parts(node)
    if isinstance(node, ir.Buffer):
        return f"{node.name}: {node.dtype}[{', '.join(map(_expr, node.shape))}]"
    return "\n".join(_lines(node))


def _with_parts(expr: ir.Expr) -> str:
    """A large expression reads `t1 * t1 where t0 = ...; t1 = ...`."""
    if expr.tree_size <= SMALL_TREE:
        return _expr(expr)
    parts, rest = take_apart(expr, lambda number, _: ir.Var(f"t{number}"))
    names = "; ".join(f"t{number} = {_expr(part)}" for number, part in enumerate(parts))
    return f"{_expr(rest)} where {names}" if parts else _expr(rest)


def _expr(expr: ir.Expr, outer: int = 0) -> str:
    match expr:
        case ir.Const(value) | ir.Knob(_, int(value)):
            return repr(value)
        case ir.Var(name) | ir.Size(name):
            return name
        case ir.Knob(name):
            return f"${name}"
        case ir.Binary(op, a, b) if op in PRECEDENCE:
            text = f"{_expr(a, PRECEDENCE[op])} {op} {_expr(b, PRECEDENCE[op] + 1)}"
            return f"({text})" if PRECEDENCE[op] < outer else text
        case ir.Binary("**", a, b):
            return f"power({_expr(a)}, {_expr(b)})"
        case ir.Binary(name) | ir.Call(name) | ir.Cast(name):
            return f"{name}({', '.join(map(_expr, expr.operands))})"
        case ir.Select():
            return f"where({', '.join(map(_expr, expr.operands))})"
        case ir.Load(buffer, indices):
            return f"{buffer}[{', '.join(map(_expr, indices))}]"
        case ir.Reduce(op, axes, value, where):
            loops = "".join(f" for {name} in range({_expr(extent)})" for name, extent in axes)
            return f"{op}({_expr(value)}{loops}{'' if where == ir.TRUE else f' if {_expr(where)}'})"
    ir.unknown(expr)


def _block(header: str, *body: Node) -> Iterator[str]:
    yield header
    yield from ("  " + line for node in body for line in _lines(node))


def _lines(node: Node) -> Iterator[str]:
    match node:
        case ir.For(var, extent, kind, body):
            kind = "range" if kind == "serial" else kind
            yield from _block(f"for {var} in {kind}({_expr(extent)}):", body)
        case ir.Let(var, value, body):
            yield f"{var} = {_expr(value)}"
            yield from _lines(body)
        case ir.If(condition, then, otherwise):
            yield from _block(f"if {show(condition)}:", then)
            if otherwise != ir.Seq():
                yield from _block("else:", otherwise)
        case ir.Store(target, value):
            yield f"{_expr(target)} = {show(value)}"
        case ir.Allocate(buffer, body):
            yield from _lines(buffer)
            yield from _lines(body)
        case ir.Buffer():
            swizzle = ir.ZERO if node.swizzle is None else node.swizzle
            note = "" if swizzle == ir.ZERO else f"  # swizzle {_expr(swizzle)}"
            yield f"{node.scope} {show(node)}{note}"
        case ir.Intrinsic(name, body):
            yield from _block(f"as {name}:", body)
        case ir.Pipeline(depth, fill, use):
            yield from _block(f"ahead, in {_expr(depth)} stages:", fill)
            yield from _lines(use)
        case ir.Seq(statements):
            yield from (line for statement in statements for line in _lines(statement))
        case ir.Barrier():
            yield "barrier()"
        case ir.AllReduce(op, target):
            yield f"all_reduce({op}, {_expr(target)})"
        case ir.Kernel(name, body, limit):
            note = "" if limit == ir.ZERO else f"  # unroll up to {_expr(limit)}"
            yield from _block(f"kernel {name}:{note}", body)
        case ir.Requirement(reason, holds):
            yield f"require {_expr(holds)}  # {reason}"
        case ir.Program(name, inputs, outputs, temporaries, kernels):
            header = (
                f"def {name}({', '.join(map(show, inputs))}) -> {', '.join(map(show, outputs))}:"
            )
            yield from _block(header, *temporaries, *kernels)
        case _:
            ir.unknown(node)
