"""From a workload to its sketches: every rule that fits schedules each kernel, last first."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from cinnpy.errors import InputError
from cinnpy.ir import nodes as ir
from cinnpy.schedule import Schedule
from cinnpy.schedule.schedule import Step
from cinnpy.space import cpu_convolution, cpu_product, cpu_rules, gpu_rules, tensor_rules
from cinnpy.space.draft import (
    LONG_REDUCTION,
    STRETCHES,
    Draft,
    factor_reduction,
    is_private,
    reused_reduction,
    unscheduled,
)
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
FEW_TERMS, FEW_REREADS = 32, 8
TILE_CELLS = 64 * 64  # About the least that keeps one core busy in a product.
LONG_PRODUCT, PRODUCT_STRETCHES = 4096, (256, 512, 1024, 2048, 4096, 16384)

# The rules for reductions with reuse, and those for all else.
GPU_RULES: tuple[Sequence[Rule], Sequence[Rule]] = (
    [tensor_rules.tensor_core_tile, gpu_rules.multi_level_tile],
    [
        gpu_rules.reduce_across_threads,
        gpu_rules.thread_per_cell,
        gpu_rules.transpose_in_shared,
        gpu_rules.split_rows,
    ],
)
CPU_RULES: tuple[Sequence[Rule], Sequence[Rule]] = (
    [
        cpu_product.panel_product,
        *(
            partial(cpu_rules.multi_level_tile, pattern=pattern, pack=pack, channels=channels)
            for channels, packing in ((False, (True, False)), (True, (True,)))
            for pattern in ("SSRS", "SSRSRS")
            for pack in packing
        ),
    ],
    [cpu_rules.fuse_rows, cpu_rules.vector_loops, cpu_rules.blocked_copy],
)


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


def safest_part(space: SearchSpace) -> SearchSpace:
    """Return the sketches to pick from when nothing will be measured.

    `panel_product` is built for weights that come from memory, as they do inside a network. The
    pretrained model learned from kernels that were timed alone, so it cannot see that gain.
    """
    ruled = [family for family in space.families.values() if "panel_product" in family.rules]
    return SearchSpace(ruled) if ruled and not isinstance(space, ProductSpace) else space


def to_family(draft: Draft) -> Family:
    chosen = {knob for choice in draft.choices for knob in choice.knobs}
    if odd := chosen ^ set(draft.schedule.knobs):
        raise InputError(f"the knob {min(odd)} must both come from the draft and be used in a step")
    family = sketch_family(Sketch(draft.schedule, draft.target), draft.choices, draft.preferences)
    return replace(family, rules=draft.rules)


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
            roots = [name for name in unscheduled(draft.state) if name not in done]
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
    """A draft for each way to schedule this stage's kernel."""
    tilings, others = GPU_RULES if draft.target.is_gpu else CPU_RULES
    if not draft.target.is_gpu and cpu_convolution.convolution_in(draft, stage):
        tilings, others = [cpu_convolution.direct_convolution], []
    core = reused_reduction(draft.state, stage)
    cells, terms = _cells_and_terms(draft, core or stage)
    is_for_tiling = core is not None and cells > FEW_CELLS and not _is_skinny(draft, core)
    for rule in (*own_rules, *tilings, *([] if is_for_tiling else others)):
        if rule(attempt := copy(draft), stage):
            attempt.rules |= {getattr(rule, "func", rule).__name__}
            yield attempt

    extents = [extent for _, extent in draft.definition(core or stage).all_axes]
    if any(extent.has_knobs for extent in extents):  # It has been factored already.
        return
    attempt = copy(draft)
    if core is None and cells < 2 * draft.target.cores and terms >= LONG_REDUCTION:
        factor_reduction(attempt, stage, attempt.knob(f"{stage}.stretch", STRETCHES))
        attempt.rules |= {"factor_reduction"}
        yield from _alternatives(attempt, stage, own_rules)
    elif core is not None and _split_k(attempt, stage, core):
        attempt.rules |= {"split_k"}
        yield attempt


def _cells_and_terms(draft: Draft, stage: str) -> tuple[int, int]:
    """How many cells a stage has, and how many terms go into each."""
    definition = draft.definition(stage)
    lengths = [extent for _, extent in definition.reduce_axes]
    return draft.estimate(*definition.buffer.shape), draft.estimate(*lengths)


def _is_skinny(draft: Draft, stage: str) -> bool:
    """Whether it is like a matrix times a vector, where tiles have little to reuse."""
    cells, terms = _cells_and_terms(draft, stage)
    sizes = [draft.estimate(*draft.state.buffer(x).shape) for x in draft.definition(stage).reads]
    return terms >= FEW_TERMS and cells * terms <= FEW_REREADS * max(sizes)


def _split_k(draft: Draft, stage: str, core: str) -> bool:
    """A small product with a long sum becomes a batch of products, and a kernel that adds them."""
    cells, terms = _cells_and_terms(draft, core)
    is_small = cells <= draft.target.cores * TILE_CELLS
    is_deep = terms >= max(LONG_PRODUCT, 8 * math.sqrt(cells))
    if not (is_small and is_deep and len(draft.definition(core).reduce_axes) == 1):
        return False
    return split_product(draft, stage, core, [n for n in PRODUCT_STRETCHES if n < terms])


def split_product(draft: Draft, stage: str, core: str, stretches: Sequence[int]) -> bool:
    """Schedule the kernel that adds up `core`'s partial products, and leave those to be tiled."""
    factor_reduction(draft, core, draft.knob(f"{core}.stretch", stretches), parts_first=True)
    adding = gpu_rules.thread_per_cell if draft.target.is_gpu else cpu_rules.vector_loops
    return adding(draft, stage)
