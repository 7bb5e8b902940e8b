"""From a workload to its sketches: every rule that fits schedules each kernel, last first."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import find
from cinnpy.schedule import Schedule
from cinnpy.space import cpu_rules, gpu_rules
from cinnpy.space.draft import Draft, has_reuse, is_private, tiled_stage
from cinnpy.space.sketch import Sketch
from cinnpy.space.space import Family, SearchSpace
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, workload

Rule = Callable[[Draft, str], bool]
USER_RULES: dict[str, Rule] = {}
MOST_SKETCHES = 32
FEW_CELLS = 2048  # With no more outputs than this, tiling alone may leave the device idle.


def register_rule(rule: Rule) -> Rule:
    """Add `rule(draft, stage)`, which schedules that stage and returns True, or returns False."""
    USER_RULES[rule.__name__] = rule
    return rule


def search_space(work: Workload | str, target: str | Path | Target = "cpu") -> SearchSpace:
    start = Draft(inline_elementwise(Schedule.of(workload(work))), get_target(target))
    return SearchSpace([to_family(draft) for draft in _drafts(start)])


def to_family(draft: Draft) -> Family:
    chosen = {knob for choice in draft.choices for knob in choice.knobs}
    if odd := chosen ^ set(draft.schedule.knobs):
        raise InputError(f"the knob {min(odd)} must both come from the draft and be used in a step")
    return Family(Sketch(draft.schedule, draft.target), draft.choices, draft.preferences)


def inline_elementwise(schedule: Schedule) -> Schedule:
    """Inline each stage whose cells are needed once, by one consumer, so no work is repeated."""
    for name in [stage.name for stage in reversed(schedule.state.stages)]:
        consumers = [stage.definition for stage in schedule.state.consumers(name)]
        if len(consumers) == 1 and is_private(schedule.state, name, consumers[0].name):
            (indices, *others) = {x.indices for x in consumers[0].loads if x.buffer == name}
            once = not others and set(indices) >= {ir.Var(a) for a, _ in consumers[0].all_axes}
            if once and not schedule.state.stage(name).definition.reduce_axes:
                schedule = schedule.inline(name)
    return schedule


def _drafts(start: Draft) -> list[Draft]:
    finished, waiting = [], [(start, frozenset[str]())]
    while waiting:
        draft, done = waiting.pop(0)
        roots = [s.name for s in draft.state.stages if s.at is None and s.name not in done]
        if not roots:
            finished.append(draft)
            continue
        # A long chain of kernels would multiply its alternatives without end.
        room = max(1, MOST_SKETCHES - len(finished) - len(waiting))
        options = list(_alternatives(draft, roots[-1]))[:room]
        waiting += [(option, done | {roots[-1]}) for option in options]
    return finished


def _alternatives(draft: Draft, stage: str) -> Iterator[Draft]:
    tilings: Sequence[Rule]
    others: Sequence[Rule]
    if draft.target.is_gpu:
        tilings = [gpu_rules.multi_level_tile]
        others = [
            gpu_rules.reduce_across_threads,
            gpu_rules.thread_per_cell,
            gpu_rules.transpose_in_shared,
        ]
    else:
        tilings = [
            partial(cpu_rules.multi_level_tile, pattern=pattern, pack=pack)
            for pattern in ("SSRS", "SSRSRS")
            for pack in (True, False)
        ]
        others = [cpu_rules.fuse_rows, cpu_rules.vector_loops, cpu_rules.blocked_copy]
    definition = draft.definition(stage)
    cells = draft.estimate(*definition.buffer.shape)
    tiled = tiled_stage(copy(draft), stage) is not None and cells > FEW_CELLS
    for rule in (*USER_RULES.values(), *tilings, *([] if tiled else others)):
        if rule(attempt := copy(draft), stage):
            yield attempt
    terms = draft.estimate(*(extent for _, extent in definition.reduce_axes))
    factored = any(find(extent, ir.Knob) for _, extent in definition.all_axes)
    if (
        cells < draft.target.cores * 2
        and terms >= 8192
        and not factored
        and not has_reuse(definition)
    ):
        yield from _alternatives(_factor_reduction(copy(draft), stage), stage)


def _factor_reduction(draft: Draft, stage: str) -> Draft:
    """Partial results over stretches of a long reduction give every core something to do."""
    loop = draft.fuse(
        draft.schedule.loops(stage)[len(draft.definition(stage).axes) :], f"{stage}.term"
    )
    stretch = draft.knob(f"{stage}.stretch", (1024, 4096, 16384))
    draft.schedule = draft.schedule.split(loop, [stretch]).rfactor(f"{loop}.0")
    return draft
