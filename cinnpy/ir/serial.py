"""Expressions as JSON, such as ["*", ["load", "a", "float32", "i", "k"], 2].

An integer is an index constant and a string is a variable. Stored files hold this form, so it
may grow but never change.

A large expression is ["let", parts, rest], in which ["part", n] stands for the nth of the parts.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import INDEX, check_dtype, is_float
from cinnpy.ir.parts import SMALL_TREE, take_apart


@dataclass(frozen=True, eq=False)
class _Part(ir.Expr):
    number: int


def encode(expr: ir.Expr) -> Any:
    """The expression as lists, numbers and strings."""
    if expr.tree_size > SMALL_TREE:
        parts, rest = take_apart(expr, lambda number, _: _Part(number))
        if parts:
            return ["let", [_encode(part) for part in parts], _encode(rest)]
    return _encode(expr)


def _encode(expr: ir.Expr) -> Any:
    operands = [_encode(operand) for operand in expr.operands]
    match expr:
        case _Part(number):
            return ["part", number]
        case ir.Const(value, dtype):
            # As text, because JSON has no infinity.
            text = repr(int(value) if dtype == "bool" else value)
            return value if dtype == INDEX else ["const", dtype, text]
        case ir.Var(name):
            return name
        case ir.Knob(name, pinned):
            return ["knob", name] if pinned is None else pinned
        case ir.Size(name, low, high):
            return ["size", name, low, high]
        case ir.Binary(op) | ir.Call(op):
            return [op, *operands]
        case ir.Cast(dtype):
            return ["cast", dtype, *operands]
        case ir.Select():
            return ["where", *operands]
        case ir.Load(buffer, _, dtype):
            return ["load", buffer, dtype, *operands]
        case ir.Reduce(op, axes):
            return ["reduce", op, [[name, encode(extent)] for name, extent in axes], *operands[:2]]
    ir.unknown(expr)


def decode(data: Any) -> ir.Expr:
    """The expression that `encode` gave this for."""
    parts: list[ir.Expr] = []
    match data:
        case ["let", list(encoded_parts), rest]:
            for part in encoded_parts:
                parts.append(_decode(part, parts))
            return _decode(rest, parts)
    return _decode(data, parts)


def _decode(data: Any, parts: Sequence[ir.Expr]) -> ir.Expr:
    def decode(inner: Any) -> ir.Expr:
        return _decode(inner, parts)

    match data:
        case ["part", int(number)] if 0 <= number < len(parts):
            return parts[number]
        case int():
            return ir.Const(int(data))
        case str():
            return ir.Var(data)
        case ["const", dtype, str(text)]:
            return ir.Const(float(text) if is_float(check_dtype(dtype)) else int(text), dtype)
        case ["knob", str(name)]:
            return ir.Knob(name)
        case ["size", str(name), int(low), int(high)]:
            return ir.Size(name, low, high)
        case [str(op), a, b] if op in ir.OPERATORS or op in ir.DATA_OPERATORS:
            return ir.Binary(op, decode(a), decode(b))
        case [str(function), value] if function in ir.FUNCTIONS:
            return ir.Call(function, decode(value))
        case ["cast", dtype, value]:
            return ir.Cast(check_dtype(dtype), decode(value))
        case ["where", condition, then, otherwise]:
            return ir.Select(decode(condition), decode(then), decode(otherwise))
        case ["load", str(buffer), dtype, *indices]:
            return ir.Load(buffer, tuple(map(decode, indices)), check_dtype(dtype))
        case ["reduce", str(op), list(axes), value, where] if op in ir.REDUCTIONS:
            loops = tuple((str(name), decode(extent)) for name, extent in axes)
            return ir.Reduce(op, loops, decode(value), decode(where))
    raise InputError(f"not an expression: {str(data)[:80]}")


def to_json(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def unique_name(wanted: str, taken: Iterable[str]) -> str:
    """`wanted`, or else the first of wanted_2, wanted_3, ... that is free."""
    used = set(taken)
    name, count = wanted, 1
    while name in used:
        count += 1
        name = f"{wanted}_{count}"
    return name
