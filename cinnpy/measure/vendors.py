"""The vendor's libraries: NumPy and its BLAS on a CPU, CuPy and cuBLAS on a GPU.

An entry is used for workloads that carry its operator's name. It is checked like any candidate,
so a workload that only borrows the name gets no time.

Only the matmuls are one call to a tuned library. The rest are what a user of the array library
would write, and are slower than cuDNN or oneDNN. CuPy computes a float16 matmul of more than two
dimensions, and so every float16 convolution here, in float32.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from cinnpy.ir.nodes import Binary, Const
from cinnpy.ir.visitor import find
from cinnpy.workloads import Workload

# Takes the array module, the workload, and the inputs followed by the outputs to fill.
Vendor = Callable[..., object]
BEYOND_IM2COL = r"\b(groups|dilation|layout)="  # The options of conv2d that `_conv2d` lacks.


def _matmul(xp: Any, work: Workload, a: Any, b: Any, out: Any) -> None:
    """Which factors are stored transposed is read off the definition."""
    product = work.stages[-1]
    rows, columns = product.axes[-2:]
    last_axes = {load.buffer: load.indices[-1].variables for load in product.loads}
    left, right = (last_axes[buffer.name] for buffer in work.inputs)
    a = a.swapaxes(-1, -2) if rows in left else a
    b = b if columns in right else b.swapaxes(-1, -2)
    xp.matmul(a, b, out=out)


def _matmul_bias_relu(xp: Any, _: Workload, a: Any, b: Any, bias: Any, out: Any) -> None:
    xp.maximum(xp.add(xp.matmul(a, b, out=out), bias, out=out), 0, out=out)


def _windows(xp: Any, work: Workload, x: Any, kernel: tuple[int, ...], out: Any) -> Any:
    """As [n, c, kh, kw, rows, cols]. The padding and the stride are read off the definition."""
    source = (
        work.stages[0].buffer.shape if work.stages[0].name == "padded" else work.inputs[0].shape
    )
    extra = [int(n.value) - m for n, m in zip(source, x.shape, strict=True) if isinstance(n, Const)]
    x = xp.pad(x, [((e + 1) // 2, e // 2) for e in extra]) if any(extra) else x
    (reducing,) = (stage for stage in work.stages if stage.reduce_axes)
    scaled = [b.b for b in find(reducing.loads[0].indices[2], Binary) if b.op == "*"]
    step = int(scaled[0].value) if scaled and isinstance(scaled[0], Const) else 1
    strides = (*x.strides, x.strides[2] * step, x.strides[3] * step)
    return xp.lib.stride_tricks.as_strided(x, (*x.shape[:2], *kernel, *out.shape[2:]), strides)


def _conv2d(xp: Any, work: Workload, x: Any, weight: Any, out: Any) -> None:
    """Im2col: copy each window into a column, and multiply the weights with those."""
    columns = _windows(xp, work, x, weight.shape[2:], out).reshape(len(x), weight[0].size, -1)
    xp.matmul(weight.reshape(len(weight), -1), columns, out=out.reshape(*out.shape[:2], -1))


def _conv2d_bias_relu(xp: Any, work: Workload, x: Any, weight: Any, bias: Any, out: Any) -> None:
    _conv2d(xp, work, x, weight, out)
    xp.maximum(xp.add(out, bias[:, None, None], out=out), 0, out=out)


def _depthwise(xp: Any, work: Workload, x: Any, weight: Any, out: Any) -> None:
    windows = _windows(xp, work, x, weight.shape[2:], out)
    xp.sum(windows * weight[:, 0, :, :, None, None], axis=(2, 3), out=out)


def _softmax(xp: Any, _: Workload, x: Any, out: Any) -> None:
    xp.exp(xp.subtract(x, x.max(axis=1, keepdims=True), out=out), out=out)
    out /= out.sum(axis=1, keepdims=True)


def _rms_norm(xp: Any, work: Workload, x: Any, *rest: Any) -> None:
    *parameters, out = rest
    (factor,) = (stage for stage in work.stages if stage.name == "factor")
    eps = find(factor.body, Const)[-1].value
    xp.divide(x, xp.sqrt((x * x).mean(axis=1, keepdims=True) + eps), out=out)
    for apply, parameter in zip((xp.multiply, xp.add), parameters, strict=False):
        apply(out, parameter, out=out)


def _layer_norm(xp: Any, work: Workload, x: Any, *rest: Any) -> None:
    _rms_norm(xp, work, x - x.mean(axis=1, keepdims=True), *rest)


def _swiglu(xp: Any, _: Workload, gate: Any, up: Any, out: Any) -> None:
    xp.divide(gate * up, 1 + xp.exp(-gate), out=out)


def _widened(vendor: Vendor, xp: Any, work: Workload, *arrays: Any) -> None:
    """Compute float16 in float32, as the workload says: the library would round each step."""
    *inputs, out = arrays
    if out.dtype != "float16":
        vendor(xp, work, *arrays)
        return
    wide = xp.empty(out.shape, "float32")
    vendor(xp, work, *(array.astype("float32") for array in inputs), wide)
    xp.copyto(out, wide)


VENDORS: dict[str, Vendor] = {
    "matmul": _matmul,
    "batch_matmul": _matmul,
    "matmul_bias_relu": partial(_widened, _matmul_bias_relu),
    "linear": _matmul,
    "conv2d": _conv2d,
    "conv2d_bias_relu": partial(_widened, _conv2d_bias_relu),
    "depthwise_conv2d": partial(_widened, _depthwise),
    "softmax": partial(_widened, _softmax),
    "layer_norm": partial(_widened, _layer_norm),
    "rms_norm": partial(_widened, _rms_norm),
    "row_sum": lambda xp, _, x, out: xp.sum(x, axis=1, out=out),
    "relu": lambda xp, _, x, out: xp.maximum(x, 0, out=out),
    "add": lambda xp, _, a, b, out: xp.add(a, b, out=out),
    "transpose": lambda xp, _, x, out: xp.copyto(out, x.T),
    "swiglu": partial(_widened, _swiglu),
}


def register_vendor(operator: str, function: Vendor) -> None:
    """Give an operator a library to be compared with.

    `function(xp, workload, *inputs, *outputs)` fills the outputs; xp is NumPy or CuPy.
    """
    VENDORS[operator] = function


def call_vendor(xp: Any, vendor: Vendor, work: Workload, arrays: list[Any], times: int) -> None:
    for _ in range(times):
        vendor(xp, work, *arrays)


def has_vendor(work: Workload) -> bool:
    """Whether a library can be timed for this workload. None is for bfloat16, which NumPy lacks."""
    if VENDORS.get(work.operator) is _conv2d and re.search(BEYOND_IM2COL, work.name):
        return False
    return work.operator in VENDORS and all(b.dtype != "bfloat16" for b in work.inputs)
