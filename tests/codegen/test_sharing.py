import numpy as np
import pytest

import cinnpy
from tests.helpers import by_hand


def chain(length, step):
    x = last = cinnpy.placeholder((64,))
    for _ in range(length):
        last = cinnpy.compute((64,), lambda i, t=last: step(t[i]))
    return cinnpy.define("chain", [x], last)


def sample(work, target):
    return cinnpy.search_space(work, target).sample(1, seed=0)[0]


@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_source_grows_in_proportion_to_the_program(target):
    sources = [sample(chain(n, lambda t: t * cinnpy.tanh(t)), target).source() for n in (20, 40)]
    assert len(sources[1]) < 2.2 * len(sources[0])


def test_a_chain_of_two_hundred_stages_is_stored_scored_checked_and_run(measurer):
    work = cinnpy.Workload.from_json(chain(200, lambda t: t + cinnpy.tanh(t) / 64).json)
    candidate = sample(work, "cpu")
    assert np.isfinite(cinnpy.extract_features([candidate]).to_numpy()).all()
    assert next(measurer.measure([candidate])).ok
    x = wanted = np.linspace(-1, 1, 64, dtype="float32")
    for _ in range(200):
        wanted = wanted + np.tanh(wanted) / 64
    np.testing.assert_allclose(measurer.kernel(candidate)(x), wanted, rtol=1e-4)


def test_a_shared_part_under_a_guard_reads_every_slot_of_a_pipeline():
    x = cinnpy.placeholder((8, 16), name="x")

    def term(i, k):
        cell = x[i - 1, k] + 1
        return cinnpy.where(i >= 1, cell * cell, 3)

    y = cinnpy.compute((8,), lambda i: cinnpy.reduce("sum", [16], lambda k: term(i, k)), "y")
    schedule = cinnpy.Schedule.of(cinnpy.define("guarded", [x], y)).split("y.k", [4])
    schedule = schedule.bind("y.i", "threadIdx.x").cache_read("x", "shared", ["y"])
    schedule = schedule.compute_at("x_shared", "y.k.0").pipeline("y.k.0", 2)
    assert cinnpy.emulate(by_hand(schedule, "h100")) is None
