"""A random node gives ONNX Runtime's values, or is refused. random_nodes.py runs many more."""

import pytest

from cinnpy.graphs.operators import OPERATORS
from cinnpy.tuning.tasks import model_picks
from tests.peers.random_nodes import check


def compiled(graph, inputs):
    """With no worker process to check each kernel first, which would take most of the time."""
    return graph.network(model_picks(graph.tasks, "cpu:1", "analytical"))(inputs)


@pytest.mark.parametrize("operator", OPERATORS)
def test_random_nodes_give_onnx_runtimes_values_or_are_refused(operator):
    outcomes = [check(operator, seed) for seed in range(20)]
    assert outcomes.count("equal") >= 4, outcomes
    assert check(operator, outcomes.index("equal"), compiled) == "equal"
