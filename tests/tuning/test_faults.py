"""A function that fails whatever the config stops the search, and bans nothing."""

import math

import pytest

import cinnpy

SPACE = cinnpy.knob_space("bowl", {"x": range(20), "y": [0, 1]})


def bowl(config):
    return 1 + abs(config["x"] - 13) + config["y"]


def tune(run, trials=40, **options):
    return cinnpy.tune_function(run, SPACE, trials, strategy="random", **options)


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), OSError("lost"), None])
def test_a_fault_that_sets_in_stops_the_search_and_a_rerun_tries_its_configs(fault, tmp_path):
    calls = []

    def breaks_down(config):
        calls.append(config)
        if len(calls) > 3 and fault:
            raise fault
        return bowl(config) if len(calls) <= 3 else math.nan

    with pytest.raises(cinnpy.SetupError, match=r"worked before fails too, with (OSError|.*nan)"):
        tune(breaks_down, database=tmp_path / "db")
    assert len(calls) < 20
    again = tune(bowl, database=tmp_path / "db")
    assert (again.new_trials, again.seconds) == (37, 1)


def test_a_mistake_in_the_function_shows_after_a_few_trials():
    calls = []
    with pytest.raises(cinnpy.NoKernelError, match="8 trials in a row have failed with NameError"):
        tune(lambda config: calls.append(config) or misspelt)  # noqa: F821
    assert len(calls) == 8


def test_a_space_in_which_most_configs_fail_is_searched_and_they_stay_out(tmp_path):
    def picky(config):
        if config["x"] % 7 != 6:
            raise MemoryError("too large")
        return bowl(config)

    assert tune(picky, database=tmp_path / "db").seconds == 1
    assert tune(picky, database=tmp_path / "db").new_trials == 0


@pytest.mark.parametrize("returned", [True, "0.5", [0.5]])
def test_what_is_no_number_is_no_time(returned):
    with pytest.raises(cinnpy.NoKernelError, match="a time must be a number of seconds"):
        tune(lambda _: returned)
    with cinnpy.Tuner(SPACE) as tuner, pytest.raises(cinnpy.InputError, match="must be a number"):
        tuner.tell(tuner.ask(1), [returned])
