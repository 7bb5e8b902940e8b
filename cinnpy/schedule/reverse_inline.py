"""The primitive that puts an elementwise consumer into its producer's loops.

The consumer may also transpose or reshape. Its axes are then matched with the producer's as NumPy's
`reshape` would match them. For y[h, d, i] = a[i, 4 * h + d], where a is 3 x 8:

    y's axes, by how far they move in a:    i (3)    h (2), d (4)
    a's loops:                              i (3)    j (8)

So a.i is simply y's i, and a.j is y's h and d fused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.serial import unique_name
from cinnpy.schedule.stages import inlined
from cinnpy.schedule.state import Fuse, Loop, Split, Stage, State
from cinnpy.workloads.definition import static_shape


class _Axis(NamedTuple):
    loop: str
    extent: int


def reverse_inline(state: State, stage: str, producer: str) -> State:
    """The producer goes, and the consumer takes its loops, however they were scheduled.

    for i.0 in range(2):            for i.0 in range(2):
        for i.1 in range(4):            for i.1 in range(4):
            a[4 * i.0 + i.1] = ...          y[4 * i.0 + i.1] = (...) + 1
    for i in range(8):
        y[i] = a[i] + 1
    """
    consumer, old = state.stage(stage), state.stage(producer)
    _check(state, consumer, old)
    own, theirs = _by_stride(consumer, old), _axes(old)
    own_units, their_units = ([x for x in axes if x.extent == 1] for axes in (own, theirs))
    groups = list(_reshaped([x for x in own if x.extent > 1], [x for x in theirs if x.extent > 1]))
    if len(state.family(old)) > 1 and any(len(pieces) > 1 for _, pieces in groups):
        raise ScheduleError(f"{stage} joins axes of {producer}, which has stages inside it")
    groups += [([a], [b]) for a, b in zip(own_units, their_units, strict=False)]
    if spare := their_units[len(own_units) :]:
        groups[0] = (groups[0][0], [*spare, *groups[0][1]])

    renamed: dict[str, str] = {}
    relations: list[Split | Fuse] = []
    for members, pieces in groups:
        whole = pieces[0].loop
        if len(pieces) > 1:
            whole = unique_name(f"{members[0].loop}.whole", state.loop_names)
        if len(members) > 1:
            relations.append(Fuse(tuple(axis.loop for axis in members), whole))
        else:
            renamed[members[0].loop] = whole
        if len(pieces) > 1:
            factors = tuple(ir.Const(axis.extent) for axis in pieces[1:])
            relations.append(Split(whole, tuple(axis.loop for axis in pieces), factors))

    merged = inlined(state, old)
    both = replace(
        old,
        definition=merged.stage(stage).definition,
        roots=tuple(renamed.get(root, root) for root in consumer.roots),
        loops=(*(Loop(axis.loop) for axis in own_units[len(their_units) :]), *old.loops),
        relations=(*relations, *old.relations),
        layout=consumer.layout,
    )
    return merged.swap(merged.stage(stage), both)


def _check(state: State, consumer: Stage, producer: Stage) -> None:
    if state.consumers(producer.name) != [consumer] or consumer.definition.reduce_axes:
        raise ScheduleError(f"{consumer.name} must be {producer.name}'s one reader, and not reduce")
    if consumer.at or producer.at or len(state.family(consumer)) > 1:
        raise ScheduleError(f"both must be at the root, with no stage inside {consumer.name}")
    shapes = [stage.definition.buffer.shape for stage in (consumer, producer)]
    if not all(shape and all(isinstance(n, ir.Const) for n in shape) for shape in shapes):
        raise ScheduleError("both must have axes, of fixed lengths")
    if ir.product(shapes[0]) != ir.product(shapes[1]):
        raise ScheduleError(f"{consumer.name} must have as many cells as {producer.name}")


def _axes(stage: Stage) -> list[_Axis]:
    return list(map(_Axis, stage.roots, static_shape(stage.definition.buffer)))


def _by_stride(consumer: Stage, producer: Stage) -> list[_Axis]:
    """The consumer's axes, from the one that moves furthest in the producer.

    Any order gives the right result, since the consumer's own formula is what is computed.
    """
    definition, axes = consumer.definition, _axes(consumer)
    load = next(load for load in definition.loads if load.buffer == producer.name)
    if any(index.is_data for index in load.indices):
        return axes
    # Column d is one step along axis d.
    steps = Evaluator(dict(zip(definition.axes, np.eye(len(axes), dtype=int), strict=True)))
    offsets = np.zeros(len(axes), int)
    for index, axis in zip(load.indices, _axes(producer), strict=True):
        offsets = offsets * axis.extent + steps(index)
    units = [axis for axis in axes if axis.extent == 1]
    return [axes[d] for d in np.argsort(-offsets, kind="stable") if axes[d].extent > 1] + units


def _reshaped(
    own: Sequence[_Axis], theirs: Sequence[_Axis]
) -> Iterator[tuple[list[_Axis], list[_Axis]]]:
    """The shortest runs of each that have equally many cells."""
    own_left, theirs_left = iter(own), iter(theirs)
    for first in own_left:
        members, pieces = [first], [next(theirs_left)]
        while _cells(members) != _cells(pieces):
            if _cells(members) < _cells(pieces):
                members.append(next(own_left))
            else:
                pieces.append(next(theirs_left))
        yield members, pieces


def _cells(axes: Sequence[_Axis]) -> int:
    return prod(axis.extent for axis in axes)
