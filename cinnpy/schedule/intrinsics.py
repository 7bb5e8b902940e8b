"""Tensorizing: a stage's innermost loops become one instruction of a warp.

There are two, and both write a stage in the scope "warp", which is called a *fragment*:

    ldmatrix    fragment[8 or 16, 16] = the same cells of a shared stage
    mma         sums[16, 8] += left[16, 16] times right[8, 16], over the last dimension of both

Those shapes are in memory order, so `layout` can turn a fragment around to fit. An instruction
cannot skip cells. So its loops must divide evenly, and where a sum runs past its end, it adds the
zeros that the shared stages hold there.
"""

from collections.abc import Mapping
from dataclasses import replace

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import is_half
from cinnpy.schedule.state import Split, Stage, State

# The extents that each of an intrinsic's loops may have: the fragment's rows, its columns, the sum.
SHAPES = {"mma": ((16,), (8,), (16,)), "ldmatrix": ((8, 16), (16,))}


def tensorize(state: State, loop: str, intrinsic: str) -> State:
    """The loops from this one inwards stay in the IR, but as the body of an intrinsic.

    for i in range(16):                         as mma:
        for j in range(8):                          for i in unroll(16):
            for k in range(16):                         for j in unroll(8):
                c[i, j] += a[i, k] * b[j, k]                for k in unroll(16):
                                                                c[i, j] += a[i, k] * b[j, k]
    """
    if intrinsic not in SHAPES:
        raise ScheduleError(f"the intrinsic must be one of {', '.join(SHAPES)}")
    stage, depth = state.locate(loop)
    if stage.intrinsic or any(each.kind != "serial" for each in stage.loops[depth:]):
        raise ScheduleError(f"the loops from {loop} inwards must be plain ones")
    inner = tuple(replace(each, kind="tensorized") for each in stage.loops[depth:])
    return state.swap(stage, replace(stage, loops=stage.loops[:depth] + inner, intrinsic=intrinsic))


def check_intrinsic(state: State, stage: Stage) -> None:
    """That a tensorized stage computes what its instruction does."""
    axes = _intrinsic_axes(stage)
    loops = [loop.name for loop in stage.loops if loop.kind == "tensorized"]
    innermost = [loop.name for loop in stage.loops[-len(loops) :]]
    if stage.scope != "warp" or len(axes) != len(SHAPES[stage.intrinsic]):
        raise ScheduleError(f"{stage.name} must be a matrix in the scope warp, inside a kernel")
    if loops != innermost or loops != [_finest_loop(stage, axis) for axis in axes]:
        raise ScheduleError(f"{stage.intrinsic} takes the innermost pieces of {', '.join(axes)}")
    if state.attached(*loops) or any(x.kind in (*ir.GPU_AXES, "vthread") for x in stage.loops):
        raise ScheduleError(f"a whole warp must run {stage.name}'s loops, and only those")
    if stage.intrinsic == "mma":
        _check_mma(state, stage)
    else:
        _check_ldmatrix(state, stage)


def intrinsic_requirements(stage: Stage, extents: Mapping[str, ir.Expr]) -> list[ir.Requirement]:
    """What a tensorized stage asks of the knobs."""
    needs = []
    loops = [loop.name for loop in stage.loops if loop.kind == "tensorized"]
    for loop, allowed in zip(loops, SHAPES[stage.intrinsic], strict=True):
        fits: ir.Expr = ir.FALSE
        for extent in allowed:
            fits = fits | ir.binary("==", extents[loop], extent)
        needs.append(ir.Requirement(f"{loop} has not the length of an {stage.intrinsic}", fits))
    whole_sums = stage.roots[len(stage.definition.axes) :]
    for split in (each for each in stage.relations if isinstance(each, Split)):
        if split.parent not in whole_sums:
            divides = ir.binary("==", extents[split.parent] % ir.product(split.factors), 0)
            needs.append(ir.Requirement(f"{split.parent} does not split evenly", divides))
    return needs


def _intrinsic_axes(stage: Stage) -> list[str]:
    definition = stage.definition
    summed = [axis for axis, _ in definition.reduce_axes]
    return [*stage.in_memory_order(definition.axes)[-2:], *summed]


def _finest_loop(stage: Stage, axis: str) -> str:
    """The loop that takes an axis in steps of 1."""
    loop = stage.roots[[name for name, _ in stage.definition.all_axes].index(axis)]
    for relation in stage.relations:
        if isinstance(relation, Split) and relation.parent == loop:
            loop = relation.pieces[-1]
    return loop


def _check_mma(state: State, stage: Stage) -> None:
    definition = stage.definition
    match definition.body:
        case ir.Reduce(
            "sum",
            ((inner, length),),
            ir.Binary("*", ir.Cast("float32", ir.Load() as a), ir.Cast(_, ir.Load() as b)),
            ir.TRUE,
        ) if is_half(a.dtype) and a.dtype == b.dtype and definition.buffer.dtype == "float32":
            pass
        case _:
            raise ScheduleError("mma is a float32 sum of products of two 16-bit tensors")
    for load, own_axis in zip((a, b), _intrinsic_axes(stage), strict=False):
        fragment = state.producer(load.buffer)
        if fragment is None or fragment.intrinsic != "ldmatrix":
            raise ScheduleError(f"{load.buffer} must be loaded by ldmatrix first")
        *others, row, column = fragment.in_memory_order(load.indices)
        is_batch = all(index.variables.isdisjoint(_intrinsic_axes(stage)) for index in others)
        if (row, column) != (ir.Var(own_axis), ir.Var(inner)) or not is_batch:
            raise ScheduleError(f"{load.buffer} must lie in memory as [{own_axis}, {inner}]")
        if fragment.in_memory_order(fragment.definition.buffer.shape)[-1] != length:
            raise ScheduleError(f"the sum must run over the whole length of {load.buffer}")


def _check_ldmatrix(state: State, stage: Stage) -> None:
    definition, load = stage.definition, stage.definition.body
    source = state.producer(load.buffer) if isinstance(load, ir.Load) else None
    if source is None or source.scope != "shared" or load.operands != definition.target.indices:
        raise ScheduleError("ldmatrix is a plain copy of a shared stage")
    if not is_half(load.dtype):
        raise ScheduleError(f"ldmatrix moves 16-bit floats, not {load.dtype}")
    if source.in_memory_order(definition.axes)[-1] not in _intrinsic_axes(stage):
        raise ScheduleError(f"the rows of {source.name} must run along those of the fragment")
    if len(state.consumers(source.name)) > 1:
        raise ScheduleError(f"{stage.name} must be the only reader of {source.name}")
