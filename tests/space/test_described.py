import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import cinnpy
from cinnpy import Candidate, Knob, Schedule, Sketch

KNOBS = {"threads": [1, 2, 4, 8, 16, 32, 64, 128, 256], "lanes": [1, 2, 4], "hint": ["a", "b"]}


@cache
def sketch(target="v100"):
    s = Schedule.of(cinnpy.workload("relu:shape=4194304"))
    (loop,) = s.loops("y")
    s = s.split(loop, [Knob("threads"), Knob("lanes")]).vectorize(f"{loop}.2")
    s = s.bind(f"{loop}.0", "blockIdx.x").bind(f"{loop}.1", "threadIdx.x")
    return Sketch(s, cinnpy.get_target(target))


def like(config):
    return Candidate(sketch(), config)


def made_up_seconds(config):
    return 1 + 32 / (config["threads"] * config["lanes"]) + (config["hint"] == "a")


def space(describe=like, knobs=KNOBS, **options):
    return cinnpy.knob_space("mine", knobs, describe=describe, **options)


def test_the_config_is_the_identity_and_the_description_gives_the_features():
    every = space().sample(54, seed=0)
    assert len(every.distinct()) == 54 and len(every.descriptions.distinct()) == 27
    assert every[0].knobs.keys() == KNOBS.keys() and every[0].template.device == "cuda:v100"
    threads = [candidate.knobs["threads"] for candidate in every]
    assert cinnpy.extract_features(every)["threads_per_block"].tolist() == threads
    assert list(cinnpy.extract_features(every, "knobs")) == ["threads", "lanes", "hint=a", "hint=b"]
    plain = cinnpy.knob_space("mine", KNOBS, device="cuda:v100")
    assert plain.candidate(every[0].knobs).key == every[0].key


def test_a_search_starts_from_the_pretrained_model_and_learns_what_is_left_out():
    result = cinnpy.tune_function(made_up_seconds, space(), trials=12)
    scores = cinnpy.load_model("pretrained-gpu").predict(every := space().sample(54, seed=0))
    assert result.history.candidates[0].key in every[np.argsort(-scores)[:8]].keys
    assert result.config["hint"] == "b"


def test_records_open_train_and_explain_without_the_users_code(tmp_path):
    result = cinnpy.tune_function(made_up_seconds, space(), 30, database=tmp_path / "runs.db")
    cinnpy.load_dataset(tmp_path / "runs.db").save(tmp_path / "runs.parquet")
    data = cinnpy.load_dataset(tmp_path / "runs.parquet")
    assert list(data.candidates) == list(result.history.candidates)
    model = cinnpy.FeatureModel(perceptrons=0).fit(data)
    assert "threads_per_block" in model.inputs and model.card["devices"] == ["cuda:v100"]
    assert list(cinnpy.explain(*data.candidates[:2], model).texts()) == ["loop nest", "knobs"]


def test_a_database_carries_on_once_its_space_is_described(tmp_path):
    options = {"database": tmp_path / "runs.db"}
    cinnpy.tune_function(made_up_seconds, cinnpy.knob_space("mine", KNOBS), 5, **options)
    result = cinnpy.tune_function(made_up_seconds, space(device="unnamed"), 7, **options)
    assert (result.history.column("purpose") == "trial").sum() == 7


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda config: config["thread"], "describe failed on .*KeyError"),
        (lambda config: sketch(), "must return Candidate"),
        (lambda config: Candidate(sketch(), {"threads": 1}), "the knob lanes has no value"),
        (lambda config: Candidate(sketch(), (1.5, 1)), "whole numbers"),
        (lambda config: like(config | {"threads": 0}), "no iterations"),
        (lambda config: Candidate(sketch("cpu"), config), "is no program"),
        ("relu", "must be a function"),
    ],
)
def test_a_broken_description_is_refused_before_anything_runs(describe, message):
    with pytest.raises(cinnpy.InputError, match=message):
        space(describe)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda config: 1 / 0, "ZeroDivisionError"),
        (lambda config: like(config | {"threads": 4096}), "too many threads"),
        (lambda config: like(config | {"threads": 0}), "no iterations"),
        (lambda config: Candidate(sketch("t4"), config), "is described on"),
    ],
)
@pytest.mark.parametrize("model", [None, "xgboost"])
def test_a_description_that_is_wrong_for_some_configs_loses_none_of_them(wrong, message, model):
    def describe(config):
        return wrong(config) if config["threads"] == 256 and config["lanes"] == 4 else like(config)

    knobs = KNOBS | {"threads": [32, 256]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = cinnpy.tune_function(made_up_seconds, space(describe, knobs), 12, model=model)
    assert result.config == {"threads": 256, "lanes": 4, "hint": "b"}
    assert len(caught) == 1 and message in str(caught[0].message)


@pytest.mark.parametrize("strategy", ["climb", "anneal", "random"])
def test_other_strategies_try_the_same_configs_with_and_without_a_description(strategy):
    tried = [
        cinnpy.tune_function(made_up_seconds, each, 16, strategy=strategy).history.knob_frame()
        for each in (space(), cinnpy.knob_space("mine", KNOBS, device="cuda:v100"))
    ]
    pd.testing.assert_frame_equal(*tried)


def test_a_description_of_several_kernels_adds_their_times():
    every = cinnpy.search_space("attention:heads=2,queries=64,keys=64,depth=32", "v100").sample(
        3, 0
    )
    configs = space(lambda config: every[config["n"]], {"n": range(3)}).sample(3, seed=0)
    model, order = cinnpy.load_model("pretrained-gpu"), [each.knobs["n"] for each in configs]
    assert np.allclose(model.predict(configs), model.predict(every)[order])


def test_a_table_imports_with_a_description(tmp_path):
    (tmp_path / "mine.csv").write_text("threads,lanes,time_ms\n32,1,2.5\n64,4,1.5\n128,2,\n")
    data = cinnpy.import_table(tmp_path / "mine.csv", describe=like).dataset
    assert cinnpy.extract_features(data)["threads_per_block"].tolist() == [32, 64, 128]
    assert data.summary().loc[0, ["workload", "device"]].tolist() == ["mine", "cuda:v100"]


def test_a_first_guess_that_is_the_wrong_way_round_is_soon_given_up():
    """Here the knob is only a name, so all that tells the configs apart is their features."""
    rng = np.random.default_rng(0)
    shapes = dict(
        enumerate(rng.permutation([(t, n) for t in (1, 2, 256, 512) for n in (1, 2)] * 6))
    )
    knobs = {"name": [f"n{number}" for number in shapes]}
    described = space(lambda c: Candidate(sketch(), shapes[int(c["name"][1:])]), knobs)
    for seed in range(3):
        result = cinnpy.tune_function(
            lambda c: 1 if shapes[int(c["name"][1:])][0] < 32 else 9, described, 3, seed=seed
        )
        assert result.seconds == 1


def test_a_result_does_not_pass_our_kernel_off_as_the_users():
    with pytest.raises(cinnpy.InputError, match="your own kernel"):
        _ = cinnpy.tune_function(made_up_seconds, space(), 1).source


def test_an_untrained_model_learns_from_the_results_itself():
    cinnpy.tune_function(made_up_seconds, space(), 3, model=(model := cinnpy.FeatureModel()))
    assert [len(history.times) for history in model.histories.values()] == [3]


def test_configs_whose_description_failed_train_nothing():
    with pytest.warns(UserWarning, match="describe failed"):
        partly = space(lambda config: like(config) if config["lanes"] < 4 else 1 / 0)
        data = cinnpy.tune_function(made_up_seconds, partly, 54, strategy="random").history
    assert cinnpy.FeatureModel(perceptrons=0).fit(data).card["records"] == 36
