"""What a decoder's steps and a quantised network's layers need."""

import numpy as np
import pytest

import cinnpy
from tests.graphs.models import Builder
from tests.graphs.test_graph import checked, operators


@pytest.mark.parametrize("past", [0, 2])
def test_a_cache_may_be_empty(past):
    b = Builder()
    joined = b.Concat(b.input("old", [2, "past", 4]), b.input("new", [2, 3, 4]), axis=1)
    graph = checked(b.model(joined), {"past": past})
    assert [port.shape for port in graph.inputs] == [(2, past, 4), (2, 3, 4)]


@pytest.mark.parametrize("operator", ["LayerNormalization", "Softmax"])
def test_a_reduction_of_one_row_is_one_launch(operator):
    b = Builder()
    weights = [b.weight(512)] * (operator != "Softmax")
    (layer,) = checked(b.model(getattr(b, operator)(b.input("x", [1, 1, 512]), *weights))).layers
    pick = cinnpy.tune(layer.workload, "cuda:h100", trials=0, model="analytical")
    assert pick.source.count("__global__") == 1


def repeated(b, name):
    """Two heads of a cache, each of which four heads of queries read."""
    wide = b.Expand(b.input(name, [1, 2, 1, 6, 16]), [1, 2, 4, 6, 16])
    return b.Reshape(wide, [1, 8, 6, 16])


@pytest.mark.parametrize("queries", [1, 3])
def test_grouped_heads_read_their_cache_in_place_though_it_is_scaled(queries):
    b = Builder()
    keys = b.Mul(b.Transpose(repeated(b, "k"), perm=[0, 1, 3, 2]), 0.5)
    shares = b.Softmax(b.MatMul(b.input("q", [1, 8, queries, 16]), keys))
    assert operators(checked(b.model(b.MatMul(shares, repeated(b, "v"))))) == [
        *("MatMul", "Softmax", "MatMul")
    ]


@pytest.mark.parametrize(("scale", "layers"), [(0.5, 1), (1e-20, 2), (4.0, 2)])
def test_only_a_modest_scale_waits_until_after_the_sum(scale, layers):
    b = Builder()
    keys = b.Mul(b.Transpose(b.input("k", [2, 5, 4]), perm=[0, 2, 1]), scale)
    assert len(checked(b.model(b.MatMul(b.input("q", [2, 3, 4]), keys))).layers) == layers


def test_quantised_layers_that_differ_only_in_their_scales_are_one_task():
    b = Builder(opset=21)
    x = b.input("x", [8, 32])
    for number in range(4):
        scale, zero = 0.05 + number / 100, np.int8(number)
        whole = b.QuantizeLinear(b.MatMul(x, b.weight(32, 32)), scale, zero)
        x = b.DequantizeLinear(whole, scale, zero)
    assert [task.weight for task in checked(b.model(x)).tasks] == [4]
