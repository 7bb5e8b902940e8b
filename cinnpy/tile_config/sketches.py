"""A tile config as the knobs of an ordinary sketch."""

from collections.abc import Callable
from functools import lru_cache

from cinnpy.errors import InputError
from cinnpy.ir.nodes import Knob
from cinnpy.schedule import Schedule
from cinnpy.space import Candidate, Draft, Sketch
from cinnpy.space.cpu_rules import vectorise_rows
from cinnpy.space.gpu_rules import spread_rows
from cinnpy.space.rules import inline_elementwise
from cinnpy.targets import Target
from cinnpy.tile_config.buckets import AXES, Bucket
from cinnpy.tile_config.configs import CPU_RANGES, GPU_KNOBS, Config
from cinnpy.workloads import Workload, workload
from cinnpy.workloads.values import Size

# An operator that takes rows and cols, as "softmax" or "rms_norm:dtype=float16", or such a
# function.
Program = str | Callable[..., Workload]


def instantiate(program: Program, where: Bucket, rows: int, cols: int) -> Workload:
    """The workload that serves this shape: with the bucket's range for each dynamic dimension."""
    extents = {
        name: Size(name, max(d.low, 1), d.high) if d.dynamic else size
        for name, d, size in zip(AXES, where, (rows, cols), strict=True)
    }
    return workload(program, **extents) if isinstance(program, str) else program(**extents)


@lru_cache(maxsize=256)
def tile_sketch(work: Workload, target: Target) -> Sketch:
    draft = Draft(inline_elementwise(Schedule.of(work)), target)
    last = work.stages[-1].name
    if target.is_gpu:
        warps, across, after = map(Knob, GPU_KNOBS)
        spread_rows(draft, last, across, warps * 32 // across, after, 1)
    else:
        rows, reduce_lanes, map_lanes = map(Knob, CPU_RANGES)
        vectorise_rows(
            draft,
            last,
            lambda: rows,
            lambda name: reduce_lanes if draft.definition(name).reduce_axes else map_lanes,
        )
    if len(draft.schedule.program.kernels) > 1:
        raise InputError(
            f"{work.name} is not row-wise: a row of its output must "
            "need only that row of each stage"
        )
    return Sketch(draft.schedule, target)


def candidate_for(work: Workload, target: Target, config: Config) -> Candidate:
    sketch = tile_sketch(work, target)
    if missing := set(sketch.knobs) - set(config):
        raise InputError(f"a config for {target.key} needs {', '.join(sorted(missing))}")
    if min(config.values()) < 1 or (
        target.is_gpu and 32 * config["warp_num"] < config["tree_reduce_num"]
    ):
        raise InputError(
            f"{dict(config)} has a value below 1, or more threads in a row than in a block"
        )
    return Candidate(sketch, tuple(config[knob] for knob in sketch.knobs))
