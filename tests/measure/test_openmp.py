import multiprocessing

import numpy as np
import pytest
import xgboost

import cinnpy
from cinnpy.measure import Kernel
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


def test_xgboosts_own_threads_do_not_hang_a_forked_child():
    def check():
        with xgboost.config_context(nthread=2):
            matrix = xgboost.DMatrix(np.eye(64), label=np.full(64, 3.0), nthread=2)
            assert xgboost.train({"nthread": 2}, matrix, 1).predict(matrix) == pytest.approx(3)

    check()
    assert succeeds_in_a_forked_child(check)
