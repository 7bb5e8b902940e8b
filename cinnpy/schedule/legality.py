"""What must hold after every step. Checking the result, not the step, covers every way to it."""

from collections import Counter
from itertools import combinations

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import largest
from cinnpy.ir.printer import show
from cinnpy.ir.visitor import specialise
from cinnpy.schedule.bounds import Bounds, infer_bounds
from cinnpy.schedule.intrinsics import check_intrinsic, intrinsic_requirements
from cinnpy.schedule.state import Loop, Stage, State

LONGEST_SWIZZLED_ROW = 1 << 16  # Its divisors are the powers of two.


def check_structure(state: State) -> None:
    """Which loops may be nested in which, and where a stage may be computed."""
    names = state.loop_names
    if len(set(names)) < len(names):  # Bounds inference finds a loop's extent by its name.
        raise ScheduleError(f"two loops would be called {Counter(names).most_common(1)[0][0]}")
    for stage in state.stages:
        _check_loops(state, stage)
        if stage.at is not None:
            _check_place(state, stage)
        if stage.intrinsic:
            check_intrinsic(state, stage)


def check_extents(state: State) -> None:
    """That loops have the extents which their kinds need. It infers bounds, which is slow."""
    pairs = _same_axis_pairs(state)
    if pairs or state.workload.sizes:
        _compare_extents(state, pairs, infer_bounds(state))


def requirements(state: State, bounds: Bounds) -> list[ir.Requirement]:
    """What is legal for some knob values only."""
    pairs = [
        (bounds.extents[a.name], bounds.extents[b.name], a.kind) for a, b in _same_axis_pairs(state)
    ]
    needs = [
        ir.Requirement(f"two extents for {axis}", ir.binary("==", a, b))
        for a, b, axis in pairs
        if a != b
    ]
    for stage in state.stages:
        if stage.intrinsic:
            needs += intrinsic_requirements(stage, bounds.extents)
        if stage.layout and stage.scope == "shared":
            windows = stage.in_memory_order(bounds.stages[stage.name].windows)
            row = largest(windows[-1].extent) + stage.layout.padding
            holds = (stage.layout.swizzle < 1) | ir.binary("==", LONGEST_SWIZZLED_ROW % row, 0)
            needs.append(ir.Requirement("a swizzled row must be a power of two long", holds))
    return needs


def _check_loops(state: State, stage: Stage) -> None:
    for loop in stage.loops:
        if loop.kind == "vector" and loop is not stage.loops[-1]:
            raise ScheduleError(f"the vectorized loop {loop.name} must be the innermost")
        if loop.kind == "vector" and state.attached(loop.name):
            raise ScheduleError(f"{loop.name} is vectorized, so no stage can be computed inside it")
        if loop.kind in ir.BLOCK_AXES and stage.at is not None:
            raise ScheduleError(f"{loop.name} cannot span blocks: {stage.name} is computed in one")
        if loop.kind in ir.THREAD_AXES and stage.scope == "local" and not loop.reduces:
            raise ScheduleError(f"{loop.name} cannot span threads: each has its own {stage.name}")
        if loop.kind in ir.THREAD_AXES[1:] and stage.scope == "warp":
            raise ScheduleError(f"{loop.name} cannot span warps: each has its own {stage.name}")
        if loop.kind == "pipelined":
            _check_pipeline(state, loop)
    # A shared stage frees the threads from what they were doing around it.
    nest, inner = list(stage.loops), stage
    for host, loops in state.hosts(stage):
        if inner.scope == "shared":
            break
        nest, inner = [*loops, *nest], host
    for a, b in combinations([x for x in nest if x.kind in (*ir.GPU_AXES, "parallel")], 2):
        if a.kind == b.kind:
            raise ScheduleError(f"{a.name} and {b.name} are nested and both {a.kind}")


def _check_pipeline(state: State, loop: Loop) -> None:
    """A copy can run early only if nothing in the kernel computes what it reads."""
    for copy in (stage for stage in state.attached(loop.name) if stage.scope == "shared"):
        sources = filter(None, map(state.producer, copy.definition.reads))
        if any(source.at is not None for source in sources):
            raise ScheduleError(f"{copy.name} must read only global memory to run ahead")


def _check_place(state: State, stage: Stage) -> None:
    if stage.name in state.workload.output_names:
        raise ScheduleError(f"{stage.name} is an output, so all of it must be computed at the root")
    host, _ = state.locate(str(stage.at))
    for consumer in state.consumers(stage.name):
        if consumer is not host and stage.at not in [x.name for x in state.enclosing(consumer)]:
            raise ScheduleError(f"{consumer.name} reads {stage.name} but is not inside {stage.at}")


def _same_axis_pairs(state: State) -> list[tuple[Loop, Loop]]:
    pairs = []
    for root in (stage for stage in state.stages if stage.at is None):
        first: dict[str, Loop] = {}
        for loop in (x for stage in reversed(state.family(root)) for x in stage.loops):
            if loop.kind in ir.GPU_AXES and first.setdefault(loop.kind, loop) is not loop:
                pairs.append((first[loop.kind], loop))
    return pairs


def _compare_extents(state: State, pairs: list[tuple[Loop, Loop]], bounds: Bounds) -> None:
    for a, b in pairs:
        x, y = (specialise(bounds.extents[loop.name], {}) for loop in (a, b))
        if isinstance(x, ir.Const) and isinstance(y, ir.Const) and x != y:
            raise ScheduleError(
                f"{a.name} has {show(x)} iterations and {b.name} has {show(y)}, "
                f"but a kernel has one extent for {a.kind}"
            )
    for loop in (loop for stage in state.stages for loop in stage.loops):
        fixed = loop.kind in (*ir.THREAD_AXES, "vthread", "vector", "unroll", "tensorized")
        if fixed and not bounds.extents[loop.name].is_static:
            raise ScheduleError(f"{loop.name} has a dynamic extent; split off a fixed one first")
