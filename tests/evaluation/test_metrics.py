import itertools

import numpy as np
import pytest
from scipy.stats import spearmanr

from cinnpy.evaluation.metrics import (
    clear_pairwise,
    mean_over_tasks,
    pairwise,
    picked_seconds,
    spearman,
    task_metrics,
    top_k,
)


def test_metrics_by_hand():
    seconds = np.array([4.0, 2, 8, 8, 5, 6, 1])
    scores = np.array([7.0, 6, 5, 4, 3, 2, 1])
    cold = np.arange(7) < 3
    estimates = seconds * [1.1, 0.8, 1.3, 0.6, 1.5, 2, 9]
    found = task_metrics(seconds, scores, cold, estimates)
    assert found == pytest.approx(
        {
            "top-1": 1 / 4,
            "top-5": 1 / 2,
            "pairwise": 9 / 20,
            "clear pairwise": 9 / 20,
            "cold top-1": 2 / 4,
            "cold pairwise": 2 / 3,
            "spearman": spearmanr(-seconds, scores).statistic,
            "weighted top-1": 1 / 4,
            "weighted top-5": 1 / 2,
            "seconds error": 0.4,
        }
    )


def test_a_slow_task_counts_for_more_in_the_weighted_metrics():
    best, picked = np.array([1.0, 100]), np.array([2.0, 100])
    assert mean_over_tasks("top-1", best / picked, best) == 0.75
    assert mean_over_tasks("weighted top-1", best / picked, best) == pytest.approx(101 / 102)


def test_a_task_whose_times_are_all_equal_is_left_out_of_pairwise():
    undefined = pairwise(np.ones(3), np.arange(3.0))
    assert mean_over_tasks("pairwise", np.array([undefined, 0.8]), np.ones(2)) == 0.8


def counted_pairs(seconds, scores):
    pairs = itertools.combinations(range(len(seconds)), 2)
    return np.mean(
        [
            (seconds[a] < seconds[b]) == (scores[a] > scores[b])
            for a, b in pairs
            if seconds[a] != seconds[b]
        ]
    )


@pytest.mark.parametrize("seed", range(6))
def test_ties_score_the_mean_over_every_way_to_break_them(seed):
    rng = np.random.default_rng(seed)
    seconds = rng.permutation([1.0, 2, 2, 3, 5])
    scores = rng.integers(seed % 3 + 1, size=5).astype(float)
    broken = [scores + np.array(order) / 10 for order in itertools.permutations(range(5))]
    for k in (1, 2, 3, 9):
        picked = np.array([seconds[np.argsort(-each)[:k]].min() for each in broken])
        assert top_k(seconds, scores, k) == pytest.approx(np.mean(1 / picked))
        assert picked_seconds(seconds, scores, k) == pytest.approx(picked.mean())
    assert pairwise(seconds, scores) == pytest.approx(
        np.mean([counted_pairs(seconds, each) for each in broken])
    )
    assert spearman(seconds, scores) == pytest.approx(
        np.mean([spearmanr(-seconds, each).statistic for each in broken])
    )


def test_clear_pairwise_counts_only_pairs_that_differ_by_a_tenth():
    seconds = np.array([1, 1.05, 2, 3])
    # Of the five clear pairs, 1 against 2 is wrong, and 1.05 against 2 is a tie.
    assert clear_pairwise(seconds, np.array([1.0, 2, 2, 0])) == 3.5 / 5
    assert np.isnan(clear_pairwise(seconds[:2], seconds[:2]))
    many = np.random.default_rng(0).random((2, 700))
    is_clear = 1.1 * many[0, :, None] < many[0]
    assert clear_pairwise(*many) == pytest.approx((many[1, :, None] > many[1])[is_clear].mean())
