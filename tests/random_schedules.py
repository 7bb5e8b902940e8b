"""Seeded random schedules, made of whatever steps the primitives accept."""

import random

import numpy as np

import cinnpy
from cinnpy import Schedule, ScheduleError
from cinnpy.ir import nodes as ir
from cinnpy.ir.analysis import largest
from cinnpy.ir.visitor import children

MOST_STEPS, MOST_TRIES = 14, 60
MOST_STORES = 20_000_000  # Stages that are computed again inside each other can take hours.
REPEATED_SHARE = 0.3  # Of steps, those that use the last step's primitive again.
LOOP_KINDS = {
    "cpu": ["parallel", "vectorize", "unroll"],
    "gpu": ["vectorize", "vthread", "blockIdx.x", "threadIdx.x", "threadIdx.x", "threadIdx.y"],
}


def possible_steps(s, stage, rng, is_gpu, factors):
    """Return a function for each primitive, which applies it to the stage with random arguments."""
    name, loops = stage.name, s.loops(stage.name) or ["none"]
    loop, first = rng.choice(loops), rng.randrange(len(loops))
    read = rng.choice(stage.definition.reads or ["none"])
    scope = rng.choice(["local", "shared"] if is_gpu else ["local"])
    loop_kind = rng.choice(LOOP_KINDS["gpu" if is_gpu else "cpu"])

    def loop_of(stages):
        """Mostly one of theirs, since a loop of any other stage is seldom accepted."""
        among = stages if stages and rng.random() < 0.7 else s.state.stages
        return rng.choice([x.name for each in among for x in each.loops] or ["none"])

    def annotate(name):
        return getattr(s, loop_kind)(name) if hasattr(s, loop_kind) else s.bind(name, loop_kind)

    def rare_step():
        rank = len(stage.definition.axes)
        rare = [
            lambda: s.layout(name, rng.sample(range(rank), rank), padding=rng.randint(0, 1)),
            lambda: s.set_scope(name, scope),
            lambda: s.compute_at(name, None),
            lambda: s.as_matrices(name),
            lambda: s.pipeline(loop if is_gpu else "none", rng.randint(1, 3)),
            lambda: s.skip_padding(name),
        ]
        return rng.choice(rare)()

    producers = [each for each in s.state.stages if each.name == read]
    return [
        lambda: s.split(loop, [rng.choice(factors) for _ in range(rng.randint(1, 2))]),
        lambda: s.fuse(loops[first : first + 2]),
        lambda: s.reorder(rng.sample(loops, len(loops))),
        lambda: annotate(loop),
        lambda: annotate(loops[-1]),
        lambda: s.cache_read(read, scope, [name]),
        lambda: s.cache_write(name, scope),
        lambda: s.inline(name),
        lambda: s.reverse_inline(name, read),
        lambda: s.compute_at(name, loop_of(s.state.consumers(name))),
        lambda: s.compute_at(name, loop_of(s.state.consumers(name))),
        lambda: s.reverse_compute_at(name, loop_of(producers)),
        lambda: s.rfactor(loop, parts_first=rng.random() < 0.5),
        rare_step,
    ]


def stores(stmt, number):
    """Return how many stores a statement runs, if no guard fails."""
    inner = [stores(child, number) for child in children(stmt) if isinstance(child, ir.Stmt)]
    times = int(number(largest(stmt.extent))) if isinstance(stmt, ir.For) else 1
    return times * (sum(inner) or 1)


def random_schedule(work, target, seed, factors=(1, 2, 3, 4, 8)):
    """Return up to 14 random steps that the primitives accept and the target has room for.

    Every other schedule keeps to one stage, and to the caches and partial sums that grow from it.
    Steps that are spread over all stages seldom meet, and faults hide where they do.
    """
    rng, schedules = random.Random(seed), [Schedule.of(work)]
    target = cinnpy.get_target(target)
    names = [stage.name for stage in work.stages]
    left_alone = set(names) - {rng.choice(names)} if seed % 2 else set()

    def fits(schedule):
        sketch = cinnpy.Sketch(schedule, target)
        number = sketch.evaluator(np.zeros((1, 0), int))
        is_quick = sum(stores(k.body, number) for k in schedule.program.kernels) <= MOST_STORES
        return is_quick and all(number(need.holds) for need in sketch.requirements)

    last = None  # The stage and the primitive of the last step that was accepted.
    for _ in range(MOST_TRIES):
        stages = schedules[-1].state.stages
        stage = rng.choice([each for each in stages if each.name not in left_alone] or stages)
        is_repeat = last is not None and rng.random() < REPEATED_SHARE
        if is_repeat and rng.random() < 0.5:
            stage = schedules[-1].state.producer(last[0]) or stage
        steps = possible_steps(schedules[-1], stage, rng, target.is_gpu, factors)
        primitive = last[1] if is_repeat else rng.randrange(len(steps))
        try:
            longer = steps[primitive]()
        except ScheduleError:
            continue
        # Lowering is slow, and other steps seldom break a limit.
        if longer.trace[-1].primitive != "bind" or fits(longer):
            schedules.append(longer)
            last = stage.name, primitive
        if len(schedules[-1].trace) == MOST_STEPS:
            break
    return next(filter(fits, reversed(schedules)))
