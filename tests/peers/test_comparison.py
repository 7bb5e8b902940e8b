"""The verdict on a network, with ONNX Runtime itself as the peer."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import cinnpy
from cinnpy.cli import main
from cinnpy.graphs import comparison
from tests.graphs.models import Builder, interpreted


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(comparison, "REST_SECONDS", 0)
    monkeypatch.setattr(comparison, "TURN_SECONDS", 0)


class Interpreted:
    """A network that needs no compiler."""

    def __init__(self, model):
        self.graph = cinnpy.load_graph(model)
        self.inputs = self.graph.inputs

    def __call__(self, inputs):
        return interpreted(self.graph, inputs)


def verdict(model, ours=None, **saving):
    network = Interpreted(ours or model)
    onnx.save(model, "m.onnx", **saving)
    return comparison.compare(network, "m.onnx", 1)


def quantised(opset=17, spelled_out=False, gain=1.0, shift=0.0, last_bits=0.0):
    """Pools of quantised cells land on ties. `gain` and `shift` make the middle layer wrong."""
    b = Builder(opset)

    def rounded(x, step):
        x = b.Mul(x, 1 + last_bits) if last_bits else x
        if spelled_out:
            return b.Mul(b.Round(b.Mul(x, 1 / step)), step)
        return b.DequantizeLinear(b.QuantizeLinear(x, step, np.int8(0)), step, np.int8(0))

    x = b.input("x", [1, 8, 32, 32])
    for layer in range(3):
        weight = b.weight(8, 8, 3, 3) / 5 * (gain if layer == 1 else 1)
        bias = np.full(8, shift if layer == 1 else 0, "float32")
        x = rounded(b.Conv(rounded(x, 0.0313), weight, bias, pads=[1] * 4), 0.0313)
        x = b.AveragePool(x, kernel_shape=[2, 3])
    return b.model(rounded(x, 0.0313))


@pytest.mark.parametrize("how", [{}, {"opset": 13}, {"spelled_out": True}])
def test_a_right_quantised_network_passes_and_a_wrong_layer_does_not(how):
    right = verdict(quantised(**how), quantised(**how, last_bits=1e-6))
    assert not right.is_wrong and right.error > 1e-3
    assert verdict(quantised(**how), quantised(**how, gain=1.1)).is_wrong


def test_a_layer_that_is_one_step_off_everywhere_is_wrong_on_average():
    found = verdict(quantised(), quantised(shift=0.0313))
    assert found.is_wrong and found.is_mean and "on average" in repr(found)


def test_a_quantised_network_with_external_data_passes():
    found = verdict(
        quantised(), quantised(last_bits=1e-6), save_as_external_data=True, location="data"
    )
    assert not found.is_wrong and found.error > 1e-3


def dense(inside, stored, gain=1.0):
    b = Builder()
    y = b.Cast(b.input("x", [8, 64]), to=inside)
    for _ in range(3):
        y = b.Tanh(b.MatMul(y, b.Cast((b.weight(64, 64) * gain).astype(stored), to=inside)))
    return b.model(b.Cast(y, to=TensorProto.FLOAT))


def test_float16_inside_widens_the_tolerance_and_float16_weights_alone_do_not():
    half, single = TensorProto.FLOAT16, TensorProto.FLOAT
    right = verdict(dense(half, "float16"))
    assert not right.is_wrong and right.error > 1e-4
    assert verdict(dense(half, "float16"), dense(half, "float16", gain=1.05)).is_wrong
    assert verdict(dense(single, "float16")).tolerance == 1e-4
    assert verdict(dense(single, "float16"), dense(single, "float16", gain=1.002)).is_wrong


def tune(model, capsys):
    onnx.save(model, "m.onnx")
    with pytest.raises(SystemExit) as stop:
        main("tune m.onnx --trials 0 --target cpu:1 --model analytical --save net.npz".split())
    return stop.value.code, "".join(capsys.readouterr())


def test_a_table_of_one_row_gets_inputs_that_fit_it(capsys):
    b = Builder()
    words = b.Gather(b.weight(9, 4), b.input("ids", [1, 8], "int64"))
    kinds = b.Gather(b.weight(1, 4), b.input("kinds", [1, 8], "int64"))
    code, text = tune(b.model(b.Add(words, kinds)), capsys)
    assert code == 0 and "outputs match" in text


def test_an_index_that_no_made_up_input_mends_fails_and_saves_nothing(capsys, tmp_path):
    b = Builder()
    model = b.model(b.Gather(b.weight(9, 4), b.Add(b.input("ids", [8], "int64"), 50)))
    code, text = tune(model, capsys)
    assert code == 1 and "fails on made-up inputs" in text and not (tmp_path / "net.npz").exists()
