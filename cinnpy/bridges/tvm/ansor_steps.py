"""Replays Ansor's steps with our own primitives.

Split lengths and unroll limits become knobs, so records with one list of steps share one sketch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cinnpy.bridges.tvm.ansor_keys import Stages
from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.schedule import Schedule
from cinnpy.schedule.bounds import infer_bounds
from cinnpy.workloads import Workload

ANNOTATIONS = {1: "unroll", 2: "vectorize", 3: "parallel"}
BINDINGS = dict(
    enumerate(
        (
            "vthread",
            "blockIdx.x",
            "threadIdx.x",
            "blockIdx.y",
            "threadIdx.y",
            "blockIdx.z",
            "threadIdx.z",
        ),
        4,
    )
)
UNROLL_PRAGMA = "auto_unroll_max_step"


@dataclass(frozen=True)
class Replay:
    schedule: Schedule
    extents: tuple[tuple[int, ir.Expr], ...]  # What each split's loop should measure, by step.


def separate(steps: Sequence[list[Any]]) -> tuple[str, dict[str, int]]:
    """Split a record's steps into a key that identifies their sketch, and the knobs' values."""
    shape, knobs = [], {}
    for number, step in enumerate(steps):
        if step[0] == "SP":
            for position, length in enumerate(step[4]):
                if type(length) is not int or not 0 < length < 2**31:
                    raise InputError(f"step {number} has the split length {length!r}")
                knobs[f"split{number}.{position + 1}"] = length
            step = [step[1], step[2], len(step[4]), step[5]]
        elif step[0] == "PR" and step[3].startswith(f"{UNROLL_PRAGMA}$"):
            knobs[f"unroll{number}"] = min(max(int(step[3].partition("$")[2]), 0), 2**31)
            step = step[:3]
        shape.append(step)
    return repr(shape), knobs


def replay(work: Workload, stages: Stages, steps: Sequence[list[Any]]) -> Replay:
    replayer = _Replayer(work, stages, steps)
    for number, step in enumerate(steps):
        try:
            replayer.apply(number, step)
        except (LookupError, TypeError, ValueError) as error:
            cause = error if isinstance(error, InputError) else "it does not fit the workload"
            raise InputError(f"step {number} ({step[0]}): {cause}") from None
    return Replay(replayer.schedule, tuple(replayer.extents))


class _Replayer:
    def __init__(self, work: Workload, stages: Stages, steps: Sequence[list[Any]]) -> None:
        self.schedule, self.stages, self.steps = Schedule.of(work), list(stages), steps
        self.extents: list[tuple[int, ir.Expr]] = []

    def apply(self, number: int, step: list[Any]) -> None:
        schedule, before = self.schedule, self.schedule.state.names
        match step:
            case ["SP", stage, loop, _, _, inner]:
                # The extent that a log gives for a moved stage is stale.
                if schedule.state.stage(self.name(stage)).at is None:
                    self.extents.append((number, self.extent(stage, loop)))
                schedule = self.split(stage, loop, self.lengths(number), inner)
            case ["FSP", stage, loop, source, count]:
                lengths = self.lengths(source)
                schedule = self.split(
                    stage, loop, [*lengths[: count - 1], ir.product(lengths[count - 1 :])], True
                )
            case ["FFSP", stage, loop, sources, level, inner]:
                schedule = self.split(
                    stage, loop, [ir.product(self.lengths(s)[level] for s in sources)], inner
                )
            case ["RE", stage, order]:
                schedule = schedule.reorder([self.loop(stage, loop) for loop in order])
            case ["FU", stage, loops] if len(loops) > 1:
                schedule = schedule.fuse([self.loop(stage, loop) for loop in loops])
            case ["AN", stage, loop, kind] if kind in ANNOTATIONS:
                schedule = getattr(schedule, ANNOTATIONS[kind])(self.loop(stage, loop))
            case ["AN", stage, loop, kind] if kind in BINDINGS:
                schedule = schedule.bind(self.loop(stage, loop), BINDINGS[kind])
            case ["PR", stage, _, str(text)] if text.startswith(f"{UNROLL_PRAGMA}$"):
                schedule = schedule.auto_unroll(self.name(stage), ir.Knob(f"unroll{number}"))
            case ["CA", stage, host, loop]:
                schedule = schedule.compute_at(self.name(stage), self.loop(host, loop))
            case ["CR", stage]:
                schedule = schedule.compute_at(self.name(stage), None)
            case ["CI", stage]:
                schedule = (
                    schedule.inline(self.name(stage)) if _at(self.stages, stage) else schedule
                )
            case ["CHR", stage, scope, readers]:
                tensor = _at(self.stages, stage) or self.name(stage - 1)
                schedule = schedule.cache_read(
                    tensor, scope, [self.name(reader) for reader in readers]
                )
                self.stages.insert(stage + 1, (schedule.state.names - before).pop())
            case ["CHW", stage, scope]:
                schedule = schedule.cache_write(self.name(stage), scope)
                self.stages.insert(stage, (schedule.state.names - before).pop())
            case ["RF", stage, loop, position]:
                rank = len(schedule.state.buffer(self.name(stage)).shape)
                schedule = schedule.rfactor(self.loop(stage, loop))
                self.stages.insert(stage, (schedule.state.names - before).pop())
                loops = schedule.loops(self.name(stage))
                loops.insert(position, loops.pop(rank))
                schedule = schedule.reorder(loops)
            case ["AN", _, _, 0] | ["FU", _, [_]]:
                pass
            case _:
                raise InputError("cinnpy has no such primitive")
        self.schedule = schedule

    def name(self, stage: int) -> str:
        if (name := _at(self.stages, stage)) is None:
            raise InputError("it schedules a padding stage that pads nothing")
        return name

    def loop(self, stage: int, loop: int) -> str:
        return _at(self.schedule.loops(self.name(stage)), loop)

    def extent(self, stage: int, loop: int) -> ir.Expr:
        return infer_bounds(self.schedule.state).extents[self.loop(stage, loop)]

    def lengths(self, number: int) -> list[ir.Expr]:
        kind, _, _, _, lengths, _ = _at(self.steps, number)
        if kind != "SP":
            raise InputError(f"it follows step {number}, which is no split")
        return [ir.Knob(f"split{number}.{position + 1}") for position in range(len(lengths))]

    def split(self, stage: int, loop: int, lengths: list[ir.Expr], inner: bool) -> Schedule:
        if not inner:
            lengths = [*lengths[1:], ir.ceil_div(self.extent(stage, loop), ir.product(lengths))]
        return self.schedule.split(self.loop(stage, loop), lengths)


def _at(items: Sequence[Any], position: int) -> Any:
    if position < 0:
        raise IndexError(position)
    return items[position]
