import json

import onnx
import pytest

import cinnpy
from cinnpy.cli import main
from cinnpy.graphs import comparison
from tests.graphs.models import Builder


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(comparison, "REST_SECONDS", 0)
    monkeypatch.setattr(comparison, "TURN_SECONDS", 0)
    b = Builder()
    onnx.save(b.model(b.Relu(b.MatMul(b.input("x", ["batch", 8]), b.weight(8, 16)))), "m.onnx")


def run(line, capsys):
    with pytest.raises(SystemExit) as stop:
        main(line.split())
    return stop.value.code, *capsys.readouterr()


def test_one_command_tunes_times_exports_and_saves(capsys, tmp_path):
    line = "tune m.onnx --dim batch=4 --trials 2 --db runs.db --export out --save net.npz --json"
    code, text, _ = run(line, capsys)
    report = json.loads(text)
    assert (code, report["trials"], report["tasks"][0]["count"]) == (0, 2, 1)
    assert report["seconds"] > 0 and (report["unchecked"] or report["error"] < 1e-5)
    assert cinnpy.load_network("net.npz").outputs[0].shape == (4, 16)
    cinnpy.load_graph("m.onnx", {"batch": 4}).compile("cpu", "runs.db").export("again")
    assert (tmp_path / "again/network_0.c").read_text() == (
        tmp_path / "out/network_0.c"
    ).read_text()


class Disagreeing:
    def run(self, _, inputs):
        return [inputs["x"].repeat(2, axis=1)]


class Failing:
    def run(self, _, inputs):
        raise RuntimeError("indices element out of data bounds")


@pytest.mark.parametrize(
    ("peer", "message"), [(Disagreeing(), "outputs differ"), (Failing(), "out of data bounds")]
)
def test_a_failed_comparison_fails_the_command_and_replaces_nothing(
    peer, message, capsys, monkeypatch, tmp_path
):
    monkeypatch.setattr(comparison, "onnxruntime_session", lambda *_: peer)
    (tmp_path / "net.npz").touch()
    code, _, error = run("tune m.onnx --dim batch=1 --trials 0 --save net.npz --export out", capsys)
    assert code == 1 and message in error
    assert not (tmp_path / "net.npz").read_bytes() and not (tmp_path / "out").exists()


def test_an_estimate_needs_no_device(capsys):
    code, text, _ = run("estimate m.onnx --dim batch=4 --target cuda:a100 --json", capsys)
    report = json.loads(text)
    assert code == 0 and report["interval"][0] < report["seconds"] == report["layers"][0]["seconds"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune m.onnx", "--dim batch=1"),
        ("tune m.onnx --dim batch", "give each --dim once"),
        ("tune gone.onnx", "gone.onnx: No such file"),
        ("tune relu:shape=4 --dim batch=1", "--dim is for an ONNX file"),
        ("tune m.onnx --dim batch=1 --save m.onnx", "is also an input"),
        ("tune m.onnx --dim batch=1 --export no/such/folder", "no folder"),
        ("estimate m.onnx --dim batch=1 --target cuda:a1000", "unknown target"),
    ],
)
def test_a_mistake_gets_one_message(line, message, capsys):
    code, text, error = run(line, capsys)
    assert (code, text) == (1, "") and message in error
