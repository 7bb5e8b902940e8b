"""Features of the cooperative copies into shared memory."""

import numpy as np

from cinnpy.features.access import Statement
from cinnpy.features.columns import alignment, largest, product, share, smallest
from cinnpy.features.gpu.memory import GlobalUse
from cinnpy.features.walk import Column
from cinnpy.ir import nodes as ir


def copy_features(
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
