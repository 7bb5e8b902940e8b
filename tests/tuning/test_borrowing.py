"""A database of another target is used or refused. Nothing is compiled here."""

from dataclasses import replace

import pytest

import cinnpy

WORK, HALF = "matmul:m=64,n=64,k=64", "matmul:m=64,n=64,k=64,dtype=float16"


@pytest.fixture
def database(monkeypatch):
    monkeypatch.setattr("cinnpy.measure.checker.Checker._has_device", False)
    return cinnpy.Database()


def tell(database, target, work=WORK, seed=0):
    """Stores two candidates of the first sketch, and returns the faster."""
    with cinnpy.Tuner(work, target, model="random", database=database) as tuner:
        first = tuner.space.sketches[0]
        pair = [c for c in tuner.space.sample(32, seed) if c.template == first][:2]
        tuner.tell(pair, [2e-6, 1e-6])
    return pair[1]


def recall(database, target, work=WORK):
    return cinnpy.tune(work, target, 0, database=database, model="analytical")


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (replace(cinnpy.get_target("cpu:2"), name="another"), "cpu:2"),
        ("t4", "h100"),
    ],
)
def test_another_targets_schedule_is_used_without_its_time(database, theirs, ours):
    best = tell(database, theirs)
    with pytest.warns(UserWarning, match="1 of 1 workloads take their schedules from"):
        result = recall(database, ours)
    assert result.candidate.values == best.values
    assert result.candidate.sketch.schedule.json == best.sketch.schedule.json
    assert result.candidate.sketch.target == cinnpy.get_target(ours)
    assert (result.best.status, result.seconds, len(result.history)) == ("borrowed", None, 0)


def test_the_most_similar_target_lends_and_our_own_records_come_first(database):
    _, near, _ = (tell(database, gpu, seed=n) for n, gpu in enumerate(["t4", "h100", "a100"]))
    with pytest.warns(UserWarning, match="from cuda:h100, as"):
        assert recall(database, "h200").candidate.values == near.values
    own = tell(database, "h200", seed=4)
    assert recall(database, "h200").candidate == own


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("cpu:2", "cpu:1"), ("cuda:h100", "cpu"), ("cuda:h100", "t4")],  # The last for tensor cores.
)
def test_schedules_that_do_not_suit_the_target_are_refused(database, theirs, ours):
    tell(database, theirs, HALF)
    with pytest.raises(cinnpy.InputError, match=f"tuned only for .*name the target {theirs},"):
        recall(database, ours, HALF)


def test_a_partly_tuned_target_keeps_its_records_and_hears_of_the_rest(database):
    own, _ = tell(database, "cpu:1"), tell(database, "cpu:2", HALF)
    tasks = [cinnpy.Task(WORK), cinnpy.Task(HALF)]
    with pytest.warns(UserWarning, match="1 of 2 workloads tuned only for"):
        tuned, rest = cinnpy.tune_tasks(tasks, "cpu:1", 0, database=database, model="analytical")
    assert tuned.candidate == own and rest.predicted


def test_a_database_of_other_workloads_is_not_passed_over_in_silence(database):
    tell(database, "cpu:1")
    with pytest.warns(UserWarning, match="no time for these workloads"):
        assert recall(database, "cpu:1", "relu:shape=64").predicted
