"""The IR as Python-like text."""

from collections.abc import Iterator

from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import Node

PRECEDENCE = {"or": 1, "and": 2, "+": 4, "-": 4, "*": 5, "/": 5, "//": 5, "%": 5}
PRECEDENCE |= dict.fromkeys(ir.COMPARISONS, 3)


def show(node: Node) -> str:
    if isinstance(node, ir.Expr):
        return _expr(node)
    if isinstance(node, ir.Buffer):
        return f"{node.name}: {node.dtype}[{', '.join(map(_expr, node.shape))}]"
    return "\n".join(_lines(node))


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
        case ir.Binary(name) | ir.Call(name) | ir.Cast(name):
            return f"{name}({', '.join(map(_expr, expr.operands))})"
        case ir.Select():
            return f"where({', '.join(map(_expr, expr.operands))})"
        case ir.Load(buffer, indices):
            return f"{buffer}[{', '.join(map(_expr, indices))}]"
        case ir.Reduce(op, axes, value, where):
            loops = "".join(f" for {name} in range({_expr(extent)})" for name, extent in axes)
            return f"{op}({_expr(value)}{loops}{'' if where == ir.TRUE else f' if {_expr(where)}'})"
    raise TypeError(f"not an expression: {expr!r}")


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
            yield from _block(f"if {_expr(condition)}:", then)
            if otherwise != ir.Seq():
                yield from _block("else:", otherwise)
        case ir.Store(target, value):
            yield f"{_expr(target)} = {_expr(value)}"
        case ir.Allocate(buffer, body):
            yield from _lines(buffer)
            yield from _lines(body)
        case ir.Buffer():
            yield f"{node.scope} {show(node)}"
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
