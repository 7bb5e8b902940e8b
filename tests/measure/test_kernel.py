import copy
import pickle
import platform
import subprocess
import sys

import numpy as np
import pytest

import cinnpy
from cinnpy import tile_config
from cinnpy.measure import Kernel
from tests.helpers import by_hand

X = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)
RELU = np.maximum(X, 0)


def threaded_relu():
    schedule = cinnpy.Schedule.of(cinnpy.workload("relu:shape=4x6")).parallel("y.i0")
    return Kernel(by_hand(schedule, "cpu:2"))


def through_pickle(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.parametrize("duplicate", [through_pickle, copy.deepcopy, copy.copy])
def test_a_kernel_is_copied_before_and_after_its_first_call(duplicate, monkeypatch):
    kernel = threaded_relu()
    assert np.array_equal(duplicate(kernel)(X), RELU)
    kernel(X)
    monkeypatch.setenv("CC", "no-such-compiler")  # This copy must come with the binary.
    assert np.array_equal(duplicate(kernel)(X), RELU)
    assert duplicate(kernel).source == kernel.source


def test_a_kernel_from_another_machine_is_compiled_again(monkeypatch):
    kernel = threaded_relu()
    kernel(X)
    pickled = pickle.dumps(kernel)
    monkeypatch.setattr(platform, "node", lambda: "another machine")
    assert np.array_equal(pickle.loads(pickled)(X), RELU)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(cinnpy.SetupError, match="no-such-compiler"):
        pickle.loads(pickled)(X)


def test_a_kernel_that_the_first_release_pickled_opens(monkeypatch):
    with monkeypatch.context() as first_release:
        first_release.delattr(Kernel, "__getstate__")
        pickled = pickle.dumps(threaded_relu())
    assert np.array_equal(pickle.loads(pickled)(X), RELU)


CALL_THE_COPIES = """
import pickle, sys
x, kernel, dispatcher = pickle.load(sys.stdin.buffer)
pickle.dump((kernel(x), dispatcher(x), dispatcher(x[:1])), sys.stdout.buffer)
"""


def test_a_kernel_and_a_dispatcher_that_were_called_work_in_another_process():
    kernel = threaded_relu()
    dispatcher = tile_config.Dispatcher("softmax", dynamic=["cols"])
    kernel(X)
    dispatcher(X)
    copies = pickle.dumps(copy.deepcopy((X, kernel, dispatcher)))
    reply = subprocess.check_output([sys.executable, "-c", CALL_THE_COPIES], input=copies)
    relu, known_shape, new_shape = pickle.loads(reply)
    softmax = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
    assert np.array_equal(relu, RELU)
    assert np.allclose(known_shape, softmax)
    assert np.allclose(new_shape, softmax[:1])
