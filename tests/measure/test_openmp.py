import multiprocessing
import pickle
import threading

import numpy as np
import pytest
import xgboost

import cinnpy
from cinnpy.graphs.network import Network
from cinnpy.graphs.onnx_file import Port
from cinnpy.graphs.plan import Call, Plan
from cinnpy.measure import Kernel, build as building
from cinnpy.targets import host
from tests.helpers import by_hand

HUNG_SECONDS = 60


def succeeds_in_a_forked_child(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(HUNG_SECONDS)
    child.kill()
    return child.exitcode == 0


@pytest.fixture
def kernel():
    schedule = cinnpy.Schedule.of(cinnpy.workload("relu:shape=4")).parallel("y.i0")
    kernel = Kernel(by_hand(schedule, "cpu:2"))
    assert "omp parallel" in kernel.source
    return kernel


def test_a_threaded_kernel_runs_on_both_sides_of_a_fork(kernel):
    def check():
        assert kernel(np.float32([-1, 2, -3, 4])).tolist() == [0, 2, 0, 4]

    check()
    assert succeeds_in_a_forked_child(check)
    check()


def test_a_kernel_works_in_a_child_that_was_forked_while_it_compiled(kernel, monkeypatch):
    build_library = building.build_library
    is_compiling, may_go_on = threading.Event(), threading.Event()

    def held_up(source):
        if threading.current_thread() is thread:
            is_compiling.set()
            may_go_on.wait()
        return build_library(source)

    monkeypatch.setattr(building, "build_library", held_up)
    x = np.ones(4, "float32")
    (thread := threading.Thread(target=kernel, args=[x])).start()
    is_compiling.wait()
    succeeds = succeeds_in_a_forked_child(lambda: kernel(x))
    may_go_on.set()
    thread.join()
    assert succeeds


@pytest.mark.parametrize(("variable", "cores", "threads"), [("3", 8, 3), ("", 5, 5), ("", 64, 32)])
def test_saved_code_keeps_to_the_threads_that_it_may_use_here(
    variable, cores, threads, tmp_path, monkeypatch
):
    schedule = cinnpy.Schedule.of(cinnpy.workload("relu:shape=4")).parallel("y.i0")
    Kernel(by_hand(schedule, "cpu:32")).save(tmp_path / "kernel.npz")
    call = Call(by_hand(schedule, "cpu:32"), ("x",), "y")
    inputs, outputs = ((Port(name, (4,), "float32"), name) for name in "xy")
    Network(Plan((inputs,), (outputs,), (call,), {}, ())).save(tmp_path / "network.npz")

    sources, build_library = [], building.build_library
    monkeypatch.setattr(building, "build_library", lambda x: sources.append(x) or build_library(x))
    monkeypatch.setattr(host, "usable_cores", lambda: cores)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    kernel = pickle.loads(pickle.dumps(cinnpy.load_kernel(tmp_path / "kernel.npz")))
    network = pickle.loads(pickle.dumps(cinnpy.load_network(tmp_path / "network.npz")))
    x = np.float32([-1, 2, -3, 4])
    assert kernel(x).tolist() == network({"x": x})[0].tolist() == [0, 2, 0, 4]
    assert [f"num_threads({threads})" in source for source in sources] == [True, True]
    assert kernel.candidate.sketch.target.cores == 32  # Saving it again loses nothing.


def test_xgboosts_own_threads_do_not_hang_a_forked_child():
    def check():
        with xgboost.config_context(nthread=2):
            matrix = xgboost.DMatrix(np.eye(64), label=np.full(64, 3.0), nthread=2)
            assert xgboost.train({"nthread": 2}, matrix, 1).predict(matrix) == pytest.approx(3)

    check()
    assert succeeds_in_a_forked_child(check)
