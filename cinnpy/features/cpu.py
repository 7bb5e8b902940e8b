"""What one CPU kernel asks of the hardware. `catalog` defines each feature."""

import numpy as np

from cinnpy.codegen.c_math import VECTOR_MATH
from cinnpy.features.access import Access, Statement, running, statements
from cinnpy.features.columns import UNIT, alignment, largest, product, share
from cinnpy.features.walk import Column, KernelWalk
from cinnpy.ir.analysis import allocated_bytes
from cinnpy.ir.dtypes import BYTES, arithmetic_type, is_half
from cinnpy.ir.nodes import Binary, Call, Var
from cinnpy.ir.simplify import is_index
from cinnpy.ir.visitor import find
from cinnpy.targets import Target

LINE_BYTES, PAGE_BYTES = 64, 4096
SLOW_ARITHMETIC = 12  # Instructions that a division or a math function is worth.
UPDATE_LATENCY = 4  # Cycles between two updates of one accumulator.
ISSUE_WIDTH, PORTS = 4, 2  # Instructions a cycle: in all, and of arithmetic or of loads.
L2_BYTES_PER_CYCLE, L3_BYTES_PER_CYCLE = 24, 10


def cpu_features(walk: KernelWalk, target: Target) -> dict[str, Column]:
    stores = statements(walk)
    costs = [_instructions(s, target) | _cache_traffic(s, target) for s in stores]

    def total(name: str) -> Column:
        return sum(cost[name] for cost in costs)

    def mean(name: str) -> Column:
        """Weighted by each store's share of the cells computed."""
        return share(sum(cost[name] * cost["cells"] for cost in costs), total("cells"))

    tasks = largest((loop.length for loop in walk.loops if loop.kind == "parallel"), 1)
    busy = tasks / np.ceil(tasks / target.cores)
    work, hertz = np.maximum(total("arithmetic"), 1), target.ghz * 1e9 * busy
    branches = sum(np.where(loop.unrolled, 0, loop.trips) for loop in walk.loops)
    instructions = work + total("loads") + total("stores") + total("guards") + 2 * branches
    copying = sum(
        cost["loads"] + cost["stores"]
        for cost, s in zip(costs, stores, strict=True)
        if not s.updates
    )
    return {
        "local_bytes": walk.number(allocated_bytes(walk.kernel, "local")) * 1.0,
        "parallel_tasks": tasks,
        "core_balance": busy / target.cores,
        "task_work": work / tasks,
        "vector_lanes": mean("lanes"),
        "vector_fill": mean("fill"),
        "accumulator_vectors": mean("accumulators"),
        "register_pressure": mean("registers") / target.max_registers,
        "updates_in_registers": mean("updates"),
        "loads_per_work": total("loads") / work,
        "stores_per_work": total("stores") / work,
        "gathers_per_work": total("gathers") / work,
        "split_loads_per_work": total("unaligned") / work,
        "copies_per_work": copying / work,
        "guards_per_work": total("guards") / work,
        "guarded_share": mean("guarded"),
        "edge_tile_share": mean("edge_tiles"),
        "edge_cells_per_work": total("edge_cells") / work,
        "task_store_run": largest(cost["task_run"] for cost in costs),
        "branches_per_work": branches / work,
        "instructions_per_work": instructions / work,
        "unroll_limit": walk.number(walk.kernel.unroll_limit) * 1.0,
        "straight_steps": mean("straight"),
        "inner_loop_trips": mean("trips"),
        "code_size": total("code"),
        "inner_stride": mean("stride"),
        "inner_footprint": mean("inner_bytes"),
        "inner_pages": mean("inner_pages"),
        "task_footprint": largest(cost["task_bytes"] for cost in costs),
        "l1_misses_per_work": total("l1") / LINE_BYTES / work,
        "l1_conflicts_per_work": total("l1_aliased") / LINE_BYTES / work,
        "l2_misses_per_work": total("l2") / LINE_BYTES / work,
        "l2_conflicts_per_work": total("l2_aliased") / LINE_BYTES / work,
        "stream_starts_per_work": total("streams") / work,
        "global_traffic": total("l1"),
        "memory_traffic": total("l3"),
        "compute_seconds": work / PORTS / hertz,
        "issue_seconds": instructions / ISSUE_WIDTH / hertz,
        "l1_seconds": (total("loads") / PORTS + total("stores")) / hertz,
        "l2_seconds": (total("l1_aliased") / L2_BYTES_PER_CYCLE + total("l2") / L3_BYTES_PER_CYCLE)
        / hertz,
        "memory_seconds": total("l3") / (target.gbps * 1e9),
        "latency_seconds": total("chain") / hertz,
    }


def _instructions(s: Statement, target: Target) -> dict[str, Column]:
    native = target.vector_bytes // BYTES[arithmetic_type(s.value.dtype, "int32")]
    lane = {s.loop.name: s.lanes} if s.loop.kind == "vector" else {}
    rest = np.asarray(s.lanes % native).astype(int)
    pieces = s.lanes // native + sum(rest >> bit & 1 for bit in range(native.bit_length()))
    if is_half(s.store.buffer.dtype):
        pieces = s.lanes
    pieces = np.where(s.store.footprint(lane).run >= s.lanes, pieces, s.lanes)
    cells, straight = s.loop.trips * s.live, product(s.straight.values())
    steps, blocks = cells / s.lanes * pieces, cells / straight
    loads = gathers = unaligned = operands = stride = 0 * UNIT
    for access in s.loads:
        across, near = access.footprint(lane), access.footprint(s.straight)
        scattered = (across.run < across.cells) | (
            is_half(access.buffer.dtype) & (across.cells > 1)
        )
        each = np.where(across.cells > 1, np.where(scattered, 2 * s.lanes, pieces), 1)
        # Windows that overlap by a cell are other vectors, so count index values and not cells.
        distinct = product(
            n for name, n in s.straight.items() if name in access.loops and name not in lane
        )
        count = np.where(across.cells > 1, distinct * each, near.cells)
        loads, gathers = loads + blocks * count, gathers + blocks * count * scattered
        split = (
            alignment(access.row_bytes, near.run * access.bytes, most=target.vector_bytes)
            < target.vector_bytes
        )
        unaligned = unaligned + blocks * count * (split & (across.cells > 1))
        operands = np.maximum(operands, np.where(across.cells > 1, np.minimum(count, pieces), 1))
        stride = np.maximum(stride, _stride(access, s))
    accumulators = s.store.footprint(s.straight).cells / s.lanes * pieces
    # An accumulator stays in its register through an inner loop that does not move the store.
    held = product(n for name, n in s.first_rolled.items() if name not in s.store.loops)
    registers = accumulators + operands + 1
    spilled = np.maximum(1 - target.max_registers / registers, 0) * (held > 1)
    writes = blocks * accumulators * (1 / held + spilled)
    in_library = s.slow_arithmetic * (SLOW_ARITHMETIC + 3 * s.lanes / pieces * _has_scalar_math(s))
    edge_tiles, edge_vectors = _edges(s, native)
    return {
        "edge_tiles": edge_tiles,
        "edge_cells": cells * edge_vectors,
        "cells": cells * (1 + s.arithmetic + s.slow_arithmetic),
        "arithmetic": steps * (s.arithmetic + in_library),
        "loads": loads + writes * s.updates,
        "stores": writes,
        "gathers": gathers,
        "unaligned": unaligned,
        "guards": steps * (s.guards + s.selects) + 4 * cells * (1 - s.live) * (s.lanes > 1),
        "guarded": 1 - s.live,
        "chain": UPDATE_LATENCY * steps / accumulators * s.updates,
        "lanes": s.lanes,
        "fill": s.lanes / (pieces * native),
        "accumulators": accumulators,
        "registers": registers,
        "updates": held * straight / s.store.footprint(s.straight).cells,
        "straight": straight / s.lanes * pieces,
        "trips": product(s.first_rolled.values()),
        "code": product(np.where(x.unrolled, x.length, 1) for x in s.serial) / s.lanes * pieces,
        "stride": stride,
    }


def _edges(s: Statement, native: int) -> tuple[Column, Column]:
    """The shares of its tiles, and of its vectors, that the edge of a tensor cuts through."""
    tiles = vectors = 0 * UNIT
    for test in s.tests:
        match test:
            case Binary("<" | "<=", a, b) if is_index(a) and is_index(b):
                low, high = s.indices.interval(Binary("-", a, b))
                passing = np.maximum(np.round(s.indices.chance(test) * (high - low + 1)), 1)
                terms, fails = s.indices.split(Binary("-", a, b))[0], passing <= high - low
                tile = s.indices.spread(terms, s.straight)[1]
                vector = np.minimum(s.indices.spread(terms, {s.loop.name: s.lanes})[1], native)
                tiles = tiles + fails * (passing % tile > 0) / np.ceil(passing / tile)
                vectors = vectors + fails * (passing % vector > 0) / np.ceil(passing / vector)
    return np.minimum(tiles, 1), np.minimum(vectors, 1)


def _has_scalar_math(s: Statement) -> bool:
    return any(
        call.function not in VECTOR_MATH or call.dtype != "float32"
        for call in find(s.value, Call)
        if call.function != "neg"
    )


def _stride(access: Access, s: Statement) -> Column:
    """In bytes, from one iteration of the innermost rolled loop to the next."""
    steps = [
        np.abs(step) * (s.first_rolled[atom.name] > 1)
        for atom, step in access.address
        if isinstance(atom, Var) and atom.name in s.first_rolled
    ]
    return largest(steps) * access.bytes


def _cache_traffic(s: Statement, target: Target) -> dict[str, Column]:
    """A loop reuses what one of its iterations touches, if all of that fits in the cache."""
    capacities = {
        "l1": target.l1_bytes,
        "l2": target.l2_bytes,
        "l3": target.l3_bytes or target.l2_bytes,
    }
    capacities |= {"l1_aliased": target.l1_bytes, "l2_aliased": target.l2_bytes}
    traffic: dict[str, Column] = {}
    sizes: dict[int, tuple[Column, Column, Column]] = {}
    fits: dict[str, Column] = dict.fromkeys(capacities, np.True_)
    task_depth = max((d + 1 for d, loop in enumerate(s.nest) if loop.kind == "parallel"), default=0)
    for depth in range(len(s.nest), -1, -1):
        for number, access in enumerate(s.accesses):
            if depth == len(s.nest) or s.nest[depth].name in access.loops:
                sizes[number] = _lines(access, running(s.nest[depth:]))
        touched, aliased, runs = (sum(column) for column in zip(*sizes.values(), strict=True))
        entries = s.nest[depth - 1].trips if depth else 1.0
        for name, capacity in capacities.items():
            traffic[name] = np.where(fits[name], touched * entries, traffic.get(name, 0))
            if name == "l1":
                traffic["streams"] = np.where(fits[name], runs * entries, traffic.get("streams", 0))
            fits[name] = fits[name] & ((aliased if "aliased" in name else touched) <= capacity)
        if depth == task_depth:
            traffic["task_bytes"] = touched
            written = s.store.footprint(running(s.nest[depth:])).run * s.store.bytes
            traffic["task_run"] = written * (s.store.scope == "global")
    inner = {name: count * s.straight.get(name, 1) for name, count in s.first_rolled.items()}
    footprints = [(access, access.footprint(inner)) for access in s.accesses]
    return traffic | {
        "inner_bytes": sum(a.bytes_in_lines(f, LINE_BYTES) for a, f in footprints),
        "inner_pages": sum(f.rows * np.minimum(a.row_bytes / PAGE_BYTES, 1) for a, f in footprints),
    }


def _lines(access: Access, counts: dict[str, Column]) -> tuple[Column, Column, Column]:
    """Bytes in lines; the room that they take where rows meet in the same cache sets; runs."""
    footprint = access.footprint(counts)
    touched = access.bytes_in_lines(footprint, LINE_BYTES)
    crowded = footprint.rows * alignment(access.row_bytes, most=PAGE_BYTES)
    return touched, np.maximum(touched, crowded), footprint.rows
