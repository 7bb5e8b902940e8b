"""The time that a GPU kernel needs of each resource, by formula."""

import numpy as np

from cinnpy.features.access import Statement
from cinnpy.features.gpu.memory import GlobalUse, SharedUse
from cinnpy.features.walk import Column
from cinnpy.targets import Target

SCHEDULERS = 4  # Of one SM; each issues one warp's instruction a cycle.
GLOBAL_LATENCY, BARRIER_LATENCY, INSTRUCTION_LATENCY = 500, 40, 3  # Cycles.
SLOW_ARITHMETIC = 8  # Instructions that a division or a math function is worth.
L2_OVER_DRAM = 2.5  # The ratio of their bandwidths.


def roofline_features(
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
