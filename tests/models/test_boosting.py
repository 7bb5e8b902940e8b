import numpy as np
import pandas as pd
import pytest

from cinnpy import XGBoostEstimator
from cinnpy.models.boosting import sample_groups


def test_the_centred_objective_ignores_each_groups_offset():
    x = pd.DataFrame({"x": np.tile(np.linspace(0, 1, 100), 2), "group": np.repeat([0, 1], 100)})
    estimator = XGBoostEstimator(rounds=50, rate=0.3, rows=1, columns=1).fit(
        x, x["x"] + 50 * x["group"], groups=x["group"]
    )
    assert estimator.feature_importances_[1] < 0.01 and np.ptp(
        estimator.predict(x)
    ) == pytest.approx(1, abs=0.15)


def test_a_sample_favours_rare_rows_and_its_weights_undo_that():
    group = np.repeat(np.arange(100), 1000)
    labels = np.tile(np.arange(1000) < 100, 100).astype(float)
    kept, weights = sample_groups(group, labels, np.ones(len(group)), 200, seed=0)
    assert set(np.bincount(group[kept])) == {200}
    assert labels[kept].mean() > 0.2
    assert np.average(labels[kept], weights=weights) == pytest.approx(0.1, abs=0.01)


def test_little_data_is_not_sampled_and_rows_of_no_weight_are_not_drawn():
    group, zeros = np.repeat(np.arange(100), 50), np.zeros(5000)
    weights = np.tile([0.0, 1.0], 2500)
    assert len(sample_groups(group, zeros, weights, 320, seed=0)[0]) == 5000
    kept, new_weights = sample_groups(group, zeros, weights, 10, seed=0)
    assert weights[kept].all() and np.allclose(new_weights, 1)
