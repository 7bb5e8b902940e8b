"""The definitions alone, by NumPy. tests/peers/test_onnx.py compiles them."""

from pathlib import Path

from cinnpy.graphs.operators import OPERATORS
from tests.graphs.models import interpreted
from tests.graphs.node_cases import cases_of, passes


def test_every_operator_passes_its_cases_of_onnx():
    for operator in OPERATORS:  # In one test, since each process would collect the cases again.
        within_limits = [case for case in cases_of(operator) if passes(case, interpreted)]
        assert within_limits, operator
        assert passes(within_limits[0], interpreted, all_constant=True)


def test_the_manual_lists_the_operators():
    page = (Path(__file__).parents[2] / "docs" / "networks.md").read_text()
    listed = page.partition("## Operators\n\n")[2].partition(".\n")[0]
    assert listed.replace(",", "").split() == sorted(OPERATORS)
