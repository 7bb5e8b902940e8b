import numpy as np
import pytest

import cinnpy
from cinnpy import Measurement, SearchSettings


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


SPACE = cinnpy.knob_space("line", {"x": range(8)})
FINE = Measurement("ok", 1.0, (1.0,))
UNBUILT = Measurement("build_error", message="No space left on device")


def run(database, *results, purpose="trial"):
    """One run, which stores these results for x = 0, 1, ..."""
    with cinnpy.Tuner(SPACE, database=database) as tuner:
        for x, result in enumerate(results):
            tuner.add(SPACE.candidate({"x": x}), result, "told", purpose=purpose)
        return tuner.trials


@pytest.mark.parametrize(
    ("results", "trials_later"),
    [
        ([UNBUILT, UNBUILT], 0),
        ([Measurement("run_error"), Measurement("crash"), Measurement("timeout")], 0),
        ([FINE, UNBUILT, UNBUILT], 1),
        ([UNBUILT, FINE], 1),
        ([Measurement("run_error"), FINE], 2),
        ([FINE, Measurement("run_error")], 1),
        ([Measurement("wrong_result")], 1),
    ],
)
def test_a_failure_of_the_set_up_uses_no_budget_in_a_later_run(results, trials_later, tmp_path):
    assert run(tmp_path / "db", *results) == len(results)
    with cinnpy.Tuner(SPACE, database=tmp_path / "db") as tuner:
        assert tuner.trials == trials_later
        assert len(tuner.ask(8)) == 8 - trials_later


def test_a_failure_of_the_set_up_bans_no_stored_winner(tmp_path):
    run(tmp_path / "db", FINE, Measurement("ok", 2.0))
    run(tmp_path / "db", UNBUILT, Measurement("ok", 2.0), purpose="repeat")
    with cinnpy.Tuner(SPACE, database=tmp_path / "db") as tuner:
        assert tuner.best.candidate.knobs == {"x": 0}
    assert cinnpy.load_dataset(tmp_path / "db").summary()["best_seconds"].tolist() == [1.0]


def test_tell_takes_configs_and_refuses_what_is_not_in_the_space():
    with cinnpy.Tuner(SPACE) as tuner:
        tuner.tell([{"x": 3}], [0.5])
        other = cinnpy.knob_space("other", {"x": range(8)}).sample(1, 0)[0]
        for stranger in ({"x": 99}, {"y": 1}, other):
            with pytest.raises(cinnpy.InputError, match="not one of line"):
                tuner.tell([stranger], [0.5])
        assert [(r.origin, r.candidate.knobs) for r in tuner.records] == [("told", {"x": 3})]
