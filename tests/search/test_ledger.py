import numpy as np

import cinnpy
from cinnpy.data.ranking import Results


def test_the_ranking_that_is_kept_up_equals_one_that_is_worked_out_afresh():
    rng = np.random.default_rng(0)
    with cinnpy.Tuner(cinnpy.knob_space("s", {"x": range(30)}), strategy="random") as tuner:
        for candidate in tuner.space.sample(30, seed=0)[rng.integers(30, size=80)]:
            tuner.tell([candidate], [rng.choice([1.0, 2.0, 3.0, 4.0, np.nan])])
            records = tuner.counted()
            assert tuner.ranking() == [records[row] for row in Results.of(records).ranking()]


def test_a_trial_does_not_go_over_the_earlier_records(monkeypatch):
    read, columns_of = [], Results.of
    monkeypatch.setattr(
        Results, "of", lambda records: read.append(len(records)) or columns_of(records)
    )
    space = cinnpy.knob_space("s", {"x": range(1000)})
    cinnpy.tune_function(lambda config: 1 + config["x"], space, 200, strategy="random")
    assert sum(read) <= 5 * 200
