"""The operators that come with cinnpy, written in the compute language."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import check_dtype, is_float
from cinnpy.workloads.language import Tensor, compute, erf, exp, maximum, placeholder, reduce, where
from cinnpy.workloads.rows import Formula, Index, Rows, layer_norm_of, rms_norm_of, softmax_of
from cinnpy.workloads.values import Size, Value, as_value
from cinnpy.workloads.windows import Slide, padded

Graph = tuple[list[Tensor], Tensor]  # The inputs and the output.
Extent = int | Size
Padding = int | str  # Cells on each side, or "same": kernel - 1 in all, the larger half first.
LAYOUTS = ("nn", "nt", "tn", "tt")
IMAGE_LAYOUTS = ("nchw", "nhwc")
T = TypeVar("T")


def matmul(m: Extent, n: Extent, k: Extent, dtype: str = "float32", layout: str = "nn") -> Graph:
    """`layout` has a letter for a and one for b: t if it is stored transposed, and else n."""
    return _matmul((), m, n, k, dtype, layout)


def matmul_bias_relu(m: Extent, n: Extent, k: Extent, dtype: str = "float32") -> Graph:
    a, b = placeholder((m, k), dtype, "a"), placeholder((k, n), dtype, "b")
    bias, c = placeholder((n,), dtype, "bias"), _product(a, b, "c", None)
    return [a, b, bias], compute((m, n), lambda i, j: maximum(c[i, j] + bias[j], 0), "y", dtype)


def linear(m: Extent, n: Extent, k: Extent, dtype: str = "float32") -> Graph:
    """x[m, k] @ weight[n, k].T, as a neural network's layer stores it."""
    x, weight = placeholder((m, k), dtype, "x"), placeholder((n, k), dtype, "weight")
    return [x, weight], _product(x, weight, "y", dtype, "nt")


def batch_matmul(
    batch: Extent, m: Extent, n: Extent, k: Extent, dtype: str = "float32", layout: str = "nn"
) -> Graph:
    return _matmul((batch,), m, n, k, dtype, layout)


def _matmul(
    batch: tuple[Extent, ...], m: Extent, n: Extent, k: Extent, dtype: str, layout: str
) -> Graph:
    if layout not in LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
    a = placeholder((*batch, *_stored(layout[0], m, k)), dtype, "a")
    b = placeholder((*batch, *_stored(layout[1], k, n)), dtype, "b")
    return [a, b], _product(a, b, "c", dtype, layout)


def _stored(letter: str, row: T, column: T) -> tuple[T, T]:
    return (column, row) if letter == "t" else (row, column)


def _product(a: Tensor, b: Tensor, name: str, dtype: str | None, layout: str = "nn") -> Tensor:
    m, k = _stored(layout[0], *a.shape[-2:])
    _, n = _stored(layout[1], *b.shape[-2:])

    def cell(batch: tuple[Value, ...], i: Value, j: Value) -> Value:
        def term(k: Value) -> Value:
            return a[(*batch, *_stored(layout[0], i, k))] * b[(*batch, *_stored(layout[1], k, j))]

        return reduce("sum", [k], term)

    if len(a.shape) == 2:
        return compute((m, n), lambda i, j: cell((), i, j), name, dtype)
    return compute((a.shape[0], m, n), lambda p, i, j: cell((p,), i, j), name, dtype)


def _windows(
    x: Tensor, kernel: tuple[int, int], stride: int, pad: Padding,
    fill: float = 0, dilation: int = 1, layout: str = "nchw",
) -> tuple[Callable[..., Value], Value, Value]:  # fmt: skip
    """Element (n, c, i, j, r, s) of the sliding windows over x, and how many fit each way."""
    if pad != "same" and not (isinstance(pad, int) and pad >= 0):
        raise InputError(f"pad must be 'same' or a count from 0 up, not {pad!r}")
    if min(*kernel, stride, dilation) < 1:
        raise InputError("kh, kw and stride must be at least 1, and so must a dilation")

    def slide(size: int) -> Slide:
        total = 2 * pad if isinstance(pad, int) else (size - 1) * dilation
        return Slide(size, stride, dilation, before=(total + 1) // 2, after=total // 2)

    down, across = map(slide, kernel)
    slides = {layout.index("h"): down, layout.index("w"): across}
    source = padded(x, slides, fill, axes=layout)
    rows, cols = (each.count(x.shape[d]) for d, each in slides.items())
    if any(isinstance(count.expr, ir.Const) and count < 1 for count in (rows, cols)):
        raise InputError(f"a {down.span}x{across.span} window does not fit the padded input")

    def element(n: Value, c: Value, i: Value, j: Value, r: Value, s: Value) -> Value:
        return source[_laid_out(layout, n, c, down.position(i, r), across.position(j, s))]

    return element, rows, cols


def _laid_out(layout: str, n: T, c: T, h: T, w: T) -> tuple[T, ...]:
    if layout not in IMAGE_LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(IMAGE_LAYOUTS)}, not {layout!r}")
    return (n, c, h, w) if layout == "nchw" else (n, h, w, c)


def conv2d(
    n: int, c: int, h: int, w: int, f: int, kh: int, kw: int,
    stride: int = 1, pad: Padding = 0, dtype: str = "float32",
    groups: int = 1, dilation: int = 1, layout: str = "nchw",
) -> Graph:  # fmt: skip
    """The weight is [f, c / groups, kh, kw]. With the layout nhwc it is [kh, kw, c / groups, f]."""
    x = placeholder(_laid_out(layout, n, c, h, w), dtype, "x")
    return _convolve(x, f, (kh, kw), stride, pad, dtype, groups, dilation, layout)


def _convolve(
    x: Tensor, filters: int, kernel: tuple[int, int], stride: int, pad: Padding,
    dtype: str | None, groups: int = 1, dilation: int = 1, layout: str = "nchw",
) -> Graph:  # fmt: skip
    channels = int(x.shape[layout.index("c")])
    if groups < 1 or channels % groups or filters % groups:
        raise InputError(f"c and f must both be multiples of groups, which is {groups}")
    depth = channels // groups
    window, rows, cols = _windows(x, kernel, stride, pad, dilation=dilation, layout=layout)
    weight_shape = (filters, depth, *kernel) if layout == "nchw" else (*kernel, depth, filters)
    weight = placeholder(weight_shape, x.dtype, "weight")

    def pixel(n: Value, f: Value, h: Value, w: Value, c: Value, r: Value, s: Value) -> Value:
        first_of_group = f // (filters // groups) * depth if groups > 1 else 0
        return window(n, first_of_group + c, h, w, r, s)

    def channels_first(n: Value, f: Value, h: Value, w: Value) -> Value:
        return reduce(
            "sum", [depth, *kernel], lambda c, r, s: pixel(n, f, h, w, c, r, s) * weight[f, c, r, s]
        )

    def channels_last(n: Value, h: Value, w: Value, f: Value) -> Value:
        return reduce(
            "sum", [*kernel, depth], lambda r, s, c: pixel(n, f, h, w, c, r, s) * weight[r, s, c, f]
        )

    shape = _laid_out(layout, x.shape[0], as_value(filters), rows, cols)
    element = channels_first if layout == "nchw" else channels_last
    return [x, weight], compute(shape, element, "y", dtype)


def conv2d_bias_relu(
    n: int, c: int, h: int, w: int, f: int, kh: int, kw: int,
    stride: int = 1, pad: Padding = 0, dtype: str = "float32",
) -> Graph:  # fmt: skip
    inputs, y = _convolve(placeholder((n, c, h, w), dtype, "x"), f, (kh, kw), stride, pad, None)
    bias = placeholder((f,), dtype, "bias")
    out = compute(y.shape, lambda n, f, h, w: maximum(y[n, f, h, w] + bias[f], 0), "out", dtype)
    return [*inputs, bias], out


def depthwise_conv2d(
    n: int, c: int, h: int, w: int, kh: int, kw: int,
    stride: int = 1, pad: Padding = 0, dtype: str = "float32",
) -> Graph:  # fmt: skip
    x, weight = placeholder((n, c, h, w), dtype, "x"), placeholder((c, 1, kh, kw), dtype, "weight")
    window, rows, cols = _windows(x, (kh, kw), stride, pad)

    def element(n: Value, c: Value, h: Value, w: Value) -> Value:
        return reduce("sum", [kh, kw], lambda r, s: window(n, c, h, w, r, s) * weight[c, 0, r, s])

    return [x, weight], compute((n, c, rows, cols), element, "y", dtype)


def _pool(op: str, x: Tensor, kh: int, kw: int, stride: int, pad: Padding) -> Graph:
    fill = ir.identity(op, x.dtype).value
    window, rows, cols = _windows(x, (kh, kw), stride, pad, fill)

    def element(n: Value, c: Value, h: Value, w: Value) -> Value:
        pooled = reduce(op, [kh, kw], lambda r, s: window(n, c, h, w, r, s))
        return pooled / (kh * kw) if op == "sum" else pooled

    return [x], compute((*x.shape[:2], rows, cols), element, "y", x.dtype)


def max_pool2d(
    n: int, c: int, h: int, w: int, kh: int, kw: int,
    stride: int = 1, pad: Padding = 0, dtype: str = "float32",
) -> Graph:  # fmt: skip
    return _pool("max", placeholder((n, c, h, w), dtype, "x"), kh, kw, stride, pad)


def avg_pool2d(
    n: int, c: int, h: int, w: int, kh: int, kw: int,
    stride: int = 1, pad: Padding = 0, dtype: str = "float32",
) -> Graph:  # fmt: skip
    """Padding counts towards the average."""
    return _pool("sum", placeholder((n, c, h, w), _floating(dtype), "x"), kh, kw, stride, pad)


def _floating(dtype: str) -> str:
    if not is_float(check_dtype(dtype)):
        raise InputError(f"this operator needs a float dtype, not {dtype}")
    return dtype


def softmax(rows: Extent, cols: Extent, dtype: str = "float32") -> Graph:
    x = placeholder((rows, cols), _floating(dtype), "x")
    return [x], softmax_of(x, _matrix_rows(x), dtype)


def _matrix_rows(x: Tensor) -> Rows:
    return Rows(x.shape, [1], names="ijk")


def attention(
    heads: Extent, queries: Extent, keys: Extent, depth: int,
    causal: bool = False, dtype: str = "float32",
) -> Graph:  # fmt: skip
    """softmax(q @ k.T / sqrt(depth)) @ v, for each head. Count a batch among the heads.

    With `causal`, query i sees the keys up to i. The scores are written out between kernels.
    """
    q = placeholder((heads, queries, depth), _floating(dtype), "q")
    k, v = (placeholder((heads, keys, depth), dtype, name) for name in "kv")
    dots = _product(q, k, "dots", None, "nt")

    def score(p: Value, i: Value, j: Value) -> Value:
        scaled = dots[p, i, j] * depth**-0.5
        return where(j <= i, scaled, -math.inf) if causal else scaled

    scores, rows = compute(dots.shape, score, "scores"), Rows(dots.shape, [2], names="pijj")
    shares = softmax_of(scores, rows, dtype, "shares", "scale_sum")
    return [q, k, v], _product(shares, v, "y", dtype)


def layer_norm(
    rows: Extent, cols: Extent, eps: float = 1e-6, affine: bool = False, dtype: str = "float32"
) -> Graph:
    """With `affine`, the kernel also takes scale[cols] and bias[cols]."""
    x = placeholder((rows, cols), _floating(dtype), "x")

    # A sum of large, nearly equal values loses the differences between them, which are all that
    # matters here. Measured from the row's first cell they are small, and keep their digits.
    def offset(i: Index) -> Value:
        return x[i] - x[i[0], 0]

    normalised, _, _ = layer_norm_of(offset, _matrix_rows(x), eps, in_stages=False)
    return _affine(x, normalised, ["scale", "bias"] if affine else [])


def rms_norm(
    rows: Extent, cols: Extent, eps: float = 1e-6, affine: bool = False, dtype: str = "float32"
) -> Graph:
    """With `affine`, the kernel also takes scale[cols]."""
    x = placeholder((rows, cols), _floating(dtype), "x")
    normalised, _ = rms_norm_of(x.__getitem__, _matrix_rows(x), eps, in_stages=False)
    return _affine(x, normalised, ["scale"] if affine else [])


def _affine(x: Tensor, normalised: Formula, names: list[str]) -> Graph:
    """Multiply each row by the first of the named inputs, if any, and add the second."""
    parameters = [placeholder(x.shape[1:], x.dtype, name) for name in names]

    def element(i: Value, j: Value) -> Value:
        result = normalised((i, j))
        for apply, parameter in zip((operator.mul, operator.add), parameters, strict=False):
            result = apply(result, parameter[j])
        return result

    return [x, *parameters], compute(x.shape, element, "y", x.dtype)


def row_sum(rows: Extent, cols: Extent, dtype: str = "float32") -> Graph:
    return reduction((rows, cols), (1,), dtype=dtype)


def reduction(
    shape: Sequence[Extent],
    axes: Sequence[int],
    op: str = "sum",
    keep_dims: bool = False,
    dtype: str = "float32",
) -> Graph:
    x, rank = placeholder(shape, dtype, "x"), len(shape)
    reduced = sorted({axis % rank for axis in axes if -rank <= axis < rank})
    if not reduced or len(reduced) != len(axes):
        raise InputError(f"axes {tuple(axes)} are not distinct axes of the shape {tuple(shape)}")
    rows = Rows(shape, reduced, keep_dims)
    return [x], rows.reduced(op, x, "y", None if dtype == "bool" else dtype)


def relu(shape: Sequence[Extent], dtype: str = "float32") -> Graph:
    x = placeholder(shape, dtype, "x")
    return [x], compute(shape, lambda *i: maximum(x[i], 0), "y", dtype)


def add(shape: Sequence[Extent], dtype: str = "float32") -> Graph:
    a, b = placeholder(shape, dtype, "a"), placeholder(shape, dtype, "b")
    return [a, b], compute(shape, lambda *i: a[i] + b[i], "y", dtype)


def bias_gelu(rows: Extent, cols: Extent, dtype: str = "float32") -> Graph:
    x, bias = placeholder((rows, cols), _floating(dtype), "x"), placeholder((cols,), dtype, "bias")
    z = compute((rows, cols), lambda i, j: x[i, j] + bias[j], "z")
    gate = compute((rows, cols), lambda i, j: (erf(z[i, j] * math.sqrt(0.5)) + 1) * 0.5, "gate")
    return [x, bias], compute((rows, cols), lambda i, j: z[i, j] * gate[i, j], "y", dtype)


def swiglu(rows: Extent, cols: Extent, dtype: str = "float32") -> Graph:
    gate, up = (placeholder((rows, cols), _floating(dtype), name) for name in ("gate", "up"))
    silu = compute((rows, cols), lambda i, j: gate[i, j] / (exp(-gate[i, j]) + 1), "silu")
    return [gate, up], compute((rows, cols), lambda i, j: silu[i, j] * up[i, j], "y", dtype)


def transpose(rows: Extent, cols: Extent, dtype: str = "float32") -> Graph:
    x = placeholder((rows, cols), dtype, "x")
    return [x], compute((cols, rows), lambda i, j: x[j, i], "y", dtype)


OPERATORS: tuple[Callable[..., Graph], ...] = (
    matmul, matmul_bias_relu, linear, batch_matmul, conv2d, conv2d_bias_relu, depthwise_conv2d,
    max_pool2d, avg_pool2d, softmax, layer_norm, rms_norm, row_sum, reduction,
    relu, add, bias_gelu, swiglu, transpose, attention,
)  # fmt: skip
