import sys

import numpy as np
import onnx
import pytest

import cinnpy
from cinnpy.graphs import onnx_nodes
from tests.graphs.models import Builder, interpreted, residual_network

BATCH = {"batch": 1}


def test_one_message_lists_every_unsupported_operator():
    b = Builder()
    model = b.model(b.Relu(b.Mine(b.Det(b.Det(b.input("x", [2, 2]))))))
    model.graph.node[3].domain = "org.example"
    with pytest.raises(cinnpy.InputError, match=r"Det \(2\), Mine \(1\), org.example.Relu \(1\);"):
        cinnpy.load_graph(model)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({}, "give a value for its dynamic dimensions batch"),
        ({"btach": 1}, "no dimension btach; its dynamic ones are batch"),
        ({"batch": -1}, "from 0 up"),
        ({"batch": 0}, "has no cells"),
        ({"batch": "1"}, "from 0 up"),
        ({"batch": 2**40}, "too large"),
    ],
)
def test_wrong_dimensions_are_named(dims, message):
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.load_graph(residual_network(8), dims)


def test_a_nameless_dimension_is_called_after_its_place_and_a_fixed_model_only_warns():
    b = Builder()
    graph = cinnpy.load_graph(b.model(b.Relu(b.input("x", [3, None]))), {"x:1": 5})
    assert graph.outputs[0].shape == (3, 5)
    b = Builder()
    with pytest.warns(UserWarning, match="batch is not used"):
        cinnpy.load_graph(b.model(b.Relu(b.input("x", [3]))), BATCH)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.Reshape(x, b.input("s", [1], "int64")), r"its shape \('s'\) must follow"),
        (lambda b, x: b.Reshape(x, [5]), r"Reshape0.*\(2, 3\) cannot become \(5,\)"),
        (lambda b, x: b.MatMul(x, x), "cannot be multiplied"),
        (lambda b, x: b.Add(x, b.weight(4)), "the Add 'Add0': shape mismatch"),
        (lambda b, x: b.Add(x, b.input("n", [3], "int64")), "different types"),
        (lambda b, x: b.Relu("nothing"), "nothing before it makes the tensor 'nothing'"),
        (lambda b, x: b.Relu(x, slope=1), "not a sound ONNX model.*slope"),
        (lambda b, x: b.Cast(x, to=onnx.TensorProto.INT16), "the type int16 is not supported"),
    ],
)
def test_a_node_that_makes_no_sense_is_named(build, message):
    b = Builder()
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.load_graph(b.model(build(b, b.input("x", [2, 3]))))


def test_a_damaged_file_is_refused_or_read_and_nothing_else(tmp_path):
    whole, file = residual_network(2, size=4).SerializeToString(), tmp_path / "m.onnx"
    for content in (b"", b"not a model", whole[: len(whole) // 2]):
        file.write_bytes(content)
        with pytest.raises(cinnpy.InputError, match=r"m\.onnx: not a sound ONNX model"):
            cinnpy.load_graph(file, BATCH)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        file.write_bytes(damaged)
        try:
            cinnpy.load_graph(file, BATCH)
        except cinnpy.InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "hard link", "missing", "short"])
def test_external_data_must_lie_whole_inside_the_folder(way, tmp_path):
    (folder := tmp_path / "model").mkdir()
    file, data, outside = folder / "m.onnx", folder / "data", tmp_path / "data"
    onnx.save(residual_network(8), file, save_as_external_data=True, location="data")
    assert len(cinnpy.load_graph(file, BATCH).layers) == 6
    model = onnx.load(file, load_external_data=False)
    data.rename(outside)
    if way == "link":
        data.symlink_to(outside)
    if way == "hard link":
        data.hardlink_to(outside)
    if way == "short":
        data.write_bytes(outside.read_bytes()[:-9])
    for entry in (
        e for t in model.graph.initializer for e in t.external_data if e.key == "location"
    ):
        entry.value = {"parent": "../data", "absolute": str(outside)}.get(way, "data")
    file.write_bytes(model.SerializeToString())
    with pytest.raises(cinnpy.InputError, match=r"m\.onnx: its external data"):
        cinnpy.load_graph(file, BATCH)


def test_without_the_package_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(cinnpy.SetupError, match="extra onnx"):
        cinnpy.load_graph("m.onnx")


def test_links_load_if_they_lead_where_the_models_own_link_leads(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (folder := tmp_path / "snapshots/main").mkdir(parents=True)
    onnx.save(residual_network(8), blobs / "1f.onnx", save_as_external_data=True, location="9c")
    right = cinnpy.load_graph(blobs / "1f.onnx", BATCH).constants
    (file := folder / "m.onnx").symlink_to("../../blobs/1f.onnx")
    (blobs / "9c").rename(blobs / "77")
    (folder / "9c").symlink_to("../../blobs/77")
    np.testing.assert_equal(cinnpy.load_graph(file, BATCH).constants, right)
    (blobs / "77").rename(tmp_path / "private")
    (blobs / "77").symlink_to("../private")
    with pytest.raises(cinnpy.InputError, match="link to somewhere else"):
        cinnpy.load_graph(file, BATCH)


def parsed(body, functions="", imports='"" : 18'):
    head = f'<ir_version: 10, opset_import: [{imports}, "my" : 1]>'
    return onnx.parser.parse_model(f"{head} g (float[1, 2, 2] x) => (y) {{ {body} }} {functions}")


def function(text, opset=18):
    return f'<domain: "my", opset_import: ["" : {opset}, "my" : 1]> {text}\n'


def result(model):
    x = np.array([[[-4, -2], [1, 3]]], "float32")
    return interpreted(cinnpy.load_graph(model), {"x": x})[0].ravel().tolist()


FUNCTIONS = "".join(
    [
        function("leak <s: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }"),
        function("outer <t> (a) => (b) { x = my.leak<s: float = @t>(a) b = Neg(x) }"),
        function("clip (a, low, high) => (b) { b = Clip(a, low, high) }"),
        function("both (a) => (b, a) { b = Neg(a) }"),
        function("old (a) => (b) { b = ReduceMean<axes = [2]>(a) }", opset=13),
        function("loop (a) => (b) { b = my.loop(a) }"),
        function("soft (a) => (b) { b = Softmax(a) }", opset=11),
    ]
)


@pytest.mark.parametrize(
    ("body", "right"),
    [
        ("y = my.leak(x)", [-2, -1, 1, 3]),
        ("y = my.leak<s = 2.0>(x)", [-8, -4, 1, 3]),
        ("y = my.outer(x)", [2, 1, -1, -3]),
        ("h = my.outer<t = 2.0>(x) y = my.outer<t = 3.0>(h)", [-8, -4, 3, 9]),
        ("one = Constant<value_float = 1.0>() y = my.clip(x, one)", [1, 1, 1, 3]),
        ("p, q = my.both(x) y = Sub(q, p)", [-8, -4, 2, 6]),
        ("y = my.old(x)", [-3, 2]),
        ("y = Neg(q) q = Relu(p) p = my.leak(x)", [0, 0, -1, -3]),
    ],
)
def test_functions_are_expanded_and_nodes_put_in_order(body, right):
    assert result(parsed(body, FUNCTIONS)) == right


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = my.loop(x)", "my.loop calls itself"),
        ("y = my.leak(x, x)", "more inputs or outputs"),
        ("y = my.soft(x)", "both opset 11 and opset 18"),
        ("y = Neg(p) p = Neg(y)", "form a loop"),
        ("y = Neg(x) y = Relu(x)", "two tensors are called 'y'"),
    ],
)
def test_nodes_with_no_one_meaning_are_refused(body, message):
    with pytest.raises(cinnpy.InputError, match=message):
        cinnpy.load_graph(parsed(body, FUNCTIONS))


def test_functions_that_double_at_every_level_are_refused(monkeypatch):
    monkeypatch.setattr(onnx_nodes, "MOST_EXPANDED_NODES", 500)
    levels = [f"f{n + 1} (a) => (b) {{ h = my.f{n}(a) b = my.f{n}(h) }}" for n in range(9)]
    functions = "".join(map(function, ["f0 (a) => (b) { b = Neg(a) }", *levels]))
    assert result(parsed("y = my.f3(x)", functions)) == [-4, -2, 1, 3]
    with pytest.raises(cinnpy.InputError, match="limit of 500 nodes"):
        cinnpy.load_graph(parsed("y = my.f9(x)", functions))


def test_the_standard_domain_may_be_spelled_out_or_imported_twice():
    model = parsed("y = Relu(x)", imports='"ai.onnx" : 18')
    model.graph.node[0].domain = "ai.onnx"
    assert result(model) == [0, 0, 1, 3]
    assert sum(result(parsed("y = Softmax(x)", imports='"" : 11, "" : 13'))) == pytest.approx(2)
    with pytest.raises(cinnpy.InputError, match="both opset 13 and opset 11"):
        cinnpy.load_graph(parsed("y = Softmax(x)", imports='"" : 13, "" : 11'))


def sparse(indices, shape):
    values = onnx.numpy_helper.from_array(np.array([10, 20], "float32"), "w")
    places = onnx.numpy_helper.from_array(np.array(indices))
    model = parsed("y = Add(x, w)")
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, shape))
    return model


def test_a_sparse_initializer_is_made_dense_within_the_limit():
    for indices in ([1, 2], [[0, 1], [1, 0]]):
        assert result(sparse(indices, [2, 2])) == [-4, 8, 21, 3]
    with pytest.raises(cinnpy.InputError, match="not a sound ONNX model"):
        cinnpy.load_graph(sparse([1, 4], [2, 2]))
    with pytest.raises(cinnpy.InputError, match="more than the limit"):
        cinnpy.load_graph(sparse([1, 2], [2**15, 2**15]))


def test_dimensions_of_one_name_can_be_given_by_their_places():
    b = Builder()
    model = b.model(b.Relu(b.input("x", ["batch", "?", "?"])))
    assert cinnpy.load_graph(model, BATCH | {"x:1": 8, "x:2": 9}).inputs[0].shape == (1, 8, 9)
    assert cinnpy.load_graph(model, {"x:0": 2, "?": 8, "x:2": 9}).inputs[0].shape == (2, 8, 9)
    with pytest.raises(cinnpy.InputError, match="dimensions batch, x:1, x:2, as in"):
        cinnpy.load_graph(model)
