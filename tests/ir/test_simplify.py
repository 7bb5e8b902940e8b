import itertools
import random

import numpy as np
import pytest

from cinnpy.codegen.passes import join_digits
from cinnpy.ir import nodes as ir
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.printer import show
from cinnpy.ir.simplify import Facts, simplify_expr, simplify_stmt

x, y, lane = ir.Var("x"), ir.Var("y"), ir.Var("lane")
EXTENTS = {"x": 24, "y": 7, "lane": 4}
FACTS = Facts({name: (0, n - 1) for name, n in EXTENTS.items()})


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (x + y - x, "y"),
        ((x * 4 + lane) // 4, "x"),
        ((x * 4 + lane) % 8, "x % 2 * 4 + lane"),
        (x // 6 * 100 + x % 6, "x // 6 * 100 + x % 6"),
        (x * 4 + lane < 96, "True"),
        (x * 4 + lane < 40, "x < 10"),
        (ir.binary("min", y, 9), "y"),
        (x // 64 * 64 + y, "y"),
    ],
)
def test_forms(expr, expected):
    assert show(simplify_expr(expr, FACTS)) == expected


def test_float_arithmetic_is_left_alone():
    value = ir.Load("a", (x,), "float32")
    assert simplify_expr(value * 0.0 + value - value, FACTS) == value * 0.0 + value - value


def random_index(rng, depth):
    if depth == 0:
        return rng.choice([x, y, lane, ir.Const(rng.randint(-5, 9))])
    op, a = (
        rng.choice(["+", "+", "-", "*", "//", "%", "min", "max", "rejoin"]),
        random_index(rng, depth - 1),
    )
    d = rng.choice([2, 3, 4, 6, 8, 12])
    if op == "rejoin":
        return a // d * rng.choice([d, 2 * d]) + a % d
    return ir.binary(op, a, d if op in ("*", "//", "%") else random_index(rng, depth - 1))


def test_random_indices_keep_their_values():
    rng = random.Random(0)
    points = np.array(list(itertools.product(*map(range, EXTENTS.values()))))
    values = Evaluator(dict(zip(EXTENTS, points.T, strict=True)))
    for _ in range(600):
        index, guard = random_index(rng, 4), random_index(rng, 2) < rng.randint(0, 30)
        assert np.all(values(join_digits(index)) == values(index)), show(index)
        for expr in (index, index <= random_index(rng, 1)):
            same = values(simplify_expr(expr, FACTS.assuming(guard))) == values(expr)
            assert np.all(same | np.logical_not(values(guard))), show(expr)


def test_unit_loops_and_dead_guards_go_and_live_guards_move_out():
    store = ir.Store(ir.Load("a", (x + y + lane,), "int64"), x)
    guarded = ir.If((x < 5) & (lane < 4), store)
    nest = ir.For(
        "x",
        ir.Const(8),
        "serial",
        ir.For("y", ir.ONE, "serial", ir.For("lane", ir.Const(4), "serial", guarded)),
    )
    assert show(simplify_stmt(nest, Facts())).splitlines() == [
        "for x in range(8):",
        "  if x < 5:",
        "    for lane in range(4):",
        "      a[x + lane] = x",
    ]
