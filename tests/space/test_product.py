import cinnpy
from cinnpy.space import Candidate, Sketch, rules
from cinnpy.space.manual import manual_candidate


def chained_matmuls(count, size=128):
    def times(a, b, name):
        def cell(i, j):
            return cinnpy.reduce("sum", [size], lambda k: a[i, k] * b[k, j])

        return cinnpy.compute((size, size), cell, name)

    x, w = cinnpy.placeholder((size, size)), cinnpy.placeholder((size, size), name="w")
    last = x
    for number in range(count):
        last = times(last, w, f"m{number}")
    return cinnpy.define("chain", [x, w], last)


def test_ten_chained_matmuls_sample_and_breed_as_well_as_one():
    def shares(count):
        space = cinnpy.search_space(chained_matmuls(count), "h100")
        parents = space.sample(256, seed=0)
        bred = (parents, space.mutate(parents, 0), space.crossover(parents, 0))
        assert all(
            t.fits(values, t.target).all() for each in bred for t, _, values in each.groups()
        )
        return [len(each.distinct()) / 256 for each in bred]

    one, ten = shares(1), shares(10)
    assert ten[0] == 1 and min(ten[1] / one[1], ten[2] / one[2]) > 0.8


def test_every_kernel_gets_every_tiling_and_mutation_reaches_other_sketches():
    space = cinnpy.search_space(chained_matmuls(4), "cpu:2")
    for name in ("m0", "m1", "m2", "m3"):
        tilings = {
            tuple(step.primitive for step in sketch.schedule.trace if f"{name}_local" in str(step))
            for sketch in space.sketches
        }
        assert len(tilings) >= 4
    parents, known = space.sample(16, seed=0), {sketch.key for sketch in space.sketches}
    children = [child for seed in range(3) for child in space.mutate(parents, seed)]
    strangers = [child for child in children if child.template.key not in known]
    assert strangers
    # A later run has a new space, and reads these from its database.
    stored = [Candidate(Sketch.from_json(*c.template.texts), c.values) for c in strangers]
    later = cinnpy.search_space(chained_matmuls(4), "cpu:2")
    assert len(later.crossover(stored, 0)) == len(stored)


def test_a_users_rule_joins_the_space_and_leaves_the_manual_schedule_alone(monkeypatch):
    def unrolled(draft, stage):
        draft.schedule = draft.schedule.unroll(draft.schedule.loops(stage)[0])
        return True

    work, cpu = cinnpy.workload("relu:shape=64"), cinnpy.get_target("cpu")
    manual = manual_candidate(work, cpu)
    assert len(cinnpy.search_space(work, cpu, rules=[unrolled]).sketches) == 2
    monkeypatch.setitem(rules.USER_RULES, "unrolled", unrolled)
    assert len(cinnpy.search_space(work, cpu).sketches) == 2
    assert len(cinnpy.search_space(work, cpu, rules=[]).sketches) == 1
    assert manual_candidate(work, cpu).key == manual.key
