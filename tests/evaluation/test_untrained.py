"""A model that arrives trained must earn nothing from what it has seen."""

from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import make_pipeline

import cinnpy
from cinnpy.evaluation.untrained import untrained
from tests.helpers import FEW_TREES, Memoriser


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def update(self, candidates, seconds):
        self.inner.update(candidates, seconds)

    def predict(self, candidates):
        return self.inner.predict(candidates)


@dataclass
class MemoryInAField(Memoriser):
    known: dict = field(default_factory=dict)


class ForgetsItsArgument(Memoriser):
    def __init__(self, size):
        super().__init__()


def having_seen(model, data):
    model.update(data.ok.candidates, data.ok.seconds)
    return model


@pytest.mark.parametrize("make", [Memoriser, lambda: Wrapper(Memoriser())])
def test_a_trained_model_is_built_anew_and_left_as_it_was(make, small_data):
    model = having_seen(make(), small_data)
    result = cinnpy.evaluate(small_data, {"mine": model})
    assert result.means.loc["mine", "pairwise"] == 0.5
    np.testing.assert_array_equal(
        model.predict(small_data.ok.candidates[:1]), -small_data.ok.seconds[:1]
    )


@pytest.mark.parametrize("make", [MemoryInAField, lambda: ForgetsItsArgument(3)])
def test_one_that_cannot_be_built_anew_is_refused_only_if_it_knows_the_answers(make, small_data):
    assert cinnpy.evaluate(small_data, {"mine": make()}).means.loc["mine", "pairwise"] == 0.5
    with pytest.raises(cinnpy.InputError, match="before any training"):
        cinnpy.evaluate(small_data, having_seen(make(), small_data))


def test_a_function_that_returns_a_trained_model_is_refused(small_data):
    model = having_seen(Memoriser(), small_data)
    with pytest.raises(cinnpy.InputError, match="before any training"):
        cinnpy.evaluate(small_data, lambda: deepcopy(model))


def test_a_function_that_returns_one_model_for_all_folds_is_refused(small_data):
    model = cinnpy.FeatureModel()
    with pytest.raises(cinnpy.InputError, match="the same model each time"):
        cinnpy.evaluate(small_data, lambda: model)


def test_a_fitted_feature_model_scores_as_a_new_one(small_data):
    fitted = having_seen(cinnpy.FeatureModel("cinn", FEW_TREES).fit(small_data), small_data)
    models = {"fitted": fitted, "new": cinnpy.FeatureModel("cinn", FEW_TREES)}
    scores = cinnpy.evaluate(small_data, models, folds=2).scores
    np.testing.assert_array_equal(scores["fitted"], scores["new"])


def test_a_setting_survives_even_if_it_was_made_after_construction():
    class Counter:
        def __init__(self, step=1):
            self.step, self.scale, self.count = step, 1, 0

        def update(self, candidates, seconds):
            self.count += self.step

        def predict(self, candidates):
            return [self.count]

    model = Counter(step=5)
    copy, doubtful = untrained(model, seed=0)
    assert (vars(copy), doubtful) == ({"step": 5, "scale": 1, "count": 0}, False)
    model.scale = 2
    copy, doubtful = untrained(model, seed=0)
    assert (copy.scale, doubtful) == (2, True) and copy is not model


def test_seeds_reach_a_users_model(small_data):
    seen = []

    class Seeded(Memoriser):
        def __init__(self, seed=10):
            super().__init__()
            self.seed = seed

        def predict(self, candidates):
            seen.append(self.seed)
            return super().predict(candidates)

    for given in (Seeded, Seeded()):
        seen.clear()
        cinnpy.evaluate(small_data, given, folds=2, seeds=3)
        assert set(seen) == {10, 11, 12}


def test_seeds_reach_the_steps_of_a_pipeline():
    model = cinnpy.FeatureModel("cinn", make_pipeline(ExtraTreesRegressor(random_state=7)))
    assert untrained(model, seed=2).model.estimator[-1].random_state == 9
    assert model.estimator[-1].random_state == 7


def test_seeds_reach_what_a_constructor_makes_and_move_each_once():
    class Forested(Memoriser):
        def __init__(self, given, seed=10):
            self.given, self.seed = given, seed
            self.forest, self.widths = ExtraTreesRegressor(random_state=20), (4, 4)

    model = Forested(ExtraTreesRegressor(random_state=30))
    for widths in ((4, 4), (8, 8)):
        model.widths = widths
        new = untrained(model, seed=2).model
        assert (new.seed, new.forest.random_state, new.given.random_state) == (12, 22, 32)
        assert new.widths == widths
