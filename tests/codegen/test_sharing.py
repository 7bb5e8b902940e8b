import numpy as np
import pytest

import cinnpy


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
