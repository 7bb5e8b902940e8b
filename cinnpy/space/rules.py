"""From a workload to its sketches: every rule that fits schedules each kernel, last first."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import islice
from pathlib import Path

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.ir.visitor import find
from cinnpy.schedule import Schedule
from cinnpy.schedule.schedule import Step
from cinnpy.space import cpu_rules, gpu_rules
from cinnpy.space.draft import Draft, has_reuse, is_private, tiled_stage
from cinnpy.space.family import Family, sketch_family
from cinnpy.space.product import Picks, ProductSpace
from cinnpy.space.sketch import Sketch
from cinnpy.space.space import EmptySpaceError, SearchSpace
from cinnpy.space.template import Template
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, workload

Rule = Callable[[Draft, str], bool]
USER_RULES: dict[str, Rule] = {}
MOST_SKETCHES = 32  # With more, they are made only as a search reaches them.
FEW_CELLS = 2048  # With no more outputs than this, tiling alone may leave the device idle.


def register_rule(rule: Rule) -> Rule:
    """Add `rule(draft, stage)` to the spaces that are made from now on.

    A rule schedules that stage and returns True, or returns False if it does not apply.
    """
    USER_RULES[rule.__name__] = rule
    return rule


def search_space(
    work: Workload | str, target: str | Path | Target = "cpu", rules: Sequence[Rule] | None = None
) -> SearchSpace:
    """The schedules of a workload that are worth trying on a target. It needs no device.

    The sketches of `rules` join those of the built-in ones. By default they are the registered.

    >>> space = search_space("matmul:m=512,n=512,k=512", "cuda:h100")
    >>> "__global__" in space.sample(100, seed=0)[0].source()
    True
    """
    start = Draft(inline_elementwise(Schedule.of(workload(work))), get_target(target))
    tree = _Tree(start, tuple(USER_RULES.values() if rules is None else rules))
    leaves = list(islice(tree.leaves(), MOST_SKETCHES + 1))
    if len(leaves) <= MOST_SKETCHES:  # Those with the fewest kernels go first.
        return SearchSpace([tree.family(picks) for picks in sorted(leaves, key=len)])
    first = leaves[0]
    return ProductSpace(tree, [len(tree.options(first[:n])) for n in range(len(first))])


def to_family(draft: Draft) -> Family:
    chosen = {knob for choice in draft.choices for knob in choice.knobs}
    if odd := chosen ^ set(draft.schedule.knobs):
        raise InputError(f"the knob {min(odd)} must both come from the draft and be used in a step")
    return sketch_family(Sketch(draft.schedule, draft.target), draft.choices, draft.preferences)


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


class _Tree:
    """Drafts by the alternative that they pick for each kernel. Each is made when first needed."""

    def __init__(self, start: Draft, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._drafts: dict[Picks, tuple[Draft, frozenset[str]]] = {(): (start, frozenset())}
        self._options: dict[Picks, list[Picks]] = {}

    def options(self, picks: Picks) -> list[Picks]:
        """The ways to schedule one more kernel; none if all have been."""
        if picks not in self._options:
            draft, done = self._drafts[picks]
            roots = [s.name for s in draft.state.stages if s.at is None and s.name not in done]
            drafts = list(_alternatives(draft, roots[-1], self._rules)) if roots else []
            if roots and not drafts:
                raise EmptySpaceError(f"no rule can schedule the stage {roots[-1]}")
            self._options[picks] = [(*picks, number) for number in range(len(drafts))]
            for longer, each in zip(self._options[picks], drafts, strict=True):
                self._drafts[longer] = each, done | {roots[-1]}
        return self._options[picks]

    def leaves(self) -> Iterator[Picks]:
        """The picks of every finished draft."""
        waiting: list[Picks] = [()]
        while waiting:
            picks = waiting.pop()
            if options := self.options(picks):
                waiting += reversed(options)
            else:
                yield picks

    def family(self, wanted: Picks) -> Family:
        """One pick may change the later kernels' alternatives, so the numbers wrap around."""
        picks: Picks = ()
        while options := self.options(picks):
            number = wanted[len(picks)] if len(picks) < len(wanted) else 0
            picks = options[number % len(options)]
        return to_family(self._drafts[picks][0])

    def picks_of(self, template: Template) -> Picks | None:
        """The reverse of `family`: each draft's steps begin those of the sketches below it."""
        trace = template.schedule.trace if isinstance(template, Sketch) else ()

        def steps(picks: Picks) -> tuple[Step, ...]:
            return self._drafts[picks][0].schedule.trace

        picks: Picks = ()
        while leading := [p for p in self.options(picks) if steps(p) == trace[: len(steps(p))]]:
            picks = max(leading, key=lambda each: len(steps(each)))
        return picks if steps(picks) == trace and not self.options(picks) else None


def _alternatives(draft: Draft, stage: str, own_rules: Sequence[Rule]) -> Iterator[Draft]:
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
    for rule in (*own_rules, *tilings, *([] if tiled else others)):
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
        yield from _alternatives(_factor_reduction(copy(draft), stage), stage, own_rules)


def _factor_reduction(draft: Draft, stage: str) -> Draft:
    """Partial results over stretches of a long reduction give every core something to do."""
    loop = draft.fuse(
        draft.schedule.loops(stage)[len(draft.definition(stage).axes) :], f"{stage}.term"
    )
    stretch = draft.knob(f"{stage}.stretch", (1024, 4096, 16384))
    draft.schedule = draft.schedule.split(loop, [stretch]).rfactor(f"{loop}.0")
    return draft
