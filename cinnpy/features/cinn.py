"""CINN's 42 features, in its order. Each is log2(1 + v) of a sum over all loop records.

Three of its counting faults are mended: an unknown length is estimated and not -1, an operation
is float or int by its operands, and index arithmetic counts wherever it stands.
"""

import numpy as np

from cinnpy.features.feature import Feature
from cinnpy.features.walk import Column, Walk
from cinnpy.ir.nodes import GPU_AXES

ARITHMETIC = {
    "add_or_sub": "additions, subtractions and negations",
    "mul": "multiplications",
    "div_or_mod": "divisions and remainders",
    "cmp": "comparisons",
    "math_func": "calls of math functions",
    "other_call": "casts and named values",
}
REDUCTIONS = {
    "reduce_sum_or_sub": "sums across threads",
    "reduce_mul": "products across threads",
    "reduce_div": "quotients across threads (none exist in this IR)",
    "reduce_max_or_min": "maxima and minima across threads",
    "broadcast": "loads that all lanes of a vector share",
}
UNTYPED = {
    "bool_op": "and, or and not",
    "select_op": "selects, guards, minima and maxima",
    "mem_alloc": "buffer allocations",
    "mem_free": "buffer releases",
    "mem_read": "loads",
    "mem_write": "stores",
}
LOOP_CLASSES = {
    "serial": "serial",
    "gpu_bound": "GPU-bound or vthread",
    "parallel": "parallel",
    "unroll": "unrolled",
    "vector": "vectorized",
}
LENGTH_NAMES = {axis: f"{axis.replace('Idx.', '_idx_')}_length" for axis in GPU_AXES}
LENGTH_NAMES |= {
    "vthread": "vthread_length",
    "parallel": "vthread_length",
    "vector": "vectorize_factor",
}


def _typed(classes: dict[str, str]) -> dict[str, str]:
    return {
        f"{t}_{name}": f"Runs of {t} {text}"
        for t in ("float", "int")
        for name, text in classes.items()
    }


DEFINITIONS = {
    "is_gpu": "1 on a GPU target",
    **_typed(ARITHMETIC),
    **{name: f"Runs of {text}" for name, text in UNTYPED.items()},
    **_typed(REDUCTIONS),
    **{
        f"{name}_loops": f"Number of {text} loops, the root counted as serial"
        for name, text in LOOP_CLASSES.items()
    },
    **{LENGTH_NAMES[axis]: f"Iterations of loops bound to {axis}" for axis in GPU_AXES},
    "vthread_length": "Iterations of vthread and parallel loops",
    "vectorize_factor": "Iterations of vectorized loops",
}
FEATURES = tuple(
    Feature(name, "log2(1 + count)", text, "cinn") for name, text in DEFINITIONS.items()
)


def cinn_features(walk: Walk) -> dict[str, Column]:
    totals: dict[str, Column] = dict.fromkeys(DEFINITIONS, 0.0) | {
        "is_gpu": float(walk.target.is_gpu)
    }
    for loop in walk.loops:
        for name, count in loop.counts.items():
            totals[name] = totals[name] + count * loop.runs
        totals[f"{loop.kind if loop.kind in LOOP_CLASSES else 'gpu_bound'}_loops"] += 1
        if name := LENGTH_NAMES.get(loop.kind, ""):
            totals[name] = totals[name] + loop.runs
    return {name: np.log2(1 + total) for name, total in totals.items()}
