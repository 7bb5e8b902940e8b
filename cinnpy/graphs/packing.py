"""Constant weights are laid out once, in the order in which a kernel's inner loop reads them.

A convolution's weight[f, c, r, s], for an output whose channels f are last:

    y[h, w, f]        = sum(x[h + r, w + s, c] * weight[f, c, r, s])
    y[h, w, f.0, f.1] = sum(x[h + r, w + s, c] * packed[f.0, r, s, c, f.1])

Each block of channels then has its weights in one piece. The cells of y have not moved in memory,
so its readers are not affected.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cinnpy.graphs.dataflow import Dataflow, Stage, factors, length
from cinnpy.graphs.folding import folded
from cinnpy.graphs.fusion import Group
from cinnpy.graphs.splitting import with_axis_split
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import is_half
from cinnpy.workloads import Definition

# The first that divides the channels is used. 32 floats are two vectors of AVX-512, four of AVX2,
# and a warp's load on a GPU, so one set of workloads serves every target.
BLOCKS = (32, 48, 16)
# A convolution's weights come from far caches, so its tile must use each line that it passes.
# With AVX2 that tile has 16 filters, and a wider one reads several blocks side by side.
WINDOW_BLOCKS = (16,)
LARGE_WEIGHT = 1 << 20  # In cells. Reading one in strips costs more than copying the result.


def with_whole_blocks(flow: Dataflow) -> Dataflow:
    """A large product whose channels fill no blocks, as a vocabulary's, gets a few spare ones.

    Nothing reads those, so their weights may be anything: they repeat the last channel's.
    """
    stages, constants = [], dict(flow.constants)
    for stage in flow.stages:
        weight = _weight(stage, constants) if factors(stage) else None
        if weight is not None and _owns_last_axis(stage, weight):
            *outer, channels = map(length, stage.buffer.shape)
            if constants[weight.buffer].size >= LARGE_WEIGHT and channels % min(BLOCKS):
                shape = (*outer, math.ceil(channels / BLOCKS[0]) * BLOCKS[0])
                wider = replace(stage.buffer, shape=tuple(map(ir.Const, shape)))
                stage, panel = _with_panel(replace(stage, buffer=wider), weight, constants)
                constants |= panel
        stages.append(stage)
    return replace(flow, constants=constants).with_stages(stages)


def packed(
    group: Group, constants: Mapping[str, np.ndarray]
) -> tuple[Group, dict[str, np.ndarray]]:
    """The group with its product's weights packed, and the new constant that it reads."""
    position = next((n for n, stage in enumerate(group) if factors(stage)), None)
    if position is None or (weight := _weight(group[position], constants)) is None:
        return group, {}
    if block := _block(group[position], weight):
        group = with_axis_split(group, len(group[position].axes) - 1, block)
    before, product, epilogue = group[:position], group[position], group[position + 1 :]
    (weight,) = (load for load in product.loads if load.buffer == weight.buffer)
    product, array = _with_panel(product, weight, constants)
    return [*before, product, *epilogue], array


def _weight(product: Stage, constants: Mapping[str, np.ndarray]) -> ir.Load | None:
    """The constant factor. A constant image under sliding windows is none: it would grow."""
    extents = dict(product.all_axes)
    for load in product.loads:
        cells = math.prod(length(extents[axis]) for axis in load.variables)
        if load.buffer in constants and cells <= constants[load.buffer].size:
            return load
    return None


def _owns_last_axis(product: Stage, weight: ir.Load) -> bool:
    """Whether that axis moves the weight alone. 16-bit ones stay plain, for tensor cores."""
    others = {axis for load in product.loads if load != weight for axis in load.variables}
    return bool(product.axes) and product.axes[-1] not in others and not is_half(weight.dtype)


def _block(product: Stage, weight: ir.Load) -> int | None:
    if not _owns_last_axis(product, weight):
        return None
    channels = length(product.buffer.shape[-1])
    sizes = WINDOW_BLOCKS if _has_windows(product) else BLOCKS
    block = next((size for size in sizes if channels % size == 0), channels)
    return block if block < channels else None


def _has_windows(product: Stage) -> bool:
    """Return whether an index moves with both a cell and a term, as x[h + r] does."""
    indices = [index.variables for load in product.loads for index in load.indices]
    terms = dict(product.reduce_axes).keys()
    return any(each & terms and each - terms for each in indices)


def _with_panel(
    product: Stage, weight: ir.Load, constants: Mapping[str, np.ndarray]
) -> tuple[Stage, dict[str, np.ndarray]]:
    extents = dict(product.all_axes)
    outermost_first = [*product.axes[:-1], *dict(product.reduce_axes), *product.axes[-1:]]
    axes = tuple(axis for axis in outermost_first if axis in weight.variables)
    buffer = ir.Buffer(
        f"{weight.buffer}_for_{product.name}", tuple(extents[a] for a in axes), weight.dtype
    )
    panel = Definition(buffer, axes, weight)
    reading_panel = product.with_loads(lambda load: panel.target if load == weight else load)
    return reading_panel, {panel.name: folded(panel, constants)}
