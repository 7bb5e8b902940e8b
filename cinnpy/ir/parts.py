"""Common subexpressions: an expression as a list of parts that are each written once.

Written out, `t * tanh(t)` holds t twice, so n such steps hold the first t 2**n times. In parts:

    t0 = x[i] * tanh(x[i])
    t1 = t0 * tanh(t0)
    rest: t1 * tanh(t1)

Stored definitions, the IR's text and generated source all use this one way to stay small.
"""

from collections import Counter
from collections.abc import Callable

from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import bottom_up, map_children

SMALL_TREE = 200  # Up to this many nodes, an expression is stored and shown as it was written.
DEEPEST = 32  # A longer chain of operations is cut too: recursion has its limits, in compilers too.


def parts_of(expr: ir.Expr) -> list[ir.Expr]:
    """The operations on data that deserve a name, each after those that it uses."""
    nodes = bottom_up(expr)
    uses = Counter(operand for node in nodes for operand in node.operands)
    parts, depths = [], dict[ir.Expr, int]()
    for node in nodes[:-1]:
        depths[node] = 1 + max((depths[operand] for operand in node.operands), default=0)
        computes = node.is_data and not isinstance(node, ir.Load | ir.Const)
        if computes and (uses[node] > 1 or depths[node] > DEEPEST):
            parts.append(node)
            depths[node] = 1
    return parts


def take_apart(
    expr: ir.Expr, stand_in: Callable[[int, ir.Expr], ir.Expr]
) -> tuple[list[ir.Expr], ir.Expr]:
    """The parts and the rest, with `stand_in(number, part)` wherever they used a part."""
    named, parts = set(parts_of(expr)), list[ir.Expr]()
    short: dict[ir.Expr, ir.Expr] = {}
    for node in bottom_up(expr):
        short[node] = map_children(node, short.__getitem__)
        if node in named:
            parts.append(short[node])
            short[node] = stand_in(len(parts) - 1, node)
    return parts, short[expr]
