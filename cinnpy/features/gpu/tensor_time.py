"""The time of a kernel on tensor cores, by formula.

The busiest SM decides. It runs its blocks in *waves* of as many as fit on it. A wave needs each of
these for some cycles:

    compute     the tensor cores, one for each of 4 schedulers, on whole padded tiles
    issue       the schedulers, one instruction a cycle each
    shared      128 bytes a cycle, for ldmatrix and for the copies; spills go the same way
    l1          the lines that the copies and the epilogue ask for
    l2, memory  the SM's share of their bandwidth

A block that is alone also waits: for its first tiles, at each barrier, and whenever its pipeline is
too shallow to hide a load. Other blocks on the SM fill those gaps, which is what occupancy is good
for. So a wave takes about the longer of one block's time alone and its busiest resource's.

300 blocks on 108 SMs, with room for 2 on each, make a full wave of 216 and a last one of 84.

The constants are round numbers near published microbenchmarks. They were settled while looking at
the dataset tensor-core-tiles and at cuBLAS's times.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cinnpy.features.access import Statement
from cinnpy.features.columns import largest
from cinnpy.features.gpu.memory import GlobalUse, SharedUse
from cinnpy.features.gpu.pipelines import Fill
from cinnpy.features.gpu.roofline import (
    BARRIER_LATENCY,
    GLOBAL_LATENCY,
    L2_OVER_DRAM,
    SCHEDULERS,
    SLOW_ARITHMETIC,
)
from cinnpy.features.gpu.tensor_cores import MMA_CELLS, MMA_TERMS
from cinnpy.features.walk import Column
from cinnpy.ir import nodes as ir
from cinnpy.targets import Target

MMA_LATENCY = 32  # Cycles until the next mma can add to the same cells.
REQUEST_CYCLES = 2  # Of L1, for a warp's request, beside one for each line.
BANK_BYTES = 128  # That shared memory serves in a cycle.
SM_L2_BYTES = 64  # That one SM can take from L2 in a cycle.
CROWDED_SM_L2_BYTES = 32  # The same, when all of them ask.
DRAM_EFFICIENCY = 0.9
WRITE_BACK_SHARE = 0.5  # Of L2, which may still hold the result when the kernel ends.
# Instructions of one thread.
STEP_INSTRUCTIONS = 15  # To count, wait and move on to the next slot.
ASYNC_VECTOR_INSTRUCTIONS, VECTOR_INSTRUCTIONS, LONE_CELL_INSTRUCTIONS = 2, 3, 6
SPILL_INSTRUCTIONS = 2  # A store and a load.
# The powers of two soft maxima. Resources overlap well, and blocks less so.
RESOURCE_OVERLAP, BLOCK_OVERLAP = 8, 2
ON_THE_SM = ("compute", "issue", "shared", "l1")


@dataclass(frozen=True)
class Block:
    """What one block has to do. Counts and cycles are those of one of its warps."""

    warps: Column
    steps: Column  # Of the pipeline.
    steps_ahead: Column  # By which its loads lead.
    barriers: Column
    chained_mma: Column  # That add to the same cells, one after the other.
    tensor_cycles: Column
    instructions: Column
    epilogue_instructions: Column
    shared_cycles: Column
    l1_cycles: Column
    l2_bytes: Column  # These two are of the whole block.
    dram_bytes: Column


@dataclass(frozen=True)
class Wave:
    """The cycles of some blocks that share an SM."""

    cycles: Column
    busy: dict[str, Column]  # Of each resource.
    alone: Column  # Of one block with the SM to itself.
    waiting: Column  # The part of that in which the SM idles.


def tensor_roofline(
    f: dict[str, Column],
    shared: list[SharedUse],
    uses: list[GlobalUse],
    stores: list[Statement],
    fills: list[Fill],
    target: Target,
) -> dict[str, Column]:
    """Each resource's seconds, and the kernel's."""
    block = _block(f, shared, uses, stores, fills, target)
    together = np.minimum(f["resident_blocks"], np.ceil(f["blocks_per_core"])) * target.cores
    full_waves, left_over = np.divmod(f["blocks"], together)
    full, last = _wave(block, together, target), _wave(block, left_over, target)

    def seconds(of_full: Column, of_last: Column) -> Column:
        return (full_waves * of_full + np.where(left_over > 0, of_last, 0)) / (target.ghz * 1e9)

    # The time of a launch already holds a first load and a last store.
    in_launch = 2 * GLOBAL_LATENCY / (target.ghz * 1e9)
    issuing = block.instructions / (full.waiting + block.instructions)
    return {
        "instructions_per_work": block.instructions / f["thread_work"],
        "wait_per_instruction": full.waiting / block.instructions,
        "latency_cover": f["active_warps"] / SCHEDULERS * issuing,
        "seconds": seconds(full.cycles, last.cycles) - in_launch,
        "latency_seconds": seconds(full.alone, last.alone),
        **{f"{name}_seconds": seconds(full.busy[name], last.busy[name]) for name in full.busy},
    }


def _wave(block: Block, blocks: Column, target: Target) -> Wave:
    """On the busiest SM, when the whole device runs this many blocks."""
    here = np.ceil(blocks / target.cores)
    busy = _busy_cycles(block, here, blocks, target)
    own = _busy_cycles(block, 1, blocks / np.maximum(here, 1), target)

    working = _soft_max([*(own[name] for name in ON_THE_SM), block.chained_mma * MMA_LATENCY])
    working = working + block.barriers * BARRIER_LATENCY
    moving = _soft_max([own["l2"], own["memory"]])
    loading = moving + block.steps * GLOBAL_LATENCY  # If each load had to wait for the one before.
    pipelined = _soft_max([working, moving, loading / np.maximum(block.steps_ahead, 1)])
    main_loop = np.where(block.steps_ahead > 0, pipelined, working + loading)
    first_tiles = loading / block.steps
    alone = first_tiles + main_loop + block.epilogue_instructions + GLOBAL_LATENCY

    # A soft maximum of the time alone and the resources' time, which counts one block's use once.
    others = _soft_max(busy.values()) ** BLOCK_OVERLAP - _soft_max(own.values()) ** BLOCK_OVERLAP
    cycles = (alone**BLOCK_OVERLAP + np.maximum(others, 0)) ** (1 / BLOCK_OVERLAP)
    return Wave(cycles, busy, alone, waiting=alone - working)


def _busy_cycles(block: Block, here: Column, in_all: Column, target: Target) -> dict[str, Column]:
    """Of each resource, with `here` blocks on this SM and `in_all` on the device."""
    warps = here * block.warps
    warps_per_scheduler = np.ceil(warps / SCHEDULERS)
    dram_rate = target.gbps / target.ghz  # Bytes a cycle.
    # Makers state no bandwidth for L2. It grows with both the memory's and the number of SMs.
    l2_rate = np.sqrt(L2_OVER_DRAM * dram_rate * CROWDED_SM_L2_BYTES * target.cores)
    return {
        "compute": warps_per_scheduler * block.tensor_cycles,
        "issue": warps_per_scheduler * block.instructions,
        "shared": warps * block.shared_cycles,
        "l1": warps * block.l1_cycles,
        "l2": block.l2_bytes * np.maximum(here / SM_L2_BYTES, in_all / l2_rate),
        "memory": block.dram_bytes * in_all / (DRAM_EFFICIENCY * dram_rate),
    }


def _soft_max(columns: Iterable[Column]) -> Column:
    """Near the largest, and a little more if others come close to it."""
    return sum(column**RESOURCE_OVERLAP for column in columns) ** (1 / RESOURCE_OVERLAP)


def _block(
    f: dict[str, Column],
    shared: list[SharedUse],
    uses: list[GlobalUse],
    stores: list[Statement],
    fills: list[Fill],
    target: Target,
) -> Block:
    mma = f["mma_instructions"] / (f["warps_per_block"] * f["blocks"])
    chained_mma = mma * MMA_CELLS / f["warp_tile_cells"]
    flops_per_cycle = target.peak_gflops("float16") / (target.ghz * target.cores * SCHEDULERS)
    steps = largest(fill.steps for fill in fills)
    spilled = f["registers"] * np.maximum(f["register_pressure"] - 1, 0)
    spills = SPILL_INSTRUCTIONS * spilled * chained_mma
    ldmatrix = [use for use in shared if not use.access.writes]
    results = [s for s in stores if s.store.scope == "global"]
    epilogue = sum(
        s.loop.trips * (1 + s.arithmetic + SLOW_ARITHMETIC * s.slow_arithmetic) for s in results
    )
    main_loop = mma + sum(use.eager for use in ldmatrix) + STEP_INSTRUCTIONS * steps + spills
    fill_of = {access: fill for fill in fills for access in fill.statement.loads}
    traffic = [
        _copy_traffic(use, fill_of[use.access], f)
        if use.access in fill_of
        else _epilogue_traffic(use, results[0])
        for use in uses
    ]
    # A copy through registers can only be one step ahead, however many slots there are.
    spare_slots = f["pipeline_depth"] - 1
    return Block(
        warps=f["warps_per_block"],
        steps=steps,
        steps_ahead=np.where(f["async_share"] > 0.99, spare_slots, np.minimum(spare_slots, 1)),
        barriers=f["barriers"],
        chained_mma=chained_mma,
        tensor_cycles=mma * 2 * MMA_TERMS / flops_per_cycle,
        instructions=main_loop + sum(map(_copy_instructions, fills)) + epilogue,
        epilogue_instructions=epilogue,
        shared_cycles=sum(u.eager_cycles for u in ldmatrix)
        + sum(map(_bank_cycles, fills))
        + spills,
        l1_cycles=sum(cycles for cycles, _ in traffic),
        l2_bytes=sum(moved for _, moved in traffic) / f["blocks"],
        dram_bytes=sum(_dram_bytes(use, target) for use in uses) / f["blocks"],
    )


def _copy_instructions(fill: Fill) -> Column:
    per_vector = np.where(fill.is_async, ASYNC_VECTOR_INSTRUCTIONS, VECTOR_INSTRUCTIONS)
    is_vector = fill.is_whole & (fill.statement.lanes > 1)
    cells = fill.statement.loop.trips
    return np.where(is_vector, per_vector * fill.vectors, LONE_CELL_INSTRUCTIONS * cells)


def _bank_cycles(fill: Fill) -> Column:
    """A warp's store takes a cycle, however narrow it is."""
    return np.maximum(fill.bytes * ir.WARP_LANES / BANK_BYTES, fill.vectors * fill.statement.live)


def _copy_traffic(use: GlobalUse, fill: Fill, f: dict[str, Column]) -> tuple[Column, Column]:
    """A warp's cycles of L1, and the kernel's bytes from L2. A tile's padding is never fetched."""
    requests = np.where(fill.is_whole, fill.vectors, fill.statement.loop.trips)
    fetched = fill.bytes * fill.inside * f["threads_per_block"] * f["blocks"] / use.tile_use
    return requests * (use.lines * fill.inside + REQUEST_CYCLES), np.minimum(use.l2_bytes, fetched)


def _epilogue_traffic(use: GlobalUse, result: Statement) -> tuple[Column, Column]:
    """As `_copy_traffic`."""
    return use.requests * (use.lines * result.live + REQUEST_CYCLES), use.l2_bytes * result.live


def _dram_bytes(use: GlobalUse, target: Target) -> Column:
    if use.access.writes:
        return np.maximum(use.dram_bytes - WRITE_BACK_SHARE * target.l2_bytes, 0)
    return use.dram_bytes
