"""The algebra of indices: an index as a sum of terms, and the range of such a sum.

A *term* is an *atom* times a *step*. An atom is a variable, or anything that is not a sum, such as
a quotient. With i in range(3) and j in range(8):

    4 * (i + 2) - j // 3     has the terms (i, 4) and (j // 3, -1), and the offset 8
    its atoms' ranges        0 to 2, and 0 to 2
    its range                8 + 0 - 2 = 6 to 8 + 8 + 0 = 16

The simplifier does this with integers, bounds inference with formulas in the knobs, and the
features with NumPy columns that hold a number for each candidate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.nodes import ZERO, Binary, Call, Const, Expr, as_expr, binary

Static = Any  # A Python integer, or an expression over knobs.
Number = Any  # One of those, or a column.
Terms = list[tuple[Expr, Number]]  # Atoms and their steps.
Interval = tuple[Number, Number]  # The least and the greatest value.


class SumReader:
    """Reads an index as a sum: a call returns its terms, as they are written, and its offset.

    `number` gives the value of a part that stays the same in all loops, and None for any other.
    """

    def __init__(self, number: Callable[[Expr], Number | None]) -> None:
        self.number = number
        self._known: dict[Expr, tuple[Terms, Number]] = {}

    def __call__(self, expr: Expr) -> tuple[Terms, Number]:
        if expr not in self._known:
            self._known[expr] = self._read(expr)
        return self._known[expr]

    def _read(self, expr: Expr) -> tuple[Terms, Number]:
        match expr:
            case Const(value):
                return [], value
            case _ if (constant := self.number(expr)) is not None:
                return [], constant
            case Binary("+" | "-" as op, a, b):
                terms, offset = self(a)
                more, added = self(b) if op == "+" else self._times(b, -1)
                return terms + more, offset + added
            case Binary("*", a, b) if (factor := self.number(b)) is not None:
                return self._times(a, factor)
            case Binary("*", a, b) if (factor := self.number(a)) is not None:
                return self._times(b, factor)
        return [(expr, 1)], 0

    def _times(self, expr: Expr, factor: Number) -> tuple[Terms, Number]:
        terms, offset = self(expr)
        return [(atom, step * factor) for atom, step in terms], offset * factor


def sum_range(
    terms: Iterable[tuple[Expr, Number]], offset: Number, atom_range: Callable[[Expr], Interval]
) -> Interval:
    """Return the range of a sum whose atoms vary independently, each within `atom_range`."""
    low = high = offset
    for atom, step in terms:
        first, last = atom_range(atom)
        a, b = first * step, last * step
        # A negative step swaps the two ends.
        if isinstance(b, np.ndarray):
            a, b = np.minimum(a, b), np.maximum(a, b)
        elif not isinstance(b, Expr):
            a, b = min(a, b), max(a, b)
        elif not never_negative(step):
            a, b = binary("min", b, a), binary("max", b, a)
        low, high = low + a, high + b
    return low, high


@dataclass(frozen=True)
class Linear:
    """`offset + sum(atom * step)`, in which each atom appears once."""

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
    """Return an index with its like terms collected: `3 * i + j + -i` is {i: 2, j: 1}."""
    terms, offset = SumReader(_static_value)(expr)
    form = Linear({}, offset)
    for atom, step in terms:
        is_negation = isinstance(atom, Call) and atom.function == "neg"
        form += linear(atom.operands[0]) * -1 * step if is_negation else Linear({atom: step})
    return form


def _static_value(expr: Expr) -> Static | None:
    if not expr.is_static or expr.is_data:
        return None
    return expr if expr.has_knobs else int(Evaluator({})(expr))


def never_negative(value: Static) -> bool:
    """True if the form alone shows it. Variables, knobs and sizes are never negative."""
    match value:
        case int(number) | Const(number):
            return number >= 0
        case Binary(op, a, b):
            return op != "-" and never_negative(a) and never_negative(b)
    return not value.operands
