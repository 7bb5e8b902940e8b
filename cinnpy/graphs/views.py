"""Reshapes, transposes and slices cost nothing once their readers index the source instead.

heads[h, i, d] = q[i, 32 * h + d]
scores[h, i, j] = sum(heads[h, i, d] * ...)    becomes    sum(q[i, 32 * h + d] * ...)
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from cinnpy.graphs.dataflow import Dataflow, Stage, factors, length, plain_load
from cinnpy.graphs.splitting import divisions, without_quotients
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import is_gathered
from cinnpy.ir.dtypes import is_float
from cinnpy.ir.visitor import substitute
from cinnpy.schedule.stages import reads_in_place

# In nodes, as written out. Each Reshape after a Transpose can double the length of an index.
LONGEST_LOAD = 128
MODEST_SCALE = 2**-8  # A smaller one may be there to keep a sum from overflowing.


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
    # Heads that share a cache read cache[h // 4]. A later step splits h, which ends that division.
    is_split_later = factors(reader) and (_repeats(view) or divisions(reader))
    divides = reader.reduce_axes and divisions(
        without_quotients([changed])[0] if is_split_later else changed
    )
    return reader if is_too_long or divides else changed


def _repeats(view: Stage) -> bool:
    """Return whether neighbouring cells of a view, or whole runs of them, are the same cell."""
    (load,) = view.loads
    ranges = map(view.facts.bounds, load.indices)
    reached = math.prod(high - low + 1 for low, high in ranges)
    return reached < math.prod(map(length, view.buffer.shape))


def _longest_load(stage: Stage) -> int:
    return max(load.tree_size for load in stage.loads)


def _with_split_terms(stage: Stage) -> Stage:
    """A sum over k of x[k // 32, k % 32] becomes one over k.0 and k.1 of x[k.0, k.1]."""
    terms = dict(stage.reduce_axes)
    for division in divisions(stage):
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


def with_late_scales(flow: Dataflow) -> Dataflow:
    """Multiply a product's result by a number, in place of a pass that scales one of its factors.

    Exporters scale attention's keys so, after they have repeated them for each head:

        keys[h, j, d] = cache[h // 4, j, d] * 0.35     becomes a view, and the scores get the 0.35
    """
    stages, scales = {stage.name: stage for stage in flow.stages}, dict[str, float]()
    for stage in flow.stages:
        match stage.body, flow.readers[stage.name]:
            case ir.Binary("*", source, ir.Const(scale)), [reader] if factors(reader):
                load = plain_load(source)
            case _:
                continue
        if load is None or is_gathered(load) or not MODEST_SCALE <= abs(scale) <= 1:
            continue
        is_epilogue = load.buffer in stages and reads_in_place(stage, stages[load.buffer])
        is_one_factor = [x.buffer for x in factors(reader) or ()].count(stage.name) == 1
        if (
            is_float(load.dtype)
            and load.dtype == stage.buffer.dtype
            and is_one_factor
            and not is_epilogue
        ):
            stages[stage.name] = replace(stage, body=source)
            scales[reader.name] = scales.get(reader.name, 1) * scale
    scaled = [each for x in stages.values() for each in _scaled(x, scales.get(x.name))]
    return without_views(flow.with_stages(scaled)) if scales else flow


def _scaled(product: Stage, scale: float | None) -> list[Stage]:
    """Return the product under another name, and an epilogue that scales it under its own."""
    if scale is None:
        return [product]
    bare = replace(product, buffer=replace(product.buffer, name=f"{product.name}_unscaled"))
    body = ir.Binary("*", bare.target, ir.Const(scale, bare.buffer.dtype))
    return [bare, replace(product, body=body, nodes=())]
