"""The primitives that add, remove and move stages.

Each shows a loop nest before its step on the left, and after it on the right.
"""

from collections.abc import Sequence
from dataclasses import replace

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import is_gathered
from cinnpy.ir.serial import unique_name
from cinnpy.ir.simplify import is_index
from cinnpy.ir.visitor import rewrite, substitute
from cinnpy.schedule.bounds import infer_bounds
from cinnpy.schedule.loops import checked_count
from cinnpy.schedule.state import Fuse, Layout, Loop, Split, Stage, State
from cinnpy.workloads import Definition


def cache_read(state: State, tensor: str, scope: str, readers: Sequence[str]) -> State:
    """The readers use a copy of the tensor, which `compute_at` can then make small.

    for i in range(8):          for d0 in range(8):
        y[i] = 2 * x[i]             x_shared[d0] = x[d0]
                                for i in range(8):
                                    y[i] = 2 * x_shared[i]
    """
    source = state.buffer(tensor)
    if not readers or any(tensor not in state.stage(name).definition.reads for name in readers):
        raise ScheduleError(f"each of the readers must read {tensor}")
    loads = [load for name in readers for load in state.stage(name).definition.loads]
    if any(load.buffer == tensor and is_gathered(load) for load in loads):
        raise ScheduleError(f"data decides which cells of {tensor} are read, so it has no tile")
    buffer = _cache(state, source, scope)
    axes = tuple(f"d{number}" for number in range(len(source.shape)))
    copy = Definition(buffer, axes, ir.Load(tensor, tuple(map(ir.Var, axes)), source.dtype))
    first = next(stage for stage in state.stages if stage.name in readers)
    state = state.swap(first, copy, first)
    for name in readers:
        state = _replace_loads(state, state.stage(name), tensor, copy.target, axes)
    return state


def cache_write(state: State, stage: str, scope: str) -> State:
    """A new stage does the work, and the old one copies its result.

    for i in range(8):          for i in range(8):
        y[i] = 2 * x[i]             y_local[i] = 2 * x[i]
                                for i in range(8):
                                    y[i] = y_local[i]

    If the stage has been tiled, the new one takes over its loops, and the copy's own are called
    STAGE.AXIS.copy.
    """
    old = state.stage(stage)
    definition = old.definition
    buffer = replace(_cache(state, definition.buffer, scope), dtype=definition.body.dtype)
    cached = replace(definition, buffer=buffer)
    copy = replace(definition, body=cached.target)
    if _is_untouched(state, old):
        return state.swap(old, cached, copy)
    if old.at or old.layout or old.intrinsic:
        raise ScheduleError(
            f"{stage} has been moved or laid out already; this step must come first"
        )
    taken = [*state.loop_names, *Stage.of(copy).roots]
    return state.swap(old, replace(old, definition=cached), Stage.of(copy, taken))


def set_scope(state: State, stage: str, scope: str) -> State:
    """Once it is computed in a consumer's loop, the stage is held there. As shared:

    allocate local a[4]         allocate shared a[4]
    """
    old = state.stage(stage)
    buffer = replace(old.definition.buffer, scope=_checked_scope(scope))
    return state.swap(old, replace(old, definition=replace(old.definition, buffer=buffer)))


def inline(state: State, stage: str) -> State:
    """The stage goes, and its formula stands wherever it was read.

    for i in range(8):          for i in range(8):
        a[i] = 2 * x[i]             y[i] = 2 * x[i] + 1
    for i in range(8):
        y[i] = a[i] + 1
    """
    return inlined(state, untouched(state, stage))


def inlined(state: State, old: Stage) -> State:
    """The state without a stage, whatever its loops were."""
    stage, definition = old.name, old.definition
    if stage in state.workload.output_names or definition.reduce_axes:
        raise ScheduleError(
            f"{stage} is {'a reduction' if definition.reduce_axes else 'an output'}"
        )
    value = ir.cast(definition.body, definition.buffer.dtype)
    if is_index(value):  # The consumers' arithmetic on it may overflow, so it is not exact.
        value = ir.as_data(value)
    for consumer in state.consumers(stage):
        state = _replace_loads(state, consumer, stage, value, definition.axes)
    return state.swap(old)


def compute_at(state: State, stage: str, loop: str | None) -> State:
    """The stage moves into a consumer's loop, and shrinks to what one iteration needs. At i:

    for i in range(8):              for i in range(8):
        for j in range(4):              for j in range(4):
            a[i, j] = ...                   a[0, j] = ...
    for i in range(8):                  for j in range(4):
        for j in range(4):                  y[i, j] = a[0, j] + 1
            y[i, j] = a[i, j] + 1
    """
    old = state.stage(stage)
    if loop is not None and any(s is state.locate(loop)[0] for s in state.family(old)):
        raise ScheduleError(f"{loop} is inside {stage} itself")
    return state.swap(old, replace(old, at=loop))


def reverse_compute_at(state: State, stage: str, loop: str) -> State:
    """The consumer takes over the loops down to `loop`, and the producer is computed there.

    That turns the step into a compute_at, so the consumer still covers all of its cells. At i.0:

    for i.0 in range(2):            for i.0 in range(2):
        for i.1 in range(4):            for i.1 in range(4):
            a[4 * i.0 + i.1] = ...          a[i.1] = ...
    for i in range(8):                  for i in range(4):
        y[i] = a[i] + 1                     y[4 * i.0 + i] = a[i] + 1
    """
    consumer, (producer, depth) = untouched(state, stage), state.locate(loop)
    if not reads_in_place(consumer.definition, producer.definition):
        raise ScheduleError(f"{stage} must read {producer.name} cell for cell, and not reduce")
    outer, inner = producer.loops[: depth + 1], producer.loops[depth + 1 :]
    if producer.at is not None or any(each.reduces for each in outer):
        raise ScheduleError(f"{producer.name} must be at the root and complete a tile in {loop}")
    outside = {
        name for name, leaves in producer.leaves.items() if leaves <= {o.name for o in outer}
    }
    inside = {name for name, leaves in producer.leaves.items() if leaves <= {i.name for i in inner}}
    moved = [r for r in producer.relations if _source(r) in outside]
    kept = [r for r in producer.relations if _source(r) in inside]
    producer_roots, consumer_roots = list(producer.roots), list(consumer.roots)
    for axis, (root, own) in enumerate(zip(producer.roots, consumer.roots, strict=False)):
        if root in inside:
            outer += (Loop(own),)
            continue
        tile = unique_name(f"{root}.tile", state.loop_names)
        consumer_roots[axis], producer_roots[axis] = root, tile
        if root in outside:
            inner = (Loop(tile), *inner)
            continue
        split = next(r for r in producer.relations if root in _sources(r))
        cut = sum(piece in outside for piece in split.pieces) if isinstance(split, Split) else 0
        if not (isinstance(split, Split) and cut and inside.issuperset(split.pieces[cut:])):
            raise ScheduleError(f"the part of {root} inside {loop} is not one dense range")
        width = ir.product(split.factors[cut - 1 :])
        moved.insert(0, Split(root, (*split.pieces[:cut], own), (*split.factors[: cut - 1], width)))
        kept.insert(0, Split(tile, split.pieces[cut:], split.factors[cut:]))
        outer += (Loop(own),)
    tiled = replace(
        producer, roots=tuple(producer_roots), loops=inner, relations=tuple(kept), at=loop
    )
    around = replace(consumer, roots=tuple(consumer_roots), loops=outer, relations=tuple(moved))
    return state.swap(producer, tiled).swap(consumer, around)


def rfactor(state: State, loop: str) -> State:
    """Each iteration of a reduction loop gets a result of its own, so they can run at once. At k.0:

    for k.0 in range(2):            for part in range(2):
        for k.1 in range(4):            for k in range(4):
            y += x[4 * k.0 + k.1]           y_partial[part] += x[4 * part + k]
                                    for k.0 in range(2):
                                        y += y_partial[k.0]
    """
    return _factored(state, loop, parts_first=False)


def rfactor_first(state: State, loop: str) -> State:
    """As `rfactor`, but the new axis is the first: y_partial[part, i, j], a batch of smaller ys."""
    return _factored(state, loop, parts_first=True)


def _factored(state: State, loop: str, parts_first: bool) -> State:
    stage, depth = state.locate(loop)
    definition, body = stage.definition, stage.definition.body
    if not (isinstance(body, ir.Reduce) and stage.loops[depth].reduces):
        raise ScheduleError(f"{loop} is not a reduction loop")
    reducing = [each for each in stage.loops if each.reduces]
    if stage.at or len(state.family(stage)) > 1 or any(each.kind != "serial" for each in reducing):
        raise ScheduleError(f"{stage.name} must stand alone, with plain reduction loops")
    bounds = infer_bounds(state)
    own = bounds.stages[stage.name]
    axis_of: dict[str, str] = {}
    for each in reducing:
        axis_of[each.name] = unique_name(
            "part" if each.name == loop else "k", [*definition.axes, *axis_of.values()]
        )

    def over_loops(expr: ir.Expr) -> ir.Expr:
        for name, value in reversed(bounds.lets.items()):
            expr = substitute(expr, {name: value})
        return substitute(expr, {name: ir.Var(axis) for name, axis in axis_of.items()})

    values = {axis: over_loops(own.axes[axis]) for axis, _ in body.axes}
    where = ir.all_of([*map(over_loops, own.reduce_guards), substitute(body.where, values)])
    others = tuple((axis, bounds.extents[name]) for name, axis in axis_of.items() if name != loop)
    parts = bounds.extents[loop]
    name = unique_name(f"{stage.name}_partial", state.names)
    axes = list(zip(definition.axes, definition.buffer.shape, strict=True))
    axes.insert(0 if parts_first else len(axes), (axis_of[loop], parts))
    partial = Definition(
        ir.Buffer(name, tuple(extent for _, extent in axes), body.dtype),
        tuple(axis for axis, _ in axes),
        ir.Reduce(
            body.op,
            others or ((unique_name("k", definition.axes), ir.ONE),),
            substitute(body.value, values),
            where,
        ),
    )
    spatial = {name for name, leaves in stage.leaves.items() if leaves.isdisjoint(axis_of)}
    final = replace(
        stage,
        definition=replace(
            definition, body=ir.Reduce(body.op, ((axis_of[loop], parts),), partial.target)
        ),
        roots=(*stage.roots[: len(definition.axes)], loop),
        loops=tuple(each for each in stage.loops if not each.reduces or each.name == loop),
        relations=tuple(r for r in stage.relations if _source(r) in spatial),
    )
    return state.swap(stage, partial, final)


def layout(
    state: State, stage: str, order: Sequence[ir.Expr], padding: ir.Expr, swizzle: ir.Expr
) -> State:
    """The stage's cells lie elsewhere in its buffer. With the order 1, 0 and a padding of 1:

    allocate a[8, 4]                allocate a[4, 9]
    for i in range(8):              for i in range(8):
        for j in range(4):              for j in range(4):
            a[i, j] = ...                   a[j, i] = ...
    """
    old = state.stage(stage)
    if stage in state.workload.output_names:
        raise ScheduleError(f"{stage} is an output, whose layout is the caller's")
    dimensions = list(range(len(old.definition.axes)))
    places = [int(place.value) if isinstance(place, ir.Const) else -1 for place in order]
    if not dimensions or sorted(places or dimensions) != dimensions:
        raise ScheduleError(f"the order must name each of {stage}'s {len(dimensions)} dimensions")
    numbers = checked_count(padding, least=0), checked_count(swizzle, least=0)
    return state.swap(old, replace(old, layout=Layout(tuple(places or dimensions), *numbers)))


def reads_in_place(consumer: Definition, producer: Definition) -> bool:
    """Whether each cell of the consumer needs just the same cell of the producer."""
    reads = {load.indices for load in consumer.loads if load.buffer == producer.name}
    same_shape = consumer.buffer.shape == producer.buffer.shape
    return same_shape and not consumer.reduce_axes and reads == {consumer.target.indices}


def _sources(relation: Split | Fuse) -> tuple[str, ...]:
    return (relation.parent,) if isinstance(relation, Split) else relation.members


def _source(relation: Split | Fuse) -> str:
    return _sources(relation)[0]


def untouched(state: State, name: str) -> Stage:
    """The stage, if no step has changed it."""
    if not _is_untouched(state, stage := state.stage(name)):
        raise ScheduleError(f"{name} has been scheduled already; this step must come first")
    return stage


def _is_untouched(state: State, stage: Stage) -> bool:
    """Whether its loops are still its axes. Their names may differ, as after an rfactor."""
    plain = Stage.of(stage.definition)
    loops = tuple(replace(x, name=root) for x, root in zip(plain.loops, stage.roots, strict=True))
    return stage == replace(plain, roots=stage.roots, loops=loops) and len(state.family(stage)) == 1


def _cache(state: State, buffer: ir.Buffer, scope: str) -> ir.Buffer:
    name = unique_name(f"{buffer.name}_{scope}", state.names)
    return replace(buffer, name=name, scope=_checked_scope(scope))


def _checked_scope(scope: str) -> str:
    if scope not in ("local", "warp", "shared"):
        raise ScheduleError("the scope must be local or shared, or warp")
    return scope


def _replace_loads(
    state: State, stage: Stage, tensor: str, value: ir.Expr, axes: Sequence[str]
) -> State:
    def rule(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.buffer == tensor:
            return substitute(value, dict(zip(axes, node.indices, strict=True)))
        return node

    definition = replace(stage.definition, body=rewrite(stage.definition.body, rule))
    return state.swap(stage, replace(stage, definition=definition))
