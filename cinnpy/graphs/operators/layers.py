"""Products, convolutions, pools and batch norms."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.operators.common import (
    Ints,
    broadcast,
    cellwise,
    narrowed,
    shape_of,
)
from cinnpy.graphs.operators.movement import reshape, squeeze, transpose, unsqueeze
from cinnpy.graphs.operators.registry import register_operator
from cinnpy.graphs.operators.winograd import suits_winograd, winograd
from cinnpy.ir.dtypes import arithmetic_type
from cinnpy.ir.nodes import identity
from cinnpy.workloads.language import Tensor, cast, compute, reduce, rsqrt
from cinnpy.workloads.values import Operand, Value, as_value
from cinnpy.workloads.windows import Slide, padded

FIRST_SPATIAL = 2  # ONNX's images have a batch and channels first.


def _product(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul, in the type of its arithmetic."""
    if len(a.shape) == 1:
        return squeeze(_product(unsqueeze(a, [0]), b), [-2 if len(b.shape) > 1 else -1])
    if len(b.shape) == 1:
        return squeeze(_product(a, unsqueeze(b, [1])), [-1])
    *left, rows, depth = shape_of(a)
    *right, other_depth, columns = shape_of(b)
    if depth != other_depth:
        raise InputError(f"the shapes {shape_of(a)} and {shape_of(b)} cannot be multiplied")

    def element(*index: Value) -> Operand:
        *batch, i, j = index
        if not depth:  # As over an empty cache.
            return cast(0, arithmetic_type(a.dtype))
        return reduce(
            "sum", [depth], lambda k: broadcast(a, [*batch, i, k]) * broadcast(b, [*batch, k, j])
        )

    return compute((*np.broadcast_shapes(left, right), rows, columns), element)


@register_operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return narrowed(_product(a, b), a.dtype)


@register_operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None,
    alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0,
) -> Tensor:  # fmt: skip
    y = _product(_turned(a) if transA else a, _turned(b) if transB else b)
    if alpha != 1:
        y = cellwise(lambda value: alpha * value, y)
    if c and beta:
        y = cellwise(lambda value, bias: value + (bias if beta == 1 else beta * bias), y, c)
    return narrowed(y, a.dtype)


def _turned(x: Tensor) -> Tensor:
    """With its last two axes swapped."""
    axes = range(len(x.shape))
    return transpose(x, [*axes[:-2], *reversed(axes[-2:])])


def _slides(
    x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> dict[int, Slide]:
    """How the window moves along each spatial dimension, from ONNX's attributes."""
    if auto_pad not in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InputError(f"there is no auto_pad {auto_pad!r}")
    extents, slides = shape_of(x)[FIRST_SPATIAL:], {}
    for d, (extent, size) in enumerate(zip(extents, kernel, strict=True)):
        slide = Slide(size, strides[d] if strides else 1, dilations[d] if dilations else 1)
        if auto_pad.startswith("SAME"):
            last_start = (math.ceil(extent / slide.stride) - 1) * slide.stride
            total = max(last_start + slide.span - extent, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            slide = replace(slide, before=before, after=total - before)
        elif pads and auto_pad != "VALID":
            slide = replace(slide, before=pads[d], after=pads[d + len(kernel)])
        slides[FIRST_SPATIAL + d] = slide
    return slides


def _counts(x: Tensor, slides: dict[int, Slide]) -> list[int]:
    counts = [int(slide.count(x.shape[d])) for d, slide in slides.items()]
    if min(counts) < 1:
        raise InputError(f"its window does not fit an input of the shape {shape_of(x)}")
    return counts


def _places(slides: dict[int, Slide], window: Sequence[Value], steps: Sequence[Value]) -> list:
    return [slide.position(window[d], steps[d]) for d, slide in enumerate(slides.values())]


@register_operator("Conv")
def convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None,
    auto_pad: str = "NOTSET", dilations: Ints = (), group: int = 1,
    kernel_shape: Ints = (), pads: Ints = (), strides: Ints = (), *, may_use_winograd: bool,
) -> Tensor:  # fmt: skip
    """The groups get an axis of their own, so that no index has a division."""
    filters, depth, *kernel = shape_of(weight)
    if shape_of(x)[1] != depth * group or filters % group:
        raise InputError(f"a weight of {shape_of(weight)} does not fit an input of {shape_of(x)}")
    if list(kernel_shape or kernel) != kernel or (bias and shape_of(bias) != (filters,)):
        raise InputError(
            f"its kernel_shape or its bias does not fit a weight of {shape_of(weight)}"
        )
    slides = _slides(x, kernel, strides, dilations, pads, auto_pad)
    source, counts, per_group = padded(x, slides, fill=0), _counts(x, slides), filters // group
    if may_use_winograd and suits_winograd(x, weight, slides):
        y = winograd(x, weight, slides)
        return compute(y.shape, lambda *i: y[i] + bias[i[1]]) if bias else y

    def element(n: Value, g: Value, f: Value, *window: Value) -> Value:
        def term(c: Value, *steps: Value) -> Value:
            pixel = source[(n, g * depth + c, *_places(slides, window, steps))]
            return pixel * weight[(g * per_group + f, c, *steps)]

        total = reduce("sum", [depth, *kernel], term)
        return total + bias[g * per_group + f] if bias else total

    y = narrowed(compute((x.shape[0], group, per_group, *counts), element), x.dtype)
    return reshape(y, [shape_of(x)[0], filters, *counts])


def _pool_slides(
    x: Tensor, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> dict[int, Slide]:
    """As `_slides`, but refuse the pools whose windows ONNX and ONNX Runtime place differently.

    ONNX Runtime's SAME overlooks dilation, and centres windows that leave the last cells out.
    """
    slides = _slides(x, kernel, strides, dilations, pads, auto_pad)
    for d, slide in slides.items() if auto_pad.startswith("SAME") else ():
        left_out = (shape_of(x)[d] - 1) % slide.stride + 1 - slide.span
        if slide.span > slide.size or left_out > (1 if auto_pad == "SAME_UPPER" else 2):
            raise InputError(
                f"runtimes disagree on {auto_pad} with a dilation or a stride so long; "
                "export it with explicit pads"
            )
    return slides


def _pooled(op: str, x: Tensor, slides: dict[int, Slide]) -> Tensor:
    source = padded(x, slides, fill=identity(op, x.dtype).value)
    kernel = [slide.size for slide in slides.values()]

    def element(n: Value, c: Value, *window: Value) -> Value:
        return reduce(op, kernel, lambda *steps: source[(n, c, *_places(slides, window, steps))])

    return compute((*x.shape[:FIRST_SPATIAL], *_counts(x, slides)), element)


def _rounded_up(x: Tensor, slides: dict[int, Slide]) -> dict[int, Slide]:
    """With enough padding for a last window that sticks out, unless it starts in the padding."""
    longer = {}
    for d, slide in slides.items():
        end = shape_of(x)[d] + slide.before
        last_start = math.ceil((end + slide.after - slide.span) / slide.stride) * slide.stride
        if last_start >= end:
            last_start -= slide.stride
        longer[d] = replace(slide, after=max(last_start + slide.span - end, slide.after))
    return longer


@register_operator("MaxPool")
def max_pool(
    x: Tensor, kernel_shape: Ints, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Ints = (), pads: Ints = (), storage_order: int = 0, strides: Ints = (),
) -> Tensor:  # fmt: skip
    slides = _pool_slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    return narrowed(_pooled("max", x, _rounded_up(x, slides) if ceil_mode else slides), x.dtype)


@register_operator("AveragePool")
def average_pool(
    x: Tensor, kernel_shape: Ints, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    count_include_pad: int = 0, dilations: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Tensor:  # fmt: skip
    """A window's divisor is its sum over an image of ones, which is folded into a constant."""
    given = _pool_slides(x, kernel_shape, strides, dilations, pads, auto_pad)
    slides = _rounded_up(x, given) if ceil_mode else given
    ones = compute((1, 1, *x.shape[FIRST_SPATIAL:]), lambda *_: as_value(1.0), dtype="float32")
    counting = slides
    if count_include_pad:  # The padding that was asked for counts, and what ceil_mode adds not.
        ones = padded(ones, given, fill=1)
        counting = {
            d: replace(s, before=0, after=s.after - given[d].after) for d, s in slides.items()
        }
    totals, divisors = _pooled("sum", x, slides), _pooled("sum", ones, counting)
    return cellwise(lambda total, divisor: total / divisor, totals, divisors, dtype=x.dtype)


@register_operator("BatchNormalization")
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor,
    epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
    *, outputs: int,
) -> Tensor:  # fmt: skip
    """One multiply-add for each cell, once its two tensors have been folded into constants."""
    if training_mode or outputs > 1:  # Before opset 14, only its outputs tell.
        raise InputError("it is in training mode; export the model after model.eval()")
    if len(x.shape) < 2 or {shape_of(each) for each in (scale, bias, mean, variance)} != {
        shape_of(x)[1:2]
    }:
        raise InputError(f"it needs one number of each kind for each channel of {shape_of(x)}")
    factor = compute(scale.shape, lambda c: scale[c] * rsqrt(variance[c] + epsilon))
    shift = compute(scale.shape, lambda c: bias[c] - mean[c] * factor[c])
    return compute(x.shape, lambda *i: x[i] * factor[i[1]] + shift[i[1]], dtype=x.dtype)
