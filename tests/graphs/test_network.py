import json
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import cinnpy
from cinnpy.graphs.comparison import relative_error
from cinnpy.graphs.plan import offsets_for
from cinnpy.tuning.tasks import model_picks
from tests.graphs.models import Builder, interpreted, random_inputs
from tests.measure.test_openmp import succeeds_in_a_forked_child

NAME = '*/ x"\n#error'  # A user's text must stay text in the source.


@pytest.fixture(scope="module")
def graph():
    b = Builder()
    x = b.Relu(b.Conv(b.input(NAME, [1, 3, 5, 4]), b.weight(64, 3, 3, 3), pads=[1] * 4))
    shares = b.Softmax(b.Add(b.GlobalAveragePool(x), b.input("main", [64, 1, 1])), axis=1)
    return cinnpy.load_graph(b.model(shares, b.ArgMax(x, axis=1)))


@pytest.fixture(scope="module")
def network(graph):
    return graph.compile("cpu", model="analytical")


def assert_right(outputs, graph):
    for ours, right in zip(outputs, interpreted(graph, random_inputs(graph)), strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-6, strict=True)


def test_it_runs_on_the_models_picks_from_several_threads(graph, network):
    inputs = random_inputs(graph)
    others = {name: -array for name, array in inputs.items()}
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(network, [inputs, others] * 20))
    for outputs in results[::2]:
        assert_right(outputs, graph)
    assert len(pickle.loads(pickle.dumps(network)).inputs) == 2


def test_wrong_inputs_are_named(graph, network):
    inputs = random_inputs(graph)
    for wrong, message in [
        ({"main": inputs["main"]}, "takes a dict of"),
        (inputs["main"], "not a ndarray"),
        (inputs | {"main": np.ones((64, 1, 1))}, r"main: float32\[64, 1, 1\] cannot take float64"),
        (inputs | {"main": inputs["main"][:1]}, "cannot take"),
        (inputs | {"main": [1.0]}, "must be an array"),
    ]:
        with pytest.raises(cinnpy.InputError, match=message):
            network(wrong)


def test_a_gpus_source_gives_the_same_in_the_emulator(graph, tmp_path):
    network = graph.compile("cuda:a100", model="analytical")
    assert_right(network.emulate(random_inputs(graph)), graph)
    network.export(tmp_path / "out")
    assert "network_0_launch(" in (tmp_path / "out" / "network.cu").read_text()


def test_records_with_an_earlier_description_of_the_gpu_serve_beside_new_picks(graph):
    earlier, database = replace(cinnpy.get_target("a100"), watts=0), cinnpy.Database()
    (stored,) = cinnpy.search_space(graph.tasks[0].workload, earlier).sample(1, seed=0)
    database.add(cinnpy.Record(stored, cinnpy.Measurement("ok", 1.0), "random"))
    calls = graph.compile("a100", database, model="analytical")._plan.calls
    assert calls[0].candidate == stored and calls[1].candidate.sketch.target.watts


def test_an_export_builds_and_runs_on_its_own(graph, network, tmp_path):
    network.export(tmp_path, "tiny")
    network.export(tmp_path, "tiny")  # It may replace itself.
    for number, array in enumerate(random_inputs(graph).values()):
        array.tofile(tmp_path / f"in{number}")
    command = "make -s && ./tiny tiny.weights in0 in1 out0 out1"
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    files = [(tmp_path / f"out{number}", port) for number, port in enumerate(graph.outputs)]
    assert_right([np.fromfile(file, p.dtype).reshape(p.shape) for file, p in files], graph)
    swapped = subprocess.run(
        ["./tiny", "tiny.weights", "in1", "in0", "a", "b"], cwd=tmp_path, capture_output=True
    )
    assert b"in1 must be a file of 240 bytes" in swapped.stderr


def test_an_export_leaves_a_users_makefile_alone(network, tmp_path):
    (tmp_path / "Makefile").write_text("mine:\n")
    with pytest.raises(cinnpy.InputError, match="would be lost"):
        network.export(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["Makefile"]


LOAD = """
import pickle, sys
sys.modules.update(dict.fromkeys(["xgboost", "sklearn", "onnx", "cinnpy.search", "cinnpy.models"]))
import cinnpy
inputs = pickle.load(sys.stdin.buffer)
pickle.dump(cinnpy.load_network(sys.argv[1])(inputs), sys.stdout.buffer)
"""


def test_a_saved_network_runs_in_a_process_with_no_search(graph, network, tmp_path):
    network.save(file := tmp_path / "net.npz")
    inputs = pickle.dumps(random_inputs(graph))
    reply = subprocess.check_output([sys.executable, "-c", LOAD, file], input=inputs)
    assert_right(pickle.loads(reply), graph)
    with pytest.raises(cinnpy.InputError, match="use load_network"):
        cinnpy.load_kernel(file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about: about.update(format=9), "from a newer cinnpy"),
        (lambda about: about["calls"][0][1].reverse(), "does not fit its tensors"),
        (lambda about: about["inputs"][0][1].append(2), "does not fit its tensors"),
        (lambda about: about["calls"].pop(), "no layer writes"),
        (lambda about: about["kernels"][0]["values"].pop(), "cannot take the values"),
        (lambda about: about.pop("constants"), "cannot read"),
    ],
)
def test_a_changed_file_is_refused(change, message, network, tmp_path):
    network.save(file := tmp_path / "net.npz")
    with np.load(file) as stored:
        arrays = dict(stored)
    change(about := json.loads(arrays["cinnpy-saved"].tobytes()))
    np.savez(file, **arrays | {"cinnpy-saved": np.frombuffer(json.dumps(about).encode(), "uint8")})
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.load_network(file)


def test_a_layer_never_writes_over_what_it_reads():
    b = Builder()
    x = b.input("x", [8, 8])
    for _ in range(4):
        x = b.MatMul(x, b.weight(8, 8))
    graph = cinnpy.load_graph(b.model(x))
    network = graph.network(model_picks(graph.tasks, "cpu:1", "analytical"))
    offsets, total = network._plan.workspace
    assert [offsets[layer.writes] for layer in graph.layers[:3]] == [0, 256, 0] and total == 512
    assert_right(network(random_inputs(graph)), graph)


def test_a_child_forked_during_a_call_can_call_it_too(graph, network):
    inputs, is_held = random_inputs(graph), threading.Event()
    network(inputs)

    def long_call():
        with network._lock:
            is_held.set()
            time.sleep(0.3)

    (thread := threading.Thread(target=long_call)).start()
    is_held.wait()
    assert succeeds_in_a_forked_child(lambda: assert_right(network(inputs), graph))
    thread.join()
    with ThreadPoolExecutor(1) as other:  # The parent's lock is free again.
        assert_right(other.submit(network, inputs).result(60), graph)


def test_tensors_that_live_at_once_never_share_bytes():
    rng = np.random.default_rng(0)
    sizes = {f"t{n}": int(rng.integers(1, 3000)) for n in range(60)}
    lives = {name: range(n // 2, n // 2 + rng.integers(1, 6)) for n, name in enumerate(sizes)}
    offsets, total = offsets_for(sizes, lives)
    for moment in range(35):
        used = np.zeros(total, int)
        for name in (name for name in sizes if moment in lives[name]):
            used[offsets[name] : offsets[name] + sizes[name]] += 1
        assert used.max() <= 1
    assert total < sum(sizes.values()) / 3


@pytest.mark.parametrize(
    ("ours", "error"),
    [([2, np.nan, np.inf], 0), ([3, np.nan, np.inf], 0.5), ([2, 0, np.inf], np.inf), ([2], np.inf)],
)
def test_the_error_beside_onnx_runtime_hides_no_nan(ours, error):
    found = relative_error(np.array(ours, float), np.array([2, np.nan, np.inf]))
    assert found == error
