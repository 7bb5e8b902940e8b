"""An index beyond its table is an error, wherever the index comes from and the network goes."""

import subprocess

import numpy as np
import pytest

import cinnpy
from cinnpy.tuning.tasks import model_picks
from tests.graphs.models import Builder

TABLE = np.arange(15, dtype="float32").reshape(5, 3)
GOOD = {"ids": np.array([4, -5]), "pairs": np.int32([[3, 1], [-6, -4]]), "x": TABLE}


@pytest.fixture(scope="module")
def graph():
    """The computed indices come first, so later layers would reuse their memory if they could."""
    b = Builder()
    x, ids = b.input("x", [5, 3]), b.input("ids", [2], "int64")
    cells = b.GatherND(x, b.Add(b.input("pairs", [2, 2], "int32"), np.int32(1)))
    rows = b.MatMul(b.Gather(TABLE, ids), np.eye(3, dtype="float32"))
    b.nodes[-2].name = '*/ "rows"%s\\\n#error'
    return cinnpy.load_graph(b.model(cells, b.MatMul(rows, np.eye(3, dtype="float32"))))


@pytest.fixture(scope="module")
def network(graph):
    return graph.network(model_picks(graph.tasks, "cpu:1", "analytical"))


def assert_checks(run):
    for change, message in [
        ({"ids": np.array([0, 5])}, "Gather .*rows.*: the index 5 is beyond an axis of 5 cells"),
        ({"ids": np.array([-6, 0])}, "the index -6 is"),
        ({"pairs": np.int32([[0, 0], [0, 2]])}, "GatherND 'GatherND1': the index 3 is .* of 3 "),
        ({"pairs": np.int32([[-7, 0], [0, 0]])}, "the index -6 is .* of 5 "),
    ]:
        with pytest.raises(cinnpy.InputError, match=message):
            run(GOOD | change)
    cells, rows = run(GOOD)
    assert (cells.tolist(), rows.tolist()) == ([14, 0], [[12, 13, 14], [0, 1, 2]])


def test_a_call_names_the_node_and_the_index_before_and_after_saving(network, tmp_path):
    assert_checks(network)
    network.save(tmp_path / "net.npz")
    assert_checks(cinnpy.load_network(tmp_path / "net.npz"))


def test_an_export_fails_and_writes_nothing(network, tmp_path):
    network.export(tmp_path)
    subprocess.run(["make", "-s"], cwd=tmp_path, check=True)

    def run(**change):
        for name, array in (GOOD | change).items():
            array.tofile(tmp_path / name)
        command = ["./network", "network.weights", "x", "ids", "pairs", "cells", "rows"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stderr, (tmp_path / "rows").exists()

    message = "the GatherND 'GatherND1': an index is beyond its table\n"
    assert run(pairs=np.int32([[0, 0], [0, 2]])) == (1, message, False)
    assert run(ids=np.array([0, 1 << 32]))[::2] == run(ids=np.array([-6, 0]))[::2] == (1, False)
    assert run() == (0, "", True)


@pytest.fixture(scope="module")
def gpu_network():
    b = Builder()
    y = b.GatherElements(b.input("x", [3]), b.Neg(b.input("ids", [2], "int32")))
    return cinnpy.load_graph(b.model(y)).compile("cuda:a100", model="analytical")


def test_the_emulator_checks_them_too(gpu_network):
    with pytest.raises(cinnpy.InputError, match=r"GatherElements .* index 3 is"):
        gpu_network.emulate({"x": TABLE[0], "ids": np.int32([0, -3])})


def test_a_gpus_export_waits_for_the_indices_and_reports_them(gpu_network, tmp_path):
    gpu_network.export(tmp_path)
    source = (tmp_path / "network.cu").read_text()
    steps = ["_launch(", "cudaMemcpyAsync(", "cudaStreamSynchronize(", ">= 3) return cudaError"]
    assert sorted(steps, key=source.rindex) == steps


@pytest.mark.parametrize(
    ("operator", "indices"),
    [("Gather", 5), ("Gather", [0, -6]), ("GatherElements", [[0, 5]]), ("GatherND", [[4, 3]])],
)
@pytest.mark.parametrize("is_table_constant", [False, True])
def test_constant_indices_are_refused_at_load(operator, indices, is_table_constant):
    b = Builder()
    table = TABLE if is_table_constant else b.input("x", [5, 3])
    model = b.model(getattr(b, operator)(table, b.Identity(indices)))
    with pytest.raises(cinnpy.InputError, match=f"^the model: the {operator} '[^:]*': the index"):
        cinnpy.load_graph(model)


def test_indices_that_are_an_input_cost_no_layer():
    b = Builder()
    graph = cinnpy.load_graph(b.model(b.Gather(TABLE[:1], b.input("ids", [4], "int64"))))
    assert len(graph.layers) == len(graph.checks) == 1  # Even where no kernel reads them.
