"""The primitives that rearrange and annotate one stage's loops.

Each shows a loop nest before its step on the left, and after it on the right.
"""

from collections.abc import Sequence
from dataclasses import replace

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.printer import show
from cinnpy.ir.serial import unique_name
from cinnpy.schedule.state import Fuse, Loop, Split, Stage, State

KINDS_THAT_CAN_REDUCE = ("unroll", "vector", "threadIdx.x", "pipelined")


def split(state: State, loop: str, factors: Sequence[ir.Expr]) -> State:
    """One loop becomes several. By the factor 4:

    for i in range(10):         for i.0 in range(3):
        y[i] = ...                  for i.1 in range(4):
                                        if 4 * i.0 + i.1 < 10:
                                            y[4 * i.0 + i.1] = ...
    """
    stage, depth = _plain(state, loop)
    if not factors:
        raise ScheduleError("it needs at least one factor")
    names = tuple(f"{loop}.{number}" for number in range(len(factors) + 1))
    pieces = tuple(Loop(name, stage.loops[depth].reduces) for name in names)
    relation = Split(loop, names, tuple(checked_count(factor, least=1) for factor in factors))
    return _relate(state, stage, slice(depth, depth + 1), pieces, relation).reattach(
        loop, names[-1]
    )


def fuse(state: State, loops: Sequence[str], name: str) -> State:
    """Adjacent loops become one.

    for i in range(3):          for fused in range(12):
        for j in range(4):          i, j = fused // 4, fused % 4
            y[i, j] = ...           y[i, j] = ...
    """
    if len(loops) < 2:
        raise ScheduleError("it needs at least two loops")
    stage, first = _plain(state, loops[0])
    place = slice(first, first + len(loops))
    if [loop.name for loop in stage.loops[place]] != list(loops):
        raise ScheduleError("the loops must be adjacent in one stage, outermost first")
    for loop in loops:
        _plain(state, loop)
    if len({loop.reduces for loop in stage.loops[place]}) > 1:
        raise ScheduleError("a spatial loop cannot be fused with a reduction loop")
    if between := state.attached(*loops[:-1]):
        raise ScheduleError(f"{between[0].name} is computed between the loops")
    fused = Loop(
        name or unique_name(f"{stage.name}.fused", state.loop_names), stage.loops[first].reduces
    )
    related = _relate(state, stage, place, (fused,), Fuse(tuple(loops), fused.name))
    return related.reattach(loops[-1], fused.name)


def reorder(state: State, loops: Sequence[str]) -> State:
    """Loops change places. With the order k, j:

    for j in range(4):          for j in range(4):
        y[j] = 0                    y[j] = 0
        for k in range(8):      for k in range(8):
            y[j] += x[k, j]         for j in range(4):
                                        y[j] += x[k, j]
    """
    places = [state.locate(loop) for loop in loops]
    if len({stage.name for stage, _ in places}) != 1 or len(set(loops)) != len(loops):
        raise ScheduleError("the loops must be distinct and belong to one stage")
    stage, depths = places[0][0], [depth for _, depth in places]
    source = dict(zip(sorted(depths), depths, strict=True))
    order = tuple(stage.loops[source.get(depth, depth)] for depth in range(len(stage.loops)))
    return state.swap(stage, replace(stage, loops=order))


def bind(state: State, loop: str, axis: str) -> State:
    """Each iteration goes to a block or a thread of its own. To threadIdx.x:

    for i in range(32):         i = threadIdx.x
        y[i] = ...              y[i] = ...
    """
    if axis not in (*ir.GPU_AXES, "vthread"):
        raise ScheduleError(f"the axis must be vthread or one of {', '.join(ir.GPU_AXES)}")
    return _annotate(state, loop, axis)


def parallel(state: State, loop: str) -> State:
    """A CPU's threads share the iterations.

    for i in range(32):         for i in parallel(32):
        y[i] = ...                  y[i] = ...
    """
    return _annotate(state, loop, "parallel")


def vectorize(state: State, loop: str) -> State:
    """The iterations become the lanes of a vector.

    for i in range(4):          y[0:4] = x[0:4]
        y[i] = x[i]
    """
    return _annotate(state, loop, "vector")


def unroll(state: State, loop: str) -> State:
    """The iterations are written out.

    for i in range(2):          y[0] = x[0]
        y[i] = x[i]             y[1] = x[1]
    """
    return _annotate(state, loop, "unroll")


def auto_unroll(state: State, stage: str, limit: ir.Expr) -> State:
    """Each inner nest of the kernel is unrolled, if it is short. With a limit of 2 stores:

    for i in range(8):          for i in range(8):
        for j in range(2):          y[i, 0] = ...
            y[i, j] = ...           y[i, 1] = ...
    """
    old = state.stage(stage)
    return state.swap(old, replace(old, unroll_limit=checked_count(limit, least=0)))


def min_blocks(state: State, stage: str, blocks: ir.Expr) -> State:
    """The loops stay as they are, and the kernel gets `__launch_bounds__(threads, blocks)`."""
    old = state.stage(stage)
    return state.swap(old, replace(old, min_blocks=checked_count(blocks, least=0)))


def pipeline(state: State, loop: str, depth: ir.Expr) -> State:
    """The shared copies at this loop run ahead of their use, into `depth` slots. With 2:

    for k in range(n):          copy tile 0 to slot 0
        barrier                 for k in range(n):
        copy tile k                 wait for tile k, and then a barrier
        barrier                     copy tile k + 1 to slot (k + 1) % 2
        use it                      use slot k % 2
    """
    return _annotate(state, loop, "pipelined", depth=checked_count(depth, least=1))


def _annotate(state: State, loop: str, kind: str, depth: ir.Expr = ir.ONE) -> State:
    stage, place = _plain(state, loop)
    if stage.loops[place].reduces and kind not in KINDS_THAT_CAN_REDUCE:
        raise ScheduleError(
            f"{loop} is a reduction loop, whose iterations write one cell; "
            "use rfactor first, or bind it to threadIdx.x"
        )
    new = replace(stage.loops[place], kind=kind, depth=depth)
    loops = tuple(new if old.name == loop else old for old in stage.loops)
    return state.swap(stage, replace(stage, loops=loops))


def _plain(state: State, loop: str) -> tuple[Stage, int]:
    stage, depth = state.locate(loop)
    if stage.loops[depth].kind != "serial":
        raise ScheduleError(f"{loop} is already a {stage.loops[depth].kind} loop")
    return stage, depth


def _relate(
    state: State, stage: Stage, place: slice, new: tuple[Loop, ...], relation: Split | Fuse
) -> State:
    if taken := {loop.name for loop in new} & set(state.loop_names):
        raise ScheduleError(f"there already is a loop {min(taken)}")
    loops = stage.loops[: place.start] + new + stage.loops[place.stop :]
    return state.swap(stage, replace(stage, loops=loops, relations=(*stage.relations, relation)))


def checked_count(value: ir.Expr, least: int) -> ir.Expr:
    """A step's number. An integer is pinned, so that lowering treats it as it treats a knob."""
    too_small = isinstance(value, ir.Const) and value.value < least
    if too_small or not value.is_static or value.dtype != "int64":
        raise ScheduleError(f"{show(value)} is neither a knob nor an integer from {least} up")
    return ir.Knob("", int(value.value)) if isinstance(value, ir.Const) else value
