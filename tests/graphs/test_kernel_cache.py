"""A CPU's kernels are found again, and only while nothing that picked them has changed."""

import numpy as np
import pytest

import cinnpy
from cinnpy.graphs import graph as graph_module, network as network_module
from tests.graphs.models import Builder

X = np.arange(8, dtype="float32")


def scaling(weights):
    b = Builder()
    return cinnpy.load_graph(b.model(b.Mul(b.input("x", [len(weights)]), weights)))


class Missed(Exception):
    pass


def miss(*_, **__):
    raise Missed


def test_kernels_serve_other_weights_but_no_other_shape_target_records_or_model(monkeypatch):
    graph, database = scaling(X), cinnpy.Database()
    graph.compile("cpu:1", database)
    pick = cinnpy.search_space(graph.tasks[0].workload, "cpu:1").sample(1, seed=0)[0]
    monkeypatch.setattr(graph_module, "tune_tasks", miss)
    monkeypatch.setattr(network_module, "build", miss)

    assert scaling(X + 1).compile("cpu:1")({"x": X})[0].tolist() == (X * (X + 1)).tolist()
    database.add(cinnpy.Record(pick, cinnpy.Measurement("ok", 1.0), "random"))
    for other in (
        lambda: scaling(X[:4]).compile("cpu:1"),
        lambda: graph.compile("cpu:2"),
        lambda: graph.compile("cpu:1", database),
        lambda: graph.compile("cpu:1", model="analytical"),
    ):
        with pytest.raises(Missed):
            other()
