"""Bounds inference: which part of each stage is needed where it is computed, and so how long
each loop is. Consumers go first, and everything stays a formula in the knobs.

Say y[i] = a[i] + a[i + 2], with i split by the knob t, and a is computed at the outer loop:

    for i0 in range(ceil(n / t)):
        a, over some window
        for i1 in range(t):
            y[i0 * t + i1] = a[i0 * t + i1] + a[i0 * t + i1 + 2]

Each index of a is parted into what is fixed at that place, `i0 * t`, and what still moves. That is
`i1` in one load and `i1 + 2` in the other, which together run from 0 to t + 1. So a's *window*
starts at i0 * t and has t + 2 cells, and that is the length of a's loop. Where loads do not
share their fixed part, or are not linear, the window is the whole axis.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from cinnpy.ir import nodes as ir
from cinnpy.ir.linear import Linear, linear, never_negative
from cinnpy.ir.visitor import substitute
from cinnpy.schedule.state import Fuse, Loop, Split, Stage, State


@dataclass(frozen=True)
class Window:
    """The range of one dimension that a stage computes at a time."""

    start: Linear
    extent: ir.Expr
    fitted: bool  # It holds all that the consumers' loops reach, even past the tensor's edge.


@dataclass(frozen=True)
class Layout:
    windows: tuple[Window, ...]
    vthreads: tuple[Loop, ...]  # The enclosing vthread loops that each need a copy of the buffer.
    axes: Mapping[str, ir.Expr]  # The definition's axes in terms of loop variables.
    spatial_guards: tuple[ir.Expr, ...]  # For splits that overshoot.
    reduce_guards: tuple[ir.Expr, ...]
    edge_guards: Mapping[str, ir.Expr]  # By axis, for windows that stick out of the tensor.


@dataclass
class Bounds:
    stages: dict[str, Layout] = field(default_factory=dict)
    extents: dict[str, ir.Expr] = field(default_factory=dict)  # Of every loop, past and present.
    lets: dict[str, ir.Expr] = field(default_factory=dict)  # Fused loops' members, in order.
    leaves: dict[str, frozenset[str]] = field(default_factory=dict)

    def loops_behind(self, expr: ir.Expr) -> frozenset[str]:
        return frozenset().union(*(self.leaves[name] for name in expr.variables))


def infer_bounds(state: State) -> Bounds:
    bounds = Bounds()
    for stage in reversed(state.stages):
        bounds.leaves |= stage.leaves
        windows = _windows(state, stage, bounds)
        root_extents = [w.extent for w in windows] + [n for _, n in stage.definition.reduce_axes]
        bounds.extents |= _extents(stage, root_extents)
        bounds.stages[stage.name] = _layout(state, stage, windows, bounds)
    return bounds


def _windows(state: State, stage: Stage, bounds: Bounds) -> tuple[Window, ...]:
    shape = stage.definition.buffer.shape
    if stage.at is None:
        return tuple(Window(Linear(), extent, False) for extent in shape)
    # A shared buffer serves all of a block's threads, wherever their loops stand.
    spanned = (*ir.THREAD_AXES, "vthread") if stage.scope == "shared" else ()
    fixed = {loop.name for loop in state.enclosing(stage) if loop.kind not in spanned}
    reads = [
        [linear(substitute(index, bounds.stages[consumer.name].axes)) for index in load.indices]
        for consumer in state.consumers(stage.name)
        for load in consumer.definition.loads
        if load.buffer == stage.name
    ]
    return tuple(
        _window([read[d] for read in reads], fixed, bounds) or Window(Linear(), extent, False)
        for d, extent in enumerate(shape)
    )


def _window(indices: Sequence[Linear], fixed: set[str], bounds: Bounds) -> Window | None:
    """The range that covers all the indices, if they move together and linearly."""
    starts = [index.only(lambda atom, _: bounds.loops_behind(atom) <= fixed) for index in indices]
    if not starts or any(start != starts[0] for start in starts):
        return None
    lows, highs = [], []
    for index in indices:
        low = high = ir.as_expr(index.offset)
        for atom, step in index.only(lambda atom, _: atom not in starts[0].terms).terms.items():
            if not isinstance(atom, ir.Var):
                return None
            reach = (bounds.extents[atom.name] - 1) * step
            if never_negative(step):
                high = high + reach
            elif reach.is_static:
                low, high = low + ir.binary("min", reach, 0), high + ir.binary("max", reach, 0)
            else:
                return None
        lows.append(low)
        highs.append(high)
    low = reduce(lambda a, b: ir.binary("min", a, b), dict.fromkeys(lows))
    high = reduce(lambda a, b: ir.binary("max", a, b), dict.fromkeys(highs))
    return Window(starts[0] + linear(low), high - low + 1, True)


def _extents(stage: Stage, root_extents: Sequence[ir.Expr]) -> dict[str, ir.Expr]:
    extents = dict(zip(stage.roots, root_extents, strict=True))
    bound = {loop.name for loop in stage.loops if loop.kind in ir.GPU_AXES}
    for relation in stage.relations:
        if isinstance(relation, Fuse):
            extents[relation.fused] = ir.product(extents[member] for member in relation.members)
            continue
        left = extents[relation.parent]
        for piece, factor in zip(relation.pieces[:0:-1], relation.factors[::-1], strict=True):
            # A stage may be tiled first and then moved to where only part of it is needed.
            shrinks = stage.at and left.is_static and bound.isdisjoint(stage.leaves[piece])
            extents[piece] = ir.binary("min", factor, left) if shrinks else factor
            left = ir.ceil_div(left, extents[piece])
        extents[relation.pieces[0]] = left
    return extents


def _layout(state: State, stage: Stage, windows: tuple[Window, ...], bounds: Bounds) -> Layout:
    definition = stage.definition
    values, guards = _root_values(stage, bounds, hosts=len(state.family(stage)) > 1)
    axes = {
        axis: values[root] for (axis, _), root in zip(definition.all_axes, stage.roots, strict=True)
    }
    edges = {}
    for axis, window, extent in zip(definition.axes, windows, definition.buffer.shape, strict=True):
        axes[axis] = (window.start + linear(axes[axis])).to_expr()
        if window.fitted:
            parts = [window.start.offset, *window.start.terms.values()]
            plain = all(isinstance(atom, ir.Var) for atom in window.start.terms)
            above = ir.TRUE if plain and all(map(never_negative, parts)) else axes[axis] >= 0
            edges[axis] = above & (axes[axis] < extent)
    used = frozenset().union(*(bounds.loops_behind(w.start.to_expr()) for w in windows))
    vthreads = tuple(v for v in state.enclosing(stage) if v.kind == "vthread" and v.name in used)
    reducing = {loop.name for loop in stage.loops if loop.reduces}
    spatial = tuple(guard for guard in guards if reducing.isdisjoint(bounds.loops_behind(guard)))
    return Layout(
        windows, vthreads, axes, spatial, tuple(g for g in guards if g not in spatial), edges
    )


def _root_values(
    stage: Stage, bounds: Bounds, hosts: bool
) -> tuple[dict[str, ir.Expr], list[ir.Expr]]:
    values: dict[str, ir.Expr] = {loop.name: ir.Var(loop.name) for loop in stage.loops}
    guards = []
    for relation in reversed(stage.relations):
        parts = relation.pieces if isinstance(relation, Split) else relation.members
        strides = [ir.product(bounds.extents[p] for p in parts[d + 1 :]) for d in range(len(parts))]
        if isinstance(relation, Split):
            terms = (values[part] * stride for part, stride in zip(parts, strides, strict=True))
            values[relation.parent] = sum(terms, ir.ZERO)
            if len(parts) > 1:
                guards.append(values[relation.parent] < bounds.extents[relation.parent])
            continue
        for part, stride in zip(parts, strides, strict=True):
            digit = values[relation.fused] // stride
            # Hosted stages run outside this stage's guards, so for them even the first must wrap.
            bounds.lets[part] = digit % bounds.extents[part] if part != parts[0] or hosts else digit
            values[part] = ir.Var(part)
    return values, guards
