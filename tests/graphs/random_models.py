"""Random graphs, to find what the passes get wrong when operators meet in unusual ways."""

import math

import numpy as np
import onnx

from tests.graphs.models import Builder


def random_model(seed, nodes=8):
    """Each node reads one or two earlier tensors. The last one and some others are outputs."""
    b, rng = Builder(opset=18), np.random.default_rng(seed)
    shapes = {b.input("x", shape := rng.choice([1, 2, 3, 4, 6], 4).tolist()): shape}
    while len(shapes) <= nodes:
        x = list(shapes)[-min(rng.geometric(0.6), len(shapes))]
        alike = [name for name, shape in shapes.items() if shape == shapes[x]]
        y = _random_node(b, rng, x, shapes[x], other=str(rng.choice(alike)))
        inferred = onnx.shape_inference.infer_shapes(b.model(y), strict_mode=True)
        shapes[y] = [dim.dim_value for dim in inferred.graph.output[0].type.tensor_type.shape.dim]
    _, *made = shapes
    return b.model(*(name for name in made if name == y or rng.random() < 0.15))


def _random_node(b, rng, x, shape, other):
    """Every tensor has four axes, so that any node can follow any other."""
    axis, width = int(rng.integers(4)), int(rng.choice([1, 5, 32, 64]))
    channels, window = shape[1], min(3, *shape[2:])
    order = rng.permutation(4).tolist()
    merged = [*shape[:axis], *shape[axis + 1 :], 1]
    merged[min(axis, 2)] *= shape[axis]
    is_small = math.prod(shape) < 500
    choices = [
        lambda: b.Tanh(x),
        lambda: b.Add(x, other),
        lambda: b.Mul(x, b.weight(*shape[axis:])),
        lambda: b.Where(b.Greater(x, 0.123), other, b.Neg(x)),
        lambda: b.Transpose(x, perm=order),
        lambda: b.Reshape(x, [shape[d] for d in order]),
        lambda: b.Reshape(x, merged),
        lambda: b.Slice(x, [-1], [-99], [axis], [-2]),
        lambda: b.Concat(x, other, axis=axis),
        lambda: b.Pad(x, rng.integers(0, 2, 8)),
        lambda: b.Gather(x, rng.integers(-shape[axis], shape[axis], 3), axis=axis),
        lambda: b.Softmax(x, axis=axis),
        lambda: b.Sub(x, b.ReduceMean(other, [axis])),
        lambda: b.ReduceMax(x, [axis]),
        lambda: b.ReduceSum(b.Mul(x, other), [axis]),
        lambda: b.MaxPool(x, kernel_shape=[window] * 2),
        lambda: b.MatMul(x, b.weight(shape[3], width if is_small else 2)),
        lambda: b.MatMul(b.weight(width if is_small else 2, shape[2]), x),
        lambda: b.MatMul(x, b.Transpose(other, perm=[0, 1, 3, 2])),
        lambda: b.Conv(x, b.weight(width if is_small else 2, channels, 3, 3), pads=[1] * 4),
        lambda: b.Conv(x, b.weight(channels, 1, window, 1), group=channels, strides=[2, 1]),
    ]
    return choices[rng.integers(len(choices))]()
