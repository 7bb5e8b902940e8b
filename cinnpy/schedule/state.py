"""What a schedule has decided so far: each stage's loops, and where the stage is computed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from cinnpy.errors import ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.workloads import Definition, Workload


@dataclass(frozen=True)
class Loop:
    name: str  # Unique in the whole schedule.
    reduces: bool = False
    kind: str = "serial"


@dataclass(frozen=True)
class Split:
    """`factors` are the extents of all pieces but the first, which covers what is left."""

    parent: str
    pieces: tuple[str, ...]
    factors: tuple[ir.Expr, ...]


@dataclass(frozen=True)
class Fuse:
    members: tuple[str, ...]
    fused: str


@dataclass(frozen=True)
class Stage:
    definition: Definition
    roots: tuple[str, ...]  # The loop that each axis of the definition began as.
    loops: tuple[Loop, ...]
    relations: tuple[Split | Fuse, ...] = ()  # How the roots became the loops, in order.
    at: str | None = None  # The loop inside which it is computed; None for a kernel of its own.
    unroll_limit: ir.Expr = ir.ZERO
    min_blocks: ir.Expr = ir.ZERO

    @staticmethod
    def of(definition: Definition) -> Stage:
        roots = tuple(f"{definition.name}.{axis}" for axis, _ in definition.all_axes)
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
        return "shared" if self.definition.buffer.scope == "shared" else "local"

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
        return [name for stage in self.stages for name in stage.leaves]

    def buffer(self, name: str) -> ir.Buffer:
        inputs = {buffer.name: buffer for buffer in self.workload.inputs}
        return inputs.get(name) or self.stage(name).definition.buffer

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

    def swap(self, old: Stage, *new: Stage) -> State:
        stages = tuple(s for stage in self.stages for s in (new if stage is old else [stage]))
        return replace(self, stages=stages)

    def reattach(self, old: str, new: str) -> State:
        return replace(
            self, stages=tuple(replace(s, at=new) if s.at == old else s for s in self.stages)
        )
