"""The JSON in which TVM saves an object: a list of nodes that refer to each other by position.

It has had two spellings. This is `x + y` in each, where the nodes 7 and 8 are x and y:

    {"type_key": "tir.Add", "attrs": {"a": "7", "b": "8", "dtype": "float32"}}
    {"type": "prim.Add", "data": {"a": 7, "b": 8, "ty": 3}}

Before TVM 0.27 an integer's `value` is the number itself. From then on it refers to a node that
holds the number, and only the version in the graph's `metadata` tells the two apart.

Neither spelling says which numbers are references, so the reader says it: `node["a"]` follows
one, and `node.value("kind")` does not. Only the nodes that are asked for are ever looked at.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from cinnpy.errors import InputError

FIRST_WITH_INTEGER_NODES = (0, 27)
OLDER_NAMES = {
    "SBlock": "Block",
    "SBlockRealize": "BlockRealize",
    "TensorLoad": "BufferLoad",
    "TensorRegion": "BufferRegion",
}


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    """Turn the errors that malformed data raises into an InputError that calls `what` damaged."""
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"damaged {what}: it is nested too deeply") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"damaged {what}: it is not in MetaSchedule's form") from None


@dataclass(frozen=True)
class Node:
    """One object of a graph. Two are equal if they have the same position."""

    position: int
    nodes: list[dict[str, Any]] = field(compare=False, repr=False)
    has_integer_nodes: bool = field(compare=False, repr=False)

    @staticmethod
    def root_of(text: str | bytes) -> Node:
        """Parse a graph's JSON and return its root object."""
        graph = json.loads(text)
        root = graph["root_index"] if "root_index" in graph else graph["root"]
        version = re.findall("[0-9]+", graph.get("metadata", {}).get("tvm_version", ""))
        has_integer_nodes = tuple(map(int, version[:2])) >= FIRST_WITH_INTEGER_NODES
        return Node(0, graph["nodes"], has_integer_nodes)._at(root)

    @property
    def kind(self) -> str:
        """The object's type with no namespace, such as Add, or "None" for a null."""
        whole_name = self._json["type"] if "type" in self._json else self._json["type_key"]
        name = whole_name.rpartition(".")[2]
        return OLDER_NAMES.get(name, name or "None")

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def __getitem__(self, name: str) -> Node:
        return self._at(self._fields[name])

    def first(self, *names: str) -> Node:
        """Follow the first of these fields that exists. TVM's versions name some differently."""
        return [self[name] for name in names if name in self][0]  # noqa: RUF015

    def value(self, name: str) -> Any:
        """Return a field that is not a reference. In the older spelling, a number is text."""
        return self._fields[name]

    @property
    def items(self) -> list[Node]:
        """The items of an array. For a map, each key is followed by its value."""
        return [self._at(position) for position in self._json.get("data", [])]

    @property
    def text(self) -> str:
        """The text of a string, or the name of an operator."""
        if "repr_b64" in self._json:
            return base64.b64decode(self._json["repr_b64"]).decode()
        return str(self._json.get("data", self._json.get("repr_str", "")))

    @property
    def dtype(self) -> str:
        """The data type of an expression or a buffer."""
        if "dtype" in self:
            return str(self.value("dtype"))
        own = self["ty"]
        return str((own["dtype"] if own.kind == "BufferType" else own).value("dtype"))

    @property
    def integer(self) -> int:
        """The value of an integer constant."""
        if self.kind != "IntImm":
            raise InputError("a shape or a loop's extent is not a constant")
        return int(self["value"].text if self.has_integer_nodes else self.value("value"))

    @property
    def _json(self) -> dict[str, Any]:
        return self.nodes[self.position]

    @property
    def _fields(self) -> dict[str, Any]:
        return self._json.get("attrs", self._json.get("data", {}))

    def _at(self, reference: int | str) -> Node:
        if not 0 <= int(reference) < len(self.nodes):
            raise InputError(f"damaged graph: it has no node {str(reference)[:20]}")
        return Node(int(reference), self.nodes, self.has_integer_nodes)
