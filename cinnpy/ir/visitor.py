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
    """The nodes directly below this one."""
    return node.operands if isinstance(node, Expr) else _nodes_in(_fields(node))


def walk(node: Node, below: Callable[[Any], Iterable[Node]] = children) -> Iterator[Node]:
    """The node and all below it, parents first. An expression that repeats comes once."""
    seen: set[Expr] = set()
    stack = [node]
    while stack:
        top = stack.pop()
        if isinstance(top, Expr):
            if top in seen:
                continue
            seen.add(top)
        yield top
        stack.extend(reversed(list(below(top))))


def bottom_up(node: N, below: Callable[[Any], Iterable[Any]] = children) -> list[N]:
    """The node and all below it, each once, children first. No depth overflows Python's stack."""
    order, seen = [], {id(node)}
    stack = [(node, iter(below(node)))]
    while stack:
        parent, waiting = stack[-1]
        child = next(waiting, None)
        if child is None:
            order.append(parent)
            stack.pop()
        elif id(child) not in seen:
            seen.add(id(child))
            stack.append((child, iter(below(child))))
    return order


def find(node: Node, kind: type[T]) -> list[T]:
    """All nodes of one class, parents first. A search for statements skips the expressions."""
    below = _not_expressions if issubclass(kind, Stmt) else children
    return [inner for inner in walk(node, below) if isinstance(inner, kind)]


def _not_expressions(node: Node) -> list[Node]:
    return [child for child in children(node) if not isinstance(child, Expr)]


def unconditional(expr: Expr) -> Iterator[Node]:
    """The nodes that are evaluated whichever way the selects go."""
    return walk(expr, lambda n: [n.condition] if isinstance(n, Select) else n.operands)


def unconditional_loads(expr: Expr) -> list[Load]:
    """The loads that happen whichever way the selects go."""
    return [node for node in unconditional(expr) if isinstance(node, Load)]


def map_children(node: N, change: Callable[[Any], Any]) -> N:
    """A copy with `change` applied to each child; the node itself if none changed."""
    if isinstance(node, Binary):  # Most nodes are, so they get a short cut.
        a, b = change(node.a), change(node.b)
        return node if a is node.a and b is node.b else type(node)(node.op, a, b)

    def apply(value: Any) -> Any:
        if isinstance(value, tuple):
            items = tuple(map(apply, value))
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        return change(value) if isinstance(value, Node) else value

    old = tuple(_fields(node))
    new = apply(old)
    return node if new is old else type(node)(*new)


def rewrite(node: N, rule: Callable[[Any], Any]) -> N:
    """Apply `rule` once to the node and to all below it, children first."""
    done: dict[int, Any] = {}  # Only the nodes that have changed.

    def rewritten(child: Any) -> Any:
        return done.get(id(child), child)

    for old in bottom_up(node):
        has_changed = done and any(id(child) in done for child in children(old))
        new = rule(map_children(old, rewritten) if has_changed else old)
        if new is not old:
            done[id(old)] = new
    return rewritten(node)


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
