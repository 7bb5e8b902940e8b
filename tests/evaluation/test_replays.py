import itertools

import numpy as np
import pandas as pd
import pytest

import cinnpy


def bowl(path, centre, failing=False):
    """A made-up table with one best row."""
    table = pd.DataFrame(itertools.product(range(12), repeat=3), columns=list("abc"))
    table["seconds"] = (1 + ((table - np.array(centre)) ** 2).sum(axis=1) / 4).mask(
        failing & (table["a"] % 2 == 1)
    )
    table.to_csv(path, index=False)
    return path


def test_a_replay_is_honest_and_beats_random(tmp_path):
    data = cinnpy.load_dataset(bowl(tmp_path / "t.csv", 4, failing=True))
    result = cinnpy.replay(data, trials=60, seeds=3)
    assert all(len(set(rows)) == len(rows) == 60 for rows in result.picks)
    assert result.share_of_optimum == pytest.approx(
        np.mean([1 / np.nanmin(data.seconds[rows]) for rows in result.picks])
    )
    assert result.share_of_optimum > result.summary()["random_share_of_optimum"]
    assert len(cinnpy.replay(data[:5], trials=60, seeds=1).picks[0]) == 5


def test_a_prior_helps_at_once(tmp_path):
    assert (
        cinnpy.replay(
            bowl(tmp_path / "t.csv", 4), 12, 2, [bowl(tmp_path / "p.csv", (4, 4, 5))]
        ).share_of_optimum
        == 1
    )


def test_several_strategies_are_compared_and_drawn(tmp_path):
    class First:
        def propose(self, space, history, count, rng):
            return [{"a": 4, "b": 4, "c": 4}]

    result = cinnpy.replay(bowl(tmp_path / "t.csv", 4), 12, 2, strategy=[First(), "climb"])
    assert list(result.summary()["strategies"]) == ["First", "climb", "random"]
    assert result.curves.tolist() == [[1] * 12] * 2
    assert len(cinnpy.plots.replay_curves(result).get_legend().get_texts()) == 3
