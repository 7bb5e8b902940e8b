"""Operators that have no function of ours: those of constants alone, and those that users add."""

import numpy as np
import pytest

import cinnpy
from cinnpy.graphs.operators import OPERATORS
from tests.graphs.models import Builder, interpreted

TABLE = np.float32([[1, 2], [3, 5]])
X = np.float32([[1, 10], [100, 1000]])


def result_of(b, y):
    graph = cinnpy.load_graph(b.model(y))
    assert len(graph.layers) == 1
    return interpreted(graph, {"x": X})[0]


@pytest.mark.parametrize(
    ("constant", "right"),
    [
        (lambda b: b.Einsum(TABLE, TABLE, equation="ij,kj->ik"), TABLE @ TABLE.T),
        (lambda b: b.Atan(b.Det(b.Neg(TABLE))), -np.pi / 4),
        (lambda b: b.Cast(b.NonZero(TABLE > 2), to=1), [[1, 1], [0, 1]]),
        (lambda b: b.Tan(b.Cast(b.Shape("x"), to=1)), np.tan(2)),
    ],
)
def test_any_operator_of_constants_is_folded(constant, right):
    b = Builder()
    np.testing.assert_allclose(
        result_of(b, b.Mul(b.input("x", [2, 2]), constant(b))), X * right, 1e-6
    )


def test_one_error_lists_those_that_read_an_input_or_are_random():
    b = Builder()
    y = b.Sum(b.Tan(b.input("x", [2, 2])), b.Atan(TABLE), b.RandomNormalLike(TABLE))
    with pytest.raises(cinnpy.InputError, match=r": Tan \(1\), RandomNormalLike \(1\); register"):
        cinnpy.load_graph(b.model(y))


@pytest.mark.parametrize(
    "constant",
    [
        lambda b: b.OneHot([0], np.int64(2**40), TABLE[0]),
        lambda b: b.Einsum(*[np.ones(1000, "float32")] * 5, equation="a,b,c,d,e->"),
    ],
)
def test_a_fold_that_would_never_end_is_refused_before_it_starts(constant):
    b = Builder()
    with pytest.raises(cinnpy.InputError, match="more than the limit"):
        cinnpy.load_graph(b.model(b.Add(b.input("x", [1]), constant(b))))


@pytest.fixture
def own_operators():
    before = dict(OPERATORS)
    yield
    OPERATORS.clear()
    OPERATORS.update(before)


def test_a_users_operator_gets_tensors_numbers_and_attributes_and_is_fused(own_operators):
    @cinnpy.register_operator("com.example.Affine")
    def affine(x, shifts: list[int], factor=1.0):
        return cinnpy.compute(x.shape, lambda *i: factor * x[i] + sum(shifts))

    b = Builder()
    y = b.Neg(b.Affine(b.input("x", [2, 2]), [3, 4], factor=2.0, domain="com.example"))
    model = b.model(y)
    model.opset_import.add(domain="com.example", version=1)
    graph = cinnpy.load_graph(model)
    assert len(graph.layers) == 1
    assert interpreted(graph, {"x": X})[0].tolist() == (-2 * X - 7).tolist()


def test_an_attribute_that_a_users_operator_would_ignore_is_refused(own_operators):
    cinnpy.register_operator("Selu", lambda x: x)
    b = Builder()
    with pytest.raises(cinnpy.InputError, match="attribute alpha is not supported"):
        cinnpy.load_graph(b.model(b.Selu(b.input("x", [2]), alpha=2.0)))
