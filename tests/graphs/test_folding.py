import tracemalloc

import numpy as np
import pytest

import cinnpy
from cinnpy.graphs import budget, folding
from tests.graphs.models import Builder, interpreted


def value_of(b, name):
    return interpreted(cinnpy.load_graph(b.model(name)), {})[0]


@pytest.mark.parametrize("chunk", [1, 4, 12, 50, 1000])
def test_a_fold_gives_the_same_in_boxes_of_any_size(chunk, monkeypatch):
    monkeypatch.setattr(folding, "CHUNK", chunk)
    b = Builder()
    x = b.rng.integers(-9, 9, (3, 5, 7))
    joined = b.Concat(b.Transpose(x, perm=[0, 2, 1]), b.Expand(x[:1, :1, :5], [3, 2, 5]), axis=1)
    right = np.concatenate([x.transpose(0, 2, 1), np.broadcast_to(x[0, 0, :5], (3, 2, 5))], 1)
    assert value_of(b, b.ReduceSum(joined, [0, 1])).ravel().tolist() == right.sum((0, 1)).tolist()


@pytest.mark.parametrize("chunk", [1, 16, 1000])
def test_a_product_of_constants_is_numpys(chunk, monkeypatch):
    monkeypatch.setattr(folding, "CHUNK", chunk)
    b = Builder()
    x, w = b.weight(2, 5, 7), b.weight(7, 3)
    np.testing.assert_allclose(value_of(b, b.MatMul(x, w)), x @ w, atol=1e-6)
    rows = b.Expand(x[0, :1], [5, 7])
    np.testing.assert_allclose(value_of(b, b.MatMul(rows, w)), x[0, [0] * 5] @ w, atol=1e-6)


def test_a_reduction_takes_a_box_of_terms_at_a_time(monkeypatch):
    readers, original = [], folding._Reader
    monkeypatch.setattr(folding, "_Reader", lambda *given: readers.append(1) or original(*given))
    b = Builder()
    assert value_of(b, b.ReduceMean(np.ones((100, 100), "float32"))) == 1
    assert len(readers) < 10


def test_a_repeated_cell_is_stored_once():
    b = Builder()
    ones = b.Add(b.ConstantOfShape([8000, 8000]), 1.0)
    tracemalloc.start()
    cell = value_of(b, b.Slice(ones, [0, 0], [1, 1]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert cell == 1 and peak < 50 << 20


@pytest.mark.parametrize(
    "build",
    [
        lambda b: b.Range(0, 2**30, 1),
        lambda b: b.CumSum(b.Range(0, 2**16, 1), 0),
        lambda b: b.MatMul(b.input("x", [1, 30000]), b.ConstantOfShape([30000, 30000])),
    ],
)
def test_a_small_file_may_not_ask_for_huge_constants(build):
    b = Builder()
    with pytest.raises(cinnpy.InputError, match="more than the limit"):
        cinnpy.load_graph(b.model(build(b)))


def test_a_chain_of_folds_is_limited_by_the_weights_that_the_file_stores(monkeypatch):
    monkeypatch.setattr(budget, "BASE_BYTES", 0)

    def chain(length):
        b = Builder()
        y = b.weight(100)
        for _ in range(length):
            y = b.Neg(y)
        return b.model(y)

    cinnpy.load_graph(chain(16))
    with pytest.raises(cinnpy.InputError, match="16 times its stored weights"):
        cinnpy.load_graph(chain(17))
