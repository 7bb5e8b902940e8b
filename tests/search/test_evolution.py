import numpy as np
import pytest

import cinnpy
from cinnpy.features.work import flops_and_bytes
from cinnpy.search import Search, SearchSettings
from cinnpy.search.tasks import Standing, expected_gain, round_robin

SPACE = cinnpy.search_space("conv2d:n=8,c=64,h=56,w=56,f=64,kh=3,kw=3", "h100")
GOAL = SPACE.sample(1, seed=99).values


class Nearness:
    def update(self, candidates, seconds):
        self.seconds = seconds

    def predict(self, candidates):
        return -np.abs(np.log((candidates.values + 1) / (GOAL + 1))).sum(axis=1)


def test_evolution_beats_sampling_as_many():
    search = Search(SPACE, Nearness(), 0, SearchSettings(population=500, generations=8, eps=0))
    assert (
        Nearness().predict(search.propose(1).candidates)[0]
        > Nearness().predict(SPACE.sample(6000, 0)).max()
    )


def test_batches_are_eps_greedy_new_and_seeded():
    def run():
        search, origins = Search(SPACE, Nearness(), 5, SearchSettings(population=64, eps=0.1)), []
        for _ in range(5):
            proposal = search.propose(8)
            search.observe(proposal.candidates, np.append(np.ones(7), np.nan))
            origins += proposal.origins
        return search, origins

    (search, origins), (again, _) = run(), run()
    assert origins.count("random") == 4 and len(search.measured.distinct()) == 40
    assert (search.measured.keys == again.measured.keys).all() and np.isnan(
        search.model.seconds[-1]
    )


def test_ask_and_tell_with_two_tuners_on_one_database(tmp_path):
    options = {
        "target": "h100",
        "model": "analytical",
        "database": tmp_path / "db",
        "settings": SearchSettings(population=32),
    }
    with (
        cinnpy.Tuner("row_sum:rows=999,cols=999", **options) as a,
        cinnpy.Tuner("row_sum:rows=999,cols=999", **options) as b,
    ):
        first, second = a.ask(4, budget=6), b.ask(4, budget=6)
        assert (len(first), len(second)) == (4, 2) and not set(first.keys) & set(second.keys)
        a.tell(first, [3.0, np.nan, 1.0, 2.0])
        assert b.trials == 4 and b.best.candidate.key == first[2].key
        with pytest.raises(cinnpy.InputError, match="cannot have the time -1"):
            b.tell(second, [1.0, -1.0])
        assert b.trials == 4


def test_schedulers():
    def standing(weight, *curve, bound=0.0):
        return Standing(weight, np.repeat(curve, 8), bound)

    assert expected_gain(standing(9, 1.0, 1.0)) > expected_gain(standing(1, 1.0, 1.0))
    assert expected_gain(standing(1, 3.0, 3.0, 1.0)) > expected_gain(standing(1, 1.0, 1.0, 1.0))
    assert expected_gain(standing(1, 1.0)) > expected_gain(standing(1, 1.0, bound=0.95))
    assert expected_gain(standing(1)) > expected_gain(standing(99, 1.0))
    assert round_robin(standing(1, 1.0)) > round_robin(standing(9, 1.0, 1.0))


def test_networks():
    layers = [(cinnpy.workload(task.workload), task.weight) for task in cinnpy.network("resnet50")]
    assert sum(weight for work, weight in layers if "conv2d" in work.name) == 53
    products = (
        sum(weight * flops_and_bytes(work)[0] for work, weight in layers if "conv2d" in work.name)
        / 2
    )
    assert products == pytest.approx(4.09e9, rel=0.01)
    assert (
        sum(
            task.weight
            for task in cinnpy.network("bert_layer")
            if task.workload.startswith("matmul")
        )
        == 6
    )
