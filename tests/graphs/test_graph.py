"""What the passes make of a model, and that its results stay those of ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import cinnpy
from cinnpy.graphs import packing
from cinnpy.workloads import static_shape
from tests.graphs.models import Builder, encoder, interpreted, random_inputs, residual_network
from tests.graphs.random_models import random_model


def checked(model, dims=None, **options):
    graph = cinnpy.load_graph(model, dims, **options)
    inputs = random_inputs(graph)
    right = ReferenceEvaluator(model).run(None, inputs)
    for ours, theirs in zip(interpreted(graph, inputs), right, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max(), strict=True)
    return graph


def operators(graph):
    return [layer.workload.operator for layer in graph.layers]


def test_batch_norms_and_epilogues_are_fused_and_equal_layers_merged():
    graph = checked(residual_network(), {"batch": 1})
    assert [(task.workload.operator, task.weight) for task in graph.tasks] == [
        ("Conv_BatchNormalization_Relu", 1),
        ("MaxPool", 1),
        ("Conv_BatchNormalization_Add_Relu", 2),
        ("GlobalAveragePool", 1),
        ("Gemm", 1),
    ]
    assert repr(graph.outputs) == "(Gemm14: float32[1, 10],)"


def test_channels_go_last_and_weights_are_packed_in_blocks():
    block = cinnpy.load_graph(residual_network(), {"batch": 1}).layers[2].workload
    image, weight, *_ = map(static_shape, block.inputs)
    assert (image, weight) == ((3, 3, 64), (4, 3, 3, 64, 16))
    assert static_shape(block.outputs[0]) == (3, 3, 4, 16)


@pytest.mark.parametrize("batch", [1, 3])
def test_shape_arithmetic_is_folded_and_no_head_is_copied(batch):
    graph = checked(encoder(), {"batch": batch, "tokens": 5})
    assert operators(graph) == [
        *("Gather", "MatMul_Add", "MatMul_Add", "MatMul_Add", "MatMul_Div", "Softmax", "MatMul"),
        *("MatMul_Add", "LayerNormalization", "MatMul_Add_Div_Erf", "MatMul_Add"),
    ]


@pytest.mark.parametrize(("shape", "pads"), [((8, 8), [1] * 4), ((9, 12), [0, 2, 0, 1])])
def test_winograds_convolution_gives_the_same_with_fewer_terms(shape, pads):
    b = Builder()
    model = b.model(
        b.Conv(b.input("x", [1, 64, *shape]), b.weight(96, 64, 3, 3), b.weight(96), pads=pads)
    )
    assert "terms=64" in repr(checked(model, winograd=True))
    assert "terms=576" in repr(checked(model))


@pytest.mark.parametrize(
    "options",
    [{"group": 4}, {"group": 8, "strides": [2, 1]}, {"dilations": [2, 3], "pads": [2, 0, 1, 3]}],
)
def test_grouped_depthwise_and_dilated_convolutions_between_others(options):
    b = Builder()
    x = b.Conv(b.input("x", [2, 3, 7, 8]), b.weight(8, 3, 1, 1))
    y = b.Relu(b.Conv(x, b.weight(8, 8 // options.get("group", 1), 3, 3), b.weight(8), **options))
    checked(b.model(b.Conv(b.Concat(y, b.Neg(y), axis=1), b.weight(5, 16, 1, 1))))


def test_a_vocabulary_that_fills_no_block_gets_spare_channels(monkeypatch):
    monkeypatch.setattr(packing, "LARGE_WEIGHT", 100)
    b = Builder()
    logits = b.Add(b.MatMul(b.input("x", [3, 4]), b.weight(4, 101)), b.weight(101))
    graph = checked(b.model(logits, b.ArgMax(logits, axis=-1)))
    assert static_shape(graph.layers[0].workload.outputs[0]) == (3, 4, 32)


def test_an_output_may_be_an_input_a_constant_or_read_again():
    b = Builder()
    x = b.input("x", [2, 3])
    y = b.Exp(x)
    checked(b.model(b.Identity(x), b.Neg(b.weight(4)), y, b.Transpose(y), b.Add(y, y)))


def test_a_computed_table_is_stored_before_it_is_gathered_from():
    b = Builder()
    table = b.Transpose(b.Exp(b.input("x", [3, 50])))
    graph = checked(b.model(b.Gather(table, b.input("ids", [4], "int64"))))
    assert len(graph.layers) == 2


def test_a_reshape_that_a_product_cannot_index_is_copied():
    b = Builder()
    rows = b.Reshape(b.Transpose(b.input("x", [2, 3, 4]), perm=[1, 0, 2]), [6, 4])
    assert operators(checked(b.model(b.MatMul(rows, b.weight(4, 5))))) == ["Reshape", "MatMul"]


def test_an_estimate_adds_up_its_layers_and_warns_of_what_is_new():
    b = Builder()
    x = b.Gather(b.weight(50, 64), b.input("ids", [32], "int64"))
    for _ in range(2):
        x = b.Relu(b.MatMul(x, b.weight(64, 64)))
    graph = cinnpy.load_graph(b.model(x))
    estimate = graph.estimate("cuda:a100")
    lookup, product = estimate.layers
    assert estimate.seconds == pytest.approx(lookup.seconds + 2 * product.seconds)
    assert estimate.interval[0] < estimate.seconds < estimate.interval[1]
    assert (lookup.unfamiliar, product.unfamiliar) == (("the type int64",), ())
    assert "not measured" in repr(estimate) and "int64" in estimate.summary()["warnings"][0]
    libraries = lookup.library_seconds + 2 * product.library_seconds
    assert estimate.summary()["library_seconds"] == pytest.approx(libraries)
    assert (product.dtype, product.tensor_cores) == ("float32", False)
    assert "library" in repr(estimate).splitlines()[1]
    with pytest.raises(cinnpy.InputError, match="a model of seconds"):
        graph.estimate("cuda:a100", model="random")


def test_random_graphs_keep_their_results():
    for seed in range(40):
        checked(random_model(seed))


@pytest.mark.parametrize(
    ("node", "right"),
    [
        (lambda b, x: b.Slice(x, [-9], [-99], [1], [-1]), [[5]]),
        (lambda b, x: b.Slice(x, [-1], [2**63 - 1], [1], [-1]), [[7, 6, 5]]),
        (lambda b, x: b.Slice(x, [-9], [99], [1], [2]), [[5, 7]]),
        (lambda b, x: b.Squeeze(x, np.zeros(0, "int64")), [5, 6, 7]),
        (lambda b, x: b.Gather(x, -1, axis=1), [7]),
    ],
)
def test_moves_at_the_edges_give_onnx_runtimes_values(node, right):
    b = Builder()
    graph = cinnpy.load_graph(b.model(node(b, b.input("x", [1, 3]))))
    assert interpreted(graph, {"x": np.float32([[5, 6, 7]])})[0].tolist() == right


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (lambda b, x: b.Slice(x, [0, 1], [3, 3], [1, -1]), "one axis twice"),
        (lambda b, x: b.Unsqueeze(x, [0, -4]), "one axis twice"),
        (lambda b, x: b.Pad(x, [1, 1, 1, 1], 0.0, [1, -1]), "one axis twice"),
        (lambda b, x: b.Pad(x, [0, 1, 0, 1], mode="mirror"), "mode 'mirror'"),
        (lambda b, x: b.Flatten(x, axis=3), "no axis 3"),
        (lambda b, x: b.Split(x, [2], axis=1), "does not split"),
        (lambda b, x: b.Split(x, [2, 1], axis=1), "does not split"),
        (lambda b, x: b.Concat(x, [[1]], axis=1), "different types"),
    ],
)
def test_a_move_that_makes_no_sense_is_refused(node, message):
    b = Builder(opset=18)
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.load_graph(b.model(node(b, b.input("x", [1, 3]))))
