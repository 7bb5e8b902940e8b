import itertools

import pytest

import cinnpy
from cinnpy import Measurement
from cinnpy.measure.runner import Runner
from cinnpy.search.final import hold_final, stale_baselines

SPACE = cinnpy.knob_space("line", {"x": range(24)})


class Pretend(Runner):
    """Says that x takes `seconds[x]`, or else 10."""

    def __init__(self, seconds, compiler=""):
        self.seconds, self.compiler, self.calls = seconds, compiler, 0

    def measure(self, candidates):
        for candidate in candidates:
            self.calls += 1
            seconds = self.seconds.get(candidate.knobs["x"], 10.0)
            outcome = Measurement("crash") if seconds is None else Measurement("ok", seconds)
            yield Measurement(outcome.outcome, outcome.seconds, compiler=self.compiler)


@pytest.fixture
def database(tmp_path):
    """Its trials put the candidates in the order of x."""
    with cinnpy.Tuner(SPACE, database=tmp_path / "db") as tuner:
        tuner.tell([{"x": x} for x in range(24)], range(1, 25))
    return tmp_path / "db"


def final(database, runner):
    """The finalists that were stored, and the winner."""
    with cinnpy.Tuner(SPACE, database=database) as tuner:
        hold_final(tuner, runner, rounds=3)
        own = [r.candidate.knobs["x"] for r in tuner.counted("final") if r.run == tuner.run]
        return own, tuner.best.candidate.knobs["x"]


def test_the_three_fastest_of_the_best_quarter_go_to_the_final(database):
    assert final(database, Pretend({5: 7.0, 3: 8.0, 1: 9.0, 6: 0.1})) == ([5, 3, 1], 5)


def test_a_verdict_stands_until_the_compiler_changes(database):
    final(database, Pretend({2: 5.0}, "old"))
    same = Pretend({4: 1.0}, "old")
    assert final(database, same) == ([], 2) and same.calls == 0
    assert final(database, Pretend({4: 1.0}, "new"))[1] == 4


def test_when_all_the_finalists_fail_the_next_ones_meet(database):
    class FailsInTheFinal(Pretend):
        rounds = itertools.count()

        def compare(self, subjects, *, rounds):
            if next(self.rounds) == 0:
                return [Measurement("wrong_result")] * len(subjects)
            return super().compare(subjects, rounds=rounds)

    assert final(database, FailsInTheFinal({0: 1.0, 1: 1.0, 2: 1.0, 4: 2.0}))[1] == 4


@pytest.mark.parametrize("outcome", [Measurement("ok", 1.0), Measurement("wrong_result")])
def test_a_vendor_that_failed_is_tried_again_by_the_next_run(outcome):
    database = cinnpy.Database()
    with cinnpy.Tuner("relu:shape=8", model="random", database=database) as first:
        first.add(first.problem.baselines["vendor"], outcome, "vendor", purpose="baseline")
        assert "vendor" not in stale_baselines(first, Pretend({}))
    with cinnpy.Tuner("relu:shape=8", model="random", database=database) as second:
        assert ("vendor" in stale_baselines(second, Pretend({}))) != outcome.ok
