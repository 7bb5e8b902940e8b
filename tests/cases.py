"""Every library operator at a shape that nothing divides, and at one that much does."""

import cinnpy

AWKWARD = [
    "matmul:m=53,n=47,k=19",
    "matmul:m=3,n=5,k=67",
    "matmul_bias_relu:m=61,n=37,k=9",
    "linear:m=45,n=51,k=13",
    "batch_matmul:batch=3,m=29,n=27,k=7",
    "conv2d:n=2,c=3,h=13,w=11,f=9,kh=3,kw=3,pad=1",
    "conv2d_bias_relu:n=1,c=2,h=9,w=14,f=5,kh=2,kw=3,stride=2,pad=same",
    "depthwise_conv2d:n=2,c=7,h=27,w=25,kh=3,kw=3,stride=2,pad=1",
    "max_pool2d:n=1,c=3,h=9,w=21,kh=3,kw=2,stride=2,pad=1",
    "avg_pool2d:n=2,c=3,h=7,w=9,kh=3,kw=3,pad=same",
    "softmax:rows=13,cols=67",
    "layer_norm:rows=7,cols=131,affine=true",
    "rms_norm:rows=35,cols=5",
    "row_sum:rows=11,cols=77",
    "reduction:shape=5x7x11,axes=0x2,op=max,keep_dims=true",
    "reduction:shape=37x19,axes=0",
    "reduction:shape=97x89,axes=0x1",
    "relu:shape=3x7x29",
    "add:shape=1009",
    "bias_gelu:rows=9,cols=43",
    "swiglu:rows=5,cols=39",
    "transpose:rows=37,cols=21",
    "attention:heads=2,queries=5,keys=7,depth=3,causal=true",
]
ROUND = [
    "matmul:m=64,n=64,k=32",
    "conv2d:n=1,c=4,h=16,w=16,f=16,kh=1,kw=1",
    "softmax:rows=8,cols=256",
    "bias_gelu:rows=16,cols=64",
    "transpose:rows=32,cols=64",
]
TYPED = [
    "matmul:m=48,n=64,k=24,dtype=float16",
    "matmul:m=5,n=7,k=33,dtype=bfloat16",
    "matmul:m=51,n=44,k=6,dtype=int32",
    "softmax:rows=6,cols=72,dtype=float16",
    "layer_norm:rows=6,cols=40,dtype=float64",
    "rms_norm:rows=4,cols=64,dtype=bfloat16",
    "max_pool2d:n=1,c=2,h=8,w=9,kh=3,kw=3,pad=1,dtype=int64",
    "relu:shape=12x16,dtype=int64",
    "reduction:shape=9x21,axes=1,op=min,dtype=int32",
    "row_sum:rows=7,cols=45,dtype=bool",
    "transpose:rows=9,cols=12,dtype=bool",
]
TENSOR_CORES = [
    "matmul:m=53,n=47,k=19,dtype=float16,layout=tn",
    "matmul:m=72,n=40,k=136,dtype=bfloat16,layout=tt",
    "linear:m=35,n=66,k=100,dtype=float16",
    "matmul_bias_relu:m=61,n=56,k=72,dtype=bfloat16",
    "batch_matmul:batch=3,m=29,n=27,k=40,dtype=float16,layout=nt",
    "conv2d:n=2,c=5,h=9,w=11,f=19,kh=3,kw=3,pad=1,dtype=float16",
]
DYNAMIC = ["softmax:rows=2..40,cols=16..90", "matmul:m=1..3000,n=30..99,k=1..99"]
ALL = AWKWARD + ROUND + TYPED + TENSOR_CORES + DYNAMIC


def own_operators():
    """What users might write: stencils, several outputs, reversed and divided indices."""
    x, w = cinnpy.placeholder((21, 34), name="x"), cinnpy.placeholder((34, 19), name="int")
    blur = cinnpy.compute((21, 32), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2], "blur")
    both = cinnpy.compute((19, 32), lambda i, j: blur[i, j] - blur[i + 2, 31 - j], "both")
    yield cinnpy.define("stencil", [x], both)

    scores = cinnpy.compute(
        (21, 19), lambda i, j: cinnpy.reduce("sum", [34], lambda k: x[i, k] * w[k, j]) / 8
    )
    top = cinnpy.compute((21,), lambda i: cinnpy.reduce("max", [19], lambda k: scores[i, k]))
    out = cinnpy.compute((21, 19), lambda i, j: cinnpy.tanh(scores[i, j] - top[i]))
    yield cinnpy.define("two outputs", [x, w], [out, top])

    def shuffled(i, j):
        value = x[(i - 4) % 21, j // 2]
        chosen = (value > 0) | (i == j)
        return cinnpy.where(chosen, cinnpy.sqrt(cinnpy.absolute(value)), value * j)

    yield cinnpy.define("shuffle", [x], cinnpy.compute((21, 68), shuffled))

    def distance(i, j):
        return cinnpy.reduce("min", [34], lambda k: cinnpy.absolute(x[i // 6, k] - w[k, j]))

    yield cinnpy.define("distance", [x, w], cinnpy.compute((126, 19), distance))
    yield cinnpy.define(
        "log",
        [x],
        cinnpy.compute((21,), lambda i: cinnpy.log(cinnpy.reduce("prod", [5], lambda k: x[i, k]))),
    )


def everything():
    return [*map(cinnpy.workload, ALL), *own_operators()]
