"""What a sketch rule works with: a schedule in the making, and questions about its stages."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import is_gathered, needs_multi_level_tiling
from cinnpy.ir.evaluate import Evaluator
from cinnpy.ir.serial import unique_name
from cinnpy.schedule import Schedule
from cinnpy.schedule.stages import reads_in_place
from cinnpy.schedule.state import State
from cinnpy.space.choices import Choice, Level, one_of, tiling
from cinnpy.targets import Target
from cinnpy.workloads import Definition

LONG_REDUCTION, STRETCHES = 8192, (1024, 4096, 16384)  # In terms.


class Draft:
    """A rule's own copy of a sketch in the making: it assigns to `schedule` and adds knobs."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self.target = schedule, target
        self.choices: tuple[Choice, ...] = ()
        self.preferences: tuple[ir.Requirement, ...] = ()
        self.rules: frozenset[str] = frozenset()  # The names of those that have been applied.

    @property
    def state(self) -> State:
        """The stages as they are scheduled so far."""
        return self.schedule.state

    def knob(self, name: str, values: Sequence[int], usual: int | None = None) -> ir.Expr:
        """A new knob, or the number itself if there is only one."""
        if len(set(values)) == 1:
            return ir.Const(values[0])
        self.choices += (
            one_of(self._fresh(name), values, values[len(values) // 2] if usual is None else usual),
        )
        return ir.Knob(self.choices[-1].knobs[0])

    def knobs(self, names: Sequence[str], rows: Sequence[Sequence[int]]) -> list[ir.Expr]:
        """New knobs that take their values together, from one of the rows.

        As with `knob`, one that has a single value is that number.
        """
        table = np.array(rows)
        varying = [d for d in range(len(names)) if len(set(table[:, d])) > 1]
        made = {d: self._fresh(names[d]) for d in varying}
        if made:
            values = table[:, varying]
            usual = tuple(values[len(values) // 2].tolist())
            self.choices += (Choice(tuple(made.values()), values, np.ones(len(rows)), usual),)
        return [ir.Knob(made[d]) if d in made else ir.Const(n) for d, n in enumerate(rows[0])]

    def tile(self, loop: str, extent: ir.Expr, levels: Sequence[Level]) -> list[ir.Knob]:
        """Split a loop by a knob for each level."""
        names = [self._fresh(f"{loop}.{number + 1}") for number in range(len(levels))]
        self.choices += (tiling(names, self.estimate(extent), levels),)
        self.schedule = self.schedule.split(loop, knobs := list(map(ir.Knob, names)))
        return knobs

    def prefer(self, holds: ir.Expr, otherwise: str) -> None:
        """Turn away candidates for which the condition fails, counted under this reason."""
        self.preferences += (ir.Requirement(otherwise, holds),)

    def fuse(self, loops: Sequence[str], name: str) -> str:
        """The name of the one loop that these become."""
        if len(loops) == 1:
            return loops[0]
        name = unique_name(name, self.state.loop_names)
        self.schedule = self.schedule.fuse(loops, name)
        return name

    def cache_read(self, tensor: str, scope: str, reader: str) -> str:
        """Add a copy of a tensor for one reader. Returns the new stage's name."""
        before = self.state.names
        self.schedule = self.schedule.cache_read(tensor, scope, [reader])
        return (self.state.names - before).pop()

    def cache_write(self, stage: str, scope: str = "local") -> str:
        """Let a stage work in a cache. Returns the new stage's name."""
        before = self.state.names
        self.schedule = self.schedule.cache_write(stage, scope)
        return (self.state.names - before).pop()

    def definition(self, stage: str) -> Definition:
        """What a stage computes."""
        return self.state.stage(stage).definition

    def estimate(self, *extents: ir.Expr) -> int:
        """Their product, with dynamic sizes at typical values and knobs at their largest."""
        most = {k: c.rows[:, d].max() for c in self.choices for d, k in enumerate(c.knobs)}
        return int(Evaluator(most)(ir.product(extents)))

    def _fresh(self, name: str) -> str:
        return unique_name(name, [knob for choice in self.choices for knob in choice.knobs])


def has_reuse(definition: Definition) -> bool:
    """Whether it is a reduction whose neighbouring outputs read the same inputs."""
    if any(map(is_gathered, definition.loads)):  # Which inputs those are is not known.
        return False
    nest: ir.Stmt = ir.Store(definition.target, definition.term)
    for axis, extent in reversed(definition.all_axes):
        nest = ir.For(axis, extent, "serial", nest)
    return bool(definition.reduce_axes) and needs_multi_level_tiling(nest)


def is_private(state: State, stage: str, *readers: str) -> bool:
    """Whether it is an intermediate result that only these stages read."""
    only_them = {consumer.name for consumer in state.consumers(stage)} <= set(readers)
    computed = any(each.name == stage for each in state.stages)
    return computed and only_them and stage not in state.workload.output_names


def reused_reduction(state: State, stage: str) -> str | None:
    """The reduction that tiling would speed up: this stage, or one whose epilogue it is."""
    definition = state.stage(stage).definition
    if has_reuse(definition):
        return stage
    for name in definition.reads:
        if is_private(state, name, stage) and has_reuse(producer := state.stage(name).definition):
            if reads_in_place(definition, producer):
                return name
    return None


def tiled_stage(draft: Draft, stage: str) -> str | None:
    """The reduction to tile for this output, through a cache if it has no epilogue."""
    core = reused_reduction(draft.state, stage)
    return draft.cache_write(stage) if core == stage else core


def factor_reduction(draft: Draft, stage: str, stretch: ir.Expr, parts_first: bool = False) -> None:
    """Partial results over stretches of a long reduction give every core something to do."""
    reducing = draft.schedule.loops(stage)[len(draft.definition(stage).axes) :]
    loop = draft.fuse(reducing, f"{stage}.term")
    draft.schedule = draft.schedule.split(loop, [stretch]).rfactor(f"{loop}.0", parts_first)


def unscheduled(state: State) -> list[str]:
    """The stages that are still kernels of plain loops."""
    roots = [stage for stage in state.stages if stage.at is None]
    return [stage.name for stage in roots if all(x.kind == "serial" for x in stage.loops)]


def row_group(state: State, stage: str, depth: int) -> list[str]:
    """The producers, last first, of which one row of `stage` needs just the same row.

    A row is one value of the first `depth` axes. A reduction with several results in a row is
    left out, since it has better ways to be scheduled.
    """
    group = [stage]
    for producer in (each.definition for each in reversed(state.stages)):
        if producer.name == stage or not is_private(state, producer.name, *group):
            continue
        in_step = all(
            load.indices[:depth] == consumer.definition.target.indices[:depth]
            for consumer in state.consumers(producer.name)
            for load in consumer.definition.loads
            if load.buffer == producer.name
        )
        rank = len(producer.axes)
        if in_step and (rank == depth if producer.reduce_axes else rank >= depth):
            group.append(producer.name)
    return group[1:]


def reducing_rows(state: State, stage: str) -> tuple[int, list[str]] | None:
    """The deepest rows within which `stage` or its producers reduce, and those producers."""
    definition = state.stage(stage).definition
    for depth in range(len(definition.axes), 0, -1):
        group = row_group(state, stage, depth)
        if any(state.stage(name).definition.reduce_axes for name in (stage, *group)):
            return depth, group
    return (0, []) if definition.reduce_axes else None


def transposed_reads(definition: Definition) -> list[str]:
    """The tensors whose rows run down the columns of an elementwise stage."""
    if (
        definition.reduce_axes
        or len(definition.axes) < 2
        or any(map(is_gathered, definition.loads))
    ):
        return []
    rows, cols = map(ir.Var, definition.axes[-2:])
    crossed = {load.buffer for load in definition.loads if load.indices[-2:] == (cols, rows)}
    return [name for name in definition.reads if name in crossed]
