"""Bounds inference: which part of each stage is needed where it is computed, and so how long
each loop is. Consumers go first, and everything stays a formula in the knobs.

Say y[i] = a[i] + a[i + 2], with i split by the knob t, and a is computed at the outer loop:

    for i0 in range(ceil(n / t)):
        a, over some window
        for i1 in range(t):
            y[i0 * t + i1] = a[i0 * t + i1] + a[i0 * t + i1 + 2]

Each stage goes through three steps. For a, they are:

1. Its *window*. Each index of a is parted into what is fixed at that place, `i0 * t`, and what
   still moves. That is `i1` in one load and `i1 + 2` in the other, which together run from 0 to
   t + 1. So the window starts at i0 * t and has t + 2 cells. Where loads do not share their fixed
   part, or are neither linear nor a quotient, the window is the whole axis.
2. Its loops' extents, from the window down through its splits and fuses. Its one loop has t + 2.
3. Its axes, from the loops back up: a's axis is `i0 * t + j`. That may pass a's end, so it gets
   an *edge guard*. The stages that a reads then start from these.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from cinnpy.ir import nodes as ir
from cinnpy.ir.linear import Linear, linear, never_negative, sum_range
from cinnpy.ir.visitor import substitute
from cinnpy.schedule.state import Fuse, Loop, Split, Stage, State

# One buffer serves all the iterations of these kinds of loop, wherever they stand.
SERVED_AT_ONCE = {"shared": (*ir.THREAD_AXES, "vthread"), "warp": ("threadIdx.x",), "local": ()}


@dataclass(frozen=True)
class Window:
    """The range of one dimension that a stage computes at a time."""

    start: Linear
    extent: ir.Expr
    fitted: bool  # It holds all that the consumers' loops reach, even past the tensor's edge.


@dataclass(frozen=True)
class StageBounds:
    """What lowering needs to know of one stage."""

    windows: tuple[Window, ...]
    vthreads: tuple[Loop, ...]  # The enclosing vthread loops that each need a copy of the buffer.
    axes: Mapping[str, ir.Expr]  # The definition's axes in terms of loop variables.
    spatial_guards: tuple[ir.Expr, ...]  # For splits that overshoot.
    reduce_guards: tuple[ir.Expr, ...]
    edge_guards: Mapping[str, ir.Expr]  # By axis, for windows that stick out of the tensor.


@dataclass
class Bounds:
    """What has been inferred so far."""

    stages: dict[str, StageBounds] = field(default_factory=dict)
    extents: dict[str, ir.Expr] = field(default_factory=dict)  # Of every loop, past and present.
    lets: dict[str, ir.Expr] = field(default_factory=dict)  # Fused loops' members, in order.
    leaves: dict[str, frozenset[str]] = field(default_factory=dict)
    # Where whole axes were fused: the position that they spell, and the fused loop's value.
    fused_axes: list[tuple[Linear, Linear]] = field(default_factory=list)

    def loops_behind(self, expr: ir.Expr) -> frozenset[str]:
        """The present loops that a value depends on."""
        return frozenset().union(*(self.leaves[name] for name in expr.variables))

    def form(self, index: ir.Expr) -> Linear:
        """An index as a sum. If i and j were fused, `8 * i + j` is the fused loop's own value."""
        form = linear(index)
        for position, value in self.fused_axes:
            if position.terms.items() <= form.terms.items():
                form = form - position + value
        return form


def infer_bounds(state: State) -> Bounds:
    """The windows, extents and axes of all the stages."""
    bounds = Bounds()
    for stage in reversed(state.stages):
        bounds.leaves |= stage.leaves
        windows = _windows(state, stage, bounds)
        root_extents = [w.extent for w in windows] + [n for _, n in stage.definition.reduce_axes]
        bounds.extents |= _extents(stage, root_extents)
        bounds.stages[stage.name] = _stage_bounds(state, stage, windows, bounds)
    return bounds


def _windows(state: State, stage: Stage, bounds: Bounds) -> tuple[Window, ...]:
    """Step 1."""
    whole = tuple(Window(Linear(), n, fitted=False) for n in stage.definition.buffer.shape)
    if stage.at is None:
        return whole
    served = SERVED_AT_ONCE[stage.scope]
    fixed = {loop.name for loop in state.enclosing(stage) if loop.kind not in served}
    reads = [
        [bounds.form(substitute(index, bounds.stages[reader.name].axes)) for index in load.indices]
        for reader in state.consumers(stage.name)
        for load in reader.definition.loads
        if load.buffer == stage.name
    ]
    windows = tuple(
        _window([read[dimension] for read in reads], fixed, bounds) or everything
        for dimension, everything in enumerate(whole)
    )
    # A block's threads take the cells of a shared sum one at a time, so each cell past the axis's
    # end would cost them a reduction. A reader at the root has guards, and never asks for those.
    is_shared_sum = stage.scope == "shared" and stage.definition.reduce_axes
    if is_shared_sum and all(reader.at is None for reader in state.consumers(stage.name)):
        return tuple(map(_no_longer_than, windows, stage.definition.buffer.shape))
    return windows


def _no_longer_than(window: Window, axis: ir.Expr) -> Window:
    if not (axis.is_static and _starts_inside(window)):
        return window
    return replace(window, extent=ir.binary("min", window.extent, axis))


def _window(indices: Sequence[Linear], fixed: set[str], bounds: Bounds) -> Window | None:
    """The range that covers all the indices, if they move together."""
    reaches = [reach for index in indices if (reach := _reach(index, fixed, bounds))]
    if len(reaches) < max(len(indices), 1) or any(r.start != reaches[0].start for r in reaches):
        return None
    low = reduce(lambda a, b: ir.binary("min", a, b), dict.fromkeys(r.low for r in reaches))
    high = reduce(lambda a, b: ir.binary("max", a, b), dict.fromkeys(r.high for r in reaches))
    return Window(reaches[0].start + linear(low), high - low + 1, fitted=True)


class _Reach(NamedTuple):
    """An index's fixed part, and the least and the most that it adds to that."""

    start: Linear
    low: ir.Expr
    high: ir.Expr


def _reach(index: Linear, fixed: set[str], bounds: Bounds) -> _Reach | None:
    start = index.only(lambda atom, _: bounds.loops_behind(atom) <= fixed)
    moving = {atom: step for atom, step in index.terms.items() if atom not in start.terms}
    ranges = {}
    for atom, step in moving.items():
        if isinstance(atom, ir.Var):
            last = bounds.extents[atom.name] - 1
        elif quotient := _quotient_reach(atom, fixed, bounds):
            start, last = start + quotient.start * step, quotient.high
        else:
            return None
        if not (never_negative(step) or (last * step).is_static):
            return None
        ranges[atom] = ir.ZERO, last
    return _Reach(start, *sum_range(moving.items(), ir.as_expr(index.offset), ranges.__getitem__))


def _quotient_reach(atom: ir.Expr, fixed: set[str], bounds: Bounds) -> _Reach | None:
    """`(t * i0 + i1) // 4` starts at `t * i0 // 4`, and adds up to `(t - 1) // 4` if 4 divides t.

    Otherwise `t * i0` may be as much as 3 past a multiple of 4, which adds to the `t - 1`.
    """
    if not (isinstance(atom, ir.Binary) and atom.op == "//" and isinstance(atom.b, ir.Const)):
        return None
    inner = None if atom.is_data else _reach(bounds.form(atom.a), fixed, bounds)
    if inner is None or not inner.start.terms:
        return None
    parts = [*inner.start.terms.values(), inner.low]
    remainders = sum((ir.as_expr(part) % atom.b for part in parts), ir.ZERO)
    slack = ir.binary("min", remainders, 1) * (atom.b - 1)
    first = (inner.start.to_expr() + inner.low) // atom.b
    return _Reach(linear(first), ir.ZERO, (inner.high - inner.low + slack) // atom.b)


def _extents(stage: Stage, root_extents: Sequence[ir.Expr]) -> dict[str, ir.Expr]:
    """Step 2."""
    extents = dict(zip(stage.roots, root_extents, strict=True))
    bound = {loop.name for loop in stage.loops if loop.kind in ir.GPU_AXES}
    # A stage may be tiled first and then moved to where only part of it is needed. Its tiles then
    # shrink to that part, unless the hardware has fixed their size.
    may_shrink = stage.at is not None and not stage.intrinsic
    for relation in stage.relations:
        if isinstance(relation, Fuse):
            extents[relation.fused] = ir.product(extents[member] for member in relation.members)
            continue
        outermost, *inner = relation.pieces
        left = extents[relation.parent]
        for piece, factor in zip(reversed(inner), reversed(relation.factors), strict=True):
            shrinks = may_shrink and left.is_static and bound.isdisjoint(stage.leaves[piece])
            extents[piece] = ir.binary("min", factor, left) if shrinks else factor
            left = ir.ceil_div(left, extents[piece])
        extents[outermost] = left
    return extents


def _stage_bounds(
    state: State, stage: Stage, windows: tuple[Window, ...], bounds: Bounds
) -> StageBounds:
    """Step 3."""
    definition = stage.definition
    values, guards = _root_values(stage, bounds, hosts=len(state.family(stage)) > 1)
    names = [axis for axis, _ in definition.all_axes]
    axes = {axis: values[root] for axis, root in zip(names, stage.roots, strict=True)}
    edge_guards = {}
    for axis, window, extent in zip(definition.axes, windows, definition.buffer.shape, strict=True):
        axes[axis] = (window.start + linear(axes[axis])).to_expr()
        if window.fitted:
            above = ir.TRUE if _starts_inside(window) else axes[axis] >= 0
            edge_guards[axis] = above & (axes[axis] < extent)
    used = frozenset().union(*(bounds.loops_behind(w.start.to_expr()) for w in windows))
    reducing = {loop.name for loop in stage.loops if loop.reduces}
    spatial = tuple(guard for guard in guards if reducing.isdisjoint(bounds.loops_behind(guard)))
    return StageBounds(
        windows=windows,
        vthreads=tuple(x for x in state.enclosing(stage) if x.kind == "vthread" and x.name in used),
        axes=axes,
        spatial_guards=spatial,
        reduce_guards=tuple(guard for guard in guards if guard not in spatial),
        edge_guards=edge_guards,
    )


def _starts_inside(window: Window) -> bool:
    """Whether its form shows that it never starts before cell 0."""
    start = window.start
    is_plain = all(isinstance(atom, ir.Var) for atom in start.terms)
    return is_plain and all(map(never_negative, [start.offset, *start.terms.values()]))


def _root_values(
    stage: Stage, bounds: Bounds, hosts: bool
) -> tuple[dict[str, ir.Expr], list[ir.Expr]]:
    """Undo the splits and fuses: every past loop in terms of the present ones, and the guards."""
    values: dict[str, ir.Expr] = {loop.name: ir.Var(loop.name) for loop in stage.loops}
    guards = []
    for relation in reversed(stage.relations):
        parts = relation.pieces if isinstance(relation, Split) else relation.members
        strides = [ir.product(bounds.extents[p] for p in parts[d + 1 :]) for d in range(len(parts))]
        if isinstance(relation, Fuse):
            for part, stride in zip(parts, strides, strict=True):
                digit = values[relation.fused] // stride
                # Guests run outside this stage's guards, so for them even the first must wrap.
                wraps = part != parts[0] or hosts
                bounds.lets[part] = digit % bounds.extents[part] if wraps else digit
                values[part] = ir.Var(part)
        terms = (values[part] * stride for part, stride in zip(parts, strides, strict=True))
        position = sum(terms, ir.ZERO)
        if isinstance(relation, Split):
            values[relation.parent] = position
            if len(parts) > 1:
                guards.append(position < bounds.extents[relation.parent])
        elif stage.at is None and set(parts) <= set(stage.roots):
            bounds.fused_axes.append((linear(position), linear(values[relation.fused])))
    return values, guards
