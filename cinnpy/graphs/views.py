"""Reshapes, transposes and slices cost nothing once their readers index the source instead.

heads[h, i, d] = q[i, 32 * h + d]
scores[h, i, j] = sum(heads[h, i, d] * ...)    becomes    sum(q[i, 32 * h + d] * ...)
"""

from collections.abc import Mapping
from dataclasses import replace

from cinnpy.graphs.dataflow import Dataflow, Stage, length, plain_load
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import is_gathered
from cinnpy.ir.visitor import find, substitute

# In nodes, as written out. Each Reshape after a Transpose can double the length of an index.
LONGEST_LOAD = 128


def without_views(flow: Dataflow) -> Dataflow:
    """A view stays, as a copy, only where a reduction would have to divide to index it, or where
    an index would grow too long."""
    views: dict[str, Stage] = {}
    stages = []
    for stage in flow.stages:
        for name in [name for name in stage.reads if name in views]:
            stage = _seeing_through(stage, views[name])
        if _source(stage) is not None:
            views[stage.name] = stage
        stages.append(stage)
    return flow.with_stages(stages)


def _source(stage: Stage) -> ir.Load | None:
    """What a stage reads, if it is a view."""
    load = plain_load(stage.body)
    is_view = load is not None and load.dtype == stage.buffer.dtype and not is_gathered(load)
    return load if is_view else None


def _seeing_through(reader: Stage, view: Stage) -> Stage:
    def direct(load: ir.Load) -> ir.Expr:
        source = _source(view)
        if source is None or load.buffer != view.name or is_gathered(load):
            return load
        return substitute(source, dict(zip(view.axes, load.indices, strict=True)))

    changed = _with_split_terms(reader.with_loads(direct).simplified())
    is_too_long = _longest_load(changed) > max(_longest_load(reader), LONGEST_LOAD)
    return reader if is_too_long or (reader.reduce_axes and _divisions(changed)) else changed


def _longest_load(stage: Stage) -> int:
    return max(load.tree_size for load in stage.loads)


def _divisions(stage: Stage) -> list[ir.Binary]:
    """The quotients and remainders in its indices."""
    nodes = [node for load in stage.loads for node in find(load, ir.Binary)]
    return [node for node in nodes if node.op in ("//", "%")]


def _with_split_terms(stage: Stage) -> Stage:
    """A sum over k of x[k // 32, k % 32] becomes one over k.0 and k.1 of x[k.0, k.1]."""
    terms = dict(stage.reduce_axes)
    for division in _divisions(stage):
        match division:
            case ir.Binary(_, ir.Var(axis), ir.Const(int(inner))) if axis in terms:
                if length(terms[axis]) % inner == 0:
                    return _with_split_terms(_split(stage, axis, inner, terms))
    return stage


def _split(stage: Stage, axis: str, inner: int, terms: Mapping[str, ir.Expr]) -> Stage:
    assert isinstance(stage.body, ir.Reduce)
    high, low = f"{axis}.0", f"{axis}.1"
    pieces = [(high, ir.Const(length(terms[axis]) // inner)), (low, ir.Const(inner))]
    axes = [new for old in terms.items() for new in (pieces if old[0] == axis else [old])]
    body = substitute(stage.body, {axis: ir.Var(high) * inner + ir.Var(low)})
    return replace(stage, body=replace(body, axes=tuple(axes))).simplified()
