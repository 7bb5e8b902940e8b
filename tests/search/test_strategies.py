"""The contract of a strategy. Each built-in one keeps it, and so does the manual's example."""

import numpy as np
import pytest

import cinnpy
from cinnpy.search.registry import STRATEGIES
from cinnpy.search.strategies import Annealing
from cinnpy.space.space import listed_space


class Mutating:
    def propose(self, space, history, count, rng):
        mutants = space.mutate([history.best] * 50, rng) if history.best else []
        return history.unseen([*mutants, *space.sample(50, rng)])[:count]


ALL = ["evolution", *STRATEGIES, Mutating()]
SMALL = cinnpy.SearchSettings(population=64, generations=1)
BOWL = cinnpy.knob_space(
    "bowl", dict.fromkeys("abc", range(20)), [lambda config: config["a"] != config["b"]]
)


def bowl(config):
    return 1 + sum(
        abs(value - goal) for value, goal in zip(config.values(), (3, 15, 8), strict=True)
    )


def tried(result):
    return [tuple(record.candidate.knobs.values()) for record in result.history]


@pytest.mark.parametrize("strategy", ALL)
class TestContract:
    def test_it_proposes_only_new_and_valid_candidates_as_its_seed_says(self, strategy):
        first, again, other = (
            tried(
                cinnpy.tune_function(bowl, BOWL, 20, strategy=strategy, seed=seed, settings=SMALL)
            )
            for seed in (1, 1, 2)
        )
        assert len(set(first)) == 20 and all(a != b for a, b, _ in first)
        assert first == again != other

    def test_it_uses_a_small_space_up(self, strategy):
        space = cinnpy.knob_space("few", {"a": range(4), "b": ["x", "y", None, (1, 2)]})
        result = cinnpy.tune_function(lambda c: 1 + c["a"], space, 99, strategy=strategy)
        assert result.trials == 16

    def test_it_goes_on_while_everything_fails(self, strategy):
        with cinnpy.Tuner(BOWL, strategy=strategy, settings=SMALL) as tuner:
            for _ in range(4):
                tuner.tell(tuner.ask(4), [np.nan] * 4)
            assert tuner.trials == 16

    def test_it_leaves_out_what_is_still_being_tried(self, strategy):
        space = cinnpy.knob_space("few", {"a": range(6)})
        with cinnpy.Tuner(space, strategy=strategy, settings=SMALL) as tuner:
            assert sorted(c.knobs["a"] for _ in range(3) for c in tuner.ask(2)) == list(range(6))

    def test_it_searches_programs_too(self, strategy):
        work = "matmul:m=64,n=64,k=64"
        options = {"strategy": strategy, "settings": SMALL, "model": "analytical"}
        with cinnpy.Tuner(work, "h100", **options) as tuner:
            for _ in range(3):
                tuner.tell(tuner.ask(6), np.arange(1.0, 7))
            assert tuner.trials == 18 and "__global__" in tuner.best.candidate.source()

    def test_it_keeps_to_a_listed_space(self, strategy):
        listed = cinnpy.search_space("matmul:m=64,n=64,k=64", "h100").sample(14, seed=0)
        options = {"strategy": strategy, "model": "analytical", "space": listed_space(listed)}
        with cinnpy.Tuner("matmul:m=64,n=64,k=64", "h100", **options) as tuner:
            while batch := tuner.ask(4):
                tuner.tell(batch, np.ones(len(batch)))
            assert set(tuner.history.candidates.keys) == set(listed.keys)


@pytest.mark.parametrize("strategy", ["evolution", "climb", "anneal"])
def test_a_strategy_that_learns_beats_random_search_on_a_bowl(strategy):
    def total(strategy):
        runs = (cinnpy.tune_function(bowl, BOWL, 50, strategy=strategy, seed=n) for n in range(3))
        return sum(result.seconds for result in runs)

    assert total(strategy) < total("random")


def test_annealing_takes_small_steps_down_and_no_large_ones():
    def centre(slowdown):
        with cinnpy.Tuner(cinnpy.knob_space("line", {"x": range(20)})) as tuner:
            tuner.tell([{"x": x} for x in range(11)], [2] * 9 + [1, slowdown])
            return Annealing().centre(tuner.history).knobs["x"]

    assert (centre(1.001), centre(100)) == (10, 9)


def test_a_users_strategy_may_give_configs_and_end_the_search():
    class Diagonal:
        def __init__(self):
            self.steps = iter(range(5))

        def propose(self, space, history, count, rng):
            return [{"a": n, "b": n + 1, "c": 0} for n, _ in zip(self.steps, [0], strict=False)]

    result = cinnpy.tune_function(bowl, BOWL, 99, strategy=Diagonal())
    assert set(result.history.column("origin")) == {"Diagonal"} and 0 < result.trials <= 5


@pytest.mark.parametrize(
    ("proposal", "cause"),
    [([{"a": 1, "b": 1, "c": 1}], "strategy Mine proposed .* not one of bowl"), ([7], "expected")],
)
def test_a_strategy_that_breaks_the_contract_is_named(proposal, cause):
    with pytest.raises(cinnpy.InputError, match=cause):
        cinnpy.tune_function(
            bowl, BOWL, strategy=type("Mine", (), {"propose": lambda *_: proposal})()
        )


def test_a_strategy_that_only_repeats_itself_is_given_up():
    stuck = type("Stuck", (), {"propose": lambda *_: [{"a": 1, "b": 2, "c": 1}]})()
    assert cinnpy.tune_function(bowl, BOWL, strategy=stuck).trials == 1


@pytest.mark.parametrize("strategy", ["greedy", Mutating, 3])
def test_what_is_no_strategy_is_refused(strategy):
    with pytest.raises(cinnpy.InputError, match="strategy"):
        cinnpy.tune("relu:shape=8", strategy=strategy)
