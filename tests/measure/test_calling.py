"""Each case is called twice, since the second call may take the shortcut."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import cinnpy
from cinnpy.measure import kernel as kernel_module
from tests.helpers import by_hand

X = np.arange(36, dtype=np.float32).reshape(6, 6)


@pytest.fixture(scope="module")
def transpose():
    schedule = cinnpy.Schedule.of(cinnpy.workload("transpose:rows=1..9,cols=6"))
    return cinnpy.Kernel(by_hand(schedule))


class Foreign:
    """An array of some other library, which has only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_dense_strided_or_foreign_array_is_taken(transpose):
    frozen = X.copy()
    frozen.flags.writeable = False
    crooked = np.frombuffer(bytearray(b"\0" + X.tobytes()), np.float32, offset=1).reshape(6, 6)
    for given in (X, X, np.asfortranarray(X), frozen, crooked, Foreign(X), Foreign(X), X):
        assert np.array_equal(transpose(given), X.T)
    assert np.array_equal(transpose(X[:2]), X[:2].T)


def test_a_call_like_the_last_skips_the_general_way(transpose, monkeypatch):
    transpose(X)
    monkeypatch.setattr(kernel_module, "call", None)
    out = np.empty_like(X)
    assert np.array_equal(transpose(X + 1), X.T + 1)
    assert transpose(X, out=out) is out and np.array_equal(out, X.T)


def test_out_is_filled_even_if_it_is_strided_foreign_or_the_input(transpose):
    for _ in range(2):
        strided, foreign, same = np.zeros((6, 12), "f")[:, ::2], np.zeros_like(X), X.copy()
        transpose(X, out=strided)
        transpose(X, out=Foreign(foreign))
        transpose(X)
        assert transpose(same, out=same) is same
        assert all(np.array_equal(each, X.T) for each in (strided, foreign, same))


@pytest.mark.parametrize(
    ("given", "out", "message"),
    [
        ((X,), np.zeros((6, 6)), r"out must be an array of float32\[6, 6\], not float64"),
        ((X,), np.zeros(36, "f"), "out must be an array of"),
        ((X,), np.broadcast_to(np.float32(0), (6, 6)), "read-only"),
        ((X,), as_strided(np.zeros(6, "f"), (6, 6), (0, 4)), "share memory"),
        ((X,), as_strided(np.zeros(11, "f"), (6, 6), (4, 4)), "share memory"),
        ((X,), (X, X), "tuple of 1"),
        ((X.view("int32"),), None, "dtype float32"),
        ((X.reshape(4, 9),), None, "cannot take"),
        ((X.tolist(),), None, "not list"),
        ((X, X), None, "takes 1 arrays"),
    ],
)
def test_a_wrong_array_is_refused_after_a_right_one_too(given, out, message, transpose):
    transpose(X)
    with pytest.raises(cinnpy.InputError, match=message):
        transpose(*given, out=out)


def test_several_outputs_go_to_a_tuple():
    x = cinnpy.placeholder((6, 6))
    outputs = [cinnpy.compute(x.shape, lambda i, j, n=n: x[i, j] * n) for n in (2, 3)]
    kernel = cinnpy.Kernel(by_hand(cinnpy.Schedule.of(cinnpy.define("two", [x], outputs))))
    out = (np.zeros_like(X), np.zeros_like(X))
    assert kernel(X, out=out) is out and np.array_equal(out, [2 * X, 3 * X])
    with pytest.raises(cinnpy.InputError, match="two arrays of out share"):
        kernel(X, out=(out[0], out[0].T))


def test_a_kernel_is_saved_and_a_damaged_file_refused(transpose, tmp_path):
    transpose.save(file := tmp_path / "kernel.npz")
    assert cinnpy.load_kernel(file).source == transpose.source
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(cinnpy.InputError, match=r"cannot read .* as a saved kernel"):
        cinnpy.load_kernel(file)
    file.write_text("my notes")
    with pytest.raises(cinnpy.InputError, match="would be lost"):
        transpose.save(file)
