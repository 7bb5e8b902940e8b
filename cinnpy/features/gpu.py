"""What one GPU kernel asks of the hardware. `gpu_catalog` defines each feature."""

from dataclasses import dataclass, replace

import numpy as np

from cinnpy.features.access import (
    UNIT,
    Access,
    Statement,
    alignment,
    largest,
    product,
    running,
    share,
    smallest,
    statements,
)
from cinnpy.features.walk import Column, KernelWalk
from cinnpy.features.warp import LINE_BYTES, SECTOR_BYTES, Warp
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import allocated_bytes
from cinnpy.targets import Target

BASE_REGISTERS = 24  # Addresses, counters and the like.
SCHEDULERS = 4  # Of one SM; each issues one warp's instruction a cycle.
SLOW_ARITHMETIC = 8  # Instructions that a division or a math function is worth.
GLOBAL_LATENCY, BARRIER_LATENCY, INSTRUCTION_LATENCY = 500, 40, 3  # Cycles.
EAGER_STEPS = 128  # Compilers unroll about this much of their own accord.
L2_OVER_DRAM = 2.5  # The ratio of their bandwidths.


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

    @property
    def cycles(self) -> Column:
        """A wide access spreads over more banks, so it has fewer conflicts for each cell."""
        return (
            self.kept
            / self.width
            * np.maximum(self.conflicts, np.ceil(self.words * self.width / 32))
        )

    @property
    def eager_cycles(self) -> Column:
        return self.eager * np.maximum(self.conflicts, np.ceil(self.words * self.eager_width / 32))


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


def gpu_features(walk: KernelWalk, target: Target, size: int) -> dict[str, Column]:
    stores = statements(walk)
    f = _launch(walk, target) | _work(walk, stores)
    warp = Warp(stores[0].indices, size)
    shared = [
        _shared_use(s, a, walk, warp) for s in stores for a in s.accesses if a.scope == "shared"
    ]
    f |= _registers(f, shared, stores, target)
    f |= _occupancy(f, target)
    f |= _spills(f, stores, target)
    uses = [
        _global_use(s, a, walk, warp, f, target)
        for s in stores
        for a in s.accesses
        if a.scope == "global"
    ]
    f |= _shared_memory(f, shared) | _global_memory(f, uses) | _copies(f, stores, uses)
    return f | _roofline(f, shared, uses, stores, target)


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


def _eager(s: Statement) -> dict[str, Column]:
    """Like `s.straight`, with the loops that a compiler unrolls unasked."""
    counts, steps = {}, 1.0
    for loop in reversed(s.serial):
        steps = steps * loop.length
        counts[loop.name] = np.where(
            steps <= EAGER_STEPS, loop.length, s.straight.get(loop.name, 1.0)
        )
    return counts


def _shared_use(s: Statement, access: Access, walk: KernelWalk, warp: Warp) -> SharedUse:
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
        s.loop.trips,
        kept,
        kept,
        width,
        request.bank_conflicts(),
        request.distinct(4),
        0.0,
        kept / width,
        width,
    )
    if access.writes:
        return use
    eager, eager_width = loads(_eager(s))
    return replace(
        use,
        ideal=s.loop.trips * access.footprint(step).cells / product(step.values()),
        held=access.footprint({name: n for name, n in step.items() if name in s.store.loops}).cells,
        eager=eager / eager_width,
        eager_width=eager_width,
    )


def _global_use(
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
        np.maximum(
            cells / np.minimum(np.maximum(near.cells, 4), 16), product(x.length for x in outer) / 2
        ),
    )


def _registers(
    f: dict[str, Column], shared: list[SharedUse], stores: list[Statement], target: Target
) -> dict[str, Column]:
    operands = sum(use.held for use in shared)
    # The addresses of an unrolled copy do not change from one tile to the next, so they are kept.
    addresses = sum(
        np.minimum(product(s.straight.values()), 32) for s in stores if s.store.scope == "shared"
    )
    wanted = BASE_REGISTERS + f["local_bytes"] / 4 + operands + addresses
    warp_threads = f["warps_per_block"] * target.warp_size
    cap = np.minimum(
        target.max_registers, np.floor(target.registers_per_core / warp_threads / 8) * 8
    )
    return {
        "operand_registers": operands,
        "registers": np.minimum(wanted, cap),
        "register_pressure": wanted / cap,
        "accumulator_pressure": f["local_bytes"] / 4 / cap,
    }


def _occupancy(f: dict[str, Column], target: Target) -> dict[str, Column]:
    warps = f["warps_per_block"]
    by_threads = np.minimum(
        np.floor(target.threads_per_core / target.warp_size / warps), target.blocks_per_core
    )
    by_shared = np.minimum(
        np.floor(
            target.shared_bytes_per_core / np.maximum(np.ceil(f["shared_bytes"] / 256) * 256, 1)
        ),
        64,
    )
    by_registers = np.floor(
        target.registers_per_core / (np.ceil(f["registers"] / 8) * 8 * warps * target.warp_size)
    )
    resident = np.maximum(smallest([by_threads, by_shared, by_registers]), 1)
    per_core = f["blocks"] / target.cores
    active = np.minimum(resident, np.ceil(per_core))
    waves = per_core / resident
    return {
        "blocks_by_shared": by_shared,
        "blocks_by_registers": by_registers,
        "resident_blocks": resident,
        "active_warps": active * warps,
        "occupancy": active * warps * target.warp_size / target.threads_per_core,
        "shared_fill": active * f["shared_bytes"] / target.shared_bytes_per_core,
        "independent_work": active * warps * np.maximum(f["local_bytes"] / 4, 1),
        "blocks_per_core": per_core,
        "core_balance": per_core / np.ceil(per_core),
        "waves": waves,
        "wave_fill": waves / np.ceil(waves),
    }


def _spills(f: dict[str, Column], stores: list[Statement], target: Target) -> dict[str, Column]:
    """Accumulators that do not fit in registers live in memory, behind whichever cache holds
    them.
    """
    spilled = np.where(
        f["accumulator_pressure"] > 1.25, 1, np.maximum(1 - 1 / f["register_pressure"], 0)
    )
    moves: Column = 0.0
    for s in (s for s in stores if s.store.scope == "local" and s.updates):
        eager = _eager(s)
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


def _copies(
    f: dict[str, Column], stores: list[Statement], uses: list[GlobalUse]
) -> dict[str, Column]:
    copies = [s for s in stores if s.store.scope == "shared"]
    cells = [product(s.store.shape) for s in copies]
    turns = [product(x.length for x in s.serial if x.name in s.store.loops) for s in copies]
    widths = {id(use.access): use.width for use in uses}
    broken = [s.lanes > smallest((widths.get(id(a), 1) for a in s.loads), 1) for s in copies]
    sectors = {id(use.access): use.sectors for use in uses}
    each = [
        {
            "cells": turn,
            "lanes": s.lanes,
            "fill": s.live,
            "broken": fault * 1.0,
            "sectors": largest(sectors.get(id(a), 0) for a in s.loads),
            "tests": s.guards + s.selects,
            "straight": product(s.straight.values()),
        }
        for s, turn, fault in zip(copies, turns, broken, strict=True)
    ]
    most = largest(cells)
    major = {
        name: largest(
            np.where(n == most, copy[name], 0) for n, copy in zip(cells, each, strict=True)
        )
        for name in ("cells", "lanes", "fill", "broken", "sectors", "tests", "straight")
    }
    return {f"major_copy_{name}": value for name, value in major.items()} | {
        "copy_balance": share(smallest(cells), most),
        "copy_instructions_per_work": sum(_copy_instructions(s) for s in copies) / f["thread_work"],
        "copy_cells": sum(turns),
        "most_copy_turns": largest(n / s.lanes for n, s in zip(turns, copies, strict=True)),
        "copy_fill": share(sum(cells), sum(n / s.live for n, s in zip(cells, copies, strict=True))),
        "worst_copy_fill": smallest(s.live for s in copies),
        "most_copy_lanes": largest(s.lanes for s in copies),
        "fewest_copy_lanes": smallest(s.lanes for s in copies),
        "broken_vector_share": share(
            sum(n * b for n, b in zip(cells, broken, strict=True)), sum(cells)
        ),
        "rolled_copies": sum(
            largest(np.logical_not(x.unrolled) for x in s.serial if x.name in s.store.loops)
            for s in copies
        ),
        "copy_divisions": share(
            sum(n * _divisions(s) for n, s in zip(cells, copies, strict=True)), sum(cells)
        ),
    }


def _divisions(s: Statement) -> Column:
    """Of a cell's position by something that is not a power of two, which take several steps."""
    walk, own = s.indices.walk, {loop.name for loop in s.serial}
    names = sorted(name for name in s.store.load.variables & walk.lets.keys())
    tops = [
        s.indices.interval(ir.Var(name))[1]
        for name in names
        if own & s.indices.loops_behind(ir.Var(name))
    ]
    return sum((alignment(top + 1, most=1 << 30) != top + 1 for top in tops), 0.0)


def _copy_instructions(s: Statement) -> Column:
    """An index that straight-line code can keep from one tile to the next is worked out once."""
    own = [x for x in s.serial if x.name in s.store.loops]
    turns = product(x.length for x in own)
    kept = (turns <= 16) | (product(np.where(x.unrolled, x.length, 1) for x in own) == turns) & (
        turns <= 32
    )
    index = 4 + 4 * _divisions(s) + 2 * s.selects
    return s.loop.trips * (1 + s.guards + s.selects) + np.where(kept, turns, s.loop.trips) * index


def _roofline(
    f: dict[str, Column],
    shared: list[SharedUse],
    uses: list[GlobalUse],
    stores: list[Statement],
    target: Target,
) -> dict[str, Column]:
    work, hertz = f["thread_work"], target.ghz * 1e9
    spills = f["spills_per_work"] * work
    spill_bytes = 4 * spills * f["threads_per_block"] * f["blocks"]
    beyond_l1, beyond_l2 = (
        np.clip(f[f"spills_over_{cache}"] - 0.5, 0, 1) for cache in ("l1", "l2")
    )
    indexing = f["copy_instructions_per_work"] * work + sum(
        s.loop.trips for s in stores if s.store.scope == "global"
    )
    overheads = (
        f["guards_per_work"] + 2 * f["branches_per_work"] + 2 * f["shuffles_per_work"]
    ) * work
    moves = sum(u.eager for u in shared) + sum(u.requests for u in uses)
    instructions = work + moves + indexing + overheads + spills + f["barriers"]
    # The busiest SM decides, and it runs this many warps from start to end.
    warps = np.ceil(f["blocks_per_core"]) * f["warps_per_block"]
    lanes = target.gflops / (2 * target.cores * target.ghz)
    waits = (
        GLOBAL_LATENCY * sum(u.rounds for u in uses if not u.access.writes)
        + BARRIER_LATENCY * f["barriers"]
    )
    waits = waits + spills * (2 + 8 * beyond_l1)
    cache_cycles = sum(u.requests * np.maximum(u.lines, u.sectors / 2) for u in uses) + spills
    seconds = {
        "compute": warps * work * target.warp_size / lanes / hertz,
        "issue": warps * instructions * target.warp_size / max(lanes, 32 * SCHEDULERS) / hertz,
        "shared": warps * sum(u.eager_cycles for u in shared) * target.warp_size / 32 / hertz,
        "l1": warps * cache_cycles * target.warp_size / 32 / hertz,
        "l2": (f["global_traffic"] + spill_bytes * np.maximum(beyond_l1, 0.5))
        / (L2_OVER_DRAM * target.gbps * 1e9),
        "memory": (f["memory_traffic"] + spill_bytes * beyond_l2) / (target.gbps * 1e9),
        "latency": np.ceil(f["waves"]) * (waits + INSTRUCTION_LATENCY * instructions) / hertz,
    }
    return {
        "instructions_per_work": instructions / work,
        "wait_per_instruction": waits / instructions,
        "latency_cover": f["active_warps"] / SCHEDULERS * instructions / (waits + instructions),
        **{f"{name}_seconds": time for name, time in seconds.items()},
    }
