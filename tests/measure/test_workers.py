import copy
import multiprocessing

import numpy as np

import cinnpy
from tests.helpers import QUICK

HUNG_SECONDS = 120
X = np.float32([-1, 2, -3, 4])


def tune_relu():
    result = cinnpy.tune("relu:shape=4", "cpu:2", trials=2, timing=QUICK, model="random")
    result.kernel(X)  # Loaded code must not keep the result from being copied or sent back.
    return copy.deepcopy(result), multiprocessing.current_process().daemon


def test_a_worker_of_a_multiprocessing_pool_can_tune_and_return_the_result():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result, still_a_daemon = pool.apply_async(tune_relu).get(HUNG_SECONDS)
    assert result.best.status == "measured"
    assert result.kernel(X).tolist() == [0, 2, 0, 4]
    assert len(result.history) >= 2
    assert still_a_daemon
