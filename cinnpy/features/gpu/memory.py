"""What one load or store of a GPU kernel costs in shared or global memory."""

from dataclasses import dataclass, replace

import numpy as np

from cinnpy.features.access import Access, Statement, running
from cinnpy.features.columns import alignment, product
from cinnpy.features.gpu.warp import LINE_BYTES, SECTOR_BYTES, Request, Warp
from cinnpy.features.walk import Column, KernelWalk
from cinnpy.ir import nodes as ir
from cinnpy.targets import Target

EAGER_STEPS = 128  # Compilers unroll about this much of their own accord.
TILE_ROWS = 8


@dataclass(frozen=True)
class SharedUse:
    """One load or store of shared memory. Counts are those of one thread."""

    access: Access
    written: Column  # As often as the source says.
    kept: Column  # Once straight-line code keeps repeated cells in registers.
    ideal: Column  # If each cell were read once between barriers.
    width: Column  # Cells that one instruction can move.
    conflicts: Column
    words: Column  # Distinct words that a warp asks for.
    held: Column  # Cells that one multiply-add step needs in registers.
    eager: Column  # Instructions, if the compiler also unrolls short loops unasked.
    eager_width: Column
    passes: Column = 1.0  # Over the banks, each of which has the `conflicts`.

    @property
    def cycles(self) -> Column:
        """A wide access spreads over more banks, so it has fewer conflicts for each cell."""
        return self.kept / self.width * self._cycles_of_one(self.width)

    @property
    def eager_cycles(self) -> Column:
        return self.eager * self._cycles_of_one(self.eager_width)

    def _cycles_of_one(self, width: Column) -> Column:
        return np.maximum(self.passes * self.conflicts, np.ceil(self.words * width / 32))


@dataclass(frozen=True)
class GlobalUse:
    """One load or store of global memory."""

    access: Access
    cells: Column  # Of one thread.
    width: Column
    sectors: Column  # Of one warp's request.
    lines: Column
    addresses: Column
    thread_run: Column
    tile_run: Column  # Bytes side by side in what a block fetches at a time.
    tile_use: Column
    l2_bytes: Column  # Of the whole kernel.
    dram_bytes: Column
    rereads: Column
    rounds: Column  # Times that a thread waits for it, with unrolled loads overlapping.

    @property
    def requests(self) -> Column:
        return self.cells / self.width


def eagerly_unrolled(s: Statement) -> dict[str, Column]:
    """Like `s.straight`, with the loops that a compiler unrolls unasked."""
    counts, steps = {}, 1.0
    for loop in reversed(s.serial):
        steps = steps * loop.length
        counts[loop.name] = np.where(
            steps <= EAGER_STEPS, loop.length, s.straight.get(loop.name, 1.0)
        )
    return counts


def shared_use(s: Statement, access: Access, walk: KernelWalk, warp: Warp) -> SharedUse:
    home = walk.homes[access.buffer.name].nest
    step = running(loop for loop in s.serial if loop not in home)
    strides = [np.abs(c) * (s.indices.interval(atom)[1] > 0) for atom, c in access.address]

    def loads(counts: dict[str, Column]) -> tuple[Column, Column]:
        """With these loops unrolled. Neighbouring cells merge if their alignment can be proved."""
        counts = {name: count for name, count in counts.items() if name in step}
        near = access.footprint(counts)
        width = alignment(
            near.run, *(c * (c >= near.run) for c in strides), most=16 // access.bytes
        )
        return s.loop.trips * near.cells / product(counts.values()), width

    kept, width = loads(s.straight)
    request = warp.request(access)
    use = SharedUse(
        access,
        written=s.loop.trips,
        kept=kept,
        ideal=kept,
        width=width,
        conflicts=request.bank_conflicts(),
        words=request.distinct(4),
        held=0.0,
        eager=kept / width,
        eager_width=width,
    )
    if access.writes:
        return use
    eager, eager_width = loads(eagerly_unrolled(s))
    return replace(
        use,
        ideal=s.loop.trips * access.footprint(step).cells / product(step.values()),
        held=access.footprint({name: n for name, n in step.items() if name in s.store.loops}).cells,
        eager=eager / eager_width,
        eager_width=eager_width,
    )


def fragment_use(s: Statement, access: Access, size: int) -> SharedUse:
    """Of an ldmatrix. It reads one tile of 8 x 8 at a time, as 16 bytes from each of 8 rows."""
    tile_loops = {loop.name for loop in s.nest[-2:]}
    (across,) = tile_loops - s.indices.loops_behind(access.load.indices[-1])
    step = sum(c for atom, c in access.address if atom == ir.Var(across)) * access.bytes
    rows = np.arange(TILE_ROWS)[:, None] * np.broadcast_to(step, size).astype(int)
    cells = s.loop.trips
    width = product(loop.length for loop in s.nest[-2:]) / ir.WARP_LANES
    conflicts = Request.of(access, rows).bank_conflicts()
    passes = width * access.bytes / 4  # One for each register of a lane.
    return SharedUse(
        access,
        written=cells,
        kept=cells,
        ideal=cells,
        width=width,
        conflicts=conflicts,
        words=ir.WARP_LANES * passes / width,
        held=0.0,
        eager=cells / width,
        eager_width=width,
        passes=passes,
    )


def global_use(
    s: Statement, access: Access, walk: KernelWalk, warp: Warp, f: dict[str, Column], target: Target
) -> GlobalUse:
    home = walk.homes[s.store.buffer.name].nest if s.store.scope == "shared" else ()
    outer = [x for x in home if x.kind not in ir.GPU_AXES]
    block_loops = [x for x in s.nest if x.kind not in ir.BLOCK_AXES]
    tile = access.footprint(running(x for x in block_loops if x not in outer))
    tile_bytes = access.bytes_in_lines(tile, SECTOR_BYTES)
    # Blocks that run at the same time find each other's lines in L2.
    together = np.minimum(f["blocks"], f["resident_blocks"] * target.cores)
    wave = running(block_loops) | {
        x.name: np.minimum(x.length, together) for x in s.nest if x.kind == "blockIdx.x"
    }
    wave_bytes = access.bytes_in_lines(access.footprint(wave), SECTOR_BYTES)
    total = product(access.shape) * access.bytes
    dram = wave_bytes * f["blocks"] / together
    l2 = tile_bytes * product(x.length for x in outer) * f["blocks"]
    vector = access.footprint({s.loop.name: s.lanes})
    whole = (vector.run >= s.lanes) & (s.lanes * access.bytes <= 16) & (tile.run % s.lanes == 0)
    width = np.where(whole, alignment(s.lanes, access.row_bytes / access.bytes, most=16), 1.0)
    request = warp.request(access)
    near, sectors = access.footprint(s.straight), request.distinct(SECTOR_BYTES)
    cells = s.loop.trips * near.cells / product(s.straight.values())
    if access.writes:  # Stores pass straight through L1, so each partial sector travels alone.
        l2 = np.maximum(
            l2, cells / width * sectors * SECTOR_BYTES * f["warps_per_block"] * f["blocks"]
        )
    overlapping = np.clip(near.cells, 4, 16)
    rounds = np.maximum(cells / overlapping, product(x.length for x in outer) / 2)
    return GlobalUse(
        access,
        cells,
        width,
        sectors,
        request.distinct(LINE_BYTES),
        request.distinct(1),
        access.footprint(running(x for x in s.serial if x not in outer)).run * access.bytes,
        tile.run * access.bytes,
        tile.cells * access.bytes / tile_bytes,
        l2,
        np.where(total < target.l2_bytes / 2, np.minimum(dram, total), dram),
        l2 / total,
        rounds / s.depth,
    )
