"""Every estimator is treated alike."""

from collections import OrderedDict, defaultdict

import numpy as np
import pytest
import xgboost
from scipy.stats import spearmanr
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cinnpy
from cinnpy import FeatureModel, XGBoostEstimator
from cinnpy.models import registry, storage
from tests.helpers import FEW_TREES


class Spy(BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.y_, self.weights_ = y, sample_weight
        return self

    def predict(self, X):
        return np.zeros(len(X))


class SpyingTrees(XGBoostEstimator):
    def fit(self, X, y, groups=None, sample_weight=None, level_weight=None):
        self.y_, self.weights_ = y, sample_weight
        return super().fit(X, y, groups, sample_weight, level_weight)


@pytest.fixture(scope="module")
def one_task(small_data):
    return small_data.ok[small_data.ok.tasks == small_data.tasks[0]]


def test_the_target_is_the_log_speedup_whatever_the_estimator_and_the_features(one_task):
    frame = cinnpy.extract_features(one_task)
    baseline = frame.estimated_seconds / np.sqrt(frame.estimate_over_bound.clip(1))
    speedups = np.log(baseline / one_task.seconds)
    weights = np.where(one_task.seconds > 2 * one_task.seconds.min(), 4, 1)
    piped = make_pipeline(StandardScaler(), Spy())
    for features, given in [("full", SpyingTrees(rounds=2)), ("cinn", Spy()), ("full", piped)]:
        fitted = FeatureModel(features, given, perceptrons=0).fit(one_task).estimator
        spy = fitted[-1] if given is piped else fitted
        np.testing.assert_allclose(spy.y_, speedups - speedups.median(), atol=1e-9)
        np.testing.assert_allclose(spy.weights_, weights)


def test_a_subclass_of_the_trees_gives_the_same_model(small_data):
    same = SpyingTrees(**FEW_TREES.get_params())
    scores = [
        FeatureModel(estimator=x).fit(small_data).predict(small_data) for x in (FEW_TREES, same)
    ]
    np.testing.assert_array_equal(*scores)


def test_an_estimator_that_learns_nothing_leaves_the_order_to_the_formula(small_data, one_task):
    model = FeatureModel("cinn", DummyRegressor(), perceptrons=0).fit(small_data)
    formula = cinnpy.AnalyticalModel().predict(one_task)
    assert spearmanr(model.predict(one_task), formula).statistic > 0.999


@pytest.mark.parametrize(
    "estimator",
    [
        xgboost.XGBRegressor(n_estimators=20),
        xgboost.XGBRanker(n_estimators=20),
        make_pipeline(StandardScaler(), xgboost.XGBRanker(n_estimators=20)),
        make_pipeline(make_column_transformer(("passthrough", ["loads_per_work"])), Ridge()),
    ],
)
def test_an_estimator_works_as_it_comes_fitted_or_not(estimator, small_data, one_task):
    rng = np.random.default_rng(0)
    fitted = FeatureModel(estimator=estimator, perceptrons=0)
    fitted.fit(small_data[rng.permutation(len(small_data))])
    assert spearmanr(fitted.predict(one_task), -one_task.seconds).statistic > 0.5
    for model in (fitted, FeatureModel(estimator=estimator)):
        model.update(one_task.candidates[::2], 5 * one_task.seconds[::2])
        rest = one_task[1::2]
        low, high = model.predict_interval(rest)
        assert np.mean((low < 5 * rest.seconds) & (5 * rest.seconds < high)) > 0.5
        np.testing.assert_allclose(model.predict(rest), -np.log(model.predict_seconds(rest)))


def test_a_rankers_scores_are_scaled_to_the_target(one_task):
    model = FeatureModel(estimator=xgboost.XGBRanker(objective="rank:pairwise"), perceptrons=0)
    errors = np.log(model.fit(one_task).predict_seconds(one_task) / one_task.seconds)
    assert np.median(np.abs(errors)) < 0.15


class Noting(Spy):
    def fit(self, X, y):
        self.notes_ = defaultdict(OrderedDict, mean=float(np.mean(y)))
        return self


def test_a_model_is_saved_only_if_it_would_load(one_task, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "trusted_types", set())
    monkeypatch.setattr(registry, "ESTIMATORS", {})
    model, file = FeatureModel("cinn", Noting(), perceptrons=0).fit(one_task), tmp_path / "m.skops"
    with pytest.raises(cinnpy.InputError, match=r"not saved.*Noting.*register_estimator"):
        model.save(file)
    assert not file.exists()
    cinnpy.register_estimator(Noting)
    model.save(file)
    assert cinnpy.load_model(file).estimator.notes_ == model.estimator.notes_


def test_a_subclass_may_add_a_column_but_cannot_save_it(one_task, tmp_path):
    class Wider(FeatureModel):
        def frame(self, candidates):
            return super().frame(candidates).assign(first_knob=candidates.values[:, 0])

    model = Wider("cinn", FEW_TREES, perceptrons=0).fit(one_task)
    assert "first_knob" in model.importances()
    with pytest.raises(cinnpy.InputError, match="no feature set computes first_knob"):
        model.save(tmp_path / "m.ubj")
