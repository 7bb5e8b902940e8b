"""A schedule: a workload and the trace of steps applied to it. Each method returns a new one."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cinnpy.errors import InputError, ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.printer import show
from cinnpy.ir.serial import decode, encode, to_json
from cinnpy.ir.simplify import simplify
from cinnpy.ir.visitor import find, specialise
from cinnpy.schedule import contractions, intrinsics, legality, loops, stages
from cinnpy.schedule.lower import lower
from cinnpy.schedule.padding import skip_padding
from cinnpy.schedule.reverse_inline import reverse_inline
from cinnpy.schedule.state import Stage, State
from cinnpy.workloads import Workload

Number = int | ir.Expr  # An integer, a knob, or arithmetic on knobs.

# Traces name these functions and list their arguments in order: neither may ever change.
PRIMITIVES: dict[str, Callable[..., State]] = {
    primitive.__name__: primitive
    for primitive in (
        loops.split, loops.fuse, loops.reorder, loops.bind, loops.parallel, loops.vectorize,
        loops.unroll, loops.auto_unroll, loops.min_blocks, stages.cache_read, stages.cache_write,
        stages.inline, stages.compute_at, stages.reverse_compute_at, stages.rfactor,
        stages.rfactor_first, loops.pipeline, stages.layout, contractions.as_matrices,
        intrinsics.tensorize, stages.set_scope, reverse_inline, skip_padding,
    )
}  # fmt: skip


@dataclass(frozen=True)
class Step:
    primitive: str
    arguments: tuple[Any, ...]  # Names, expressions, and tuples of either.

    def map_numbers(self, change: Callable[[ir.Expr], Any]) -> tuple[Any, ...]:
        def apply(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(apply, value))
            return change(value) if isinstance(value, ir.Expr) else value

        return apply(self.arguments)

    def __str__(self) -> str:
        shown = self.map_numbers(show)
        texts = (f"[{', '.join(map(str, a))}]" if isinstance(a, tuple) else str(a) for a in shown)
        return f"{self.primitive}({', '.join(filter(None, texts))})"


@dataclass(frozen=True, repr=False)
class Schedule:
    """How a workload is computed. Each primitive returns a new schedule, or says why it cannot.

    Stages go by their tensors' names, and a stage's first loops are called STAGE.AXIS.
    """

    state: State
    trace: tuple[Step, ...] = ()

    @staticmethod
    def of(workload: Workload) -> Schedule:
        """The plain loops, before any step."""
        return Schedule(State(workload, tuple(map(Stage.of, workload.stages))))

    @property
    def workload(self) -> Workload:
        """What it computes."""
        return self.state.workload

    def loops(self, stage: str) -> list[str]:
        """The stage's loops, outermost first."""
        return [loop.name for loop in self.state.stage(stage).loops]

    def split(self, loop: str, factors: Sequence[Number]) -> Schedule:
        """Into LOOP.0, LOOP.1, ... The factors are the inner extents, and need not divide."""
        return self._step("split", loop, tuple(map(ir.as_expr, factors)))

    def fuse(self, loops: Sequence[str], name: str = "") -> Schedule:
        """Adjacent loops into one, called STAGE.fused unless named."""
        return self._step("fuse", tuple(loops), name)

    def reorder(self, loops: Sequence[str]) -> Schedule:
        """Put these loops in this order, in the places that they hold between them."""
        return self._step("reorder", tuple(loops))

    def bind(self, loop: str, axis: str) -> Schedule:
        """To a GPU axis or "vthread". A reduction loop on threadIdx.x reduces across threads."""
        return self._step("bind", loop, axis)

    def parallel(self, loop: str) -> Schedule:
        """Share a loop's iterations out between a CPU's threads."""
        return self._step("parallel", loop)

    def vectorize(self, loop: str) -> Schedule:
        """The innermost loop. On a reduction loop, each lane keeps a partial result."""
        return self._step("vectorize", loop)

    def unroll(self, loop: str) -> Schedule:
        """Write a loop's iterations out."""
        return self._step("unroll", loop)

    def auto_unroll(self, stage: str, limit: Number) -> Schedule:
        """In the stage's kernel, unroll each inner nest that runs at most `limit` stores."""
        return self._step("auto_unroll", stage, ir.as_expr(limit))

    def min_blocks(self, stage: str, blocks: Number) -> Schedule:
        """Have the compiler leave registers for this many of the kernel's blocks on an SM."""
        return self._step("min_blocks", stage, ir.as_expr(blocks))

    def cache_read(self, tensor: str, scope: str, readers: Sequence[str]) -> Schedule:
        """Add the copy TENSOR_SCOPE, which the readers use instead."""
        return self._step("cache_read", tensor, scope, tuple(readers))

    def cache_write(self, stage: str, scope: str = "local") -> Schedule:
        """Compute into STAGE_SCOPE, and make the stage a copy of that."""
        return self._step("cache_write", stage, scope)

    def inline(self, stage: str) -> Schedule:
        """Put a stage's formula wherever it is read."""
        return self._step("inline", stage)

    def reverse_inline(self, stage: str, producer: str) -> Schedule:
        """Compute an elementwise consumer in its producer's loops, with that formula inlined."""
        return self._step("reverse_inline", stage, producer)

    def skip_padding(self, stage: str) -> Schedule:
        """Leave out a reduction's terms that read only padding, once that has been inlined."""
        return self._step("skip_padding", stage)

    def set_scope(self, stage: str, scope: str) -> Schedule:
        """Hold a stage in "local" or "shared" memory, once `compute_at` has moved it."""
        return self._step("set_scope", stage, scope)

    def compute_at(self, stage: str, loop: str | None) -> Schedule:
        """Compute and hold just the part that one iteration of a consumer's loop needs."""
        return self._step("compute_at", stage, loop)

    def reverse_compute_at(self, stage: str, loop: str) -> Schedule:
        """Compute an elementwise consumer tile by tile, inside its producer's loop."""
        return self._step("reverse_compute_at", stage, loop)

    def rfactor(self, loop: str, parts_first: bool = False) -> Schedule:
        """Add STAGE_partial, with one partial result for each iteration of a reduction loop.

        They lie along a new last axis, or a new first one.
        """
        return self._step("rfactor_first" if parts_first else "rfactor", loop)

    def layout(
        self, stage: str, order: Sequence[int] = (), padding: Number = 0, swizzle: Number = 0
    ) -> Schedule:
        """Store a stage with its dimensions in this order, and `padding` cells after each row.

        With `swizzle=1`, a shared stage's rows are shuffled so that a column spans all the banks.
        """
        places = tuple(map(ir.as_expr, order))
        return self._step("layout", stage, places, ir.as_expr(padding), ir.as_expr(swizzle))

    def pipeline(self, loop: str, depth: Number) -> Schedule:
        """Start the shared copies that are computed at this loop `depth - 1` iterations early."""
        return self._step("pipeline", loop, ir.as_expr(depth))

    def as_matrices(self, stage: str) -> Schedule:
        """Write a sum of products as STAGE_matrix, the product of STAGE_left and STAGE_right."""
        return self._step("as_matrices", stage)

    def tensorize(self, loop: str, intrinsic: str) -> Schedule:
        """Let a warp do this loop and those inside it as one instruction: "mma" or "ldmatrix"."""
        return self._step("tensorize", loop, intrinsic)

    def _steps(self, steps: Iterable[Sequence[Any]]) -> Schedule:
        schedule: Schedule = Unchecked(self.state, self.trace)
        for primitive, *arguments in steps:
            schedule = schedule._step(primitive, *arguments)
        return checked(schedule)

    def _step(self, primitive: str, *arguments: Any) -> Schedule:
        step = Step(primitive, arguments)
        try:
            state = PRIMITIVES[primitive](self.state, *arguments)
            legality.check_structure(state)
            if not isinstance(self, Unchecked):
                legality.check_extents(state)
        except ScheduleError as error:
            raise ScheduleError(f"{step}: {error}") from None
        return type(self)(state, (*self.trace, step))

    @cached_property
    def program(self) -> ir.Program:
        """The loop IR."""
        return lower(self.state)

    @property
    def loop_nest(self) -> str:
        """The program as text, simplified if it has no knobs."""
        return show(self.program if self.knobs else simplify(self.program))

    @cached_property
    def knobs(self) -> tuple[str, ...]:
        """In the order in which the trace first uses them."""
        found: list[ir.Knob] = []
        for step in self.trace:
            step.map_numbers(lambda number: found.extend(find(number, ir.Knob)))
        return tuple(dict.fromkeys(knob.name for knob in found))

    def with_values(self, values: Mapping[str, int]) -> Schedule:
        """The same steps with numbers in place of knobs."""
        schedule = Schedule.of(self.workload)
        for step in self.trace:
            arguments = step.map_numbers(lambda number: specialise(number, values))
            schedule = schedule._step(step.primitive, *arguments)
        return schedule

    def steps_with(self, values: Mapping[str, int]) -> list[Any]:
        """The trace as JSON data, with these knobs filled in."""
        return [
            [s.primitive, *s.map_numbers(lambda n: encode(specialise(n, values)))]
            for s in self.trace
        ]

    @cached_property
    def json(self) -> str:
        """Its steps, as records hold them."""
        return to_json(self.steps_with({}))

    @staticmethod
    def from_json(workload: Workload, text: str) -> Schedule:
        """Take stored steps again."""
        try:
            return Schedule.of(workload)._steps(map(_decoded_step, json.loads(text)))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the trace does not replay: {error}") from None

    def __repr__(self) -> str:
        return "\n".join(map(str, self.trace)) or "(no steps)"


class Unchecked(Schedule):
    """A schedule whose steps leave the check of loop extents to one call of `checked` at the end.

    That check infers bounds, which is nine tenths of a step's time on a GPU.
    """


def checked(schedule: Schedule) -> Schedule:
    """Check the loop extents of an `Unchecked` schedule, and return it as an ordinary one."""
    legality.check_extents(schedule.state)
    return Schedule(schedule.state, schedule.trace)


def _decoded_step(step: Sequence[Any]) -> list[Any]:
    primitive, *arguments = step
    if primitive not in PRIMITIVES:
        raise ValueError(f"unknown primitive {primitive!r}")
    _, *parameters = inspect.signature(PRIMITIVES[primitive]).parameters.values()
    pairs = zip(parameters, arguments, strict=True)
    return [primitive, *(_decode(parameter.annotation, given) for parameter, given in pairs)]


def _decode(annotation: Any, argument: Any) -> Any:
    if annotation is ir.Expr:
        return decode(argument)
    if annotation == Sequence[ir.Expr]:
        return tuple(map(decode, argument))
    return tuple(map(str, argument)) if annotation == Sequence[str] else argument
