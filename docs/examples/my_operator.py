"""Teach load_graph an operator that it lacks: ONNX's Mish."""

import numpy as np
import onnx

import cinnpy


@cinnpy.register_operator("Mish")
def mish(x):
    return cinnpy.compute(x.shape, lambda *i: x[i] * cinnpy.tanh(cinnpy.log(1 + cinnpy.exp(x[i]))))


text = """<ir_version: 10, opset_import: ["" : 18]>
activation (float[4] x) => (float[4] y) { y = Mish(x) }"""
network = cinnpy.load_graph(onnx.parser.parse_model(text)).compile("cpu")
x = np.linspace(-2, 2, 4, dtype="float32")
assert np.allclose(network({"x": x})[0], x * np.tanh(np.log1p(np.exp(x))), atol=1e-6)
