import pytest

import cinnpy
from tests.helpers import QUICK


@pytest.mark.parametrize("strategy", ["evolution", "random"])
def test_a_replay_tries_each_source_once_and_ends_when_none_is_left(strategy):
    data = cinnpy.load_dataset("cpu-matmul-space")
    hashes = data.column("source_hash")
    some = data[[each in set(hashes[:30]) for each in hashes]]
    (picks,) = cinnpy.replay(some, len(some), 1, model="analytical", strategy=strategy).picks
    assert len(some) > 40 and sorted(some.column("source_hash")[picks]) == sorted(set(hashes[:30]))


def test_no_live_trial_repeats_a_source():
    result = cinnpy.tune("relu:shape=64", trials=12, timing=QUICK, model="analytical")
    trials = result.history[result.history.column("purpose") == "trial"]
    assert len(set(trials.column("source_hash"))) == len(trials) == 12
