"""The rows of each kind of tensor. docs/neural.md defines their columns.

A row names only the columns that it has a number for. The others are 0.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cinnpy.features.access import Access, Statement, running, statements
from cinnpy.features.columns import product
from cinnpy.features.gpu.warp import SECTOR_BYTES, Warp
from cinnpy.features.walk import Column, LoopRecord, Walk
from cinnpy.ir import nodes as ir
from cinnpy.schedule.schedule import PRIMITIVES

STEP_NUMBERS = 6  # A split into more parts than this shows only its innermost.
SCOPES = tuple(f"is_{scope}" for scope in ir.SCOPES)
LOOP_KINDS = ("serial", "parallel", "vector", "unroll", "vthread", "blockIdx", "threadIdx")
LEVELS = ("unrolled", "tile", "thread", "block")
DEVICE = (
    *("is_gpu", "cores", "ghz", "gflops", "gbps", "l1_bytes", "l2_bytes", "vector_bytes"),
    *("warp_size", "max_registers", "shared_bytes_per_core", "threads_per_core"),
    "registers_per_core",
)


class Row(NamedTuple):
    subject: object  # What the row describes, which a user's column is asked about.
    numbers: dict[str, Column]
    is_live: Column = True


def loop_rows(walk: Walk) -> Iterator[Row]:
    """Kernel by kernel, with a loop before those inside it."""
    for number, kernel in enumerate(walk.kernels):
        stores = statements(kernel)
        for loop in kernel.loops:
            inside = [s for s in stores if loop in s.nest]
            numbers = {
                "kernel": number,
                "depth": sum(np.greater(outer.length, 1) for outer in loop.nest),
                "length": loop.length,
                "trips": loop.trips,
                "unrolled": loop.unrolled if loop.kind not in ir.GPU_AXES else False,
                "is_reduction": any(_sums_over(loop, s) for s in inside),
                "stores": len(inside),
                "arithmetic": sum(s.arithmetic * s.loop.trips for s in inside) / loop.trips,
                f"is_{loop.kind.partition('.')[0]}": True,
            }
            yield Row(loop, numbers | _bytes_touched(loop, inside), loop.length > 1)


def _sums_over(loop: LoopRecord, s: Statement) -> bool:
    """Whether its iterations update one cell. Around the buffer's allocation, each has its own."""
    home = s.indices.walk.homes.get(s.store.buffer.name)
    return s.updates and loop.name not in s.store.loops and not (home and loop in home.nest)


def _bytes_touched(loop: LoopRecord, inside: list[Statement]) -> dict[str, Column]:
    """In each scope, while the loop and those within it run."""
    touched: dict[str, Column] = {}
    for s in inside:
        loops = running(s.nest[s.nest.index(loop) :])
        for access in s.accesses:
            name = f"{access.scope}_bytes"
            touched[name] = touched.get(name, 0) + access.footprint(loops).cells * access.bytes
    return touched


def access_rows(walk: Walk) -> Iterator[Row]:
    """Store by store: the cell that it writes, and then those that it reads."""
    count = 0
    for number, kernel in enumerate(walk.kernels):
        for s in statements(kernel):
            shared_by_all = {
                "kernel": number,
                "store": count,
                "trips": s.loop.trips,
                "threads": product(kernel.launch.get(axis, 1) for axis in ir.THREAD_AXES),
                "blocks": product(
                    x.length for x in s.nest if x.kind in (*ir.BLOCK_AXES, "parallel")
                ),
                "arithmetic": s.arithmetic,
                "slow_arithmetic": s.slow_arithmetic,
                "is_intrinsic": bool(s.intrinsic),
                "updates": s.updates,
                "tests": s.guards + s.selects,
                "live": s.live,
                "lanes": s.lanes,
                "unrolled_trips": product(s.straight.values()),
            }
            for access in (s.store, *s.loads):
                yield Row(access, shared_by_all | _access_numbers(access, s, walk))
            count += 1


def _access_numbers(access: Access, s: Statement, walk: Walk) -> dict[str, Column]:
    numbers = {
        "writes": access.writes,
        f"is_{access.scope}": True,
        "cell_bytes": access.bytes,
        "buffer_cells": product(access.shape),
        "row_bytes": access.row_bytes,
        "inner_stride": _stride(access, s.serial, walk),
        "thread_stride": _stride(access, [x for x in s.nest if x.kind == "threadIdx.x"], walk),
    }
    # A tile is what runs inside the allocation of the store's innermost buffer of its own.
    homes = s.indices.walk.homes
    outside = {x for a in s.accesses if a.buffer.name in homes for x in homes[a.buffer.name].nest}
    levels = {
        "unrolled": s.straight,
        "tile": running(x for x in s.serial if x not in outside),
        "thread": running(x for x in s.serial if x.kind != "parallel"),
        "block": running(x for x in s.nest if x.kind not in (*ir.BLOCK_AXES, "parallel")),
    }
    for level, loops in levels.items():
        footprint = access.footprint(loops)
        numbers |= {f"{level}_cells": footprint.cells, f"{level}_run": footprint.run}
    if walk.target.is_gpu and access.scope in ("global", "shared"):
        request = Warp(s.indices, walk.size).request(access)
        numbers["warp_sectors"] = request.distinct(SECTOR_BYTES)
        numbers["bank_conflicts"] = request.bank_conflicts() if access.scope == "shared" else 0
    return numbers


def _stride(access: Access, loops: list[LoopRecord], walk: Walk) -> Column:
    """The cells that it moves by, in the first step of the innermost of these that runs twice."""

    def position(at: dict[str, Column]) -> Column:
        return Warp(access.indices, walk.size, at, lanes=1).position(access)[0]

    stride: Column = 0.0
    start = position({})
    for loop in loops:
        step = np.abs(position({loop.name: 1}) - start) if loop.name in access.loops else 0.0
        stride = np.where(loop.length > 1, step, stride)
    return stride


def step_rows(walk: Walk) -> Iterator[Row]:
    """Each step's primitive, the stage and the hardware that it names, and its numbers."""
    schedule = walk.sketch.schedule
    stages = [stage.name for stage in schedule.state.stages]
    for step in schedule.trace:
        given = [x for each in step.arguments for x in (each if type(each) is tuple else (each,))]
        names = [x for x in given if isinstance(x, str)]
        values = [walk.number(x) for x in given if isinstance(x, ir.Expr)][-STEP_NUMBERS:]
        stage = names[0].partition(".")[0]
        numbers: dict[str, Column] = {
            f"is_{step.primitive}": True,
            "stage": stages.index(stage) + 1 if stage in stages else 0,
            "names": len(names),
            "numbers": len(values),
        }
        numbers |= {f"to_{name}": True for name in names if f"to_{name}" in STEP_COLUMNS}
        yield Row(step, numbers | {f"number_{n}": value for n, value in enumerate(values[::-1])})


def target_rows(walk: Walk) -> Iterator[Row]:
    """The device's one row."""
    yield Row(walk.target, {name: getattr(walk.target, name) for name in DEVICE})


LOOP_COLUMNS = (
    *("kernel", "depth", "length", "trips", "unrolled", "is_reduction", "stores", "arithmetic"),
    *(f"is_{kind}" for kind in LOOP_KINDS),
    *(f"{scope}_bytes" for scope in ir.SCOPES),
)
ACCESS_COLUMNS = (
    *("kernel", "store", "trips", "threads", "blocks", "arithmetic", "slow_arithmetic"),
    *("is_intrinsic", "updates", "tests", "live", "lanes", "unrolled_trips", "writes", *SCOPES),
    *("cell_bytes", "buffer_cells", "row_bytes", "inner_stride", "thread_stride"),
    *(f"{level}_{what}" for level in LEVELS for what in ("cells", "run")),
    *("warp_sectors", "bank_conflicts"),
)
STEP_COLUMNS = (
    *(f"is_{primitive}" for primitive in PRIMITIVES),
    *(f"to_{place}" for place in (*ir.SCOPES, "vthread", *ir.GPU_AXES)),
    *("stage", "names", "numbers"),
    *(f"number_{n}" for n in range(STEP_NUMBERS)),
)
KINDS: dict[str, tuple[tuple[str, ...], Callable[[Walk], Iterator[Row]]]] = {
    "loops": (LOOP_COLUMNS, loop_rows),
    "accesses": (ACCESS_COLUMNS, access_rows),
    "trace": (STEP_COLUMNS, step_rows),
    "target": (DEVICE, target_rows),
}
