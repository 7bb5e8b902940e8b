import math
import os
import threading
import time

import pytest

import cinnpy


def space(name="bowl", values=range(16), constraints=()):
    return cinnpy.knob_space(name, {"x": values, "y": values}, constraints)


def bowl(config):
    return 1 + abs(config["x"] - 11) + abs(config["y"] - 4)


def test_exceptions_and_nans_are_failures_and_each_config_is_called_once():
    calls = []

    def run(config):
        calls.append(config)
        if config["x"] == 0:
            raise MemoryError("too large")
        return [math.nan, -1, None, 2.0][config["y"]]

    result = cinnpy.tune_function(run, space(values=range(4)), trials=99)
    outcomes = result.history.to_frame()["outcome"].value_counts().to_dict()
    assert outcomes == {"run_error": 7, "unknown": 6, "ok": 3} and len(calls) == 16
    assert (result.config["y"], result.seconds) == (3, 2.0)
    assert "MemoryError: too large" in result.history.column("message")


def test_a_mistake_in_the_function_costs_no_budget_once_it_is_mended(tmp_path):
    with pytest.raises(cinnpy.NoKernelError, match=r"5 run_error.*KeyError: 'z'"):
        cinnpy.tune_function(lambda c: c["z"], space(), 5, database=tmp_path / "db")
    assert cinnpy.tune_function(bowl, space(), 5, database=tmp_path / "db").new_trials == 5


def test_an_interrupted_run_resumes_and_progress_follows_it(tmp_path):
    seen = []

    def stop_at_seven(now):
        seen.append((now.trials, now.budget, now.best_seconds))
        if now.trials == 7:
            raise KeyboardInterrupt

    options = {"trials": 12, "database": tmp_path / "db", "progress": stop_at_seven}
    with pytest.raises(KeyboardInterrupt):
        cinnpy.tune_function(bowl, space(), **options)
    result = cinnpy.tune_function(bowl, space(), **options)
    assert (result.new_trials, len(result.history.candidates.distinct())) == (5, 12)
    assert seen == [(n + 1, 12, best) for n, best in enumerate(result.curve)]
    stored = cinnpy.tune_function(bowl, space(), 0, database=tmp_path / "db")
    assert (stored.config, stored.best.status) == (result.config, "stored")


def test_a_rerun_keeps_its_records_when_the_space_changes(tmp_path):
    def tune(**changes):
        return cinnpy.tune_function(bowl, space(**changes), 99, database=tmp_path / "db")

    assert tune(values=[4, 8]).config == {"x": 8, "y": 4}
    wider = tune(values=[11, 8, 4])
    assert (wider.new_trials, wider.config) == (5, {"x": 11, "y": 4})
    narrower = tune(values=[4, 8, 11], constraints=[lambda config: config["x"] < 11])
    assert (narrower.trials, narrower.new_trials, narrower.config) == (6, 0, {"x": 8, "y": 4})


def test_a_run_on_another_shape_is_a_prior(tmp_path):
    earlier = cinnpy.tune_function(bowl, space("small"), 40, database=tmp_path / "db")
    for prior in (earlier, [tmp_path / "db"]):
        result = cinnpy.tune_function(lambda c: 9 * bowl(c), space("large"), 3, prior=prior)
        assert result.seconds <= 9 * earlier.seconds
    assert cinnpy.tune_function(bowl, space("large"), 0, prior=earlier).predicted
    with pytest.raises(cinnpy.InputError, match="same knobs: z"):
        cinnpy.tune_function(bowl, cinnpy.knob_space("other", {"z": [1]}), prior=earlier)


def test_a_final_overturns_a_lucky_timing():
    lucky = iter([0.5])

    def run(config):
        return next(lucky, 3.0) if config["x"] else 2.0

    result = cinnpy.tune_function(run, cinnpy.knob_space("two", {"x": [0, 1]}), final_rounds=3)
    assert (result.config, result.seconds) == ({"x": 0}, 2.0)


def test_crashes_hangs_and_errors_that_stick_are_survived():
    def run(config):
        if os.environ.get("SPOILED"):
            raise RuntimeError("an earlier error")
        if config["fault"] == "crash":
            os.abort()
        if config["fault"] == "hang":
            time.sleep(99)
        if config["fault"] == "sticks":
            os.environ["SPOILED"] = "yes"
            raise RuntimeError("an illegal access")
        return 1.0

    class InOrder:
        def propose(self, space, history, count, rng):
            return [{"fault": fault} for fault in space.knobs["fault"]]

    faults = cinnpy.knob_space("faults", {"fault": ["crash", "hang", "sticks", "none"]})
    result = cinnpy.tune_function(run, faults, timeout=2, strategy=InOrder())
    assert list(result.history.column("outcome")) == ["crash", "timeout", "run_error", "ok"]


def test_a_function_that_cannot_leave_this_process_is_refused():
    lock = threading.Lock()
    with pytest.raises(cinnpy.InputError, match=r"cannot be sent.*lock"):
        cinnpy.tune_function(lambda _: lock.locked(), space(), isolate=True)


@pytest.mark.parametrize("model", ["xgboost", "forest", "random"])
def test_other_models_work_on_knobs(model):
    mixed = cinnpy.knob_space("mixed", {"x": range(9), "order": ["row", "col", "tile"]})
    assert cinnpy.tune_function(lambda c: 1 + c["x"], mixed, 6, model=model).trials == 6


@pytest.mark.parametrize("option", [{"final_rounds": -1}, {"timeout": "9"}, {"timeout": math.nan}])
def test_a_bad_option_is_named(option):
    with pytest.raises(cinnpy.InputError, match=next(iter(option))):
        cinnpy.tune_function(bowl, space(), **option)
