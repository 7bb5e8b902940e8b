"""Seconds, intervals, and what one task teaches another."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

import cinnpy
from cinnpy.evaluation.intervals import after_results
from cinnpy.features.extraction import kernels_of
from cinnpy.models import get_model

CONV = cinnpy.search_space("conv2d:n=1,c=16,h=28,w=28,f=32,kh=3,kw=3", "v100").sample(200, 0)


def sample(work, target="v100", count=100):
    return cinnpy.search_space(work, target).sample(count, 0)


def log_width(model, candidates):
    low, high = model.predict_interval(candidates)
    return np.log(high / low)


@pytest.fixture
def model():
    return cinnpy.load_model("pretrained-gpu")


@pytest.mark.parametrize("work", ["transpose:rows=4096,cols=4096", "add:shape=999x999"])
def test_a_score_is_minus_the_log_of_the_seconds_before_and_after_updates(work, model):
    some = sample(work, "h100")
    for _ in range(2):
        np.testing.assert_allclose(model.predict(some), -np.log(model.predict_seconds(some)))
        model.update(some[:5], [1e-3, 2e-3, np.nan, 3e-3, 1e-3])


def test_a_programs_time_is_the_sum_over_its_kernels(model):
    work = cinnpy.workload("softmax:rows=512,cols=512")
    schedule = cinnpy.Schedule.of(work)
    for stage in work.stages:
        schedule = schedule.bind(schedule.loops(stage.name)[0], "blockIdx.x")
    programs = [cinnpy.Candidate(cinnpy.Sketch(schedule, cinnpy.get_target("v100"))), CONV[0]]
    frame = cinnpy.extract_features(programs, per_kernel=True)
    assert frame.index.tolist() == [*((0, n) for n in range(len(work.stages))), (1, 0)]
    totals = model.predict_seconds(kernels_of(programs).each)
    assert model.predict_seconds(programs) == pytest.approx([totals[:-1].sum(), totals[-1]], 1e-5)
    explanation = cinnpy.explain(*programs, model)
    assert explanation.features["effect"].sum() == pytest.approx(
        np.diff(model.predict(programs))[0], 1e-4
    )


@pytest.mark.parametrize("name", ["pretrained-gpu", "xgboost", "forest"])
def test_a_result_that_was_expected_moves_no_estimate(name):
    model = get_model(name)
    before = model.predict_seconds(CONV)
    model.update(CONV[:1], before[:1])
    assert model.predict_seconds(CONV) == pytest.approx(before, rel=1e-3)


def test_results_move_the_level_and_narrow_the_intervals(model):
    some = sample("matmul:m=512,n=512,k=512", "h100")
    truth, before = 3 * model.predict_seconds(some), log_width(model, some[32:])
    model.update(some[:32], truth[:32])
    assert np.median(model.predict_seconds(some[32:]) / truth[32:]) == pytest.approx(1, abs=0.1)
    assert np.median(log_width(model, some[32:]) / before) < 0.7


def test_a_failure_leaves_the_level_alone(model):
    before = model.predict_seconds(CONV)
    model.update(CONV[:1], [np.nan])
    ratios = model.predict_seconds(CONV) / before
    assert ratios[0] > 1.5 and np.median(ratios) < 1.1


def test_intervals_are_calibrated_on_held_out_runs(cpu_data):
    is_test = np.unique(cpu_data.tasks, return_inverse=True)[1] % 4 == 0
    model = cinnpy.FeatureModel().fit(cpu_data[~is_test])
    means = after_results(model, cpu_data[is_test], (0, 1, 32)).groupby("told").mean()
    assert means[0.9].between(0.8, 0.98).all()
    assert means["seconds error"].is_monotonic_decreasing
    assert len(cinnpy.plots.calibration(model, cpu_data[is_test]).lines) == 3


def test_what_is_unfamiliar_is_named_and_widens_the_intervals(model):
    assert model.unfamiliar(CONV) == [] and (model.uncertainty(CONV) > 0).all()
    renamed = replace(cinnpy.get_target("v100"), name="other")
    same = cinnpy.Candidates.of(
        [cinnpy.Candidate(cinnpy.Sketch(c.sketch.schedule, renamed), c.values) for c in CONV[:9]]
    )
    assert model.unfamiliar(same) == ["the device cuda:other"]
    assert (log_width(model, same) > 1.2 * log_width(model, CONV[:9])).all()
    assert model.unfamiliar(sample("relu:shape=999,dtype=float64")) == ["the type float64"]
    assert model.unfamiliar(sample("transpose:rows=99,cols=99")) == ["any transposition"]


@pytest.mark.parametrize("coverage", [0, 1, 90])
def test_coverage_is_a_share(coverage, model):
    with pytest.raises(cinnpy.InputError, match="between 0 and 1"):
        model.predict_interval(CONV, coverage)


@pytest.mark.parametrize("name", ["pretrained-gpu", "xgboost"])
def test_one_tasks_results_leave_the_others_alone(name, tmp_path):
    model, new = get_model(name), sample("matmul:m=256,n=256,k=256")
    before = model.predict(new)
    for work in ("matmul:m=512,n=128,k=64", "matmul:m=128,n=384,k=512"):
        model.update(told := sample(work), np.ones(len(told)))
    model.save(tmp_path / "m")
    for each in (model, cinnpy.load_model(tmp_path / "m")):
        assert each.predict(new) == pytest.approx(before)


@pytest.mark.parametrize("features", ["full", "cinn"])
def test_fine_tuning_learns_a_new_device_and_survives_saving(features, tmp_path):
    runs = cinnpy.load_dataset("cpu-convolutions").ok
    old = runs[runs.to_frame()["device"].str.contains("Xeon").to_numpy()]
    space = cinnpy.load_dataset("cpu-matmul-space").ok
    told, rest = space[::4], space[1::4]
    pretrained = cinnpy.FeatureModel(features).fit(old)
    before = pretrained.predict(rest)
    copy.deepcopy(pretrained).fine_tune(told).save(tmp_path / "m.ubj")
    model = cinnpy.load_model(tmp_path / "m.ubj")
    assert spearmanr(model.predict(rest), -rest.seconds)[0] > spearmanr(before, -rest.seconds)[0]
    assert np.median(np.abs(model.predict_seconds(rest) / rest.seconds - 1)) < 0.25
    assert pretrained.unfamiliar(rest) and not model.unfamiliar(rest)
    assert model.card["records"] == pretrained.card["records"] + len(told)
    assert model.predict(old) == pytest.approx(pretrained.predict(old))


def test_only_fitted_trees_can_be_fine_tuned(small_data):
    with pytest.raises(cinnpy.InputError, match="needs a fitted XGBoost model"):
        cinnpy.FeatureModel().fine_tune(small_data)


@pytest.mark.parametrize(("agree", "least", "most"), [(True, 2.3, 3.3), (False, 0.8, 1.2)])
def test_slow_results_raise_unlike_candidates_only_if_they_all_agree(agree, least, most, model):
    some = sample("matmul:m=1024,n=768,k=512", count=1000)
    before = model.predict_seconds(some)
    fast, told = np.argsort(before)[:20], np.argsort(before)[600::13]
    surprises = np.full(len(told), 3.0)
    if not agree:
        surprises[3:], surprises[:3] = np.random.default_rng(0).uniform(2, 7, len(told) - 3), 1
    model.update(some[told], before[told] * surprises)
    assert least < np.median(model.predict_seconds(some[fast]) / before[fast]) < most


def test_a_few_slow_results_that_differ_widely_are_not_blamed_on_the_device(model):
    some = sample("matmul:m=1024,n=768,k=512", count=1000)
    before = model.predict_seconds(some)
    fast, told = np.argsort(before)[:20], np.argsort(before)[600::50]
    model.update(some[told], before[told] * np.geomspace(2.5, 25, len(told)))
    assert np.median(model.predict_seconds(some[fast]) / before[fast]) < 1.3
