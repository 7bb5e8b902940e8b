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
        ("cpu:2", "cpu:3"),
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


def test_the_nearest_target_lends_and_our_own_records_come_first(database):
    _, near, _ = (tell(database, f"cpu:{n}", seed=n) for n in (1, 6, 64))
    with pytest.warns(UserWarning, match=":6, as"):
        assert recall(database, "cpu:4").candidate.values == near.values
    own = tell(database, "cpu:4", seed=4)
    assert recall(database, "cpu:4").candidate == own


@pytest.mark.parametrize("ours", ["cpu", "t4"])
def test_schedules_that_cannot_run_on_the_target_are_refused(database, ours):
    tell(database, "h100", HALF)  # On tensor cores, which a T4's kernels do not use.
    with pytest.raises(cinnpy.InputError, match=r"only for cuda:h100.*give no database"):
        recall(database, ours, HALF)


def test_a_database_of_other_workloads_is_not_passed_over_in_silence(database):
    tell(database, "cpu:1")
    with pytest.warns(UserWarning, match="no time for these workloads"):
        assert recall(database, "cpu:1", "relu:shape=64").predicted
