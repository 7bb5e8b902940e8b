"""Index expressions as sums of terms: the form in which regions and strides can be read off."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.nodes import ZERO, Binary, Call, Const, Expr, as_expr

Static = Any  # A Python integer, or an expression over knobs.


@dataclass(frozen=True)
class Linear:
    """`offset + sum(atom * coefficient)`. An atom is a variable or anything not linear."""

    terms: Mapping[Expr, Static] = field(default_factory=dict)
    offset: Static = 0

    def __add__(self, other: Linear) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms[atom] + coefficient if atom in terms else coefficient
        return Linear({a: c for a, c in terms.items() if c != 0}, self.offset + other.offset)

    def __sub__(self, other: Linear) -> Linear:
        return self + other * -1

    def __mul__(self, factor: Static) -> Linear:
        if factor == 0:
            return Linear()
        return Linear({a: c * factor for a, c in self.terms.items()}, self.offset * factor)

    def only(self, keep: Callable[[Expr, Static], bool]) -> Linear:
        """Some of the terms, without the offset."""
        return Linear({a: c for a, c in self.terms.items() if keep(a, c)})

    def to_expr(self) -> Expr:
        total: Expr = ZERO
        parts = [(atom, c) for atom, c in self.terms.items()] + [(as_expr(1), self.offset)]
        negative = [(atom, -c) for atom, c in parts if isinstance(c, int) and c < 0]
        for atom, c in parts:
            if not (isinstance(c, int) and c < 0):
                total = total + atom * c
        for atom, c in negative:
            total = total - atom * c
        return total


@lru_cache(maxsize=1 << 14)
def linear(expr: Expr) -> Linear:
    """`4 * (i + 2) + j // 3` has the terms {i: 4, j // 3: 1} and the offset 8."""
    match expr:
        case Const(value):
            return Linear({}, value)
        case _ if _is_number(expr):
            return Linear({}, expr if expr.has_knobs else int(Evaluator({})(expr)))
        case Binary("+", a, b):
            return linear(a) + linear(b)
        case Binary("-", a, b):
            return linear(a) - linear(b)
        case Call("neg", a):
            return linear(a) * -1
        case Binary("*", a, b) if _is_number(b):
            return linear(a) * linear(b).offset
        case Binary("*", a, b) if _is_number(a):
            return linear(b) * linear(a).offset
    return Linear({expr: 1})


def _is_number(expr: Expr) -> bool:
    return expr.is_static and not expr.is_data


def never_negative(value: Static) -> bool:
    """True if the form alone shows it. Variables, knobs and sizes are never negative."""
    match value:
        case int(number) | Const(number):
            return number >= 0
        case Binary(op, a, b):
            return op != "-" and never_negative(a) and never_negative(b)
    return not value.operands
