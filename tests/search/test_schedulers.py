import numpy as np

from cinnpy.search.schedulers import Standing, expected_gain, round_robin


def test_schedulers():
    def standing(weight, *curve, bound=0.0):
        return Standing(weight, np.repeat(curve, 8), bound)

    assert expected_gain(standing(9, 1.0, 1.0)) > expected_gain(standing(1, 1.0, 1.0))
    assert expected_gain(standing(1, 3.0, 3.0, 1.0)) > expected_gain(standing(1, 1.0, 1.0, 1.0))
    assert expected_gain(standing(1, 1.0)) > expected_gain(standing(1, 1.0, bound=0.95))
    assert expected_gain(standing(1)) > expected_gain(standing(99, 1.0))
    assert round_robin(standing(1, 1.0)) > round_robin(standing(9, 1.0, 1.0))
