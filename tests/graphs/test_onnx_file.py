import sys

import numpy as np
import onnx
import pytest

import cinnpy
from tests.graphs.models import Builder, residual_network

BATCH = {"batch": 1}


def test_one_message_lists_every_unsupported_operator():
    b = Builder()
    model = b.model(b.Relu(b.Mine(b.Det(b.Det(b.input("x", [2, 2]))))))
    model.graph.node[3].domain = "org.example"
    with pytest.raises(cinnpy.InputError, match=r"Det \(2\), Mine \(1\), org.example.Relu \(1\)$"):
        cinnpy.load_graph(model)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({}, "give a value for its dynamic dimensions batch"),
        ({"btach": 1}, "no dimension btach; its dynamic ones are batch"),
        ({"batch": 0}, "from 1 up"),
        ({"batch": "1"}, "from 1 up"),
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


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "missing", "short"])
def test_external_data_must_lie_whole_inside_the_folder(way, tmp_path):
    (folder := tmp_path / "model").mkdir()
    file, data, outside = folder / "m.onnx", folder / "data", tmp_path / "data"
    onnx.save(residual_network(8), file, save_as_external_data=True, location="data")
    assert len(cinnpy.load_graph(file, BATCH).layers) == 6
    model = onnx.load(file, load_external_data=False)
    data.rename(outside)
    if way == "link":
        data.symlink_to(outside)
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
