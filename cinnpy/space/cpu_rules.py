"""Sketch rules for CPUs. Each schedules one kernel and says whether it applied."""

from collections.abc import Callable
from dataclasses import replace

from cinnpy.errors import ScheduleError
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
from cinnpy.workloads import Definition

UNROLL_LIMITS = (0, 32, 128)  # More would only slow the compiler down.
ROWS_AT_A_TIME = (1, 4, 16, 64, 256)
PANEL_CELLS = 48  # Rows this short gain nothing by being packed.


def multi_level_tile(draft: Draft, stage: str, pattern: str, pack: bool, channels: bool) -> bool:
    """Parallel tiles around an unrolled, vectorised register tile.

    With `pack`, the operands that the vector runs along are copied into a dense panel, which the
    loops that they do not depend on then reuse. With `channels`, the vector runs along another
    axis than the last, and the tile is turned around as it is stored.
    """
    if (core := tiled_stage(draft, stage)) is None:
        return False
    definition, lanes = draft.definition(core), lanes_of(draft, core)
    along = _channel_axis(draft, definition, lanes) if channels else len(definition.axes) - 1
    if along is None:
        return False
    spatial = _spatial_levels(draft, definition, along, lanes, outer=pattern.count("S") - 2)
    reduce = [Level(lean=1, extras=(64, 256), usual=256)] * (pattern.count("R") - 1)
    levels, knobs = tile_levels(draft, core, pattern, spatial, reduce)
    parallel, *_, middle, registers = levels["S"]

    packed = [load for load in definition.loads if definition.axes[along] in load.variables]
    moves = {v for load in packed for v in load.variables}
    panel = [loop for loop, axis in zip(middle, definition.axes, strict=True) if axis in moves]
    if pack and not 0 < len(panel) < len(middle):
        return False
    if pack and all(_is_panel(draft, load, definition, along) for load in packed):
        return False
    order = panel + [loop for loop in middle if loop not in panel] if pack else middle
    draft.schedule = draft.schedule.reorder(order)
    tile_end = order[-1] if middle is levels["S"][1] else levels["S"][1][-1]
    draft.schedule = draft.schedule.reverse_compute_at(stage, tile_end)
    loop = draft.fuse(parallel, f"{stage}.tile")
    rows = [d for d in range(len(registers)) if d != along]
    if channels:
        turned = [registers[d] for d in (*rows, along)]
        draft.schedule = draft.schedule.layout(core, [*rows, along]).reorder(turned)
    draft.schedule = draft.schedule.parallel(loop).vectorize(registers[along])
    for d in rows:
        draft.schedule = draft.schedule.unroll(registers[d])
    width = knobs[along][-1]
    draft.schedule = draft.schedule.vectorize(draft.schedule.loops(stage)[-1])
    for load in {load.buffer: load for load in packed if pack}.values():
        pack_panel(draft, load, core, definition.axes[along], panel[-1], width)

    accumulators = ir.product(knobs[d][-1] for d in rows) * ir.ceil_div(width, lanes)
    draft.prefer(accumulators <= draft.target.max_registers, "too many accumulators")
    # A multiply-add waits several cycles for the last one, so a tile needs a few side by side.
    if draft.estimate(*definition.buffer.shape) >= 1024 * lanes:
        draft.prefer(accumulators >= 3, "too few accumulators")
    draft.schedule = draft.schedule.auto_unroll(stage, draft.knob(f"{stage}.unroll", UNROLL_LIMITS))
    return True


def _spatial_levels(
    draft: Draft, definition: Definition, along: int, lanes: int, outer: int
) -> list[list[Level]]:
    """For each axis, `outer` levels around its side of the register tile."""
    around = [Level(lean=0.3, extras=())] * outer
    rows = Level(most=14, extras=(2, 3, 4, 5, 6, 8, 12))
    widths = tuple(lanes * n for n in (1, 2, 3, 4, 7))
    vector = Level(most=8 * lanes, lean=-0.5, extras=widths, only_extras=True, usual=2 * lanes)
    levels = [[*around, vector if d == along else rows] for d in range(len(definition.axes))]
    # A batch axis moves every operand, so a register tile along it would reuse nothing.
    batch = [all(axis in load.variables for load in definition.loads) for axis in definition.axes]
    others = [d for d in range(len(levels)) if d != along]
    if not all(batch[d] for d in others):
        for d in (d for d in others if batch[d]):
            levels[d] = [*around, Level(most=1)]
    if len(levels) > 1:
        tall = widest_axis(draft, definition) if along == len(levels) - 1 else -1
        levels[tall] = [
            replace(around[0], usual=64),
            *around[1:],
            replace(levels[tall][-1], usual=6),
        ]
    return levels


def _channel_axis(draft: Draft, definition: Definition, lanes: int) -> int | None:
    """An axis to vectorise along in place of the last, where that is short or has windows.

    It must fill a vector, and move no operand that the last axis moves.
    """
    *others, last = definition.axes
    terms, shape = dict(definition.reduce_axes), definition.buffer.shape
    moved = [load for load in definition.loads if last in load.variables]
    indices = [i.variables for load in moved for i in load.indices if last in i.variables]
    if draft.estimate(shape[-1]) >= lanes and all(each.isdisjoint(terms) for each in indices):
        return None
    free = [d for d, axis in enumerate(others) if all(axis not in x.variables for x in moved)]
    longest = max(free, key=lambda d: draft.estimate(shape[d]), default=None)
    return longest if longest is not None and draft.estimate(shape[longest]) >= lanes else None


def _is_panel(draft: Draft, load: ir.Load, reader: Definition, along: int) -> bool:
    """Whether it lies as `pack_panel` would lay it already: in blocks of a few vectors a term."""
    is_input = any(buffer.name == load.buffer for buffer in draft.state.workload.inputs)
    is_blocked = len(load.indices) > len(reader.reduce_axes) + 1
    has_plain_rows = all(isinstance(index, ir.Var) for index in load.indices) and (
        load.indices[-1] == ir.Var(reader.axes[along])
    )
    row = draft.estimate(draft.state.buffer(load.buffer).shape[-1])
    return is_input and is_blocked and has_plain_rows and row <= PANEL_CELLS


def pack_panel(
    draft: Draft, load: ir.Load, reader: str, vector_axis: str, loop: str, width: ir.Expr,
    padding: int = 0,
) -> None:  # fmt: skip
    """Copy an operand into a panel whose rows the reader's vectors run along.

    For x @ w.T that turns w around, so its cells are gathered once, and not at each use.
    """
    tensor = load.buffer
    copy = draft.cache_read(tensor, "local", reader)
    if is_private(draft.state, tensor, copy) and not draft.definition(tensor).reduce_axes:
        draft.schedule = draft.schedule.inline(tensor)
    draft.schedule = draft.schedule.compute_at(copy, loop)
    along = max(d for d, index in enumerate(load.indices) if vector_axis in index.variables)
    order = [d for d in range(len(load.indices)) if d != along] + [along]
    if order != sorted(order):
        loops = draft.schedule.loops(copy)
        draft.schedule = draft.schedule.layout(copy, order, padding=padding)
        draft.schedule = draft.schedule.reorder([loops[d] for d in order])
    if draft.definition(copy).buffer.shape[along].is_static:
        draft.schedule = draft.schedule.vectorize(draft.schedule.loops(copy)[-1])
    else:
        _vectorize_last(draft, copy, width)


def fuse_rows(draft: Draft, stage: str) -> bool:
    """One pass over each row for all the stages that share it, with vectorised reductions."""
    if reducing_rows(draft.state, stage) is None:
        return False
    widths = [max(lanes_of(draft, stage) * n // 2, 1) for n in (1, 2, 4, 8, 16)]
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
        row = parallel_rows(draft, stage, draft.schedule.loops(stage)[:depth], rows())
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
        skip_padding(draft, draft.cache_write(stage))
    group = row_group(draft.state, stage, len(definition.axes))
    loops, lanes = draft.schedule.loops(stage), lanes_of(draft, stage)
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
    row = parallel_rows(draft, stage, outer, _rows_knob(draft, stage))
    for name in group:
        own = draft.schedule.loops(name)
        vector = own.pop(len(loops) - 1)
        draft.schedule = draft.schedule.compute_at(
            name, row if f"{last}.0" in outer else f"{last}.0"
        )
        draft.schedule = draft.schedule.reorder([*own, vector]).vectorize(vector)
    draft.schedule = draft.schedule.auto_unroll(stage, draft.knob(f"{stage}.unroll", UNROLL_LIMITS))
    return True


def skip_padding(draft: Draft, stage: str) -> bool:
    """Let a reduction skip its padding and read no padded copy, unless that would part lanes."""
    for name in draft.definition(stage).reads:
        if not is_private(draft.state, name, stage):
            continue
        try:
            schedule = draft.schedule.inline(name).skip_padding(stage)
        except ScheduleError:
            continue
        guarded = schedule.state.stage(stage).definition
        if (
            isinstance(guarded.body, ir.Reduce)
            and guarded.axes[-1] not in guarded.body.where.variables
        ):
            draft.schedule = schedule
            return True
    return False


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


def parallel_rows(draft: Draft, stage: str, loops: list[str], chunk: ir.Expr) -> str:
    """Fuse the loops, give each task `chunk` of their iterations, and return its own loop."""
    rows = draft.fuse(loops, f"{stage}.row")
    draft.schedule = draft.schedule.split(rows, [chunk]).parallel(f"{rows}.0")
    return f"{rows}.1"


def _width(draft: Draft, stage: str, widths: list[int]) -> ir.Expr:
    extent = draft.estimate(draft.definition(stage).all_axes[-1][1])
    return draft.knob(f"{stage}.lanes", [n for n in widths if n <= extent] or [extent])


def _vectorize_last(draft: Draft, stage: str, width: int | ir.Expr) -> None:
    loop = draft.schedule.loops(stage)[-1]
    draft.schedule = draft.schedule.split(loop, [width]).vectorize(f"{loop}.1")


def lanes_of(draft: Draft, stage: str) -> int:
    """Return how many of the stage's values fill one of the target's vectors."""
    dtype = arithmetic_type(draft.definition(stage).body.dtype, "int32")
    return draft.target.lanes(dtype)
