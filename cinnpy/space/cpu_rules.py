"""Sketch rules for CPUs. Each schedules one kernel and says whether it applied."""

from collections.abc import Callable
from dataclasses import replace

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import largest
from cinnpy.ir.dtypes import BYTES, arithmetic_type
from cinnpy.space.choices import Level
from cinnpy.space.draft import (
    Draft,
    is_private,
    reducing_rows,
    row_group,
    tiled_stage,
    transposed_reads,
)
from cinnpy.space.tiling import tile_levels, widest_axis

UNROLL_LIMITS = (0, 32, 128)  # More would only slow the compiler down.
ROWS_AT_A_TIME = (1, 4, 16, 64, 256)


def multi_level_tile(draft: Draft, stage: str, pattern: str, pack: bool) -> bool:
    """Parallel tiles around an unrolled, vectorised register tile.

    With `pack`, the operands that the vector runs along are copied into a dense panel, which the
    loops that they do not depend on then reuse.
    """
    if (core := tiled_stage(draft, stage)) is None:
        return False
    definition, lanes = draft.definition(core), _lanes(draft, core)
    outer = [Level(lean=0.3, extras=())] * (pattern.count("S") - 2)
    rows = Level(most=14, extras=(2, 3, 4, 5, 6, 8, 12))
    vector = Level(
        8 * lanes,
        -0.5,
        tuple(lanes * n for n in (1, 2, 3, 4, 7)),
        only_extras=True,
        usual=2 * lanes,
    )
    spatial = [[*outer, rows] for _ in definition.axes[1:]] + [[*outer, vector]]
    if len(spatial) > 1:
        tall = widest_axis(draft, definition)
        spatial[tall] = [replace(outer[0], usual=64), *outer[1:], replace(rows, usual=6)]
    reduce = [Level(lean=1, extras=(64, 256), usual=256)] * (pattern.count("R") - 1)
    levels, knobs = tile_levels(draft, core, pattern, spatial, reduce)
    parallel, *_, middle, registers = levels["S"]

    packed = [
        x for x in definition.loads if any(definition.axes[-1] in i.variables for i in x.indices)
    ]
    moves = {v for load in packed for index in load.indices for v in index.variables}
    panel = [loop for loop, axis in zip(middle, definition.axes, strict=True) if axis in moves]
    if pack and not 0 < len(panel) < len(middle):
        return False
    order = panel + [loop for loop in middle if loop not in panel] if pack else middle
    draft.schedule = draft.schedule.reorder(order)
    tile_end = order[-1] if middle is levels["S"][1] else levels["S"][1][-1]
    draft.schedule = draft.schedule.reverse_compute_at(stage, tile_end)
    loop = draft.fuse(parallel, f"{stage}.tile")
    draft.schedule = draft.schedule.parallel(loop).vectorize(registers[-1])
    for loop in registers[:-1]:
        draft.schedule = draft.schedule.unroll(loop)
    width = knobs[-1][-1]
    draft.schedule = draft.schedule.vectorize(draft.schedule.loops(stage)[-1])
    for load in {load.buffer: load for load in packed if pack}.values():
        _pack(draft, load, core, panel[-1], width)

    accumulators = ir.product(k[-1] for k in knobs[:-1]) * ir.ceil_div(width, lanes)
    draft.prefer(accumulators <= draft.target.max_registers, "too many accumulators")
    # A multiply-add waits several cycles for the last one, so a tile needs a few side by side.
    if draft.estimate(*definition.buffer.shape) >= 1024 * lanes:
        draft.prefer(accumulators >= 3, "too few accumulators")
    draft.schedule = draft.schedule.auto_unroll(stage, draft.knob(f"{stage}.unroll", UNROLL_LIMITS))
    return True


def _pack(draft: Draft, load: ir.Load, reader: str, loop: str, width: ir.Expr) -> None:
    """Copy an operand into a panel whose rows the reader's vectors run along.

    For x @ w.T that turns w around, so its cells are gathered once, and not at each use.
    """
    tensor, vector_axis = load.buffer, draft.definition(reader).axes[-1]
    copy = draft.cache_read(tensor, "local", reader)
    if is_private(draft.state, tensor, copy) and not draft.definition(tensor).reduce_axes:
        draft.schedule = draft.schedule.inline(tensor)
    draft.schedule = draft.schedule.compute_at(copy, loop)
    along = max(d for d, index in enumerate(load.indices) if vector_axis in index.variables)
    order = [d for d in range(len(load.indices)) if d != along] + [along]
    if order != sorted(order):
        loops = draft.schedule.loops(copy)
        draft.schedule = draft.schedule.layout(copy, order).reorder([loops[d] for d in order])
    if draft.definition(copy).buffer.shape[along].is_static:
        draft.schedule = draft.schedule.vectorize(draft.schedule.loops(copy)[-1])
    else:
        _vectorize_last(draft, copy, width)


def fuse_rows(draft: Draft, stage: str) -> bool:
    """One pass over each row for all the stages that share it, with vectorised reductions."""
    if reducing_rows(draft.state, stage) is None:
        return False
    widths = [max(_lanes(draft, stage) * n // 2, 1) for n in (1, 2, 4, 8, 16)]
    vectorise_rows(
        draft, stage, lambda: _rows_knob(draft, stage), lambda name: _width(draft, name, widths)
    )
    return True


def vectorise_rows(
    draft: Draft, stage: str, rows: Callable[[], ir.Expr], width: Callable[[str], ir.Expr]
) -> None:
    """`rows()` rows to a task, and each stage in vectors of `width(its name)` cells."""
    depth, group = reducing_rows(draft.state, stage) or (len(draft.definition(stage).axes) - 1, [])
    if depth:
        row = _parallel_rows(draft, stage, draft.schedule.loops(stage)[:depth], rows())
    for name in list(group):
        buffer = draft.definition(name).buffer
        # A row that would not fit on the stack is computed again wherever it is read.
        if (
            draft.estimate(*map(largest, buffer.shape[depth:])) * BYTES[buffer.dtype]
            > draft.target.local_bytes // 4
        ):
            draft.schedule = draft.schedule.inline(name)
            group.remove(name)
        else:
            draft.schedule = draft.schedule.compute_at(name, row)
    for name in (stage, *group):
        if len(draft.definition(name).all_axes) > depth:
            _vectorize_last(draft, name, width(name))


def vector_loops(draft: Draft, stage: str) -> bool:
    """Parallel over the outer axes, in vectors along the last, with any reduction in between."""
    definition = draft.definition(stage)
    if not definition.axes:
        return not definition.reduce_axes
    if (found := reducing_rows(draft.state, stage)) and found[0] < len(definition.axes):
        return False
    if definition.reduce_axes:
        draft.cache_write(stage)
    group = row_group(draft.state, stage, len(definition.axes))
    loops, lanes = draft.schedule.loops(stage), _lanes(draft, stage)
    shape = definition.buffer.shape
    in_place = all(
        load.indices == definition.target.indices and draft.state.buffer(load.buffer).shape == shape
        for load in definition.loads
    )
    # Only constant strides let the code generator undo the fuse.
    flat = in_place and not group and all(extent.is_static for extent in shape[1:])
    last = draft.fuse(loops, f"{stage}.cell") if flat else loops[-1]
    extent = draft.estimate(*shape if flat else shape[-1:])
    widths = [n for n in (lanes // 2, lanes, 2 * lanes, 4 * lanes) if 1 <= n <= extent]
    _vectorize_last(draft, stage, draft.knob(f"{stage}.lanes", widths or [extent]))
    outer = [f"{last}.0"] if flat or len(loops) == 1 else loops[:-1]
    row = _parallel_rows(draft, stage, outer, _rows_knob(draft, stage))
    for name in group:
        own = draft.schedule.loops(name)
        vector = own.pop(len(loops) - 1)
        draft.schedule = draft.schedule.compute_at(
            name, row if f"{last}.0" in outer else f"{last}.0"
        )
        draft.schedule = draft.schedule.reorder([*own, vector]).vectorize(vector)
    draft.schedule = draft.schedule.auto_unroll(stage, draft.knob(f"{stage}.unroll", UNROLL_LIMITS))
    return True


def blocked_copy(draft: Draft, stage: str) -> bool:
    """Square tiles for an elementwise stage that reads across the rows that it writes."""
    definition = draft.definition(stage)
    if not transposed_reads(definition):
        return False
    *outer, rows, cols = draft.schedule.loops(stage)
    for loop in (rows, cols):
        draft.schedule = draft.schedule.split(loop, [draft.knob(f"{loop}.1", (4, 8, 16, 32, 64))])
    draft.schedule = draft.schedule.reorder([f"{cols}.0", f"{rows}.1"]).vectorize(f"{cols}.1")
    loop = draft.fuse([*outer, f"{rows}.0", f"{cols}.0"], f"{stage}.tile")
    draft.schedule = draft.schedule.parallel(loop)
    return True


def _rows_knob(draft: Draft, stage: str) -> ir.Expr:
    return draft.knob(f"{stage}.rows", ROWS_AT_A_TIME, usual=1)


def _parallel_rows(draft: Draft, stage: str, loops: list[str], chunk: ir.Expr) -> str:
    """Returns the loop over one task's rows."""
    rows = draft.fuse(loops, f"{stage}.row")
    draft.schedule = draft.schedule.split(rows, [chunk]).parallel(f"{rows}.0")
    return f"{rows}.1"


def _width(draft: Draft, stage: str, widths: list[int]) -> ir.Expr:
    extent = draft.estimate(draft.definition(stage).all_axes[-1][1])
    return draft.knob(f"{stage}.lanes", [n for n in widths if n <= extent] or [extent])


def _vectorize_last(draft: Draft, stage: str, width: int | ir.Expr) -> None:
    loop = draft.schedule.loops(stage)[-1]
    draft.schedule = draft.schedule.split(loop, [width]).vectorize(f"{loop}.1")


def _lanes(draft: Draft, stage: str) -> int:
    dtype = arithmetic_type(draft.definition(stage).body.dtype, "int32")
    return draft.target.lanes(dtype)
