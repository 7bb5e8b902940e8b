"""What a model has seen, so that it can say when a task is unlike its training data."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from cinnpy.data import Dataset
from cinnpy.ir import nodes as ir
from cinnpy.space import Sketch
from cinnpy.workloads import Definition, Workload

# For each thing that is new, the standard deviation that it adds to a task's level in log seconds,
# and the factor on a candidate's own. docs/benchmarks.md has the coverage that they give.
WIDENING = {"devices": (0.3, 1.3), "types": (0.3, 1.2), "operators": (0.25, 1.3)}
UNKNOWN_TO_THE_MODEL = {"devices": "the device {}", "types": "the type {}", "operators": "any {}"}

Traits = Mapping[str, Sequence[str]]  # Some "devices", "types" and "operators".


def traits_of(sketches: Iterable[Sketch]) -> Traits:
    """All that occur among them."""
    distinct = {(sketch.device, sketch.workload) for sketch in sketches}
    return {
        "devices": sorted({device for device, _ in distinct}),
        "types": sorted({buffer.dtype for _, work in distinct for buffer in work.inputs}),
        "operators": sorted({operator_kind(work) for _, work in distinct}),
    }


def card_of(data: Dataset, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a model was trained on: this data, after whatever its `earlier` card says."""
    templates = [template for template, _, _ in data.candidates.groups()]
    traits = traits_of(each for each in templates if isinstance(each, Sketch))
    card: dict[str, Any] = {"records": len(data), "tasks": len(set(data.tasks)), **traits}
    card["devices"] = sorted({each.device for each in templates})
    if earlier is None:
        return card
    # What an older card does not record stays unknown.
    sums = {name: earlier[name] + card[name] for name in card if name in earlier}
    return {**earlier, **sums, **{kind: sorted(set(sums[kind])) for kind in traits if kind in sums}}


def new_traits(sketch: Sketch, seen: Traits) -> Traits:
    """Those of the sketch that are not among the seen. A kind that was not recorded is left out."""
    new = {
        kind: [name for name in names if name not in seen.get(kind, names)]
        for kind, names in traits_of([sketch]).items()
    }
    return {kind: names for kind, names in new.items() if names}


def unfamiliar_warning(new: Sequence[str]) -> str:
    """A sentence for what a model's `unfamiliar` gave."""
    return f"the model was not trained on {' or '.join(new)}, so its intervals are wider"


@lru_cache(maxsize=4096)
def operator_kind(work: Workload) -> str:
    """What it is by its structure, since a name says nothing of a user's or an imported one."""
    kinds = [_reduction_kind(stage) for stage in work.stages if stage.reduce_axes]
    if len(kinds) > 1:
        return "chain of reductions"
    if kinds:
        return kinds[0]
    return "transposition" if any(map(_transposes, work.stages)) else "elementwise operator"


def _reduction_kind(stage: Definition) -> str:
    summed = {axis for axis, extent in stage.reduce_axes if extent != ir.as_expr(1)}
    indices = [index.variables for load in stage.loads for index in load.indices]
    sliding = {axis for each in indices if each - summed for axis in each & summed}
    if len(stage.reads) < 2:
        return "pooling" if sliding else "reduction"
    if not sliding:
        return "matrix product"
    return "depthwise convolution" if sliding == summed else "convolution"


def _transposes(stage: Definition) -> bool:
    """Whether the axis that is innermost in its output is an outer one of an input."""
    moving = {axis for axis, extent in stage.all_axes if extent != ir.as_expr(1)}
    innermost = set([axis for axis in stage.axes if axis in moving][-1:])
    for load in stage.loads:
        indices = [index.variables for index in load.indices if index.variables & moving]
        if innermost & load.variables and not innermost & indices[-1]:
            return True
    return False
