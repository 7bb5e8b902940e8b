"""The workloads of TVM's two Ansor tutorials. They copy its stages, which steps name by number."""

from typing import Any

from cinnpy.errors import InputError
from cinnpy.workloads import Workload
from cinnpy.workloads.language import compute, define, maximum, placeholder, reduce, where


def matmul_add(rows: int, depth: int, cols: int, dtype: str) -> tuple[Workload, list[str]]:
    """Return a @ b + c, and its stages in Ansor's order. The tutorial's sizes are N, L and M."""
    a = placeholder((rows, depth), dtype, "a")
    b = placeholder((depth, cols), dtype, "b")
    c = placeholder((rows, cols), dtype, "c")

    def dot(i: Any, j: Any) -> Any:
        return reduce("sum", [depth], lambda k: a[i, k] * b[k, j])

    product = compute((rows, cols), dot, "product")
    out = compute((rows, cols), lambda i, j: product[i, j] + c[i, j], "out", dtype)
    name = f"matmul_add:m={rows},n={cols},k={depth}"
    if dtype != "float32":
        name += f",dtype={dtype}"
    return define(name, [a, b, c], out), ["a", "b", "product", "c", "out"]


def conv2d_layer(
    batch: int, height: int, width: int, filters: int, channels: int,
    kh: int, kw: int, strides: Any, padding: Any,
) -> tuple[Workload, list[str]]:  # fmt: skip
    """Return relu(conv2d(x, weight) + bias) in NCHW, and its stages in Ansor's order."""
    down, across = _repeated(strides, 2, least=1)
    if padding == "SAME":  # Kernel - 1 in all, the larger half first.
        padding = [kh // 2, kw // 2, (kh - 1) // 2, (kw - 1) // 2]
    top, left, bottom, right = _repeated(0 if padding == "VALID" else padding, 4, least=0)
    tall, wide = top + height + bottom, left + width + right
    shape = (batch, filters, (tall - kh) // down + 1, (wide - kw) // across + 1)

    x = placeholder((batch, channels, height, width), "float32", "x")
    weight = placeholder((filters, channels, kh, kw), "float32", "weight")
    bias = placeholder((1, filters, 1, 1), "float32", "bias")

    def pad(n: Any, c: Any, h: Any, w: Any) -> Any:
        inside = (h >= top) & (h < top + height) & (w >= left) & (w < left + width)
        return where(inside, x[n, c, h - top, w - left], 0.0)

    padded = compute((batch, channels, tall, wide), pad, "padded")

    def convolve(n: Any, f: Any, h: Any, w: Any) -> Any:
        def term(c: Any, r: Any, s: Any) -> Any:
            return padded[n, c, h * down + r, w * across + s] * weight[f, c, r, s]

        return reduce("sum", [channels, kh, kw], term)

    conv = compute(shape, convolve, "conv")
    biased = compute(shape, lambda n, f, h, w: conv[n, f, h, w] + bias[0, f, 0, 0], "biased")
    out = compute(shape, lambda n, f, h, w: maximum(biased[n, f, h, w], 0), "out")
    name = (
        f"conv2d_layer:n={batch},c={channels},h={height},w={width},f={filters},kh={kh},kw={kw},"
        f"stride={down}x{across},pad={top}x{left}x{bottom}x{right}"
    )
    stages = ["x", "padded", "weight", "conv", "bias", "biased", "out"]
    return define(name, [x, weight, bias], out), stages


def _repeated(value: Any, count: int, least: int) -> list[int]:
    """Return `count` strides or paddings. TVM takes one number, a pair, or one for each side."""
    numbers = value if isinstance(value, list) else [value]
    if len(numbers) not in (1, 2, count) or not all(type(n) is int and n >= least for n in numbers):
        raise InputError(f"{value!r} is no stride or padding of a convolution")
    return numbers * (count // len(numbers))
