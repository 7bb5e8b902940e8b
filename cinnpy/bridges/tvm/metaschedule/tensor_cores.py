"""TVM's tensor-core traces, as configs of our own tensor-core sketch.

TVM's rule cuts a product into tiles of one instruction, and then splits the loops over those tiles:

    rows, columns:  blockIdx.y, blockIdx.x, warps, and two levels inside a warp
    the sum:        steps of the main loop, and two levels inside a step

So the decisions [4, 2, 2, 1, 4] for the rows mean 8 blocks of 2 warps, each with 4 x 16 rows. The
blocks, the warps, the tiles and the pipeline are TVM's. The instructions and the epilogue are ours.
"""

import re
from math import prod

from cinnpy.bridges.tvm.metaschedule.traces import TILE_SAMPLERS, Trace
from cinnpy.errors import InputError
from cinnpy.schedule.contractions import contraction_of
from cinnpy.space.tile_configs import TileConfig
from cinnpy.workloads import Workload

INSTRUCTION_SHAPE = re.compile(r"mma_sync_m?(\d+)[xn](\d+)[xk](\d+)")
USUAL_LEVELS = [5, 5, 3]
WARP_LEVEL = 2


def uses_intrinsics(trace: Trace) -> bool:
    """Return whether the trace turns some loops into special instructions."""
    return any(step.kind in ("Blockize", "Tensorize") for step in trace.instructions)


def tile_config(trace: Trace, work: Workload) -> TileConfig:
    """Return the tile config that the trace's decisions amount to."""
    steps = trace.instructions
    tiles = [[trace.knobs[v] for v in step.outputs] for step in steps if step.kind in TILE_SAMPLERS]
    shape = INSTRUCTION_SHAPE.search(" ".join(map(str, _annotations(trace, "auto_tensorize"))))
    if shape is None or [len(tile) for tile in tiles[-3:]] != USUAL_LEVELS:
        raise InputError("the trace uses an intrinsic, but not as TVM's rule for tensor cores does")
    *batches, rows, columns, terms = tiles
    if any(prod(batch[WARP_LEVEL:]) > 1 for batch in batches):
        raise InputError("a block on tensor cores takes several matrices of a batch")
    if not all(0 < prod(tile) < 2**31 for tile in tiles):
        raise InputError("the trace's tiles do not multiply to the workload's extents")
    m, n, k = map(int, shape.groups())
    if _has_rows_second(work):
        rows, columns = columns, rows
        m, n = n, m
    pipelines = _annotations(trace, "software_pipeline_stage")
    # The first copy of these is the result's, on its way out.
    widths = [trace.knobs.get(v, v) for v in _annotations(trace, "cooperative_fetch")[-2:]]
    return TileConfig(
        block_m=m * prod(rows[WARP_LEVEL:]),
        block_n=n * prod(columns[WARP_LEVEL:]),
        block_k=k * prod(terms[1:]),
        warps_m=rows[WARP_LEVEL],
        warps_n=columns[WARP_LEVEL],
        stages=max((max(steps) + 1 for steps in pipelines), default=1),
        group=rows[1],
        lanes=max(min(widths, default=1), 1),
        is_padded=True,
    )


def _has_rows_second(work: Workload) -> bool:
    """Return whether the result's rows come from the second factor. TVM's come from the first."""
    for stage in work.stages:
        if product := contraction_of(stage):
            return product.left.variables != stage.term.operands[0].variables
    return False


def _annotations(trace: Trace, key: str) -> list:
    steps = [step for step in trace.instructions if step.kind == "Annotate"]
    return [step.inputs[1] for step in steps if step.attributes[0].endswith(key)]
