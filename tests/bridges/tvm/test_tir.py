import copy
import json

import numpy as np
import pytest

import cinnpy
from cinnpy.bridges.tvm.metaschedule.tir import read_function
from tests.bridges.tvm.graphs import elementwise, graph_of, lines_of, squared
from tests.helpers import by_hand


def read(graph):
    return read_function(json.dumps(graph)).workload


def computed(graph, x):
    return cinnpy.Kernel(by_hand(cinnpy.Schedule.of(read(graph))))(x)


def test_the_older_spelling_is_read():
    x = np.arange(12, dtype="float32")
    np.testing.assert_array_equal(computed(elementwise(squared), x), x * x)


def test_the_newer_spelling_is_read():
    work = read(graph_of(lines_of("cpu", "workload")[0]))
    rng = np.random.default_rng(0)
    x, w, bias = (rng.integers(-3, 4, s).astype("float32") for s in [(32, 40), (64, 40), 64])
    got = cinnpy.Kernel(by_hand(cinnpy.Schedule.of(work)))(x, w, bias)
    np.testing.assert_array_equal(got, np.maximum(x @ w.T + bias, 0))


def test_a_name_stays_text_in_generated_source():
    x = np.ones(12, "float32")
    np.testing.assert_array_equal(computed(elementwise(squared, "y */ #error\n"), x), x)


def repeated(times):
    def formula(g, x):
        for _ in range(times):
            x = g.node("Max", a=x, b=x, dtype="float32")
        return x

    return formula


def test_a_node_that_is_used_twice_is_read_once():
    assert len(read(elementwise(repeated(100))).json) < 20_000


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda g, x: g.node("Add", a=x, b=len(g.nodes)), "contains itself"),
        (lambda g, x: g.node("Add", a=x, b=999), "no node 999"),
        (lambda g, x: g.node("Add", a=x, b=-1), "no node -1"),
        (lambda g, x: g.node("Add", a=x), "not in MetaSchedule's form"),
        (lambda g, x: g.node("Ramp"), "of the kind Ramp"),
        (lambda g, x: g.node("Var", name=g.text("n")), "no axis"),
        (lambda g, x: g.node("Call", op=g.text("tir.call_extern")), "calls call_extern"),
        (repeated(200), "more than 128 deep"),
    ],
)
def test_a_formula_that_cannot_be_read_is_refused_with_its_cause(formula, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        read(elementwise(formula))


def test_a_loop_that_contains_itself_is_refused():
    graph = elementwise(squared)
    (loop,) = [node for node in graph["nodes"] if node["type_key"] == "tir.For"]
    loop["attrs"]["body"] = graph["nodes"].index(loop)
    with pytest.raises(cinnpy.InputError, match="contains itself"):
        read(graph)


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_graph_is_read_or_refused_and_never_fails_otherwise(seed):
    """A reference to a later node mostly closes a cycle, since parents follow their children."""
    rng = np.random.default_rng(seed)
    whole = [elementwise(squared), *map(graph_of, lines_of("cpu", "workload"))][seed]
    refused = 0
    for _ in range(150):
        nodes = list(whole["nodes"])
        for place in rng.integers(len(nodes), size=rng.integers(1, 4)):
            nodes[place] = copy.deepcopy(nodes[place])
            fields = nodes[place].get("attrs", nodes[place].get("data"))
            if fields and isinstance(fields, dict | list):
                keys = list(fields) if isinstance(fields, dict) else range(len(fields))
                values = [None, "", -1, 2**70, [], *rng.integers(len(nodes), size=12).tolist()]
                fields[keys[rng.integers(len(keys))]] = values[rng.integers(len(values))]
            else:
                nodes[place] = nodes[rng.integers(len(nodes))]
        try:
            read(whole | {"nodes": nodes})
        except cinnpy.InputError:
            refused += 1
    assert refused > 15
