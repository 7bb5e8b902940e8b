"""The features of a library's calls. They come from a call's sizes and its GPU alone.

Products, convolutions and attention are all read as a batch of matrix products, which the library
cuts into tiles. The other routines only stream their rows through memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cinnpy.features.columns import alignment, product
from cinnpy.features.feature import catalog
from cinnpy.features.walk import Column
from cinnpy.features.work import LAUNCH_SECONDS
from cinnpy.space.routines import CELL_BYTES, Routine
from cinnpy.targets.library_rates import (
    has_throttled_tensor_cores,
    issue_pressure,
    library_gflops,
    power_headroom,
)

TILE, SMALL_TILE = 128, 32  # The sides of the largest and the smallest tiles that are in wide use.
USUAL_SHARE_OF_PEAK = 0.85  # Of the arithmetic and of the bandwidth.
# A softmax or a norm reads each row two or three times, and a cache serves only some of that.
PASSES = {"softmax": 1.4, "norm": 1.5}
# An instruction multiplies at least this many rows, columns and terms, needed or not.
GRAIN_OF_LANES, GRAIN_OF_MATRIX_UNITS = 4, 16

FEATURES = catalog(
    """
routine
is_attention | flag | Whether the routine is attention
is_softmax | flag | Whether the routine is softmax
is_norm | flag | Whether the routine is norm
suits_winograd | flag | Whether it is a dense 3 x 3 convolution of stride 1 that uses no matrix units. Any other convolution looks like its matrix product
uses_matrix_units | flag | Whether it runs on tensor cores, or on AMD's matrix cores
shape
call_batch | count | Independent matrix products: of a batch, of groups or of heads
call_rows | count | Rows of each product's result, or the rows that are streamed
call_cols | count | Columns of each product's result, or the cells of a streamed row
call_terms | count | Terms of each product's sum
call_alignment | cells | The largest power of two, up to 16, that divides the columns and the terms
tile_fill | ratio | Cells of the result, over those of the tiles of 128 x 128 that cover it
small_tile_fill | ratio | The same for tiles of 32 x 32
tiles_per_core | ratio | Tiles of 128 x 128, over the GPU's cores
last_wave_fill | ratio | tiles_per_core, over the next whole number
formula
call_over_launch | ratio | The formula's time, over that of a launch
call_compute_share | ratio | The time of the arithmetic, over that of the arithmetic and the traffic
call_bytes_over_l2 | ratio | Bytes that are read and written, over those of the L2 cache
gpu
power_headroom | ratio | The power limit, over what the peak rate of a product would draw; at most 1.5, and 0 with no product
issue_pressure | ratio | Share of a core's cycles that must issue arithmetic at the peak rate; 0 with no product, or on matrix units
is_amd | flag | Whether the target's kind is hip
"""
)


class Shape(NamedTuple):
    """A call as `batch` products of rows x terms by terms x cols, and the cells that it moves."""

    batch: Column
    rows: Column
    cols: Column
    terms: Column  # 0 if it has no product.
    cells: Column


@dataclass(frozen=True)
class Calls:
    """Some calls of one routine. A feature set is given this, as it is given a sketch's `Walk`."""

    routine: Routine
    values: np.ndarray

    @property
    def size(self) -> int:
        """How many calls there are."""
        return len(self.values)

    @cached_property
    def sizes(self) -> dict[str, np.ndarray]:
        """A column for each of the routine's sizes, by name."""
        return self.routine.knob_columns(self.values.astype(float))

    @cached_property
    def shape(self) -> Shape:
        """The calls as matrix products."""
        operator, sizes = self.routine.operator, self.sizes
        if operator == "product":
            batch, m, n, k = sizes.values()
            return Shape(batch, m, n, k, batch * (m * k + k * n + m * n))
        if operator == "convolution":
            return _convolution(**sizes, transposes=self.uses_matrix_units)
        if operator == "depthwise":  # It has too little arithmetic for tiles, and so streams.
            return Shape(1.0, 1.0, 1.0, 0.0, self._as_groups.cells)
        if operator == "attention":
            return _attention(**sizes)
        if operator == "elementwise":
            return Shape(1.0, 1.0, 1.0, 0.0, sizes["cells"])
        rows, cols = sizes.values()
        return Shape(1.0, rows, cols, 0.0, 2 * rows * cols)

    @cached_property
    def _as_groups(self) -> Shape:
        return _convolution(**self.sizes, groups=self.sizes["c"], channels_last=1, transposes=False)

    @cached_property
    def uses_matrix_units(self) -> bool:
        """Whether the calls run on tensor cores, or on AMD's matrix cores."""
        routine = self.routine
        has_units = library_gflops(routine.target, routine.dtype) > 1.01 * routine.target.gflops
        return has_units and routine.operator in ("product", "convolution", "attention")

    @cached_property
    def peak_gflops(self) -> float:
        """The peak rate of the units that the calls run on."""
        target = self.routine.target
        return (
            library_gflops(target, self.routine.dtype) if self.uses_matrix_units else target.gflops
        )

    @cached_property
    def power_headroom(self) -> float:
        """The power limit, over what those units would draw at their peak rate."""
        return power_headroom(self.routine.target, self.routine.dtype, self.peak_gflops)

    @cached_property
    def bytes(self) -> Column:
        """What each call reads and writes."""
        return self.shape.cells * CELL_BYTES[self.routine.dtype]

    @cached_property
    def compute_seconds(self) -> Column:
        """The time of the arithmetic, at the clock that the power limit allows."""
        if self.routine.operator == "depthwise":
            flops = 2 * product(self._as_groups[:4])
        else:
            grain = GRAIN_OF_MATRIX_UNITS if self.uses_matrix_units else GRAIN_OF_LANES
            batch, *sides, _ = self.shape
            flops = 2 * batch * product(_padded(side, grain) for side in sides)
        is_throttled = self.uses_matrix_units and has_throttled_tensor_cores(self.routine.target)
        share = 1 if is_throttled else USUAL_SHARE_OF_PEAK  # At half rate, operands keep up.
        clock = min(self.power_headroom, 1)
        return flops / (share * clock * self.peak_gflops * 1e9)

    @cached_property
    def memory_seconds(self) -> Column:
        """The time of the traffic to and from main memory."""
        traffic = self.bytes * PASSES.get(self.routine.operator, 1)
        return traffic / (USUAL_SHARE_OF_PEAK * self.routine.target.gbps * 1e9)

    @cached_property
    def seconds(self) -> np.ndarray:
        """The formula's time: a roofline with a round corner, since the two overlap only partly."""
        return LAUNCH_SECONDS[True] + np.hypot(self.compute_seconds, self.memory_seconds)


def _convolution(
    n: Column, c: Column, h: Column, w: Column, f: Column, kh: Column, kw: Column,
    stride: Column, groups: Column, channels_last: Column, transposes: bool,
) -> Shape:  # fmt: skip
    """Each pixel of the result is a row, each filter a column, and each cell of a window a term."""
    pixels, terms = n * np.ceil(h / stride) * np.ceil(w / stride), c / groups * kh * kw
    images = n * c * h * w + pixels * f
    # Tensor cores want the channels last. Other images are copied to that layout and back.
    copies = np.where(transposes & (channels_last == 0), 2 * images, 0)
    return Shape(groups, pixels, f / groups, terms, images + copies + f * terms)


def _attention(
    batch: Column, heads: Column, kv_heads: Column, queries: Column, keys: Column,
    depth: Column, causal: Column,
) -> Shape:  # fmt: skip
    """Two products of equal work, whose scores never leave the chip."""
    # A causal query sees half of the keys on average, and the tiles on the diagonal run whole.
    seen = np.where(causal == 1, np.minimum(keys, keys - (queries - TILE) / 2).clip(1), keys)
    cells = 2 * batch * depth * (heads * queries + kv_heads * keys)
    return Shape(batch * kv_heads, queries * heads / kv_heads, depth, 2 * seen, cells)


def _suits_winograd(calls: Calls) -> Column:
    if calls.routine.operator != "convolution":
        return 0.0
    wanted = {"kh": 3, "kw": 3, "stride": 1, "groups": 1}
    fits = np.all([calls.sizes[name] == size for name, size in wanted.items()], axis=0)
    return fits & (not calls.uses_matrix_units)


def _padded(size: Column, grain: Column) -> Column:
    return np.ceil(size / grain) * grain


def library_features(calls: Calls) -> dict[str, Column]:
    """Return a column for each of FEATURES."""
    routine, target = calls.routine, calls.routine.target
    batch, rows, cols, terms, _ = calls.shape
    has_tiles = np.asarray(terms) > 0
    tiles_per_core = batch * np.ceil(rows / TILE) * np.ceil(cols / TILE) / target.cores

    def fill(side: int) -> Column:
        return has_tiles * rows * cols / (_padded(rows, side) * _padded(cols, side))

    return {
        **{f"is_{name}": name == routine.operator for name in ("attention", "softmax", "norm")},
        "suits_winograd": _suits_winograd(calls),
        "uses_matrix_units": calls.uses_matrix_units,
        "call_batch": batch,
        "call_rows": rows,
        "call_cols": cols,
        "call_terms": terms,
        "call_alignment": alignment(cols, terms, most=16),
        "tile_fill": fill(TILE),
        "small_tile_fill": fill(SMALL_TILE),
        "tiles_per_core": has_tiles * tiles_per_core,
        "last_wave_fill": has_tiles * tiles_per_core / np.ceil(tiles_per_core),
        "call_over_launch": calls.seconds / LAUNCH_SECONDS[True],
        "call_compute_share": calls.compute_seconds
        / (calls.compute_seconds + calls.memory_seconds),
        "call_bytes_over_l2": calls.bytes / target.l2_bytes,
        "power_headroom": has_tiles * min(calls.power_headroom, 1.5),
        "issue_pressure": has_tiles * (not calls.uses_matrix_units) * issue_pressure(target),
        "is_amd": float(target.kind == "hip"),
    }
