"""However long or wide a graph is, its layers stay small, so the work grows as the graph does."""

import pytest

from tests.graphs.models import Builder
from tests.graphs.test_graph import checked

STEPS = {
    "tanh": lambda b, x, n: b.Tanh(x),
    "norms": lambda b, x, n: b.Sub(x, b.ReduceMean(x, axes=[n % 2])),
    "shuffles": lambda b, x, n: b.Transpose(b.Reshape(x, [[10, 21], [14, 15], [6, 35]][n % 3])),
    "diamonds": lambda b, x, n: b.Max(x, b.Slice(x, [-1], [-99], [n % 2], [-1])),
}


@pytest.mark.parametrize(
    ("kind", "count"), [("tanh", 140), ("norms", 9), ("shuffles", 12), ("diamonds", 14)]
)
def test_a_long_chain_is_cut(kind, count):
    b = Builder()
    x = b.input("x", [6, 35])
    for n in range(count):
        x = STEPS[kind](b, x, n)
    for task in checked(b.model(x)).tasks:
        stages = task.workload.stages
        assert len(stages) <= 12 and sum(bool(stage.reduce_axes) for stage in stages) <= 3
        assert max(stage.body.tree_size for stage in stages) < 140


@pytest.mark.parametrize("operator", ["Concat", "Sum", "Max", "Mean"])
def test_a_wide_node_becomes_a_few_workloads(operator):
    b = Builder()
    xs = [b.input(f"x{n}", [2, 3]) for n in range(150)]
    graph = checked(
        b.model(getattr(b, operator)(*xs, **{"axis": 1} if operator == "Concat" else {}))
    )
    assert len(graph.tasks) <= 8
    assert max(len(task.workload.inputs) for task in graph.tasks) <= 64


def test_each_part_of_a_wide_concat_takes_its_inputs_in():
    b = Builder()
    rows = [b.Relu(b.input(f"x{n}", [1, 3])) for n in range(32)]
    assert [task.weight for task in checked(b.model(b.Concat(*rows, axis=0))).tasks] == [4, 1]
