"""What a workload needs, whatever its schedule."""

import math

from cinnpy.features.access import arithmetic
from cinnpy.ir.analysis import size_in_bytes
from cinnpy.ir.evaluate import Evaluator
from cinnpy.workloads import Workload


def flops_and_bytes(work: Workload) -> tuple[float, float]:
    """Each arithmetic instruction counts as two flops, as a peak rate counts it."""
    number, flops = Evaluator({}), 0.0
    for stage in work.stages:
        each = max(sum(arithmetic(stage.term)), bool(stage.reduce_axes))
        flops += 2 * each * math.prod(number(extent) for _, extent in stage.all_axes)
    return flops, float(
        sum(number(size_in_bytes(buffer)) for buffer in (*work.inputs, *work.outputs))
    )
