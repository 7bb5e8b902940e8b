"""The sketch rule for tensor cores. It turns any 16-bit sum of products into this kernel:

    for each block: a tile of the result, and `group` tiles down before one across
        for each of its warps_m x warps_n warps: warp_m x warp_n cells of that tile
            for each block_k of the sum, in a pipeline of `stages`
                all warps copy a tile of each factor into shared memory
                for each 16 of the sum
                    ldmatrix the warp's part of each factor
                    mma, once for each 16 x 8 of the warp's cells
            each lane applies the epilogue to the cells that it holds, and stores them in pairs

Neighbouring blocks run at the same time, so grouping lets them find both factors in L2.
"""

from dataclasses import dataclass

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import is_half
from cinnpy.schedule.contractions import Contraction, contraction_of
from cinnpy.space.draft import Draft, reused_reduction
from cinnpy.space.gpu_rules import inline_producers

MMA_M, MMA_N, MMA_K = 16, 8, 16
HELD_ROWS, HELD_PAIRS, PAIR = 8, 4, 2  # A warp holds 8 rows of 4 pairs at a time, a pair to a lane.
WIDEST_COPY = 8  # Cells in 16 bytes. As padding, it moves each row on by one such chunk.
MOST_WARPS = 16
MOST_WARP_CELLS = 64 * 64  # That is 128 accumulators for each thread.
MOST_COPIED_CELLS = 256  # By one thread for one tile; more takes long to compile.


@dataclass(frozen=True)
class _Tile:
    """The knobs that shape a block."""

    warps_m: ir.Expr
    warps_n: ir.Expr
    warp_m: ir.Expr
    warp_n: ir.Expr
    block_k: ir.Expr
    group: ir.Expr


def tensor_core_tile(draft: Draft, stage: str) -> bool:
    """Warp tiles of mma, fed by ldmatrix from a pipeline of shared tiles."""
    core = reused_reduction(draft.state, stage)
    found = contraction_of(draft.definition(core)) if core else None
    if core is None or found is None or not _suits(draft, core, found):
        return False
    axes = draft.definition(core).axes
    matrix = _as_matrix_product(draft, core, stage)
    tile = _Tile(
        warps_m=draft.knob(f"{stage}.warps_m", (1, 2, 4, 8), usual=2),
        warps_n=draft.knob(f"{stage}.warps_n", (1, 2, 4, 8), usual=2),
        warp_m=draft.knob(f"{stage}.warp_m", (16, 32, 64, 128), usual=64),
        warp_n=draft.knob(f"{stage}.warp_n", (8, 16, 32, 64, 128), usual=64),
        block_k=draft.knob(f"{stage}.block_k", (16, 32, 64, 128, 256), usual=32),
        group=draft.knob(f"{stage}.group", (1, 2, 4, 8, 16), usual=8),
    )
    loop_of = dict(zip(axes, draft.schedule.loops(stage), strict=True))
    groups = (found.batch, found.rows, found.columns)
    batch, rows, columns = ([loop_of[axis] for axis in group] for group in groups)
    warp = _spread_result(draft, stage, batch, rows, columns, tile)
    draft.schedule = draft.schedule.compute_at(matrix, warp)

    *_, i, j, k = draft.schedule.loops(matrix)
    schedule = draft.schedule.split(i, [MMA_M]).split(j, [MMA_N])
    schedule = schedule.split(k, [tile.block_k // MMA_K, MMA_K])
    schedule = schedule.reorder([f"{k}.0", f"{k}.1", f"{i}.0", f"{j}.0", f"{i}.1", f"{j}.1"])
    schedule = schedule.pipeline(f"{k}.0", draft.knob(f"{stage}.stages", (2, 3, 4, 5), usual=3))
    draft.schedule = schedule.unroll(f"{k}.1").unroll(f"{i}.0").unroll(f"{j}.0")

    swizzle = draft.knob(f"{stage}.swizzle", (0, 1), usual=1)
    left, right = draft.definition(matrix).reads
    for factor, tile_rows in ((left, ir.Const(MMA_M)), (right, ir.binary("min", tile.warp_n, 16))):
        is_k_last = draft.definition(factor).axes[-1] == "k"
        width = _copy_width(draft, factor)
        shared = draft.cache_read(factor, "shared", matrix)
        draft.schedule = draft.schedule.inline(factor)
        inline_producers(draft, shared)
        fragment = draft.cache_read(shared, "warp", matrix)
        draft.schedule = draft.schedule.compute_at(fragment, f"{k}.1")
        _copy_together(draft, shared, f"{k}.0", tile.warps_m * tile.warps_n, width)
        draft.schedule = draft.schedule.layout(shared, (), (1 - swizzle) * WIDEST_COPY, swizzle)
        _load_fragments(draft, fragment, tile_rows, is_k_last)
    draft.schedule = draft.schedule.tensorize(f"{i}.1", "mma")
    _prefer_sensible(draft, matrix, tile)
    return True


def _suits(draft: Draft, core: str, found: Contraction) -> bool:
    definition = draft.definition(core)
    extents = dict(definition.all_axes)
    # Several axes make one only if all but the first have a fixed length.
    inner = [axis for group in (found.rows, found.columns, found.inner) for axis in group[1:]]
    return (
        draft.target.has_mma
        and is_half(found.left.dtype)
        and found.left.dtype == found.right.dtype
        and definition.body.dtype == "float32"
        and all(extents[axis].is_static for axis in inner)
    )


def _as_matrix_product(draft: Draft, core: str, stage: str) -> str:
    """Returns a new stage, held by warps, which `stage` reads in place of `core`."""
    draft.schedule = draft.schedule.as_matrices(core)
    (product,) = draft.definition(core).reads
    matrix = draft.cache_write(product, "warp")
    for name in dict.fromkeys([product, core]):
        if name != stage:
            draft.schedule = draft.schedule.inline(name)
    return matrix


def _spread_result(
    draft: Draft, stage: str, batch: list[str], rows: list[str], columns: list[str], tile: _Tile
) -> str:
    """Give the result's cells to blocks, warps and lanes. Returns the loop over the warps."""
    draft.schedule = draft.schedule.reorder([*batch, *rows, *columns])
    i, j = draft.fuse(rows, f"{stage}.rows"), draft.fuse(columns, f"{stage}.columns")
    schedule = draft.schedule.split(i, [tile.group, tile.warps_m, tile.warp_m // 8, HELD_ROWS])
    schedule = schedule.split(j, [tile.warps_n, tile.warp_n // 8, HELD_PAIRS, PAIR])
    blocks = [*batch, f"{i}.0", f"{j}.0", f"{i}.1"]
    warps, held, lanes = [f"{i}.2", f"{j}.1"], [f"{i}.3", f"{j}.2"], [f"{i}.4", f"{j}.3"]
    schedule = schedule.reorder([*blocks, *warps, *lanes, *held])
    draft.schedule = schedule.unroll(held[0]).unroll(held[1]).vectorize(f"{j}.4")
    block = draft.fuse(blocks, f"{stage}.block")
    warp = draft.fuse(warps, f"{stage}.warp")
    lane = draft.fuse(lanes, f"{stage}.lane")
    schedule = draft.schedule.bind(block, "blockIdx.x")
    draft.schedule = schedule.bind(warp, "threadIdx.y").bind(lane, "threadIdx.x")
    return warp


def _copy_width(draft: Draft, factor: str) -> ir.Expr:
    """A vector is aligned only if its width divides the rows."""
    row = draft.definition(factor).buffer.shape[-1]
    widths = [n for n in (2, 4, WIDEST_COPY) if row.is_static and draft.estimate(row) % n == 0]
    return draft.knob(f"{factor}.lanes", widths or [1], usual=WIDEST_COPY)


def _copy_together(draft: Draft, shared: str, loop: str, warps: ir.Expr, width: ir.Expr) -> None:
    """Neighbouring threads copy neighbouring vectors."""
    draft.schedule = draft.schedule.compute_at(shared, loop)
    cell = draft.fuse(draft.schedule.loops(shared)[-2:], f"{shared}.cell")
    schedule = draft.schedule.split(cell, [warps, ir.WARP_LANES, width]).unroll(f"{cell}.0")
    schedule = schedule.bind(f"{cell}.1", "threadIdx.y").bind(f"{cell}.2", "threadIdx.x")
    draft.schedule = schedule.vectorize(f"{cell}.3")


def _load_fragments(draft: Draft, fragment: str, rows: ir.Expr, is_k_last: bool) -> None:
    """mma wants both factors with the sum along their rows, and ldmatrix can turn them so."""
    schedule = draft.schedule
    *batch, own, k = schedule.loops(fragment)
    if not is_k_last:
        own, k = k, own
        schedule = schedule.layout(fragment, [*range(len(batch)), len(batch) + 1, len(batch)])
    schedule = schedule.split(own, [rows]).reorder([f"{own}.0", f"{own}.1", k])
    draft.schedule = schedule.unroll(f"{own}.0").tensorize(f"{own}.1", "ldmatrix")


def _prefer_sensible(draft: Draft, matrix: str, tile: _Tile) -> None:
    *_, m, n, k = (draft.estimate(extent) for _, extent in draft.definition(matrix).all_axes)
    block_m, block_n = tile.warps_m * tile.warp_m, tile.warps_n * tile.warp_n
    warps = tile.warps_m * tile.warps_n
    draft.prefer(warps <= MOST_WARPS, "too many threads")
    draft.prefer(tile.warp_m * tile.warp_n <= MOST_WARP_CELLS, "too many accumulators")
    for size, extent, least in ((block_m, m, MMA_M), (block_n, n, MMA_N), (tile.block_k, k, MMA_K)):
        draft.prefer(size < 2 * max(extent, least), "a tile twice the size of its matrix")
    draft.prefer(ir.ceil_div(ir.Const(m), block_m) % tile.group < 1, "a group with idle blocks")
    copied = (block_m + block_n) * tile.block_k
    draft.prefer(copied <= MOST_COPIED_CELLS * ir.WARP_LANES * warps, "too long a copy")
