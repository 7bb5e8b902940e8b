"""Spelled-out 16-bit arithmetic stays in float32, except where a tensor must be rounded."""

import numpy as np
import pytest
from onnx import TensorProto

import cinnpy
from tests.graphs.models import Builder, interpreted

HALF = np.float16
X = np.array([[300, -2, 1, 0.5], [3, 14, -1, 2]], HALF)  # 300 ** 2 and exp(14) overflow.
EYE = np.eye(4, dtype=HALF)


def rms_norm(b, x):
    return b.Div(x, b.Sqrt(b.ReduceMean(b.Pow(x, HALF(2)), axes=[-1])))


def softmax(b, x):
    powers = b.Exp(b.Min(x, HALF(20)))
    return b.Div(powers, b.ReduceSum(powers, [-1]))


def two_norms_with_one_sum(b, x):
    total = b.ReduceSum(b.Mul(x, x), [-1])
    return b.Add(*(b.MatMul(b.Div(part, b.Sqrt(total)), EYE) for part in (x, b.Abs(x))))


def five_norms(b, x):
    for _ in range(5):
        x = rms_norm(b, x)
    return x


@pytest.mark.parametrize("spelled_out", [rms_norm, softmax, two_norms_with_one_sum, five_norms])
@pytest.mark.parametrize("follows_product", [False, True])
def test_nothing_overflows_on_the_way(spelled_out, follows_product):
    b = Builder()
    x = b.input("x", X.shape, HALF)
    graph = cinnpy.load_graph(b.model(spelled_out(b, b.MatMul(x, EYE) if follows_product else x)))
    wide = X.astype(float)
    length, powers = np.linalg.norm(wide, axis=1, keepdims=True), np.exp(np.minimum(wide, 20))
    right = {
        softmax: powers / powers.sum(1, keepdims=True),
        two_norms_with_one_sum: (wide + abs(wide)) / length,
    }.get(spelled_out, 2 * wide / length)
    (y,) = interpreted(graph, {"x": X})
    assert y.dtype == HALF
    np.testing.assert_allclose(y, right, atol=2e-3)


@pytest.mark.parametrize("is_summed", [False, True])
def test_a_cast_still_rounds(is_summed):
    b = Builder()
    x = b.Cast(b.input("x", [2]), to=TensorProto.FLOAT16)
    graph = cinnpy.load_graph(b.model(b.Sub(b.ReduceSum(x) if is_summed else x, HALF(2048))))
    (y,) = interpreted(graph, {"x": np.float32([2049, 0])})
    assert y[0] == 0


def test_a_row_that_is_all_masked_gives_no_nan():
    b = Builder()
    scores = b.Add(b.MatMul(b.input("x", [1, 4], HALF), EYE), np.finfo(HALF).min)
    (y,) = interpreted(
        cinnpy.load_graph(b.model(b.Softmax(scores))), {"x": np.full((1, 4), -40, HALF)}
    )
    assert y.tolist() == [[0.25] * 4]


def test_products_read_and_write_16_bits():
    b = Builder()
    x = b.Relu(b.MatMul(b.Softmax(b.input("x", X.shape, HALF)), EYE))
    graph = cinnpy.load_graph(b.model(b.MatMul(x, EYE)))
    works = [layer.workload for layer in graph.layers]
    assert {x.dtype for work in works for x in (*work.inputs, *work.outputs)} == {"float16"}
