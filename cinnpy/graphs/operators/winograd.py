"""A 3 x 3 convolution with 16 multiplications for each 2 x 2 outputs, in place of 36.

This is F(2 x 2, 3 x 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".
Along one axis, two outputs of the cells d0..d3 and the weights g0..g2 take four products:

    m0 = (d0 - d2) * g0
    m1 = (d1 + d2) * (g0 + g1 + g2) / 2          y0 = m0 + m1 + m2
    m2 = (d1 - d2) * (g1 - g0 - g2) / 2          y1 = m1 - m2 - m3
    m3 = (d1 - d3) * g2

The same is done along the other axis. The products are summed over the input channels before they
are combined, so nearly all the work is 16 matmuls. The weights' side is folded into a constant.
"""

import math
from collections.abc import Callable

import numpy as np

from cinnpy.graphs.operators.common import shape_of, table
from cinnpy.workloads.language import Tensor, compute, maximum, minimum, reduce
from cinnpy.workloads.values import Value
from cinnpy.workloads.windows import Slide, padded

SECOND_CELL_SIGNS = [[-1], [1], [-1], [-1]]
WEIGHT_MIXES = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [-0.5, 0.5, -0.5], [0.0, 0.0, 1.0]]
LATER_PRODUCT_SIGNS = [[1], [-1]]  # Output i is m[i], plus or minus the next two.
FEWEST_CHANNELS = (
    64  # With fewer, the transforms cost more than the multiplications that they save.
)
FEWEST_TILES = 16  # With fewer, reading 16 weights in place of 9 does.


def suits_winograd(x: Tensor, weight: Tensor, slides: dict[int, Slide]) -> bool:
    """Whether the convolution has the right window, and is large enough to gain."""
    filters, depth, *kernel = shape_of(weight)
    if kernel != [3, 3] or x.dtype != "float32" or depth != shape_of(x)[1]:
        return False
    is_dense = all(slide.stride == slide.dilation == 1 for slide in slides.values())
    tiles = shape_of(x)[0] * math.prod(_tile_counts(x, slides))
    return is_dense and min(filters, depth) >= FEWEST_CHANNELS and tiles >= FEWEST_TILES


def winograd(x: Tensor, weight: Tensor, slides: dict[int, Slide]) -> Tensor:
    """The convolution, in three stages: the cells' side, the matmuls, and the outputs."""
    (batch, channels, *_), filters = shape_of(x), shape_of(weight)[0]
    counts = [int(slide.count(x.shape[d])) for d, slide in slides.items()]
    rows, columns = _tile_counts(x, slides)
    whole_tiles = {
        d: Slide(4, stride=2, before=slide.before, after=slide.after + count % 2)
        for (d, slide), count in zip(slides.items(), counts, strict=True)
    }
    source = padded(x, whole_tiles, fill=0)
    signs, sums, mixes = (
        table(np.array(rows, "float32"))
        for rows in (SECOND_CELL_SIGNS, LATER_PRODUCT_SIGNS, WEIGHT_MIXES)
    )

    def two_cells(tile: Value, a: Value, cell: Callable[[Value], Value]) -> Value:
        return cell(2 * tile + minimum(a, 1)) + signs[a, 0] * cell(2 * tile + maximum(a, 2))

    def three_products(i: Value, product: Callable[[Value, Value], Value]) -> Value:
        first, second, third = (product(i // 2, i % 2 + step) for step in range(3))
        return first + sums[i % 2, 0] * (second + third)

    def cells_side(n: Value, c: Value, p: Value, a: Value, q: Value, b: Value) -> Value:
        return two_cells(p, a, lambda h: two_cells(q, b, lambda w: source[n, c, h, w]))

    def weights_side(a: Value, b: Value, f: Value, c: Value) -> Value:
        return reduce("sum", [3, 3], lambda r, s: mixes[a, r] * mixes[b, s] * weight[f, c, r, s])

    def product(n: Value, f: Value, p: Value, a: Value, q: Value, b: Value) -> Value:
        return reduce("sum", [channels], lambda c: cells[n, c, p, a, q, b] * weights[a, b, f, c])

    def output(n: Value, f: Value, h: Value, w: Value) -> Value:
        return three_products(h, lambda p, a: three_products(w, lambda q, b: m[n, f, p, a, q, b]))

    cells = compute((batch, channels, rows, 4, columns, 4), cells_side)
    weights = compute((4, 4, filters, channels), weights_side)
    m = compute((batch, filters, rows, 4, columns, 4), product)
    return compute((batch, filters, *counts), output)


def _tile_counts(x: Tensor, slides: dict[int, Slide]) -> list[int]:
    return [math.ceil(int(slide.count(x.shape[d])) / 2) for d, slide in slides.items()]
