"""Small ONNX models, written node by node, and a way to run a graph with no compiler."""

import numpy as np
from onnx import helper, numpy_helper

from cinnpy.graphs.folding import folded
from cinnpy.workloads import static_shape


class Builder:
    """`b.Relu(x)` adds a node and returns its output's name. An array becomes a constant."""

    def __init__(self, opset=17):
        self.opset = opset
        self.nodes, self.inputs, self.constants = [], [], []
        self.rng = np.random.default_rng(0)

    def input(self, name, shape, dtype="float32"):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def weight(self, *shape):
        return (self.rng.standard_normal(shape) / np.sqrt(shape[-1])).astype("float32")

    def __getattr__(self, operator):
        def add(*operands, **attributes):
            name = f"{operator}{len(self.nodes)}"
            inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
            self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
            return name

        return add

    def _constant(self, value):
        array = np.asarray(value, "float32" if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def model(self, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ports, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def residual_network(channels=64, size=6):
    """A stem, a pool, a residual block with batch norms, and a classifier."""
    b = Builder()

    def convolution(x, inputs):
        y = b.Conv(x, b.weight(channels, inputs, 3, 3) / inputs**0.5, pads=[1, 1, 1, 1])
        scale, shift, mean, variance = (b.weight(channels) for _ in range(4))
        return b.BatchNormalization(y, 1 + scale, shift, mean, 1 + abs(variance))

    x = b.Relu(convolution(b.input("x", ["batch", 3, size, size]), 3))
    x = b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    for _ in range(2):
        x = b.Relu(b.Add(convolution(x, channels), x))
    features = b.Flatten(b.GlobalAveragePool(x))
    return b.model(b.Gemm(features, b.weight(10, channels), b.weight(10), transB=1))


def encoder(width=64, heads=2):
    """A lookup and one block of BERT, with the shape arithmetic that exporters write."""
    b = Builder()
    ids = b.input("ids", ["batch", "tokens"], "int64")
    x = b.Gather(b.weight(50, width), ids)

    def split_heads(order):
        y = b.Add(b.MatMul(x, b.weight(width, width)), b.weight(width))
        shape = b.Concat(b.Slice(b.Shape(y), [0], [2]), [heads, -1], axis=0)
        return b.Transpose(b.Reshape(y, shape), perm=order)

    q, k, v = map(split_heads, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
    mixed = b.MatMul(b.Softmax(b.Div(b.MatMul(q, k), 2.0)), v)
    joined = b.Reshape(b.Transpose(mixed, perm=[0, 2, 1, 3]), b.Shape(x))
    y = b.Add(b.MatMul(joined, b.weight(width, width)), x)
    y = b.LayerNormalization(y, b.weight(width), b.weight(width))
    z = b.Add(b.MatMul(y, b.weight(width, 3 * width)), b.weight(3 * width))
    gelu = b.Mul(b.Mul(z, b.Add(b.Erf(b.Div(z, 2**0.5)), 1.0)), 0.5)
    return b.model(b.Add(b.MatMul(gelu, b.weight(3 * width, width)), y))


def random_inputs(graph):
    rng = np.random.default_rng(1)
    return {
        port.name: (
            rng.integers(-50, 50, port.shape)
            if "int" in port.dtype
            else rng.standard_normal(port.shape)
        ).astype(port.dtype)
        for port in graph.inputs
    }


def interpreted(graph, inputs):
    """The outputs that the layers' definitions give, by NumPy."""
    tensors = dict(graph.constants)
    tensors |= {x: inputs[p.name] for p, x in zip(graph.inputs, graph.input_tensors, strict=True)}
    for layer in graph.layers:
        own = zip(layer.workload.inputs, layer.reads, strict=True)
        arrays = {b.name: tensors[name].reshape(static_shape(b)) for b, name in own}
        for stage in layer.workload.stages:
            arrays[stage.name] = folded(stage, arrays)
        tensors[layer.writes] = arrays["y"]
    outputs = zip(graph.outputs, graph.output_tensors, strict=True)
    return [tensors[name].reshape(port.shape) for port, name in outputs]
