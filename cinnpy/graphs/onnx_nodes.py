"""An ONNX graph's nodes as plain data: functions are expanded, and the nodes are put in order."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from cinnpy.errors import InputError

# Functions that each call the next one twice double the nodes at every level.
MOST_EXPANDED_NODES, MOST_NESTED_CALLS = 50_000, 100


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator or of a function. An input that is left out has the empty name."""

    operator: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Parameter:
    """An attribute of a node inside a function, whose value the function's caller gives."""

    name: str


@dataclass(frozen=True)
class Function:
    """An operator that the file itself defines, as nodes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    defaults: Mapping[str, Any]
    nodes: tuple[Node, ...]


def expanded(
    nodes: Sequence[Node], functions: Mapping[str, Function], tensors: set[str]
) -> list[Node]:
    """Replace each call of a function by its nodes. `tensors` holds the names that are in use."""
    serial_numbers, result, added = count(), [], 0

    def unused(name: str) -> str:
        return next(new for n in serial_numbers if (new := f"{name}__{n}") not in tensors)

    waiting = [(node, 0) for node in reversed(nodes)]
    while waiting:
        node, depth = waiting.pop()
        if node.operator not in functions:
            result.append(node)
            continue
        if depth == MOST_NESTED_CALLS:
            raise InputError(
                f"the function {node.operator} calls itself, "
                f"or lies deeper than the limit of {MOST_NESTED_CALLS} calls"
            )
        body = list(_body(node, functions[node.operator], unused))
        if (added := added + len(body)) > MOST_EXPANDED_NODES:
            raise InputError(
                f"its functions expand to more than the limit of {MOST_EXPANDED_NODES:,} nodes"
            )
        waiting += [(each, depth + 1) for each in reversed(body)]
    return result


def _body(call: Node, function: Function, unused: Callable[[str], str]) -> Iterator[Node]:
    """Yield the function's nodes, with the caller's tensors and attributes filled in."""
    if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise InputError(f"{call.name!r} has more inputs or outputs than {call.operator} takes")
    made = {name: unused(name) for node in function.nodes for name in node.outputs}
    names = made | dict.fromkeys(["", *function.inputs], "")
    names |= zip(function.inputs, call.inputs, strict=False)
    returned = {
        outer: inner for inner, outer in zip(function.outputs, call.outputs, strict=False) if outer
    }
    names |= {inner: outer for outer, inner in returned.items() if inner in made}
    given = {**function.defaults, **call.attributes}

    def renamed(own: Sequence[str]) -> tuple[str, ...]:
        if unknown := [name for name in own if name not in names]:
            raise InputError(f"nothing in the function {call.operator} makes {unknown[0]!r}")
        return tuple(names[name] for name in own)

    for node in function.nodes:
        attributes = {
            key: given[value.name] if isinstance(value, Parameter) else value
            for key, value in node.attributes.items()
            if not isinstance(value, Parameter) or value.name in given
        }
        reads, writes = renamed(node.inputs), renamed(node.outputs)
        yield Node(node.operator, unused(node.name), reads, writes, attributes)
    for outer, inner in returned.items():
        if names.get(inner) != outer:  # It returns one of its inputs, or one tensor twice.
            yield Node("Identity", call.name, renamed([inner]), (outer,), {})


def in_order(nodes: Sequence[Node], given: set[str]) -> list[Node]:
    """Put each node after those that it reads, and otherwise keep the file's order.

    `given` holds the names of the inputs and the constants.
    """
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise InputError(f"not a sound ONNX model: two tensors are called {name!r}")
            makers[name] = number
    awaited = [{makers[name] for name in node.inputs if name in makers} for node in nodes]
    readers = defaultdict(list)
    for number, own in enumerate(awaited):
        for maker in own:
            readers[maker].append(number)
    ready, ordered = [number for number, own in enumerate(awaited) if not own], []
    while ready:
        ordered.append(nodes[number := heapq.heappop(ready)])
        for reader in readers[number]:
            awaited[reader].remove(number)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    if stuck := [node.name for node, own in zip(nodes, awaited, strict=True) if own]:
        raise InputError(f"not a sound ONNX model: {stuck[0]!r} waits for nodes that form a loop")
    return ordered
