import pytest

from cinnpy.codegen.passes import join_digits
from cinnpy.ir.nodes import Var
from cinnpy.ir.printer import show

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
