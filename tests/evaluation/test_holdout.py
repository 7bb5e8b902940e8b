import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits

import cinnpy
from cinnpy.evaluation.splits import assign_folds, groups_of
from tests.helpers import FEW_TREES, Memoriser


def spy():
    """A class of models, and a list that gets what each one trained on and was asked about."""
    log = []

    class Spy:
        def fit(self, dataset):
            log.append({"trained": dataset, "asked": []})

        def predict(self, candidates):
            log[-1]["asked"].append(candidates)
            return np.zeros(len(candidates))

    return Spy, log


def asked_about(entry, data):
    keys = {key for candidates in entry["asked"] for key in candidates.keys.tolist()}
    return data[np.isin(data.candidates.keys, list(keys))]


def test_memorising_earns_nothing_and_learning_does(evaluation):
    means = evaluation.means["pairwise"]
    assert list(means.index) == ["trees", "<memory>", "random"]
    assert means["trees"] > 0.65 and means["<memory>"] == means["random"] == 0.5


@pytest.mark.parametrize("hold_out", ["workload", "family", "operator"])
def test_no_model_trains_on_what_it_is_tested_on(hold_out, cpu_data):
    data, (model, log) = cpu_data.own[::40], spy()
    cinnpy.evaluate(data, model, folds=3, hold_out=hold_out)
    group = dict(zip(data.tasks, groups_of(data, hold_out), strict=True))
    for entry in log:
        tested = asked_about(entry, data)
        assert len(entry["trained"]) + len(tested) == len(data)
        assert {group[task] for task in entry["trained"].tasks}.isdisjoint(
            map(group.get, tested.tasks)
        )
    assert sum(len(asked_about(entry, data)) for entry in log) == len(data)


def test_the_built_in_model_cannot_learn_times_that_are_noise(small_data):
    """Trees this deep would recall them, if the held-out fold were in their training data."""
    data = small_data.ok[::3]
    noise = np.random.default_rng(0).permutation(len(data))
    shuffled = cinnpy.Dataset(data.candidates, data[noise].table)
    deep = cinnpy.XGBoostEstimator("regression", rounds=40, rate=0.5, depth=12, leaf_size=0)
    result = cinnpy.evaluate(shuffled, {"deep": deep}, folds=2)
    assert result.means.loc["deep", "pairwise"] == pytest.approx(0.5, abs=0.06)


def test_each_device_is_held_out_in_turn(tmp_path):
    for device in ("a", "b", "c"):
        (tmp_path / f"{device}.csv").write_text("x,seconds\n1,1\n2,2\n3,3\n")
    data = cinnpy.Dataset.concat([cinnpy.load_dataset(tmp_path / f"{d}.csv", d) for d in "abc"])
    model, log = spy()
    result = cinnpy.evaluate(data, model, hold_out="device")
    trained_on = [set(entry["trained"].to_frame()["device"]) for entry in log]
    assert trained_on == [{"b", "c"}, {"a", "c"}, {"a", "b"}]
    assert list(result.by("device").index.unique("device")) == ["a", "b", "c"]


def test_folds_may_be_a_list_with_records_for_training_only(small_data):
    folds = assign_folds(small_data, 4) - 1
    result = cinnpy.evaluate(small_data, "analytical", folds=folds.tolist())
    assert set(result.data.tasks) == set(small_data.tasks[folds >= 0])


def test_a_test_set_is_scored_by_a_model_trained_on_all_the_rest(small_data):
    fold = assign_folds(small_data, 2)
    train, test = small_data[fold == 0], small_data[fold == 1]
    result = cinnpy.evaluate(train, {"trees": FEW_TREES}, test=test)
    by_hand = cinnpy.FeatureModel("full", FEW_TREES).fit(train)
    frozen = cinnpy.evaluate(None, {"trees": by_hand}, test=test)
    np.testing.assert_allclose(frozen.scores["trees"], by_hand.predict(test.own.ok), atol=1e-6)
    assert result.means.loc["trees", "pairwise"] == pytest.approx(
        frozen.means.loc["trees", "pairwise"], abs=0.03
    )
    with pytest.warns(UserWarning, match="were not trained on"):
        overlapping = cinnpy.evaluate(small_data, {"trees": FEW_TREES}, test=test)
    np.testing.assert_array_equal(overlapping.scores["trees"], result.scores["trees"])


def test_a_frozen_model_that_knows_the_test_set_is_pointed_out(small_data, tmp_path):
    cinnpy.FeatureModel("cinn", FEW_TREES).fit(small_data).save(tmp_path / "m.ubj")
    with pytest.warns(UserWarning, match="trained on 8 of the 8 test workloads"):
        cinnpy.evaluate(None, tmp_path / "m.ubj", test=small_data)


def test_a_learning_curve_trains_on_nested_samples(small_data):
    model, log = spy()
    result = cinnpy.evaluate(small_data, model, folds=2, train_sizes=[100, 30])
    small, large = (set(log[n]["trained"].candidates.keys.tolist()) for n in (0, 2))
    assert [len(entry["trained"]) for entry in log] == [30, 30, 100, 100] and small < large
    assert list(result.learning_curve.index) == [("Spy", 30), ("Spy", 100)]


def test_a_column_can_be_added_to_a_frame(small_data):
    plain = cinnpy.extract_features(small_data, "cinn")
    best = pd.Series(small_data.seconds).groupby(small_data.tasks).transform("min")
    features = {"cinn": "cinn", "same": plain, "told": plain.assign(told=best / small_data.seconds)}
    result = cinnpy.evaluate(small_data, FEW_TREES, features=features, folds=2)
    np.testing.assert_array_equal(result.scores["same"], result.scores["cinn"])
    assert result.difference("told", "cinn").loc["pairwise", "low"] > 0.05


def test_a_copy_of_a_set_scores_as_the_set_where_programs_have_several_kernels(cpu_data):
    has_several = np.array([len(c.sketch.program.kernels) > 1 for c in cpu_data.candidates])
    data = cpu_data[np.isin(cpu_data.tasks, np.unique(cpu_data.tasks[has_several])[:4])]
    copy = cinnpy.extract_features(data)
    features = {"full": "full", "copy": copy, "edited": copy.assign(loads_per_work=data.seconds)}
    scores = cinnpy.evaluate(data, FEW_TREES, features=features, folds=2).scores
    np.testing.assert_array_equal(scores["copy"], scores["full"])
    assert not np.allclose(scores["edited"], scores["full"])


def test_a_subclass_is_trained_and_asked_through_its_own_methods(small_data):
    class Contrary(cinnpy.FeatureModel):
        def fit(self, dataset):
            self.sign = -1
            return super().fit(dataset)

        def predict(self, candidates):
            return self.sign * super().predict(candidates)

    models = {
        "plain": cinnpy.FeatureModel("cinn", FEW_TREES),
        "contrary": Contrary("cinn", FEW_TREES),
    }
    scores = cinnpy.evaluate(small_data, models, folds=2).scores
    np.testing.assert_array_equal(scores["contrary"], -scores["plain"])


def test_shuffling_the_rows_changes_no_figure(evaluation, small_data):
    shuffled = small_data[np.random.default_rng(0).permutation(len(small_data))]
    models = {"trees": FEW_TREES, "<memory>": Memoriser()}
    again = cinnpy.evaluate(shuffled, models, features="hardware", folds=4)
    pd.testing.assert_frame_equal(again.means, evaluation.means)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"folds": 1}, "needs 2 folds"),
        ({"folds": [0, 1]}, "one fold for each"),
        ({"hold_out": "device"}, "this data has 1"),
        ({"hold_out": "shape"}, "not by 'shape'"),
        ({"train_sizes": [10**6]}, "a fold leaves only"),
        ({"features": pd.DataFrame({"a": [1]})}, "the frame has 1 rows"),
        ({"features": ["cinn", "full"], "models": "analytical"}, "go with an estimator"),
        ({"models": {"mine": 3}}, "mine is not a model"),
        ({"test": "cpu", "folds": 3}, "either folds or a test set"),
        ({"test": "cpu"}, "nothing is held out"),
        ({"data": None, "test": "cpu"}, "cannot be frozen"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(arguments, cause, small_data):
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.evaluate(**{"data": small_data, "models": Ridge()} | arguments)


def test_folds_in_threads_give_the_same_scores(evaluation, small_data):
    with threadpool_limits(2, "openmp"):
        again = cinnpy.evaluate(small_data, {"trees": FEW_TREES}, features="hardware", folds=4)
    np.testing.assert_array_equal(again.scores["trees"], evaluation.scores["trees"])
