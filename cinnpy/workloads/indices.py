"""What `define` does to a stage's index arithmetic, once it knows the axes' extents."""

from dataclasses import replace

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import INDEX, integer_range
from cinnpy.ir.simplify import Facts, is_index, simplify_expr
from cinnpy.ir.visitor import find, map_children, rewrite
from cinnpy.workloads.definition import Definition

LONGEST_INDEX = 300  # In nodes. The simplifier's time grows with an expression as written out.


def settle_indices(stage: Definition) -> Definition:
    """Drop the divisions that the extents decide, and mark as data what may overflow.

    With f below 64, `f // 64 * 64 + c` is `c`: sketch rules then see that f does not move it.
    `i * 2**62 % 7` wraps around in NumPy, so the compiler must not treat it as exact.
    """
    facts = stage.facts

    def settle(node: ir.Expr) -> ir.Expr:
        if node.is_data:
            return node
        if node.tree_size > LONGEST_INDEX or _may_overflow(node, facts):
            return map_children(node, ir.as_data)
        if is_index(node) and _divisions(simple := simplify_expr(node, facts)) < _divisions(node):
            return simple
        # An operand may have become 0 or 1.
        return ir.binary(node.op, node.a, node.b) if isinstance(node, ir.Binary) else node

    return replace(stage, body=rewrite(stage.body, settle))


def _may_overflow(expr: ir.Expr, facts: Facts) -> bool:
    if not (is_index(expr) and expr.operands):
        return False
    (low, high), (lowest, highest) = facts.bounds(expr), integer_range(INDEX)
    return low < lowest or high > highest


def _divisions(expr: ir.Expr) -> int:
    return sum(node.op in ("//", "%") for node in find(expr, ir.Binary))
