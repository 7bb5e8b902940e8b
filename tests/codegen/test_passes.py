import pytest

import cinnpy
from cinnpy.codegen.passes import join_digits
from cinnpy.ir.nodes import Var
from cinnpy.ir.printer import show
from tests.helpers import by_hand

x = Var("x")


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (x // 6 * 6 + x // 2 % 3 * 2 + x % 2, "x"),
        (x // 2 % 3 * 2 + x % 2, "x % 6"),
        (x // 6 * 100 + x % 6, "x // 6 * 100 + x % 6"),
    ],
)
def test_only_neighbouring_digits_are_joined(index, expected):
    assert show(join_digits(index)) == expected


def test_an_unrolled_loops_term_comes_last_in_an_index():
    schedule = cinnpy.Schedule.of(cinnpy.workload("matmul:m=8,n=4,k=64")).split("c.i", [2])
    schedule = schedule.reorder(["c.k", "c.i.1", "c.j"]).vectorize("c.j")
    assert "a[i0 * 128 + i1 * 64 + k]" in by_hand(schedule).source()
    assert "a[i0 * 128 + k + i1 * 64]" in by_hand(schedule.unroll("c.i.1")).source()
