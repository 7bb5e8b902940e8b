"""What a schedule has decided so far: each stage's loops, and where the stage is computed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.serial import unique_name
from cinnpy.workloads import Definition, Workload

T = TypeVar("T")


@dataclass(frozen=True)
class Loop:
    """One of a stage's loops. Its extent is left to bounds inference."""

    name: str  # Unique in the whole schedule.
    reduces: bool = False
    kind: str = "serial"  # One of the IR's LOOP_KINDS, or "pipelined" or "tensorized".
    depth: ir.Expr = ir.ONE  # Of a pipelined loop.


@dataclass(frozen=True)
class Split:
    """`factors` are the extents of all pieces but the first, which covers what is left."""

    parent: str
    pieces: tuple[str, ...]
    factors: tuple[ir.Expr, ...]


@dataclass(frozen=True)
class Fuse:
    """Adjacent loops that became one."""

    members: tuple[str, ...]
    fused: str


@dataclass(frozen=True)
class Layout:
    """Where a stage's cells lie in its buffer."""

    order: tuple[int, ...]  # The dimensions, from the slowest in memory to the fastest.
    padding: ir.Expr  # Unused cells at the end of each row.
    swizzle: ir.Expr  # Not 0 to shuffle each row; see `ir.swizzle`.


@dataclass(frozen=True)
class Stage:
    """One tensor's definition, and how it is to be computed."""

    definition: Definition
    roots: tuple[str, ...]  # The loop that each axis of the definition began as.
    loops: tuple[Loop, ...]
    relations: tuple[Split | Fuse, ...] = ()  # How the roots became the loops, in order.
    at: str | None = None  # The loop inside which it is computed; None for a kernel of its own.
    unroll_limit: ir.Expr = ir.ZERO
    min_blocks: ir.Expr = ir.ZERO
    layout: Layout | None = None  # None for dense rows, in the definition's order.
    intrinsic: str = ""  # The instruction that its tensorized loops become.

    @staticmethod
    def of(definition: Definition, taken: Collection[str] = ()) -> Stage:
        """Return the plain loops, called STAGE.AXIS, or STAGE.AXIS.copy if that name is taken."""
        wanted = [f"{definition.name}.{axis}" for axis, _ in definition.all_axes]
        roots = tuple(unique_name(f"{x}.copy", taken) if x in taken else x for x in wanted)
        loops = tuple(Loop(name, d >= len(definition.axes)) for d, name in enumerate(roots))
        return Stage(definition, roots, loops)

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def scope(self) -> str:
        """Whatever was asked for, a result that outlives its kernel is in global memory."""
        if self.at is None:
            return "global"
        wanted = self.definition.buffer.scope
        return "local" if wanted == "global" else wanted

    def in_memory_order(self, dimensions: Sequence[T]) -> tuple[T, ...]:
        """Something for each of its dimensions, such as an index, in the order of its layout."""
        return tuple(dimensions[d] for d in self.layout.order) if self.layout else tuple(dimensions)

    @cached_property
    def loop_names(self) -> list[str]:
        """The name of every loop that the stage has had."""
        made = [r.pieces if isinstance(r, Split) else (r.fused,) for r in self.relations]
        return [*self.roots, *(name for names in made for name in names)]

    @cached_property
    def leaves(self) -> dict[str, frozenset[str]]:
        """For every loop that the stage has had, the present loops that it went into."""
        found = {loop.name: frozenset([loop.name]) for loop in self.loops}
        for relation in reversed(self.relations):
            if isinstance(relation, Split):
                found[relation.parent] = frozenset().union(*(found[p] for p in relation.pieces))
            else:
                found |= dict.fromkeys(relation.members, found[relation.fused])
        return found


@dataclass(frozen=True)
class State:
    """All the stages of a workload, as the steps so far have left them."""

    workload: Workload
    stages: tuple[Stage, ...]  # Producers before their consumers.

    def stage(self, name: str) -> Stage:
        for stage in self.stages:
            if stage.name == name:
                return stage
        raise ScheduleError(
            f"no stage {name!r}; there are {', '.join(s.name for s in self.stages)}"
        )

    def locate(self, loop: str) -> tuple[Stage, int]:
        """The stage that has this loop, and the loop's depth in it."""
        if loop not in self._places:
            raise ScheduleError(f"no loop {loop!r}; there are {', '.join(self._places)}")
        return self._places[loop]

    @cached_property
    def _places(self) -> dict[str, tuple[Stage, int]]:
        return {loop.name: (s, d) for s in self.stages for d, loop in enumerate(s.loops)}

    @property
    def names(self) -> set[str]:
        return {b.name for b in self.workload.inputs} | {stage.name for stage in self.stages}

    @property
    def loop_names(self) -> list[str]:
        return [name for stage in self.stages for name in stage.loop_names]

    def buffer(self, name: str) -> ir.Buffer:
        inputs = {buffer.name: buffer for buffer in self.workload.inputs}
        return inputs.get(name) or self.stage(name).definition.buffer

    def producer(self, name: str) -> Stage | None:
        """The stage that computes a tensor; None for an input."""
        return next((stage for stage in self.stages if stage.name == name), None)

    def consumers(self, name: str) -> list[Stage]:
        return [stage for stage in self.stages if name in stage.definition.reads]

    def attached(self, *loops: str) -> list[Stage]:
        return [stage for stage in self.stages if stage.at in loops]

    def hosts(self, stage: Stage) -> Iterator[tuple[Stage, tuple[Loop, ...]]]:
        """The stages around this one, innermost first, each with its loops that enclose it."""
        while stage.at is not None:
            stage, depth = self.locate(stage.at)
            yield stage, stage.loops[: depth + 1]

    def enclosing(self, stage: Stage) -> list[Loop]:
        return [loop for _, loops in reversed(list(self.hosts(stage))) for loop in loops]

    def family(self, stage: Stage) -> list[Stage]:
        """The stage and everything computed inside it."""
        return [s for s in self.stages if s is stage or any(h is stage for h, _ in self.hosts(s))]

    def swap(self, old: Stage, *new: Stage | Definition) -> State:
        """Put stages in place of one. A definition becomes plain loops, under names that are free.

        The usual names may be taken, since loops keep theirs when they go to another stage.
        """
        kept = [s for s in self.stages if s is not old] + [s for s in new if isinstance(s, Stage)]
        taken = {name for stage in kept for name in stage.loop_names}
        made = [s if isinstance(s, Stage) else Stage.of(s, taken) for s in new]
        stages = tuple(s for stage in self.stages for s in (made if stage is old else [stage]))
        return replace(self, stages=stages)

    def reattach(self, old: str, new: str) -> State:
        return replace(
            self, stages=tuple(replace(s, at=new) if s.at == old else s for s in self.stages)
        )
