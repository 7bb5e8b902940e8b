"""Resize, which interpolates along each axis by a small table, and the transposed convolution."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce as fold_left
from itertools import product, starmap
from operator import add, and_, mul

import numpy as np

from cinnpy.errors import InputError
from cinnpy.graphs.operators.common import (
    Ints,
    distinct_axes,
    narrowed,
    shape_of,
    table,
)
from cinnpy.graphs.operators.movement import reshape, transpose
from cinnpy.graphs.operators.registry import register_operator
from cinnpy.ir.dtypes import arithmetic_type, is_float
from cinnpy.workloads.language import Tensor, compute, reduce, where
from cinnpy.workloads.values import Operand, Value, as_value
from cinnpy.workloads.windows import Slide

Floats = Sequence[float]
MOST_TAPS_WRITTEN_OUT = 4  # More are summed in a loop.
MOST_TABLE_CELLS = 1 << 24  # A damaged size must not take all the memory.
RADIUS = {"nearest": 0, "linear": 1, "cubic": 2}  # How far away a cell still has some weight.
ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Taps:
    """For each new cell of an axis, the old cells that it mixes and their weights.

    From 2 cells to 4, linearly:

        cells  0 0    weights  0.25 0.75
               0 1             0.75 0.25
               0 1             0.25 0.75
               1 1             0.75 0.25
    """

    cells: np.ndarray
    weights: np.ndarray | None = None  # None if each new cell is a copy of one old cell.


@register_operator("Resize")
def resize(
    x: Tensor, roi: Floats | None = None, scales: Floats | None = None, sizes: Ints | None = None,
    mode: str = "nearest", coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor", cubic_coeff_a: float = -0.75, antialias: int = 0,
    exclude_outside: int = 0, extrapolation_value: float = 0.0, axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch", *, opset: int,
) -> Tensor:  # fmt: skip
    """Each new cell stands at some place among the old ones, and mixes those that lie near it."""
    if opset < 11:
        roi, scales, coordinate_transformation_mode = None, roi, "asymmetric"
    if mode not in RADIUS or nearest_mode not in ROUNDINGS:
        raise InputError(f"its mode {mode if mode not in RADIUS else nearest_mode!r} is not known")
    if mode != "nearest" and not is_float(x.dtype):
        raise InputError("runtimes disagree on how to round interpolated integers; cast them first")
    resized = distinct_axes(axes or range(len(x.shape)), len(x.shape))
    old = [shape_of(x)[d] for d in resized]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = np.reshape(roi if crops and roi else [0] * len(old) + [1] * len(old), (2, -1)).T
    scales, sizes = _scales_and_sizes(old, scales, sizes, keep_aspect_ratio_policy)
    taps, inside = {}, {}
    for d, extent, scale, size, region in zip(resized, old, scales, sizes, regions, strict=True):
        if scale == 1 and tuple(region) == (0, 1):
            continue
        stretch = max(1 / scale, 1) if antialias else 1
        if not 0 < size * (1 + 2 * RADIUS[mode] * stretch) <= MOST_TABLE_CELLS:
            raise InputError(f"an axis of {extent} cells cannot be resized to {size}")
        places = _places(coordinate_transformation_mode, extent, size, scale, region)
        if crops:
            inside[d] = table((places >= 0) & (places <= extent - 1))
        if mode == "nearest":
            rounding = nearest_mode if opset >= 11 else "floor" if scale > 1 else "ceil"
            taps[d] = Taps(ROUNDINGS[rounding](places).clip(0, extent - 1).astype("int64")[:, None])
        else:
            taps[d] = _mixing_taps(places, extent, mode, cubic_coeff_a, stretch, exclude_outside)

    y = _interpolated(x, taps)

    def cropped(*i: Value) -> Value:
        is_inside = fold_left(and_, [flags[i[d]] for d, flags in inside.items()])
        return where(is_inside, y[i], extrapolation_value)

    return compute(y.shape, cropped, dtype=x.dtype) if inside else narrowed(y, x.dtype)


def _scales_and_sizes(
    old: Ints, scales: Floats | None, sizes: Ints | None, policy: str
) -> tuple[Floats, Ints]:
    """Return each axis's scale and new extent, given either of them."""
    given = scales or sizes or ()
    if bool(scales) == bool(sizes) or len(given) != len(old) or not min(given) > 0:
        raise InputError(f"it needs either scales or sizes: {len(old)} numbers above 0")
    if scales:  # In float32, as they are stored: 10 * 0.7 is then 7, and not 6.9999999.
        return scales, [
            int(np.float32(n) * np.float32(s)) for n, s in zip(old, scales, strict=True)
        ]
    ratios = [size / extent for size, extent in zip(given, old, strict=True)]
    if policy == "stretch":
        return ratios, list(map(int, given))
    if policy not in ("not_larger", "not_smaller"):
        raise InputError(f"there is no keep_aspect_ratio_policy {policy!r}")
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [scale] * len(old), [int(scale * extent + 0.5) for extent in old]


def _places(how: str, old: int, new: int, scale: float, region: np.ndarray) -> np.ndarray:
    """Return where each new cell stands on the old axis.

    It is worked out in float32, as ONNX Runtime does, since a last bit can decide a nearest cell.
    """
    cell, step = np.arange(new, dtype="float32"), np.float32(scale)
    start, end = region.astype("float32")
    centres = (cell + 0.5) / step - 0.5
    match how:
        case "half_pixel":
            return centres
        case "pytorch_half_pixel":
            return centres if new > 1 else cell
        case "half_pixel_symmetric":
            return centres + old / 2 * (1 - new / (step * old))
        case "tf_half_pixel_for_nn":
            return (cell + 0.5) / step
        case "asymmetric":
            return cell / step
        case "align_corners":
            return cell * (old - 1) / max(new - 1, 1)
        case "tf_crop_and_resize" if new > 1:
            return start * (old - 1) + cell * (end - start) * (old - 1) / (new - 1)
        case "tf_crop_and_resize":
            return cell + (start + end) / 2 * (old - 1)
    raise InputError(f"there is no coordinate_transformation_mode {how!r}")


def _mixing_taps(
    places: np.ndarray, extent: int, mode: str, a: float, stretch: float, exclude_outside: int
) -> Taps:
    """Weigh the cells around each place by their distance. Antialiasing stretches the filter."""
    reach = math.ceil(RADIUS[mode] * stretch)
    cells = np.floor(places).astype("int64")[:, None] + np.arange(1 - reach, 1 + reach)
    t = abs(cells - places[:, None]) / stretch
    if mode == "linear":
        weights = np.maximum(1 - t, 0)
    else:  # Keys's cubic convolution.
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (t - 1) * (t - 2) ** 2
        weights = np.select([t <= 1, t < 2], [near, far])
    if exclude_outside:
        weights *= (cells >= 0) & (cells < extent)
    totals = weights.sum(axis=1, keepdims=True)
    return Taps(cells.clip(0, extent - 1), weights / np.where(totals == 0, 1, totals))


def _interpolated(x: Tensor, taps: Mapping[int, Taps]) -> Tensor:
    """Return x with these axes resized. A cell's weight is the product of those along each axis."""
    wide = arithmetic_type(x.dtype)
    cells = {d: table(each.cells) for d, each in taps.items()}
    weights = {d: table(t.weights.astype(wide)) for d, t in taps.items() if t.weights is not None}
    shape = [len(taps[d].cells) if d in taps else n for d, n in enumerate(shape_of(x))]
    counts = [each.cells.shape[1] for each in taps.values()]

    def nearest(d: int, i: Value) -> Value:
        """Even repeats need no table, and are then a view that the next layer reads through."""
        repeats = max(shape[d] // shape_of(x)[d], 1)
        is_even = np.array_equal(taps[d].cells[:, 0], np.arange(shape[d]) // repeats)
        return i // repeats if is_even else cells[d][i, 0]

    def copied(*index: Value) -> Value:
        return x[tuple(nearest(d, i) if d in taps else i for d, i in enumerate(index))]

    def mixed(*index: Value) -> Value:
        def term(*numbers: Operand) -> Value:
            tap = {d: (index[d], k) for d, k in zip(taps, numbers, strict=True)}
            source = tuple(cells[d][tap[d]] if d in taps else i for d, i in enumerate(index))
            return fold_left(mul, [weights[d][tap[d]] for d in taps]) * x[source]

        if math.prod(counts) <= MOST_TAPS_WRITTEN_OUT:
            return fold_left(add, starmap(term, product(*map(range, counts))))
        return reduce("sum", counts, term)

    return compute(shape, mixed) if weights else compute(shape, copied, dtype=x.dtype)


@register_operator("ConvTranspose")
def transposed_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None = None,
    auto_pad: str = "NOTSET", dilations: Ints = (), group: int = 1, kernel_shape: Ints = (),
    output_padding: Ints = (), output_shape: Ints = (), pads: Ints = (), strides: Ints = (),
) -> Tensor:  # fmt: skip
    """One matmul gives a patch for each pixel, and each output cell adds the patches that cover it.

    So no zero is multiplied. With a window of 3 cells and a stride of 2:

        patch 0   a b c
        patch 1       d e f
        output    a b + e f      where + is c + d
    """
    (batch, channels, *extents), (_, per_group, *kernel) = shape_of(x), shape_of(weight)
    filters, depth, taps = group * per_group, channels // group, math.prod(kernel)
    if shape_of(weight)[0] != channels or channels % group or len(kernel) != len(extents):
        raise InputError(f"a weight of {shape_of(weight)} does not fit an input of {shape_of(x)}")
    if list(kernel_shape or kernel) != kernel or (bias and shape_of(bias) != (filters,)):
        raise InputError(
            f"its kernel_shape or its bias does not fit a weight of {shape_of(weight)}"
        )
    ones = [1] * len(kernel)
    slides = [Slide(*each) for each in zip(kernel, strides or ones, dilations or ones, strict=True)]
    slides, sizes = _cropping(extents, slides, auto_pad, pads, output_padding, output_shape)
    filters_last = transpose(reshape(weight, [channels, per_group, taps]), [0, 2, 1])
    columns = reshape(filters_last, [group, depth, taps * per_group])

    def patch(n: Value, g: Value, *index: Value) -> Value:
        *pixel, column = index
        return reduce(
            "sum", [depth], lambda c: x[(n, g * depth + c, *pixel)] * columns[g, c, column]
        )

    patches = compute((batch, group, *extents, taps * per_group), patch)

    def element(n: Value, g: Value, f: Value, *places: Value) -> Value:
        def term(*steps: Value) -> Value:
            is_covered, pixel, tap = as_value(True), [], as_value(0)
            for slide, extent, place, step in zip(slides, extents, places, steps, strict=True):
                window, cell, fits = _covering(slide, place + slide.before, step)
                is_covered &= fits & (window >= 0) & (window < extent)
                pixel.append(window)
                tap = tap * slide.size + cell
            return where(is_covered, patches[(n, g, *pixel, tap * per_group + f)], 0)

        counts = [s.size if s.dilation > 1 else math.ceil(s.size / s.stride) for s in slides]
        total = reduce("sum", counts, term)
        return total + bias[g * per_group + f] if bias else total

    y = narrowed(compute((batch, group, per_group, *sizes), element), x.dtype)
    return reshape(y, [batch, filters, *sizes])


def _covering(slide: Slide, place: Value, step: Value) -> tuple[Value, Value, Value]:
    """Return the `step`-th window that may cover a place, its cell there, and whether it does."""
    if slide.dilation == 1:
        cell = place % slide.stride + step * slide.stride
        return place // slide.stride - step, cell, cell < slide.size
    start = place - step * slide.dilation
    return start // slide.stride, step, start % slide.stride == 0


def _cropping(
    extents: Ints, slides: Sequence[Slide], auto_pad: str, pads: Ints, extra: Ints, shape: Ints
) -> tuple[list[Slide], list[int]]:
    """Return the slides with the cells that are cut off before the output, and its extents."""
    if auto_pad not in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise InputError(f"there is no auto_pad {auto_pad!r}")
    rank, cropped, sizes = len(slides), [], []
    for d, (extent, slide) in enumerate(zip(extents, slides, strict=True)):
        whole = (extent - 1) * slide.stride + slide.span + (extra[d] if extra else 0)
        if shape or auto_pad.startswith("SAME"):
            size = shape[d - rank] if shape else min(extent * slide.stride, whole)
            total = max(whole - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        else:
            before, after = (pads[d], pads[d + rank]) if pads and auto_pad != "VALID" else (0, 0)
            size = whole - before - after
        if size < 1:
            raise InputError("its pads leave no cell of the output")
        cropped.append(replace(slide, before=before))
        sizes.append(size)
    return cropped, sizes
