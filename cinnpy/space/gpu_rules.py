"""Sketch rules for GPUs. Each schedules one kernel and says whether it applied."""

from collections.abc import Sequence
from dataclasses import replace

from cinnpy.ir import nodes as ir
from cinnpy.space.choices import Level
from cinnpy.space.draft import (
    LONG_REDUCTION,
    STRETCHES,
    Draft,
    factor_reduction,
    is_private,
    reducing_rows,
    row_group,
    tiled_stage,
    transposed_reads,
    unscheduled,
)
from cinnpy.space.tiling import tile_levels, widest_axis

UNROLL_LIMITS = (0, 16, 64, 512, 1024)
THREAD_COUNTS = (32, 64, 128, 256, 512, 1024)
MOST_VTHREADS = 8
MOST_ACCUMULATORS = 256
MOST_STEP_WORK = 8192  # Updates by one thread between barriers; more takes long to compile.


def multi_level_tile(draft: Draft, stage: str) -> bool:
    """Blocks, vthreads and threads over register tiles, fed by cooperative shared loads."""
    if (core := tiled_stage(draft, stage)) is None:
        return False
    definition, target = draft.definition(core), draft.target
    # With many axes, factors must lean smaller or their products are rarely within limits.
    lean = -0.3 * len(definition.axes)
    spatial = [
        Level(MOST_VTHREADS, lean - 0.4, ()),
        Level(target.max_threads, 0.4),
        Level(16, lean, ()),
        Level(16, lean, (2, 4, 8)),
    ]
    cells = draft.estimate(*definition.buffer.shape)
    # 16 x 16 threads with 4 x 4 cells each, or with 8 x 8 if that leaves a block for every SM.
    factors = (2 if cells >= target.cores * 128 * 128 else 1, 16, 1, 4)
    usual = [replace(level, usual=n) for level, n in zip(spatial, factors, strict=True)]
    tile_axes = (widest_axis(draft, definition), len(definition.axes) - 1)
    per_axis = [usual if axis in tile_axes else spatial for axis in range(len(definition.axes))]
    reduce = [Level(64, 0, (), usual=2), Level(16, 0, (4, 8), usual=4)]
    before = len(draft.choices) + len(definition.axes)
    levels, knobs = tile_levels(draft, core, "SSSRRSRS", per_axis, reduce)
    steps = ir.product(ir.Knob(k) for choice in draft.choices[before:] for k in choice.knobs)
    draft.schedule = draft.schedule.reverse_compute_at(stage, levels["S"][2][-1])
    for loops, axis in zip(levels["S"], ("blockIdx.x", "vthread", "threadIdx.x"), strict=False):
        loop = draft.fuse(loops, f"{stage}.{axis.partition('Idx')[0]}")
        draft.schedule = draft.schedule.bind(loop, axis)
    vthreads, threads, *inner = (ir.product(level) for level in zip(*knobs, strict=True))

    last = draft.schedule.loops(stage)[-1]
    draft.schedule = draft.schedule.split(last, [width := _width(draft, stage)]).vectorize(
        f"{last}.1"
    )
    step = levels["R"][0][-1]
    copies = [_stage_in_shared(draft, tensor, core, step, threads) for tensor in definition.reads]
    if target.has_mma and len(definition.reduce_axes) == 1:
        depth = draft.knob(f"{stage}.stages", (1, 2, 3), usual=2)
        draft.schedule = draft.schedule.pipeline(step, depth)
        for copy in copies:
            _pad_rows(draft, copy, (0, target.lanes(draft.definition(copy).buffer.dtype)))

    accumulators = vthreads * ir.product(inner)
    draft.prefer(threads >= min(target.warp_size, cells // 32), "too few threads")
    draft.prefer(threads <= target.max_threads, "too many threads")
    draft.prefer(vthreads <= MOST_VTHREADS, "too many vthreads")
    draft.prefer(accumulators <= MOST_ACCUMULATORS, "too many accumulators")
    draft.prefer(accumulators * steps <= MOST_STEP_WORK, "too much work between barriers")
    draft.prefer(knobs[-1][2] * knobs[-1][3] % width < 1, "a vector wider than its row")
    draft.schedule = draft.schedule.auto_unroll(
        stage, draft.knob(f"{stage}.unroll", UNROLL_LIMITS, 512)
    )
    return True


def reduce_across_threads(draft: Draft, stage: str) -> bool:
    """One kernel for all the stages that share a row, with the row spread over threadIdx.x."""
    if (found := reducing_rows(draft.state, stage)) is None:
        return False
    depth, group = found
    definitions = [draft.definition(name) for name in (stage, *group)]
    longest = max(draft.estimate(*(n for _, n in d.all_axes[depth:])) for d in definitions)
    rows = draft.estimate(*definitions[0].buffer.shape[:depth])
    across = draft.knob(
        f"{stage}.across", [t for t in (1, 4, 8, 16, *THREAD_COUNTS) if t < 2 * longest], 128
    )
    beside = draft.knob(
        f"{stage}.beside", [y for y in (1, 2, 4, 8, 16, *THREAD_COUNTS[:4]) if y <= rows], 2
    )
    after = draft.knob(f"{stage}.after", [p for p in (1, 2, 4) if p <= rows], 1)
    width = _width(draft, stage)
    spread_rows(draft, stage, across, beside, after, width)
    draft.prefer(
        across * beside >= min(draft.target.warp_size, rows * longest // 8), "too few threads"
    )
    draft.prefer(across * width < 2 * longest, "more threads than cells")
    draft.schedule = draft.schedule.auto_unroll(stage, draft.knob(f"{stage}.unroll", (0, 16, 64)))
    return True


def spread_rows(
    draft: Draft, stage: str, across: ir.Expr, beside: ir.Expr, after: ir.Expr, width: ir.Expr | int
) -> None:
    """`across` threads share a row; a block has `beside` rows at once, `after` times over."""
    depth, group = reducing_rows(draft.state, stage) or (len(draft.definition(stage).axes) - 1, [])
    if depth:
        rows = draft.fuse(draft.schedule.loops(stage)[:depth], f"{stage}.row")
        draft.schedule = draft.schedule.split(rows, [after, beside])
        draft.schedule = draft.schedule.bind(f"{rows}.0", "blockIdx.x").bind(
            f"{rows}.2", "threadIdx.y"
        )
    # Computing a row's cells again is cheaper than holding them in shared memory.
    wide = [name for name in group if len(draft.definition(name).axes) > depth]
    for name in wide:
        draft.schedule = draft.schedule.inline(name)
    for name in (stage, *(name for name in group if name not in wide)):
        if name != stage:
            draft.schedule = draft.schedule.compute_at(name, f"{rows}.2")
            inline_producers(draft, name, keep=group)
        if count := len(draft.definition(name).all_axes) - depth:
            _share_out(draft, draft.schedule.loops(name)[-count:], f"{name}.col", across, width)
    inline_producers(draft, stage)


def thread_per_cell(draft: Draft, stage: str) -> bool:
    """Each thread computes whole cells of the output, in vectors where nothing is reduced."""
    definition = draft.definition(stage)
    depth = len(definition.axes)
    if not depth:
        return not definition.reduce_axes
    if (found := reducing_rows(draft.state, stage)) and found[0] < depth:
        return False
    if definition.reduce_axes:
        draft.cache_write(stage)
    group = row_group(draft.state, stage, depth)
    count = draft.estimate(*definition.buffer.shape)
    cell = draft.fuse(draft.schedule.loops(stage), f"{stage}.cell")
    factors = [
        draft.knob(f"{stage}.after", [p for p in (1, 2, 4, 8) if p == 1 or 32 * p <= count], 1),
        draft.knob(f"{stage}.threads", [t for t in THREAD_COUNTS if t == 32 or t <= count]),
    ]
    draft.schedule = draft.schedule.split(
        cell, factors if group else [*factors, _width(draft, stage)]
    )
    draft.schedule = draft.schedule.bind(f"{cell}.0", "blockIdx.x").bind(f"{cell}.2", "threadIdx.x")
    if not group:
        draft.schedule = draft.schedule.vectorize(f"{cell}.3")
    for name in group:
        draft.schedule = draft.schedule.compute_at(name, f"{cell}.2")
    for name in (stage, *group):
        inline_producers(draft, name, keep=group)
    draft.schedule = draft.schedule.auto_unroll(stage, draft.knob(f"{stage}.unroll", (0, 16, 512)))
    return True


def transpose_in_shared(draft: Draft, stage: str) -> bool:
    """Turn a tile around in shared memory, so that both the reads and the writes coalesce."""
    if not (crossed := transposed_reads(draft.definition(stage))):
        return False
    *outer, rows, cols = draft.schedule.loops(stage)
    for loop in (rows, cols):
        draft.schedule = draft.schedule.split(loop, [draft.knob(f"{loop}.1", (8, 16, 32, 64))])
    draft.schedule = draft.schedule.reorder([f"{cols}.0", f"{rows}.1"])
    block = draft.fuse([*outer, f"{rows}.0", f"{cols}.0"], f"{stage}.block")
    draft.schedule = draft.schedule.bind(block, "blockIdx.x")
    threads = draft.knob(f"{stage}.threads", THREAD_COUNTS[1:5])
    _share_out(draft, [f"{rows}.1", f"{cols}.1"], f"{stage}.cell", threads, _width(draft, stage))
    for tensor in crossed:
        _pad_rows(draft, _stage_in_shared(draft, tensor, stage, block, threads), (0, 1, 2))
    return True


def split_rows(draft: Draft, stage: str) -> bool:
    """Many blocks for each of a few long rows. Each reduction gets kernels of its own first."""
    depth, group = reducing_rows(draft.state, stage) or (0, [])
    shape = draft.definition(stage).buffer.shape
    rows, length = draft.estimate(*shape[:depth]), draft.estimate(*shape[depth:])
    if not group or rows >= draft.target.cores or length < LONG_REDUCTION:
        return False
    others = set(unscheduled(draft.state)) - set(group)
    stretch = draft.knob(f"{stage}.stretch", STRETCHES)
    for name in group:
        if len(draft.definition(name).axes) > depth:
            draft.schedule = draft.schedule.inline(name)
        elif draft.definition(name).reduce_axes:
            factor_reduction(draft, name, stretch)

    # Every block combines the last partial results for itself, which saves a kernel.
    loops, across = draft.schedule.loops(stage), draft.knob(f"{stage}.across", (128, 256))
    column = draft.fuse(loops[depth:], f"{stage}.column")
    draft.schedule = draft.schedule.split(column, [stretch])
    block = draft.fuse([*loops[:depth], f"{column}.0"], f"{stage}.block")
    draft.schedule = draft.schedule.bind(block, "blockIdx.x")
    _share_out(draft, [f"{column}.1"], f"{stage}.cell", across, _width(draft, stage))
    for name in row_group(draft.state, stage, depth):
        draft.schedule = draft.schedule.compute_at(name, block)
        if terms := draft.schedule.loops(name)[depth:]:
            _share_out(draft, terms, f"{name}.part", across, 1)
    while left := [name for name in unscheduled(draft.state) if name not in others]:
        others.add(left[-1])
        if not reduce_across_threads(draft, left[-1]):
            thread_per_cell(draft, left[-1])
    return True


def _stage_in_shared(draft: Draft, tensor: str, reader: str, loop: str, threads: ir.Expr) -> str:
    """Returns a new copy of the tensor, which a block's threads make together at this loop."""
    copy = draft.cache_read(tensor, "shared", reader)
    inline_producers(draft, copy)
    draft.schedule = draft.schedule.compute_at(copy, loop)
    if loops := draft.schedule.loops(copy):
        _share_out(draft, loops, f"{copy}.cell", threads, _width(draft, copy))
    return copy


def _pad_rows(draft: Draft, copy: str, paddings: Sequence[int]) -> None:
    """Padding spreads a column of a shared tile over the banks."""
    if len(draft.definition(copy).axes) > 1:
        padding = draft.knob(f"{copy}.padding", paddings)
        draft.schedule = draft.schedule.layout(copy, padding=padding)


def _share_out(
    draft: Draft, loops: Sequence[str], name: str, threads: ir.Expr, width: ir.Expr | int
) -> None:
    """Neighbouring threads take neighbouring vectors of these loops' cells."""
    loop = draft.fuse(loops, name)
    draft.schedule = draft.schedule.split(loop, [threads, width])
    draft.schedule = draft.schedule.bind(f"{loop}.1", "threadIdx.x").vectorize(f"{loop}.2")


def inline_producers(draft: Draft, stage: str, keep: Sequence[str] = ()) -> None:
    """Padding and the like costs less to compute again than to pass through global memory."""
    for name in draft.definition(stage).reads:
        if name not in keep and is_private(draft.state, name, stage):
            producer = draft.state.stage(name)
            whole = len(producer.definition.axes) >= len(draft.definition(stage).axes)
            if whole and producer.at is None and not producer.definition.reduce_axes:
                draft.schedule = draft.schedule.inline(name)


def _width(draft: Draft, stage: str) -> ir.Expr:
    definition = draft.definition(stage)
    most = max(draft.target.lanes(cell.dtype) for cell in (definition.target, *definition.loads))
    return draft.knob(f"{stage}.lanes", [n for n in (1, 2, 4, 8) if n <= most], most)
