"""What a workload needs, whatever its schedule."""

import math

from cinnpy.features.access import arithmetic
from cinnpy.features.walk import occurrences
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import size_in_bytes
from cinnpy.ir.evaluate import Evaluator
from cinnpy.targets import Target
from cinnpy.workloads import Definition, Workload

LAUNCH_SECONDS = {True: 3e-6, False: 1e-6}  # Of a GPU kernel, and of a parallel region.


def least_seconds(work: Workload, target: Target) -> float:
    """Its time at the device's peak rates, those of any tensor cores included."""
    flops, moved = flops_and_bytes(work)
    gflops = max((target.peak_gflops(each.dtype) for each in work.inputs), default=target.gflops)
    if gflops > target.gflops:  # A tensor core widens its factors for nothing.
        flops = 2 * sum(_terms(stage) for stage in work.stages)
    return max(flops / gflops, moved / target.gbps) / 1e9 + LAUNCH_SECONDS[target.is_gpu]


def flops_and_bytes(work: Workload, with_casts: bool = False) -> tuple[float, float]:
    """Each arithmetic instruction counts as two flops, as a peak rate counts it.

    A kernel converts a cell once and uses it many times, so by default a cast is free.
    """
    number, flops = Evaluator({}), 0.0
    for stage in work.stages:
        casts = sum(
            times
            for node, times in occurrences(stage.term).items()
            if isinstance(node, ir.Cast) and node.reads_memory and not with_casts
        )
        each = max(sum(arithmetic(stage.term)) - casts, bool(stage.reduce_axes))
        flops += 2 * each * _terms(stage)
    return flops, float(
        sum(number(size_in_bytes(buffer)) for buffer in (*work.inputs, *work.outputs))
    )


def _terms(stage: Definition) -> int:
    return math.prod(Evaluator({})(extent) for _, extent in stage.all_axes)
