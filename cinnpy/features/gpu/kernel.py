"""The features of one GPU kernel. `catalog` defines each."""

import numpy as np

from cinnpy.features.access import Statement, statements
from cinnpy.features.columns import UNIT, largest, product, share, smallest
from cinnpy.features.gpu.copies import copy_features
from cinnpy.features.gpu.memory import (
    GlobalUse,
    SharedUse,
    eagerly_unrolled,
    fragment_use,
    global_use,
    shared_use,
)
from cinnpy.features.gpu.occupancy import exact_occupancy, occupancy, register_use
from cinnpy.features.gpu.pipelines import pipeline_features, pipeline_fills
from cinnpy.features.gpu.roofline import SCHEDULERS, SLOW_ARITHMETIC, roofline_features
from cinnpy.features.gpu.tensor_cores import copy_registers, tensor_features
from cinnpy.features.gpu.tensor_time import tensor_roofline
from cinnpy.features.gpu.warp import SECTOR_BYTES, Warp
from cinnpy.features.walk import Column, KernelWalk
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import allocated_bytes
from cinnpy.targets import Target

BASE_REGISTERS = 24  # Addresses, counters and the like.


def gpu_features(walk: KernelWalk, target: Target, size: int) -> dict[str, Column]:
    stores = statements(walk)
    f = _launch(walk, target) | _work(walk, stores)
    warp = Warp(stores[0].indices, size)
    shared = [
        fragment_use(s, a, size) if s.intrinsic else shared_use(s, a, walk, warp)
        for s in stores
        for a in s.accesses
        if a.scope == "shared"
    ]
    fills = pipeline_fills(stores, warp, target)
    f |= pipeline_features(fills, shared) | tensor_features(f, stores, shared)
    has_mma = any(s.intrinsic for s in stores)
    held = sum(map(copy_registers, fills)) if has_mma else _held_registers(shared, stores)
    f |= register_use(f, shared, BASE_REGISTERS + f["local_bytes"] / 4 + held, target)
    f |= occupancy(f, target)
    f |= _spills(f, stores, target)
    uses = [
        global_use(s, a, walk, warp, f, target)
        for s in stores
        for a in s.accesses
        if a.scope == "global"
    ]
    f |= _shared_memory(f, shared) | _global_memory(f, uses) | copy_features(f, stores, uses)
    f |= exact_occupancy(f, target)
    if has_mma:
        return f | tensor_roofline(f, shared, uses, stores, fills, target)
    return f | roofline_features(f, shared, uses, stores, target)


def _launch(walk: KernelWalk, target: Target) -> dict[str, Column]:
    threads = product(walk.launch[axis] for axis in ir.THREAD_AXES)
    blocks = product(walk.launch[axis] for axis in ir.BLOCK_AXES)
    warps = np.ceil(threads / target.warp_size)
    return {
        "blocks": blocks,
        "threads_per_block": threads,
        "warps_per_block": warps,
        "warp_fill": threads / (warps * target.warp_size),
        "scheduler_fill": warps / (np.ceil(warps / SCHEDULERS) * SCHEDULERS),
        "vthreads": largest((x.length for x in walk.loops if x.kind == "vthread"), 1),
        "shared_bytes": walk.number(allocated_bytes(walk.kernel, "shared")) * 1.0,
        "local_bytes": walk.number(allocated_bytes(walk.kernel, "local")) * 1.0,
    }


def _work(walk: KernelWalk, stores: list[Statement]) -> dict[str, Column]:
    shares = [s.loop.trips * (s.arithmetic + SLOW_ARITHMETIC * s.slow_arithmetic) for s in stores]
    work = np.maximum(sum(shares), 1)

    def mean(columns: list[Column]) -> Column:
        return sum(column * part for column, part in zip(columns, shares, strict=True)) / work

    def in_registers(s: Statement) -> Column:
        moving = [x for x in s.serial if x.name in s.store.loops]
        return product(np.where(x.unrolled, x.length, 1) for x in moving) / product(
            x.length for x in moving
        )

    def chain(s: Statement) -> Column:
        """Updates of other cells between two updates of one cell."""
        apart, inside = UNIT, np.True_
        for loop in reversed(s.serial):
            inside = inside & ((loop.name in s.store.loops) | (loop.length == 1))
            apart = apart * np.where(inside, loop.length, 1)
        return apart

    barriers = sum(site.loop.trips for site in walk.sites_of(ir.Barrier))
    for site in walk.sites:
        if isinstance(site.stmt, ir.Pipeline):  # With only one slot, it needs two.
            barriers = barriers + site.loop.trips * np.where(walk.number(site.stmt.depth) > 1, 1, 2)
    shuffles = sum(site.loop.trips for site in walk.sites_of(ir.AllReduce)) * np.log2(
        walk.launch["threadIdx.x"]
    )
    return {
        "thread_work": work,
        "barriers": barriers,
        "work_per_barrier": work / np.maximum(barriers, 1),
        "shuffles_per_work": shuffles / work,
        "guarded_share": mean([1 - s.live for s in stores]),
        "guards_per_work": sum(s.loop.trips * (s.guards + s.selects) for s in stores) / work,
        "unroll_limit": walk.number(walk.kernel.unroll_limit) * 1.0,
        "straight_steps": mean([product(s.straight.values()) for s in stores]),
        "inner_loop_trips": mean([product(s.first_rolled.values()) for s in stores]),
        "rolled_loops": mean(
            [sum(np.logical_not(x.unrolled) * 1.0 for x in s.serial) for s in stores]
        ),
        "code_size": sum(
            product(np.where(x.unrolled, x.length, 1) for x in s.serial) for s in stores
        ),
        "branches_per_work": sum(np.where(x.unrolled, 0, x.trips) for x in walk.loops) / work,
        "unrolled_accumulators": mean([in_registers(s) for s in stores]),
        "update_distance": mean([chain(s) for s in stores]),
    }


def _held_registers(shared: list[SharedUse], stores: list[Statement]) -> Column:
    """Beside the accumulators, in a kernel with no tensor cores."""
    operands = sum(use.held for use in shared)
    # The addresses of an unrolled copy do not change from one tile to the next, so they are kept.
    addresses = sum(
        np.minimum(product(s.straight.values()), 32) for s in stores if s.store.scope == "shared"
    )
    return operands + addresses


def _spills(f: dict[str, Column], stores: list[Statement], target: Target) -> dict[str, Column]:
    """Accumulators that do not fit in registers live in whichever cache can hold them."""
    spilled = np.where(
        f["accumulator_pressure"] > 1.25, 1, np.maximum(1 - 1 / f["register_pressure"], 0)
    )
    moves: Column = 0.0
    for s in (s for s in stores if s.store.scope == "local" and s.updates):
        eager = eagerly_unrolled(s)
        moves = moves + 2 * spilled * s.loop.trips * s.store.footprint(eager).cells / product(
            eager.values()
        )
    held = spilled * f["local_bytes"] * f["active_warps"] * target.warp_size
    return {
        "spills_per_work": moves / f["thread_work"],
        "spills_over_l1": held / target.l1_bytes,
        "spills_over_l2": held * np.minimum(f["blocks"], target.cores) / target.l2_bytes,
    }


def _shared_memory(f: dict[str, Column], uses: list[SharedUse]) -> dict[str, Column]:
    loads, stores = ([u for u in uses if u.access.writes == writes] for writes in (False, True))
    work, count = f["thread_work"], sum(u.kept for u in loads)
    return {
        "shared_loads_per_work": count / work,
        "ideal_shared_loads_per_work": sum(u.ideal for u in loads) / work,
        "tile_loads_per_work": share(f["operand_registers"], f["local_bytes"] / 4)
        * (f["local_bytes"] > 0),
        "shared_instructions_per_work": sum(u.kept / u.width for u in loads) / work,
        "shared_cycles_per_work": sum(u.cycles for u in loads) / work,
        "ideal_shared_cycles_per_work": sum(u.ideal * u.conflicts for u in loads) / work,
        "eager_shared_instructions_per_work": sum(u.eager for u in loads) / work,
        "eager_shared_cycles_per_work": sum(u.eager_cycles for u in loads) / work,
        "shared_store_cycles_per_work": sum(u.cycles for u in stores) / work,
        "shared_load_width": share(sum(u.kept * u.width for u in loads), count),
        "mean_bank_conflicts": share(sum(u.kept * u.conflicts for u in loads), count),
        "most_bank_conflicts": largest(u.conflicts for u in loads),
        "store_bank_conflicts": largest(u.conflicts for u in stores),
        "most_warp_words": largest(u.words for u in loads),
        "fewest_warp_words": smallest(u.words for u in loads),
        "most_operands": largest(u.held for u in loads),
        "fewest_operands": smallest(u.held for u in loads),
        "shared_traffic": sum(u.written * u.access.bytes for u in uses)
        * f["blocks"]
        * f["threads_per_block"],
    }


def _global_memory(f: dict[str, Column], uses: list[GlobalUse]) -> dict[str, Column]:
    features: dict[str, Column] = {}
    for name, writes in (("load", False), ("store", True)):
        some = [u for u in uses if u.access.writes == writes]
        weights = [u.l2_bytes for u in some]

        def mean(columns: list[Column], weights: list[Column] = weights) -> Column:
            return share(sum(c * w for c, w in zip(columns, weights, strict=True)), sum(weights))

        use = [u.addresses * u.width * u.access.bytes / (u.sectors * SECTOR_BYTES) for u in some]
        features |= {
            f"global_{name}s_per_work": sum(u.cells for u in some) / f["thread_work"],
            f"{name}_sectors_per_work": sum(u.requests * u.sectors for u in some)
            / f["thread_work"],
            f"{name}_lines_per_work": sum(u.requests * u.lines for u in some) / f["thread_work"],
            f"{name}_sectors": mean([u.sectors for u in some]),
            f"{name}_coalescing": mean(use),
            f"worst_{name}_coalescing": smallest(use),
            f"{name}_width": mean([u.width for u in some]),
            f"{name}_thread_run": mean([u.thread_run for u in some]),
            f"{name}_tile_run": mean([u.tile_run for u in some]),
            f"shortest_{name}_tile_run": smallest(u.tile_run for u in some),
            f"{name}_sector_use": mean([u.tile_use for u in some]),
        }
    loads = [u for u in uses if not u.access.writes]
    return features | {
        "most_rereads": largest(u.rereads for u in loads),
        "fewest_rereads": smallest(u.rereads for u in loads),
        "global_traffic": sum(u.l2_bytes for u in uses),
        "memory_traffic": sum(u.dram_bytes for u in uses),
    }
