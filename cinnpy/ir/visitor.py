"""Walking and rewriting, written once over the nodes' fields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

from cinnpy.ir.nodes import (
    Binary,
    Buffer,
    Const,
    Expr,
    Kernel,
    Knob,
    Load,
    Program,
    Requirement,
    Select,
    Size,
    Stmt,
    Var,
    binary,
)

Node = Expr | Stmt | Buffer | Kernel | Requirement | Program
N = TypeVar("N", bound=Node)
T = TypeVar("T")


@cache
def _field_names(node_type: Any) -> tuple[str, ...]:
    return tuple(node_type.__dataclass_fields__)


def _fields(node: Any) -> list[Any]:
    return [getattr(node, name) for name in _field_names(node.__class__)]


def _nodes_in(values: Iterable[Any]) -> Iterator[Node]:
    for value in values:
        if isinstance(value, tuple):
            yield from _nodes_in(value)
        elif isinstance(value, Node):
            yield value


def children(node: Node) -> Iterable[Node]:
    return node.operands if isinstance(node, Expr) else _nodes_in(_fields(node))


def walk(node: Node) -> Iterator[Node]:
    """The node and all below it, parents first."""
    stack = [node]
    while stack:
        top = stack.pop()
        yield top
        stack.extend(reversed(list(children(top))))


def find(node: Node, kind: type[T]) -> list[T]:
    """All nodes of one class, parents first. A search for statements skips the expressions."""
    found: list[Any] = []
    stack = [node]
    skip = Expr if issubclass(kind, Stmt) else ()
    while stack:
        top = stack.pop()
        if isinstance(top, kind):
            found.append(top)
        stack.extend(reversed([child for child in children(top) if not isinstance(child, skip)]))
    return found


def unconditional_loads(expr: Expr) -> Iterator[Load]:
    """The loads that happen whichever way the selects go."""
    if isinstance(expr, Load):
        yield expr
    for operand in expr.operands[: 1 if isinstance(expr, Select) else None]:
        yield from unconditional_loads(operand)


def map_children(node: N, change: Callable[[Any], Any]) -> N:
    """A copy with `change` applied to each child; the node itself if none changed."""

    def apply(value: Any) -> Any:
        if isinstance(value, tuple):
            items = tuple(map(apply, value))
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        return change(value) if isinstance(value, Node) else value

    old = tuple(_fields(node))
    new = apply(old)
    return node if new is old else type(node)(*new)


def rewrite(node: N, rule: Callable[[Any], Any]) -> N:
    """Apply `rule` to every node, children first. Shared subtrees are rewritten once."""
    done: dict[int, Any] = {}

    def visit(old: Any) -> Any:
        if id(old) not in done:
            done[id(old)] = rule(map_children(old, visit))
        return done[id(old)]

    return visit(node)


def fold(node: Any) -> Any:
    """Works out an operation on two integer constants, which the simplifier counts on."""
    if isinstance(node, Binary) and isinstance(node.a, Const) and isinstance(node.b, Const):
        return binary(node.op, node.a, node.b)
    return node


def substitute(node: N, values: Mapping[str, Expr]) -> N:
    """Replace loop variables by name."""
    return rewrite(node, lambda n: values.get(n.name, n) if isinstance(n, Var) else fold(n))


def specialise(node: N, values: Mapping[str, int]) -> N:
    """Fill in knobs and sizes by name. Only what is wholly constant is folded."""

    def fill(n: Node) -> Node:
        match n:
            case Knob(_, int(pinned)):
                return Const(pinned)
            case Knob(name) | Size(name) if name in values:
                return Const(int(values[name]))
        return fold(n)

    return rewrite(node, fill)
