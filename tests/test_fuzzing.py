"""Random programs under random schedules. `experiments.fuzz` runs the same for longer."""

import pytest

from tests.fuzzing import WAYS, fuzz


@pytest.mark.parametrize(("target", "way"), WAYS)
@pytest.mark.parametrize("seed", range(16))
def test_a_random_program_equals_its_twin_in_numpy(seed, target, way):
    fuzz(seed, target, way)


def test_a_copy_of_a_reduction_that_feeds_another_has_a_gpu_space():
    fuzz(1059, "gpu", "search space")
