"""Random ONNX nodes of every supported operator, and what ONNX Runtime makes of each.

For many more than the suite tries, with a seed to start from and a count for each operator:

    python -m tests.peers.random_nodes 0 1000 [--compiled] [--operators Pow Slice]
"""

import argparse
import math
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import cinnpy
from cinnpy.graphs.operators import OPERATORS
from tests.graphs.models import interpreted

OPSETS = range(7, 25)  # ONNX Runtime has no older ones.
TYPES = {
    "float": "float32", "double": "float64", "float16": "float16", "bool": "bool",
    "int8": "int8", "uint8": "uint8", "int32": "int32", "int64": "int64",
}  # fmt: skip
FAR = 2**63 - 1
RECIPES = {}


class Draw:
    """Random choices for one node. A recipe calls `node` with what it chose."""

    def __init__(self, operator, seed):
        self.operator, self.rng = operator, np.random.default_rng([seed, *operator.encode()])
        self.opset = self.pick(*(n for n in OPSETS if onnx.defs.has(operator, n)))
        self.schema = onnx.defs.get_schema(operator, self.opset)
        self.dtype = self.type_of(0)
        self.outputs = 1

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def integers(self, count, low, high):
        return [self.integer(low, high) for _ in range(count)]

    def maybe(self, value):
        return self.pick(None, value)

    def type_of(self, number):
        """One of the types that the schema allows for an input."""
        allowed = self.schema.inputs[number].types if self.schema.inputs else {"tensor(float)"}
        return self.pick(*(ours for name, ours in TYPES.items() if f"tensor({name})" in allowed))

    def shape(self, low=0, high=4):
        shape = self.integers(self.integer(low, high), 1, 4)
        if shape and self.integer(0, 3) == 0:  # Long enough for a kernel's vectors.
            shape[self.integer(0, len(shape) - 1)] = self.pick(16, 19)
        return shape

    def broadcastable(self, shape):
        return [self.pick(1, n, n) for n in shape[self.integer(0, len(shape)) :]]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, fewest=0):
        """Distinct ones, some of them counted from the end."""
        chosen = self.rng.permutation(rank)[: self.integer(fewest, rank)]
        return [int(axis) - self.pick(0, rank) for axis in chosen]

    def plain(self, shape, dtype=None):
        """Floats are quarters, so that ties occur and sums are exact in any order."""
        dtype = dtype or self.dtype
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        numbers = self.rng.integers(0 if dtype == "uint8" else -9, 10, shape)
        return np.asarray(numbers / 4 if "float" in dtype else numbers).astype(dtype)

    def extreme(self, shape, dtype=None, nan=True):
        """Plain values, among which are the ends of the type, and numbers of every size."""
        dtype = dtype or self.dtype
        if dtype == "bool":
            return self.plain(shape, dtype)
        if "float" in dtype:
            info = np.finfo(dtype)
            ends = [np.inf, info.max, info.tiny, 0, 1, 0.5, *[np.nan] * nan]
            sizes = 10 ** self.rng.uniform(*self.pick((-9, 4.5), (-1, 2.1)), shape)
            odd = np.where(self.rng.random(shape) < 0.3, self.rng.choice(ends, shape), sizes)
            odd = odd * self.rng.choice([-1, 1], shape)
        else:
            info = np.iinfo(dtype)
            ends = np.array([info.min, info.min + 1, info.max, info.max - 1, 0, 1], dtype)
            sizes = self.rng.integers(info.min, info.max, shape) >> self.integer(0, info.bits - 2)
            odd = np.where(self.rng.random(shape) < 0.3, self.rng.choice(ends, shape), sizes)
        is_odd = self.rng.random(shape) < self.pick(0.1, 0.5, 1)
        return np.where(is_odd, np.asarray(odd).astype(dtype), self.plain(shape, dtype))

    def node(self, *operands, **named):
        """Return a model and its inputs. Each array is an input or a constant, by chance.

        A named value is an attribute or a constant input, whichever this opset has. None is
        left out.
        """
        operands = [*operands, *(named.get(x.name) for x in self.schema.inputs[len(operands) :])]
        while operands and operands[-1] is None:
            operands.pop()
        names, feeds, constants, share = [], {}, [], self.pick(0, 0.5, 1)
        for number, value in enumerate(operands):
            names.append("" if value is None else f"x{number}")
            if isinstance(value, np.ndarray) and value.size and self.rng.random() >= share:
                feeds[names[-1]] = value
            elif value is not None:
                array = np.asarray(value, getattr(value, "dtype", type_of_list(value)))
                constants.append(numpy_helper.from_array(array, names[-1]))
        node = helper.make_node(self.operator, names, [f"y{n}" for n in range(self.outputs)])
        for name, attribute in self.schema.attributes.items():
            if named.get(name) is not None:
                kind = attribute.type.value
                node.attribute.append(helper.make_attribute(name, named[name], attr_type=kind))
        ports = [helper.make_tensor_value_info(n, code(x.dtype), x.shape) for n, x in feeds.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output]
        results = results[: self.pick(1, None)]
        graph = helper.make_graph([node], "random", ports, results, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def type_of_list(value):
    return "float32" if np.size(value) and np.asarray(value).dtype == float else "int64"


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def recipe(names):
    def enter(function):
        RECIPES.update(dict.fromkeys(names.split(), function))
        return function

    return enter


@recipe("""Abs Ceil Cos Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN
LeakyRelu Log Neg Not Reciprocal Relu Round Sigmoid Sign Sin Size Softplus Sqrt Tanh""")
def unary(d):
    alpha, beta = (d.maybe(d.pick(0.0, 0.3, -1.5, 2.0)) for _ in range(2))
    x = d.extreme(d.shape(), nan=(d.operator, d.dtype) != ("Sign", "float16"))  # It gives 0 there.
    if d.operator == "Softplus" and d.dtype != "float32":  # It computes log(1 + exp(x)) as written.
        x = d.plain(x.shape)
    return d.node(x, alpha=alpha, beta=beta, approximate=d.maybe("tanh"))


@recipe("Add And Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Xor")
def binary(d):
    shape = d.shape()
    return d.node(d.extreme(d.broadcastable(shape)), d.extreme(d.broadcastable(shape)))


@recipe("PRelu")
def prelu(d):
    shape = d.shape()
    slope = np.nan_to_num(d.extreme(d.broadcastable(shape)))  # We take a slope to be finite.
    return d.node(d.extreme(shape), np.asarray(slope))


@recipe("Div Mod")
def division(d):
    shape = d.shape()
    a, b = d.extreme(d.broadcastable(shape)), d.extreme(d.broadcastable(shape))
    if "int" in d.dtype:  # The processor traps on these, inside ONNX Runtime.
        b[(b == 0) | ((b == -1) & (a == np.iinfo(d.dtype).min).any())] = 3
    return d.node(a, b, fmod=1 if "float" in d.dtype else d.maybe(1))


@recipe("Pow")
def power(d):
    shape, exponent_type = d.shape(), d.type_of(1) if d.opset >= 12 else d.dtype
    if "float" in d.dtype:
        exponent = d.pick(d.plain, d.extreme)(d.broadcastable(shape), exponent_type)
        return d.node(d.extreme(shape), exponent)
    # A result that is no number or does not fit its integer type is not defined.
    exponent = d.rng.choice([-1, 0, 0.5, 1, 1.5, 2], d.broadcastable(shape))
    base = d.rng.integers(1, d.pick(4, 40000), shape)
    exponent = (abs(exponent) if exponent_type == "uint8" else exponent).astype(exponent_type)
    sign = 1 if (exponent % 1).any() else d.pick(1, -1)
    return d.node(np.asarray(sign * base, d.dtype), np.asarray(exponent))


@recipe("Max Mean Min Sum")
def variadic(d):
    shape, values = d.shape(), d.extreme if d.operator in ("Max", "Min") else d.plain
    return d.node(*(values(d.broadcastable(shape)) for _ in range(d.pick(1, 2, 3, 4, 20))))


@recipe("Where")
def where(d):
    shape, dtype = d.shape(), d.type_of(1)
    return d.node(*(d.extreme(d.broadcastable(shape), each) for each in ("bool", dtype, dtype)))


@recipe("Clip")
def clip(d):
    limits = {name: d.maybe(d.extreme([], nan=False)) for name in ("min", "max")}
    if d.opset < 11:
        limits = {name: d.maybe(float(d.plain([]))) for name in limits}
    x = d.extreme(d.shape())
    if (d.opset, d.dtype) == (11, "float16"):  # It takes float32's limits there, unlike later.
        x = np.asarray(np.nan_to_num(x, nan=np.nan))
    return d.node(x, **limits)


@recipe("Cast CastLike")
def cast(d):
    x, to = d.extreme(d.shape()), d.pick(*TYPES.values())
    if "float" in d.dtype and "int" in to:  # Out of range, it is not defined.
        info = np.iinfo(to)
        x = np.where(
            (x.astype(float) > info.min - 1) & (x.astype(float) < info.max), x, x.dtype.type(1)
        )
    return d.node(x, to=code(to), target_type=d.plain([2], to))


@recipe("QuantizeLinear DequantizeLinear")
def quantization(d):
    shape = d.shape(1)
    axis, block = d.axis(len(shape)), None
    own = d.pick([], [1], [shape[axis]]) if d.opset >= 13 else []
    if d.opset >= 21 and d.pick(True, False):
        own, block = list(shape), d.integer(2, 3)
        own[axis] = math.ceil(shape[axis] / block)
    quantizes = d.operator == "QuantizeLinear"
    real = d.dtype if quantizes and "float" in d.dtype else d.type_of(1)
    whole = d.pick("int8", "uint8") if quantizes else d.dtype
    scale = np.asarray(d.rng.choice([0.5, 0.25, 2, 2**-6, 0.37], own), real)
    zero = d.maybe(np.zeros(own, whole) if whole == "int32" else d.extreme(own, whole))
    output = d.maybe(code(whole if quantizes else d.pick("float32", "float16")))
    precision = d.maybe(code(d.pick("float32", "float16")))
    x = d.extreme(shape, nan=False)
    return d.node(
        x, scale, zero, axis=axis, block_size=block, output_dtype=output, precision=precision
    )


@recipe("ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
def reduction(d):
    shape = d.shape(0, 2 if d.operator == "ReduceProd" else 4)
    axes = d.axes(len(shape))
    axes += axes[: d.pick(0, 0, 1)]
    x = d.plain(shape)
    if d.operator in ("ReduceMax", "ReduceMin"):
        x = d.extreme(shape, nan=False)
    elif "int" in d.dtype:  # The result must fit the type and float64, and only that.
        largest = {"ReduceMean": 2**31 - 1, "ReduceProd": int(2 ** (30 / x.size))}
        x = np.asarray(
            d.extreme(shape, "int32") % largest.get(d.operator, 2**30 // x.size), d.dtype
        )
        x *= d.pick(1, -1)
    return d.node(x, axes=d.maybe(axes), keepdims=d.maybe(0), noop_with_empty_axes=d.maybe(1))


@recipe("ArgMax")
def arg_max(d):
    x = d.extreme(d.shape(1), nan=False)
    return d.node(
        x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.maybe(0), select_last_index=d.maybe(1)
    )


@recipe("CumSum")
def cumulative_sum(d):
    x = (d.extreme if "int" in d.dtype else d.plain)(d.shape(1))
    axis = d.axis(x.ndim)
    return d.node(x, d.pick(axis, [axis]), exclusive=d.maybe(1), reverse=d.maybe(1))


@recipe("Softmax LogSoftmax")
def softmax(d):
    x = d.plain(d.shape(2)) * np.array(d.pick(1, 8, 4096), d.dtype)
    x.flat[0] = d.pick(0, -np.inf, np.finfo(d.dtype).min, np.nan, *[np.inf] * (x.itemsize < 8))
    return d.node(x, axis=d.maybe(d.axis(x.ndim)))


@recipe("LayerNormalization RMSNormalization")
def norm(d):
    x = d.plain(d.shape(1)) * np.array(d.pick(1, 256), d.dtype)
    axis = d.axis(x.ndim)
    own = d.pick(x.shape[axis:], d.broadcastable(x.shape))
    d.outputs = d.integer(1, d.schema.max_output)
    return d.node(x, d.plain(own), B=d.maybe(d.plain(own)), axis=axis, epsilon=d.maybe(0.5))


@recipe("BatchNormalization")
def batch_norm(d):
    x = d.plain(d.shape(2))
    scale, bias, mean, variance = (d.plain(x.shape[1:2]) for _ in range(4))
    d.outputs = d.pick(1, 1, d.schema.max_output)
    training = int(d.outputs > 1)
    return d.node(x, scale, bias, mean, abs(variance), epsilon=d.maybe(0.5), training_mode=training)


@recipe("GlobalAveragePool GlobalMaxPool")
def global_pool(d):
    return d.node(pooled_values(d, d.shape(3, 5)))


def pooled_values(d, shape):
    """ONNX Runtime's maximum may skip a NaN, and may start from the lowest finite number."""
    if "Average" in d.operator:
        return d.plain(shape)
    return np.nan_to_num(d.extreme(shape, nan=False), posinf=np.inf)


@recipe("MatMul")
def matmul(d):
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    values = d.extreme if "int" in d.dtype else d.plain
    a = d.pick([k], *[[*d.broadcastable(batch), m, k]] * 3)
    return d.node(values(a), values(d.pick([k], *[[*d.broadcastable(batch), k, n]] * 3)))


@recipe("Gemm")
def gemm(d):
    (m, k, n), turn_a, turn_b = d.shape(3, 3), d.maybe(1), d.maybe(1)
    a, b = d.plain([k, m] if turn_a else [m, k]), d.plain([n, k] if turn_b else [k, n])
    c = d.plain(d.broadcastable([m, n]))
    alpha, beta = (d.maybe(d.pick(0.0, 0.5, -2.0)) for _ in range(2))
    c = d.maybe(c) if d.opset >= 11 else c
    return d.node(a, b, c, alpha=alpha, beta=beta, transA=turn_a, transB=turn_b)


def window(d):
    """Return an image's extents, and the attributes of a window that slides over it."""
    rank = d.integer(1, 3)
    kernel, auto_pad = d.integers(rank, 1, 3), d.maybe(d.pick("VALID", "SAME_UPPER", "SAME_LOWER"))
    pads = None if auto_pad else d.maybe([d.integer(0, size - 1) for size in kernel * 2])
    strides, dilations = d.maybe(d.integers(rank, 1, 3)), d.maybe(d.integers(rank, 1, 2))
    return d.integers(rank, 2, 8), {
        "kernel_shape": kernel, "auto_pad": auto_pad, "pads": pads, "strides": strides,
        "dilations": dilations,
    }  # fmt: skip


@recipe("Conv")
def convolution(d):
    (extents, attributes), (batch, group, depth, filters) = window(d), d.integers(4, 1, 3)
    x = d.plain([batch, group * depth, *extents])
    weight = d.plain([group * filters, depth, *attributes["kernel_shape"]])
    return d.node(x, weight, d.maybe(d.plain([group * filters])), group=group, **attributes)


@recipe("ConvTranspose")
def transposed_convolution(d):
    (extents, attributes), (batch, group, depth, filters) = window(d), d.integers(4, 1, 3)
    x = d.plain([batch, group * depth, *extents])
    weight = d.plain([group * depth, filters, *attributes["kernel_shape"]])
    extra = d.maybe([d.integer(0, n - 1) for n in attributes["strides"] or [1] * len(extents)])
    bias = d.maybe(d.plain([group * filters]))
    return d.node(x, weight, bias, group=group, output_padding=extra, **attributes)


@recipe("Resize")
def resize(d):
    x = d.plain([*d.integers(2, 1, 2), *d.integers(2, 2, 8)], d.pick(d.dtype, "float32", "float32"))
    scales = [1.0, 1.0, *(d.pick(0.5, 0.7, 1, 1.5, 2, 3) for _ in range(2))]
    sizes = d.maybe([*x.shape[:2], *d.integers(2, 1, 12)]) if d.opset >= 13 else None
    mode = d.pick("nearest", "linear", "cubic")
    places = d.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    return d.node(
        x, roi=np.float32([]) if d.opset < 13 else None, sizes=sizes, mode=mode,
        scales=None if sizes else scales, coordinate_transformation_mode=places,
        nearest_mode=d.maybe(d.pick("floor", "ceil", "round_prefer_ceil")),
        exclude_outside=d.maybe(1) if mode == "cubic" else None,
    )  # fmt: skip


@recipe("InstanceNormalization GroupNormalization")
def norm_of_groups(d):
    batch, groups, size = d.integers(3, 1, 3)
    x = d.plain([batch, groups * size, *d.integers(d.integer(1, 2), 2, 5)])
    scale, bias = (d.plain([groups * size]) for _ in range(2))
    return d.node(x, scale, bias, num_groups=groups, epsilon=d.maybe(0.5))


@recipe("Attention")
def attention(d):
    (batch, groups, shared), (queries, keys, depth, width) = d.integers(3, 1, 3), d.shape(4, 4)
    q = d.plain([batch, groups * shared, queries, depth], "float32")
    k, v = (d.plain([batch, groups, keys, n], "float32") for n in (depth, width))
    mask = d.maybe(d.plain([queries, keys], d.pick("float32", "bool")))
    return d.node(q, k, v, mask, is_causal=d.maybe(1), scale=d.maybe(0.25), softcap=d.maybe(2.0))


@recipe("AveragePool MaxPool")
def pool(d):
    extents, attributes = window(d)
    x = pooled_values(d, [*d.integers(2, 1, 2), *extents])
    return d.node(x, ceil_mode=d.maybe(1), count_include_pad=d.maybe(1), **attributes)


@recipe("Constant")
def constant(d):
    value = numpy_helper.from_array(d.extreme(d.shape(), d.pick(*TYPES.values())))
    others = {"value_float": 0.1, "value_floats": [0.0, 2.5], "value_int": 0, "value_ints": [FAR]}
    name, value = d.pick(("value", value), *(others.items() if d.opset >= 12 else ()))
    return d.node(**{name: value})


@recipe("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.extreme([1], d.pick(*TYPES.values())))
    return d.node(d.shape(), value=d.maybe(value))


@recipe("Range")
def count(d):
    start, delta = d.plain([]), d.plain([])
    if "int" in d.dtype:
        start += d.pick(0, np.iinfo(d.dtype).max - 200, np.iinfo(d.dtype).min + 200)
    else:
        delta *= d.pick(1, 0.4)
    limit = start + delta * d.integer(0, 12) + d.plain([]) * d.pick(0, 1)
    return d.node(*(np.asarray(each, d.dtype)[()] for each in (start, limit, delta or 1)))


@recipe("Shape")
def shape_of(d):
    return d.node(
        d.plain(d.shape()), start=d.maybe(d.integer(-6, 6)), end=d.maybe(d.integer(-6, 6))
    )


@recipe("Reshape")
def reshape(d):
    x = d.extreme(d.shape())
    shape = [int(n) for n in d.rng.permutation([*x.shape, 1])]
    shape[d.axis(len(shape))] = d.pick(-1, -1, 0)
    return d.node(x, d.pick(shape, [-1], list(x.shape)), allowzero=d.maybe(0))


@recipe("Flatten")
def flatten(d):
    x = d.extreme(d.shape())
    return d.node(x, axis=d.maybe(d.integer(-x.ndim - 1, x.ndim + 1)))


@recipe("Squeeze")
def squeeze(d):
    shape = [d.pick(1, n) for n in d.shape()]
    axes = [axis for axis in d.axes(len(shape)) if shape[axis] == 1]
    return d.node(d.extreme(shape), axes=d.maybe(axes + axes[: d.pick(0, 0, 1)]))


@recipe("Unsqueeze")
def unsqueeze(d):
    rank = d.integer(1, 5)
    axes = d.axes(rank)
    return d.node(d.extreme(d.shape(*[rank - len(axes)] * 2)), axes=axes + axes[: d.pick(0, 0, 1)])


@recipe("Transpose")
def transpose(d):
    x = d.extreme(d.shape())
    return d.node(x, perm=d.maybe(d.rng.permutation(x.ndim).tolist()))


@recipe("Expand")
def expand(d):
    shape = d.shape()
    return d.node(d.extreme(d.broadcastable(shape)), d.broadcastable(shape))


@recipe("Tile")
def tile(d):
    x = d.extreme(d.shape())
    return d.node(x, d.integers(x.ndim, 1, 3))


@recipe("Concat")
def concat(d):
    shape = d.shape(1)
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.integer(1, 5)):
        shape[axis] = d.integer(0, 4)
        parts.append(d.extreme(shape))
    return d.node(*parts, axis=axis)


@recipe("Slice")
def sliced(d):
    x = d.extreme(d.shape(1, 2))
    axes = d.axes(x.ndim, fewest=1)

    def places():
        return [d.pick(*d.integers(6, -6, 6), FAR, -FAR - 1, 2**31 - 1, -99) for _ in axes]

    steps = d.maybe([d.pick(1, 2, -1, -1, -3, FAR, -FAR) for _ in axes])
    return d.node(x, starts=places(), ends=places(), axes=d.maybe(axes), steps=steps)


@recipe("Split")
def split(d):
    shape, d.outputs = d.shape(1), d.integer(1, 3)
    axis, lengths = d.axis(len(shape)), d.integers(d.outputs, 1, 3)
    shape[axis] = sum(lengths) + d.pick(0, 0, 0, 1)
    how = d.pick({"split": lengths}, {"num_outputs": d.outputs})
    return d.node(d.extreme(shape), axis=axis, **how)


@recipe("Pad")
def pad(d):
    x = d.extreme(d.shape(1, 3))
    axes = d.maybe(d.axes(x.ndim, fewest=1)) if d.opset >= 18 else None
    pads = d.integers(2 * len(axes or x.shape), d.pick(0, -1), d.pick(1, 3, 6))
    mode = d.maybe(d.pick("constant", "reflect", "edge", "wrap"))
    fill = d.maybe(d.extreme([]))
    return d.node(x, pads=pads, constant_value=fill, value=d.maybe(1.5), axes=axes, mode=mode)


@recipe("Trilu")
def triangle(d):
    k = d.maybe(np.array(d.pick(*d.integers(6, -4, 4), 2**40, -(2**40))))
    return d.node(d.extreme(d.shape(2)), k, upper=d.maybe(0))


@recipe("Gather GatherElements")
def gather(d):
    x = d.extreme(d.shape(1))
    axis, shape = d.axis(x.ndim), d.shape(0, 2)
    if d.operator == "GatherElements":
        shape = [d.integer(1, n) for n in x.shape]
        shape[axis] = d.integer(1, 5)
    indices = d.rng.integers(-x.shape[axis], x.shape[axis], shape)
    return d.node(x, np.asarray(indices, d.type_of(1)), axis=axis)


@recipe("GatherND")
def gather_nd(d):
    x = d.extreme(d.shape(1))
    batch = d.integer(0, x.ndim - 1) if d.opset >= 12 else 0
    extents = np.array(x.shape[batch : d.integer(batch + 1, x.ndim)])
    indices = d.rng.integers(-extents, extents, [*x.shape[:batch], *d.shape(0, 2), len(extents)])
    return d.node(x, indices, batch_dims=batch)


def compiled(graph, inputs):
    return graph.compile("cpu:1", model="analytical")(inputs)


def peer_outputs(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def check(operator, seed, run=interpreted):
    """Return "equal", or who refused the node. Any other result is an AssertionError."""
    with np.errstate(all="ignore"):
        model, inputs = RECIPES[operator](Draw(operator, seed))
    try:
        right = peer_outputs(model, inputs)
    except Exception as error:  # Its errors have no common base.
        right = error
    try:
        ours = run(cinnpy.load_graph(model), inputs)
    except cinnpy.InputError as error:
        return "both refuse" if isinstance(right, Exception) else f"we refuse: {error}"
    if isinstance(right, Exception):
        return f"it refuses: {right}"
    about = f"{operator}, seed {seed}\n{onnx.printer.to_text(model)}\n{inputs}"
    for a, b in zip(ours, right, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), (
            f"{a.dtype}{a.shape}, {b.dtype}{b.shape}: {about}"
        )
        wrong = ~is_close(operator, a, b)
        assert not wrong.any(), (
            f"{a[wrong][:4]} for {b[wrong][:4]} at {np.flatnonzero(wrong)[:4]}: {about}"
        )
    return "equal"


# ONNX Runtime's formulas for these subtract nearly equal numbers, so their error is not relative.
CANCELLING = """Attention AveragePool BatchNormalization Cos Elu Erf Gelu GroupNormalization
HardSigmoid HardSwish InstanceNormalization LayerNormalization LogSoftmax Range Resize
Sigmoid Sin Tanh""".split()


def is_close(operator, ours, right):
    if ours.dtype.kind != "f":
        return np.asarray(ours == right)
    relative = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-6}[ours.dtype.name]
    scale = np.abs(right[np.isfinite(right)]).max(initial=1) if "Norm" in operator else 0.5
    absolute = relative * scale if operator in CANCELLING else np.finfo(ours.dtype).tiny
    with np.errstate(all="ignore"):
        return np.isclose(ours.astype(float), right.astype(float), relative, absolute, True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--operators", nargs="+", default=sorted(OPERATORS))
    options, outcomes = parser.parse_args(), Counter()
    for operator in options.operators:
        for seed in range(options.first, options.first + options.count):
            try:
                outcome = check(operator, seed, compiled if options.compiled else interpreted)
            except AssertionError as error:
                outcome = "wrong"
                print(error)
            outcomes[outcome.partition(":")[0]] += 1
    print(dict(outcomes))
    return bool(outcomes["wrong"])


if __name__ == "__main__":
    raise SystemExit(main())
