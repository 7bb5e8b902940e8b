import numpy as np

import cinnpy
from cinnpy import SearchSettings

CONV = "conv2d:n=8,c=64,h=56,w=56,f=64,kh=3,kw=3"
SPACE = cinnpy.search_space(CONV, "h100")
GOAL = SPACE.sample(1, seed=99).values


class Nearness:
    def update(self, candidates, seconds):
        self.seconds = seconds

    def predict(self, candidates):
        return -np.abs(np.log((candidates.values + 1) / (GOAL + 1))).sum(axis=1)


def tuner(seed=0, **settings):
    settings = SearchSettings(**settings)
    return cinnpy.Tuner(CONV, "h100", model=Nearness(), seed=seed, settings=settings, space=SPACE)


def test_evolution_beats_sampling_as_many():
    bred = tuner(population=500, generations=8, eps=0).ask(1)
    assert Nearness().predict(bred)[0] > Nearness().predict(SPACE.sample(6000, 0)).max()


def test_batches_are_eps_greedy_new_and_seeded():
    def run():
        search = tuner(seed=5, population=64, eps=0.1)
        for _ in range(5):
            search.tell(search.ask(8), np.append(np.ones(7), np.nan))
        search.catch_up()
        return search

    search, again = run(), run()
    assert [record.origin for record in search.records].count("random") == 4
    assert search.trials == 40
    assert (search.history.candidates.keys == again.history.candidates.keys).all()
    assert np.isnan(search.model.seconds[-1])


def test_it_breeds_from_the_best_that_were_measured():
    class Remembering:
        def update(self, candidates, seconds):
            pass

        def predict(self, candidates):
            self.first_generation = candidates
            return np.arange(len(candidates))

    space, model = cinnpy.knob_space("huge", dict.fromkeys("abcdefghi", range(10))), Remembering()
    with cinnpy.Tuner(
        space, model=model, settings=SearchSettings(top_k=2, generations=0)
    ) as search:
        told = space.sample(6, seed=1)
        search.tell(told, [5, 1, np.nan, 6, 2, 4])
        search.ask(1)
    assert np.isin(told.keys, model.first_generation.keys).nonzero()[0].tolist() == [1, 4]


def test_optimism_favours_what_the_model_is_unsure_of():
    class Unsure:
        def update(self, candidates, seconds):
            pass

        def predict(self, candidates):
            return -candidates.values[:, 0] / 100

        def uncertainty(self, candidates):
            return 1.0 * (candidates.values[:, 0] == 5)

    def first_pick(optimism):
        space, settings = cinnpy.knob_space("s", {"x": range(9)}), SearchSettings(optimism=optimism)
        return cinnpy.Tuner(space, model=Unsure(), settings=settings).ask(1, eps=0)[0].knobs["x"]

    assert (first_pick(optimism=0), first_pick(optimism=1)) == (0, 5)


def test_evolution_is_a_strategy_like_any_other():
    def picks(strategy):
        search = cinnpy.Tuner(CONV, "h100", model=Nearness(), space=SPACE, strategy=strategy)
        return [(r.candidate, r.origin) for r in search.tell(search.ask(10), np.ones(10))]

    class Delegating:
        def propose(self, space, history, count, rng):
            return cinnpy.Evolution().propose(space, history, count, rng)

    assert picks(Delegating()) == picks(cinnpy.Evolution()) == picks("evolution")
    assert [origin for _, origin in picks("evolution")] == ["model"] * 9 + ["random"]


def test_batches_of_one_get_their_share_of_random_trials():
    search = tuner(population=16, eps=0.25)
    origins = [search.tell(search.ask(1), [1.0])[0].origin for _ in range(8)]
    assert origins == ["model", "model", "model", "random"] * 2


def test_a_users_strategy_gets_the_default_model_with_every_trial():
    class Greedy:
        def propose(self, space, history, count, rng):
            told.append(sum(len(each.times) for each in history.model.histories.values()))
            pool = history.unseen(space.sample(200, rng))
            return pool[np.argsort(-history.model.predict(pool))[:count]]

    told, space = [], cinnpy.knob_space("line", {"x": range(200)})
    result = cinnpy.tune_function(lambda c: 1 + abs(c["x"] - 70), space, 20, strategy=Greedy())
    assert told == list(range(20)) and result.seconds < 5
    with cinnpy.Tuner(CONV, "h100", strategy=Greedy(), space=SPACE) as search:
        search.tell(search.ask(3), np.ones(3))
        assert search.ask(1) and told[-1] == 3 and search.model.fitted


def test_a_batch_starts_with_the_favourite_and_is_no_set_of_its_near_copies():
    class TwoPeaks:
        def update(self, candidates, seconds):
            pass

        def predict(self, candidates):
            """Only `a` matters much, and its value 0 is a little better than 9."""
            a, others = candidates.values[:, 0], candidates.values[:, 1:].sum(axis=1)
            return np.select([a == 0, a == 9], [1.0, 0.98]) - 1e-4 * others

    space = cinnpy.knob_space("peaks", {"a": range(10), "b": range(4), "c": range(4)})
    with cinnpy.Tuner(space, model=TwoPeaks()) as search:
        batch = search.ask(4, eps=0).values
    assert batch[0].tolist() == [0, 0, 0]
    assert set(batch[:, 0]) == {0, 9} and all(len(set(column)) > 1 for column in batch.T)
