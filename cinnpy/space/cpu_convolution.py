"""The CPU's rule for a network's convolutions, whose weights are packed in blocks of filters.

A register tile holds some neighbouring pixels of one row, for a few vectors of filters:

    in parallel, for each row h and each group of filters:
        for each tile w of the row:
            for r in range(3):                      skipped above and below the image
                for s in range(3):                  unrolled
                    for c in range(channels):
                        for p in range(pixels):     unrolled, and skipped beside the image
                            tile[p, :] += x[h + r - 1, w + p + s - 1, c] * weight[r, s, c, :]

No padded copy of the image is made, and no zero is multiplied: at 7 x 7 that is 18% of the terms.
The code generator peels a row's first and last tile off, so the pixels' guards cost nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap
from typing import NamedTuple

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES
from cinnpy.space.choices import MOST_PADDING, divisors
from cinnpy.space.cpu_rules import lanes_of, parallel_rows, skip_padding
from cinnpy.space.draft import Draft, reused_reduction, tiled_stage

MOST_PIXELS = 14  # Of a register tile.
FEWEST_ACCUMULATORS = 8  # Two multiply-adds start in each cycle, and each takes four cycles.
SMALLEST_SHARE = 0.5  # A tile is tried if it has this share of the largest one's accumulators.
FEW_REGISTERS = 16  # AVX-512 has 32, and its multiply-add can broadcast a cell from memory.
STEP_SLOTS = 0.6  # What a step's loads and counting cost, in multiply-adds.
NEARLY = 1.01
TASKS_PER_CORE = 4  # With fewer, one core may be left to finish alone.
WIDEST_WINDOW = 7  # A wider one would be too much code to unroll.


class PackedProduct(NamedTuple):
    """A sum of products whose second factor is weight[..., terms, last axis]."""

    core: str  # The stage that sums.
    weight: ir.Load
    block_axis: int | None  # The output's axis that counts blocks. The last is within a block.
    sliding_axes: tuple[int, ...]  # Those along which a window slides. A matmul has none.


@dataclass(frozen=True)
class Convolution:
    """What the rule needs to know of a convolution, and the register tiles that suit it."""

    pixel_axis: int  # The output's axis that runs along a row of the image.
    block_axis: int | None  # The one that counts blocks of filters. The last is within a block.
    tiles: tuple[tuple[int, int], ...]  # Each is a number of pixels and a number of blocks.


def packed_product(draft: Draft, stage: str) -> PackedProduct | None:
    """Describe this kernel, if its weights lie in the order in which a tile reads them."""
    if (core := reused_reduction(draft.state, stage)) is None or draft.state.workload.sizes:
        return None
    definition = draft.definition(core)
    match definition.body:
        case ir.Reduce("sum", _, ir.Binary("*", ir.Load() as image, ir.Load() as weight)):
            *outer, last = definition.axes
        case _:
            return None
    terms = [axis for axis, _ in definition.reduce_axes]
    packed = [*(axis for axis in outer if axis in weight.variables), *terms, last]
    if weight.indices != tuple(map(ir.Var, packed)) or last in image.variables or not outer:
        return None
    windows = [index.variables for index in image.indices if index.variables.intersection(terms)]
    sliding = tuple(d for d, axis in enumerate(outer) if any(axis in each for each in windows))
    block_axis = None if outer[-1] in image.variables else len(outer) - 1
    return PackedProduct(core, weight, block_axis, sliding)


def convolution_in(draft: Draft, stage: str) -> Convolution | None:
    """Describe this kernel, if it is a convolution with packed weights that fills the registers."""
    if (found := packed_product(draft, stage)) is None or not found.sliding_axes:
        return None
    core, weight, block_axis, sliding = found
    definition = draft.definition(core)
    shape = [draft.estimate(extent) for extent in definition.buffer.shape]
    vectors, spare_lanes = divmod(shape[-1], lanes_of(draft, core))
    if spare_lanes:
        return None
    blocks = 1 if block_axis is None else shape[block_axis]
    tiles = _register_tiles(shape[sliding[-1]], blocks, vectors, draft.target.max_registers)
    if not tiles:
        return None
    # A task's panel of weights shares the cache with the next one, which is being prefetched.
    weights = draft.state.buffer(weight.buffer)
    block_bytes = draft.estimate(*weights.shape) * BYTES[weights.dtype] / blocks
    most_blocks = max(draft.target.l2_bytes / 2 / block_bytes, min(group for _, group in tiles))
    return Convolution(sliding[-1], block_axis, tuple(x for x in tiles if x[1] <= most_blocks))


def _register_tiles(
    row: int, blocks: int, vectors_per_block: int, registers: int
) -> tuple[tuple[int, int], ...]:
    """Return the largest tiles that fit the registers, beside one row of their weights.

    Weights come from a farther cache than pixels do, so a tile has more pixels than vectors.
    """
    accumulators = {}
    for pixels, group in product(range(1, min(row, MOST_PIXELS) + 1), divisors(blocks)):
        vectors = group * vectors_per_block
        # AVX2 needs one more for the pixel. Doing without it pays only if a tile is a whole row.
        spare = registers <= FEW_REGISTERS and pixels < row
        fits = vectors < pixels and (pixels + 1) * vectors + spare <= registers
        if fits and math.ceil(row / pixels) * pixels <= MOST_PADDING * row:
            accumulators[pixels, group] = pixels * vectors
    fewest = max(FEWEST_ACCUMULATORS, SMALLEST_SHARE * max(accumulators.values(), default=0))
    return tuple(tile for tile, count in accumulators.items() if count >= fewest)


def quickest_tiles(row: int, tiles: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the tiles, as pixels and vectors, that should cover a row in about the least time.

    A row of 20 pixels is 5 + 5 + 5 + 5, or else 6 + 6 + 6 + 2, whose last tile is so small that its
    multiply-adds wait for each other.
    """

    def slots(pixels: int, vectors: int) -> float:
        sizes = [min(pixels, row - start) for start in range(0, row, pixels)]
        return sum(max(n * vectors, FEWEST_ACCUMULATORS) + STEP_SLOTS for n in sizes) / vectors

    least = min(starmap(slots, tiles))
    return [tile for tile in tiles if slots(*tile) <= least * NEARLY]


def direct_convolution(draft: Draft, stage: str) -> bool:
    """Tile a convolution along the rows of its image, and skip its padding."""
    if (found := convolution_in(draft, stage)) is None:
        return False
    core = str(tiled_stage(draft, stage))
    definition, loops = draft.definition(core), draft.schedule.loops(core)
    rank, shape = len(definition.axes), definition.buffer.shape
    rows = [d for d in range(rank - 1) if d not in (found.pixel_axis, found.block_axis)]
    along_row, lanes, reducing = loops[found.pixel_axis], loops[rank - 1], loops[rank:]

    pixels, group = draft.knobs([f"{stage}.pixels", f"{stage}.blocks"], found.tiles)
    schedule = draft.schedule.split(along_row, [pixels])
    tile, tasks = [f"{along_row}.1"], [loops[d] for d in rows]
    row_count, block_count = draft.estimate(*(shape[d] for d in rows)), 1
    # The smaller operand is swept again for each part of the larger, so it stays in the cache.
    image, weights = (draft.estimate(*draft.state.buffer(x).shape) for x in definition.reads)
    if found.block_axis is not None:
        blocks, block_count = loops[found.block_axis], draft.estimate(shape[found.block_axis])
        schedule = schedule.split(blocks, [group])
        tile.append(f"{blocks}.1")
        tasks.insert(0 if weights > image else len(tasks), f"{blocks}.0")
    sweep = row_count if weights > image else block_count

    schedule = schedule.reorder([*tasks, f"{along_row}.0", *reducing, *tile, lanes])
    schedule = schedule.reverse_compute_at(stage, f"{along_row}.0")
    *epilogue, stored_lanes = schedule.loops(stage)[len(tasks) + 1 :]
    for loop in (*tile, *epilogue):
        schedule = schedule.unroll(loop)
    draft.schedule = schedule.vectorize(lanes).vectorize(stored_lanes)
    # Cores that share a sweep each read all of its data, so a task is a whole one if it can be.
    most = row_count * block_count // (TASKS_PER_CORE * draft.target.cores)
    chunk = max((n for n in divisors(sweep) if n <= most), default=1)
    parallel_rows(draft, stage, tasks or [f"{along_row}.0"], ir.Const(chunk))
    _skip_padding_if_channels_are_last(draft, core, definition.axes[found.pixel_axis], reducing)
    return True


def _skip_padding_if_channels_are_last(
    draft: Draft, core: str, pixel_axis: str, reducing: list[str]
) -> None:
    """Otherwise the innermost loop would hold the guards, as in a network's first convolution."""
    definition = draft.definition(core)
    image, terms = definition.loads[0], dict(definition.reduce_axes)
    column = next(index for index in image.indices if pixel_axis in index.variables)
    steps = [axis for axis in terms if axis in column.variables]
    is_narrow = draft.estimate(*(terms[axis] for axis in steps)) <= WIDEST_WINDOW
    if image.indices[-1] == ir.Var([*terms][-1]) and is_narrow and skip_padding(draft, core):
        for axis, loop in zip(terms, reducing, strict=True):
            if axis in steps:
                draft.schedule = draft.schedule.unroll(loop)
