"""Simplification of programs whose knobs are filled in. Data is never rearranged."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from cinnpy.ir.dtypes import INDEX
from cinnpy.ir.linear import Interval, Linear, linear, sum_range
from cinnpy.ir.nodes import (
    FALSE,
    GPU_AXES,
    ONE,
    TRUE,
    ZERO,
    Allocate,
    AllReduce,
    Barrier,
    Binary,
    Call,
    Const,
    Expr,
    For,
    If,
    Instruction,
    Intrinsic,
    Let,
    Pipeline,
    Program,
    Select,
    Seq,
    Size,
    Stmt,
    Store,
    Var,
    all_of,
    as_data,
    binary,
    seq,
    unknown,
)
from cinnpy.ir.visitor import bottom_up, map_children, walk

ANYTHING = (-math.inf, math.inf)  # The range of a value of which nothing is known.


def is_index(expr: Expr) -> bool:
    """Whether it is index arithmetic that gives a number, and not a condition."""
    return expr.dtype == INDEX and not expr.is_data


def conjuncts(condition: Expr) -> Iterator[Expr]:
    """The parts of `a and b and ...`."""

    def is_and(expr: object) -> bool:
        return isinstance(expr, Binary) and expr.op == "and"

    for part in walk(condition, lambda expr: expr.operands if is_and(expr) else ()):
        if isinstance(part, Expr) and not is_and(part) and part != TRUE:
            yield part


def slack(condition: Expr) -> Linear | None:
    """For an inequality of indices, the form that is at most 0 exactly when it holds."""
    if isinstance(condition, Binary) and condition.op in ("<", "<="):
        if is_index(condition.a) and is_index(condition.b):
            return linear(condition.a) - linear(condition.b) + Linear({}, int(condition.op == "<"))
    return None


@dataclass(frozen=True)
class Facts:
    """What is known at one place in a program."""

    ranges: Mapping[str, Interval] = field(default_factory=dict)
    values: Mapping[str, Expr] = field(default_factory=dict)
    ceilings: Mapping[frozenset, int] = field(default_factory=dict)  # Terms -> their largest sum.
    # The indices that have been simplified under these very facts.
    forms: dict[Expr, Linear] = field(default_factory=dict, init=False, compare=False)

    def in_loop(self, var: str, extent: Expr) -> Facts:
        inside = replace(self, ranges={**self.ranges, var: (0, self.bounds(extent)[1] - 1)})
        return inside if extent.is_static else inside.assuming(Var(var) < extent)

    def with_value(self, var: str, value: Expr) -> Facts:
        return replace(
            self,
            ranges={**self.ranges, var: self.bounds(value)},
            values={**self.values, var: value},
        )

    def assuming(self, condition: Expr) -> Facts:
        ceilings = dict(self.ceilings)
        for form in (form for form in map(slack, conjuncts(condition)) if form and form.terms):
            key = frozenset(form.terms.items())
            ceilings[key] = min(-form.offset, ceilings.get(key, -form.offset))
        return replace(self, ceilings=ceilings)

    def bounds(self, expr: Expr) -> Interval:
        return self.range_of(linear(expr))

    def range_of(self, form: Linear) -> Interval:
        low, high = sum_range(form.terms.items(), 0, self._atom_bounds)
        if self.ceilings:
            high = min(high, self.ceilings.get(frozenset(form.terms.items()), high))
            low = max(low, -self.ceilings.get(frozenset((form * -1).terms.items()), -low))
        return low + form.offset, high + form.offset

    def _atom_bounds(self, atom: Expr) -> Interval:
        match atom:
            case _ if atom.is_data:
                return ANYTHING
            case Var(name):
                return self.ranges.get(name, ANYTHING)
            case Select(_, a, b):
                (a0, a1), (b0, b1) = self.bounds(a), self.bounds(b)
                return min(a0, b0), max(a1, b1)
            case Call("abs", a):
                return 0, max(map(abs, self.bounds(a)))
            case Size(_, low, high):
                return low, high
            case Binary(op, a, b) if op in ("*", "//", "%", "min", "max"):
                (a0, a1), (b0, b1) = self.bounds(a), self.bounds(b)
                if op == "%":
                    return 0, min(b1 - 1, a1 if a0 >= 0 else math.inf)
                if op in ("min", "max"):
                    pick = min if op == "min" else max
                    return pick(a0, b0), pick(a1, b1)
                if all(map(math.isfinite, (a0, a1, b0, b1))) and (op == "*" or b0 > 0):
                    ends = [x * y if op == "*" else x // y for x in (a0, a1) for y in (b0, b1)]
                    return min(ends), max(ends)
        return ANYTHING


def simplify_expr(expr: Expr, facts: Facts) -> Expr:
    """With its index arithmetic in the simplest form, and without selects that are decided."""
    if not expr.is_data:
        return _simplify_exact(expr, facts)
    simple: dict[Expr, Expr] = {}
    for node in bottom_up(expr, lambda node: node.operands if node.is_data else ()):
        if not node.is_data:
            simple[node] = _simplify_exact(node, facts)
            continue
        result = _decided(map_children(node, simple.__getitem__))
        # What is left of an int64 may still overflow, so it must not turn into index arithmetic.
        simple[node] = as_data(result) if result.dtype == INDEX else result
    return simple[expr]


def _decided(expr: Expr) -> Expr:
    match expr:
        case Select(Const(holds), then, otherwise):
            return then if holds else otherwise
        case Binary("and" | "or" as op, a, b):
            return binary(op, a, b)
    return expr


def _simplify_exact(expr: Expr, facts: Facts) -> Expr:
    if isinstance(expr, Select):
        return _decided(map_children(expr, lambda child: _simplify_exact(child, facts)))
    if is_index(expr):
        return _to_expr(_index(expr, facts))
    if isinstance(expr, Binary):
        if expr.op in ("<", "<=") and is_index(expr.a):
            strict = Linear({}, int(expr.op == "<"))
            return _at_most_zero(_index(expr.a - expr.b, facts) + strict, facts)
        a, b = _simplify_exact(expr.a, facts), _simplify_exact(expr.b, facts)
        if expr.op == "and":
            return all_of(dict.fromkeys([*conjuncts(a), *conjuncts(b)]))
        return binary(expr.op, a, b)
    return map_children(expr, lambda child: _simplify_exact(child, facts))


def _to_expr(form: Linear) -> Expr:
    """Largest strides first, as people write them."""
    terms = sorted(form.terms.items(), key=lambda term: -abs(term[1]))
    return Linear(dict(terms), form.offset).to_expr()


def _index(expr: Expr, facts: Facts) -> Linear:
    if expr not in facts.forms:
        form = linear(expr)
        total = Linear({}, form.offset)
        for atom, coefficient in form.terms.items():
            total += _atom(atom, facts) * coefficient
        facts.forms[expr] = total
    return facts.forms[expr]


def _atom(atom: Expr, facts: Facts) -> Linear:
    match atom:
        case Var(name) if name in facts.values:
            return _index(facts.values[name], facts)  # A guard may have added to the facts since.
        case Binary("//" | "%" as op, a, b):
            top, bottom = _index(a, facts), _index(b, facts)
            if not bottom.terms:
                quotient, remainder = _divide(top, bottom.offset, facts)
                return remainder if op == "%" else quotient
            return Linear({Binary(op, _to_expr(top), _to_expr(bottom)): 1})
        case Binary("min" | "max" as op, a, b):
            x, y = _index(a, facts), _index(b, facts)
            low, high = facts.range_of(x - y)
            if high <= 0 or low >= 0:
                return x if (high <= 0) == (op == "min") else y
            return Linear({Binary(op, _to_expr(x), _to_expr(y)): 1})
        case Binary(op, a, b):
            return linear(binary(op, simplify_expr(a, facts), simplify_expr(b, facts)))
        case Select():
            return linear(simplify_expr(atom, facts))
    return linear(map_children(atom, lambda child: simplify_expr(child, facts)))


def _peel(form: Linear, step: int, facts: Facts) -> tuple[Linear, Linear] | None:
    """(q, r) with form == q * step + r and 0 <= r < step, if they can be had without dividing."""
    rest = form.only(lambda _, c: c % step != 0) + Linear({}, form.offset)
    low, high = facts.range_of(rest)
    if not math.isfinite(high - low) or low // step != high // step:
        return None
    whole = {atom: c // step for atom, c in form.terms.items() if c % step == 0}
    return Linear(whole, low // step), rest - Linear({}, low // step * step)


def _divide(form: Linear, divisor: int, facts: Facts) -> tuple[Linear, Linear]:
    """The quotient and the remainder."""
    if exact := _peel(form, divisor, facts):
        return exact
    for step in sorted({math.gcd(c, divisor) for c in form.terms.values()} - {1, divisor})[::-1]:
        if peeled := _peel(form, step, facts):
            quotient, remainder = _divide(peeled[0], divisor // step, facts)
            return quotient, remainder * step + peeled[1]
    top = _to_expr(form)
    quotient = Linear({Binary("//", top, Const(divisor)): 1})
    match top:
        case Binary("//", inner, Const(int(first))):
            quotient = _divide(linear(inner), first * divisor, facts)[0]
    rest = form.only(lambda _, c: c % divisor != 0) + Linear({}, form.offset)
    return quotient, Linear({Binary("%", _to_expr(rest), Const(divisor)): 1})


def _at_most_zero(form: Linear, facts: Facts) -> Expr:
    low, high = facts.range_of(form)
    if high <= 0 or low > 0:
        return TRUE if high <= 0 else FALSE
    # 4 * x + lane < 128 is x < 32, which frees a vector loop of its guard.
    for step in sorted({abs(c) for c in form.terms.values()} - {1}, reverse=True):
        if peeled := _peel(form - Linear({}, 1), step, facts):
            return _at_most_zero(peeled[0] + Linear({}, 1), facts)
    left, right = form.only(lambda _, c: c > 0), form.only(lambda _, c: c < 0) * -1
    if not left.terms:
        return Const(form.offset) <= _to_expr(right)
    return _to_expr(left) < _to_expr(right + Linear({}, 1 - form.offset))


def simplify_stmt(stmt: Stmt, facts: Facts) -> Stmt:
    """Drops unit loops and dead guards, inlines every Let and moves guards outward."""
    match stmt:
        case For(var, extent, kind, body):
            extent = simplify_expr(extent, facts)
            if extent == ONE:
                return simplify_stmt(body, facts.with_value(var, ZERO))
            return _loop(var, extent, kind, simplify_stmt(body, facts.in_loop(var, extent)))
        case Let(var, value, body):
            return simplify_stmt(body, facts.with_value(var, simplify_expr(value, facts)))
        case If(condition, then, otherwise):
            condition = simplify_expr(condition, facts)
            if isinstance(condition, Const):
                return simplify_stmt(then if condition.value else otherwise, facts)
            then = simplify_stmt(then, facts.assuming(condition))
            return If(condition, then, simplify_stmt(otherwise, facts))
        case Seq(statements):
            return seq(simplify_stmt(s, facts) for s in statements)
        case Allocate(buffer, body):
            buffer = map_children(buffer, lambda extent: simplify_expr(extent, facts))
            return Allocate(buffer, simplify_stmt(body, facts))
        case Intrinsic(name, body):
            return Intrinsic(name, simplify_stmt(body, facts))
        case Pipeline(depth, fill, use):
            return Pipeline(depth, simplify_stmt(fill, facts), simplify_stmt(use, facts))
        case Store() | AllReduce() | Barrier() | Instruction():
            return map_children(stmt, lambda expr: simplify_expr(expr, facts))
    unknown(stmt)


def _loop(var: str, extent: Expr, kind: str, body: Stmt) -> Stmt:
    # Bound loops stay where the launch shape can be read off them.
    if isinstance(body, If) and body.otherwise == Seq() and kind not in GPU_AXES:
        inner = [c for c in conjuncts(body.condition) if var in c.variables or c.reads_memory]
        outer = [c for c in conjuncts(body.condition) if c not in inner]
        if outer:
            rest = If(all_of(inner), body.then) if inner else body.then
            return If(all_of(outer), For(var, extent, kind, rest))
    return For(var, extent, kind, body)


def simplify(program: Program) -> Program:
    kernels = tuple(replace(k, body=simplify_stmt(k.body, Facts())) for k in program.kernels)
    return replace(program, kernels=kernels)
