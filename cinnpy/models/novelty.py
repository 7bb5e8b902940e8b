"""What a model has seen, so that it can say when a task is unlike its training data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cinnpy.data import Dataset
from cinnpy.ir import nodes as ir
from cinnpy.models.estimates import Prior
from cinnpy.space import Candidates
from cinnpy.space.described import sketch_of
from cinnpy.space.routines import Routine
from cinnpy.space.template import Template
from cinnpy.workloads import Definition, Workload

# For each thing that is new, the standard deviation that it adds to a task's level in log seconds,
# and the factor on a candidate's own. docs/benchmarks.md has the coverage that they give.
WIDENING = {"devices": (0.3, 1.3), "types": (0.3, 1.2), "operators": (0.25, 1.3)}
# A library's calls are tuned for each GPU by its maker, so they differ less than our kernels do.
WIDENING_OF_CALLS = {"devices": (0.12, 1.2), "operators": (0.2, 1.3)}
UNKNOWN_TO_THE_MODEL = {"devices": "the device {}", "types": "the type {}", "operators": "any {}"}

TYPE_FAMILIES = {"float16": "16-bit", "bfloat16": "16-bit"}

Traits = Mapping[str, Sequence[str]]  # Some "devices", "types" and "operators".


def traits_of(templates: Iterable[Template]) -> Traits:
    """Return the devices, types and kinds of operator of these sketches. A table has none."""
    templates = list(templates)
    if routines := [each for each in templates if isinstance(each, Routine)]:
        # A library has other kernels for each type, so a routine is known only in the types seen.
        kinds = {
            f"{TYPE_FAMILIES.get(each.dtype, each.dtype)} {each.operator}" for each in routines
        }
        devices = {each.device for each in routines}
        return {"devices": sorted(devices), "types": [], "operators": sorted(kinds)}
    distinct = {(each.device, each.workload) for each in map(sketch_of, templates) if each}
    return {
        "devices": sorted({device for device, _ in distinct}),
        "types": sorted({buffer.dtype for _, work in distinct for buffer in work.inputs}),
        "operators": sorted({operator_kind(work) for _, work in distinct}),
    }


def device_of(template: Template) -> str:
    """Return the device that a template's features are for, whatever a user has called it."""
    return (sketch_of(template) or template).device


def card_of(data: Dataset, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Describe what a model was trained on: this data, after whatever its `earlier` card says."""
    templates = [template for template, _, _ in data.candidates.groups()]
    traits = traits_of(templates)
    card: dict[str, Any] = {"records": len(data), "tasks": len(set(data.tasks)), **traits}
    card["devices"] = sorted({device_of(each) for each in templates})
    if earlier is None:
        return card
    # What an older card does not record stays unknown.
    sums = {name: earlier[name] + card[name] for name in card if name in earlier}
    return {**earlier, **sums, **{kind: sorted(set(sums[kind])) for kind in traits if kind in sums}}


def new_traits(template: Template, seen: Traits) -> Traits:
    """Return a sketch's traits that were not seen. A kind that was not recorded is left out."""
    new = {
        kind: [name for name in names if name not in seen.get(kind, names)]
        for kind, names in traits_of([template]).items()
    }
    return {kind: names for kind, names in new.items() if names}


def widenings(template: Template, seen: Traits) -> list[tuple[float, float]]:
    """Return the entry of WIDENING for each kind of trait that is new in a template."""
    table = WIDENING_OF_CALLS if isinstance(template, Routine) else WIDENING
    return [table[kind] for kind in new_traits(template, seen)]


def widened(prior: Prior, candidates: Candidates, seen: Traits) -> Prior:
    """Return the prior, with larger errors for the candidates that have new traits."""
    candidate_std, task_std = prior.candidate_std.copy(), prior.task_std.copy()
    for template, rows, _ in candidates.groups():
        for added, factor in widenings(template, seen):
            task_std[rows] = np.hypot(task_std[rows], added)
            candidate_std[rows] *= factor
    return replace(prior, candidate_std=candidate_std, task_std=task_std)


def unfamiliar(candidates: Candidates, seen: Traits) -> list[str]:
    """Name the candidates' new traits, each once."""
    found = [
        UNKNOWN_TO_THE_MODEL[kind].format(name)
        for template, _, _ in candidates.groups()
        for kind, names in new_traits(template, seen).items()
        for name in names
    ]
    return list(dict.fromkeys(found))


def unfamiliar_warning(new: Sequence[str]) -> str:
    """Return a sentence for what a model's `unfamiliar` gave."""
    return f"the model was not trained on {' or '.join(new)}, so its intervals are wider"


@lru_cache(maxsize=4096)
def operator_kind(work: Workload) -> str:
    """Name a workload's kind by its structure, since a user's own name for it says nothing."""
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
    """Return whether the innermost axis of the stage's output is an outer one of an input."""
    moving = {axis for axis, extent in stage.all_axes if extent != ir.as_expr(1)}
    innermost = set([axis for axis in stage.axes if axis in moving][-1:])
    for load in stage.loads:
        indices = [index.variables for index in load.indices if index.variables & moving]
        if innermost & load.variables and not innermost & indices[-1]:
            return True
    return False
