"""The CPU's rule for a network's matmuls, 1 x 1 convolutions and attention scores.

A block of the right operand's columns is a panel. A task keeps one panel in its cache while it
sweeps over a stretch of rows:

    in parallel, for each stretch of rows and each panel:
        for each tile of the stretch:
            for each strip of the panel:            a strip is two vectors wide
                for k in range(terms):              four steps at a time
                    for r in range(rows):           unrolled
                        tile[r, :] += x[r, k] * panel[k, strip, :]

Weights lie in panels already, and the code generator prefetches the next task's. Attention's keys
lie the other way round, as k[column, term], so a task first turns its own into a panel.
"""

import math
from dataclasses import dataclass

from cinnpy.ir import nodes as ir
from cinnpy.ir.dtypes import BYTES
from cinnpy.space.choices import divisors
from cinnpy.space.cpu_convolution import TASKS_PER_CORE, packed_product, quickest_tiles
from cinnpy.space.cpu_rules import lanes_of, pack_panel
from cinnpy.space.draft import Draft, reused_reduction, tiled_stage
from cinnpy.targets import Target

MOST_ROWS = 8  # Of a tile. Rows that lie 4 KB apart share one set of the cache, which has 8 lines.
FEWEST_ROWS = 8  # Of a product. With fewer, reading the panels is all that takes time.
STEPS_AT_A_TIME = 4
STRETCH_TILES = 24  # Enough to repay fetching a panel, and few enough to stay in the cache.
TURNED_STRETCH_TILES = 256  # Turning a panel costs far more than fetching one.


@dataclass(frozen=True)
class Product:
    """What the rule needs to know of a product."""

    operand: ir.Load  # The factor that the output's last axis moves.
    is_turned: bool  # It must be turned into panels.
    panel_axes: list[int]  # The output's other axes that move it.
    row_axes: list[int]  # Those that do not.


def _product_in(draft: Draft, stage: str) -> Product | None:
    """Describe this kernel, if the rule suits it. A plain matmul of two axes is left to others."""
    if (core := reused_reduction(draft.state, stage)) is None or draft.state.workload.sizes:
        return None
    definition, packed = draft.definition(core), packed_product(draft, stage)
    match definition.body:
        case ir.Reduce("sum", terms, ir.Binary("*", ir.Load() as left, ir.Load() as right)):
            *outer, last = definition.axes
        case _:
            return None
    panel_axes = [d for d, axis in enumerate(outer) if axis in right.variables]
    row_axes = [d for d in range(len(outer)) if d not in panel_axes]
    if len(outer) < 2 or not row_axes or last in left.variables or last not in right.variables:
        return None
    shape, width = definition.buffer.shape, 2 * lanes_of(draft, core)
    if packed:
        has_own_panels = packed.block_axis is not None or not panel_axes
        suits = (
            has_own_panels and not packed.sliding_axes and draft.estimate(shape[-1]) % width == 0
        )
        panel_columns = draft.estimate(shape[-1])
    else:
        is_input = any(buffer.name == right.buffer for buffer in draft.state.workload.inputs)
        is_turned = len(terms) == 1 and terms[0][0] in right.indices[-1].variables
        has_plain_columns = [i for i in right.indices if last in i.variables] == [ir.Var(last)]
        suits = is_input and is_turned and has_plain_columns and bool(panel_axes)
        suits &= left.buffer != right.buffer and draft.estimate(shape[-1]) >= width
        panel_columns = width
    panel_bytes = draft.estimate(*dict(terms).values()) * panel_columns * BYTES[right.dtype]
    fits = panel_bytes <= min(draft.target.l2_bytes, draft.target.local_bytes // 2)
    if suits and fits and draft.estimate(shape[row_axes[-1]]) >= FEWEST_ROWS:
        return Product(right, packed is None, panel_axes, row_axes)
    return None


def panel_product(draft: Draft, stage: str) -> bool:
    """Tile a product in stretches of rows that share a panel."""
    if (found := _product_in(draft, stage)) is None:
        return False
    core = str(tiled_stage(draft, stage))
    definition, loops = draft.definition(core), draft.schedule.loops(core)
    *shape, columns = (draft.estimate(extent) for extent in definition.buffer.shape)
    *outer_rows, row_axis = found.row_axes
    rows, lanes, (*summing, terms) = loops[row_axis], loops[len(shape)], loops[len(shape) + 1 :]

    width = 2 * lanes_of(draft, core)
    heights = range(1, min(MOST_ROWS, (draft.target.max_registers - 3) // 2) + 1)
    height, _ = max(quickest_tiles(shape[row_axis], [(n, 2) for n in heights]))
    depth = draft.estimate(definition.reduce_axes[-1][1])
    steps = max(n for n in divisors(depth) if n <= STEPS_AT_A_TIME)
    strips, operands = math.ceil(columns / width), math.prod(shape[d] for d in found.panel_axes)
    if found.is_turned:
        strip_bytes = depth * width * BYTES[found.operand.dtype]
        strips = _strips_to_turn(strips, operands, strip_bytes, draft.target)
    schedule = draft.schedule.split(rows, [height]).split(lanes, [strips, width])
    schedule = schedule.split(terms, [steps])
    panels = [*(loops[d] for d in found.panel_axes), f"{lanes}.0"]
    sweep = [*(loops[d] for d in outer_rows), f"{rows}.0"]
    summing, unrolled = [*summing, f"{terms}.0"], [f"{terms}.1", f"{rows}.1"]
    schedule = schedule.reorder([*panels, *sweep, f"{lanes}.1", *summing, *unrolled, f"{lanes}.2"])
    schedule = schedule.reverse_compute_at(stage, f"{lanes}.1")
    stored_rows, stored_lanes = schedule.loops(stage)[-2:]
    for loop in (*unrolled, stored_rows):
        schedule = schedule.unroll(loop)
    draft.schedule = schedule.vectorize(f"{lanes}.2").vectorize(stored_lanes)

    tiles = math.prod(shape[d] for d in outer_rows) * math.ceil(shape[row_axis] / height)
    count = operands * math.ceil(columns / (strips * width))
    longest = TURNED_STRETCH_TILES if found.is_turned else STRETCH_TILES
    stretches = math.ceil(max(tiles / longest, TASKS_PER_CORE * draft.target.cores / count))
    swept = draft.fuse(sweep, f"{stage}.sweep")
    draft.schedule = draft.schedule.split(swept, [math.ceil(tiles / stretches)])
    draft.schedule = draft.schedule.reorder([f"{swept}.0", *panels])
    task = draft.fuse([f"{swept}.0", *panels], f"{stage}.task")
    draft.schedule = draft.schedule.parallel(task)
    if found.is_turned:
        # Rows an even number of strips apart would crowd into a few sets of the cache.
        padding = 0 if strips % 2 else width
        pack_panel(draft, found.operand, core, definition.axes[-1], task, ir.Const(width), padding)
    return True


def _strips_to_turn(strips: int, operands: int, strip_bytes: int, target: Target) -> int:
    """Return the strips in a turned panel: many, for long runs of stores, and none left over."""
    fitting = min(target.l2_bytes, target.local_bytes) // 2 // strip_bytes
    most = max(min(strips, fitting, operands * strips // (TASKS_PER_CORE * target.cores)), 1)
    return min(range(most, most // 2, -1), key=lambda n: -strips % n)
