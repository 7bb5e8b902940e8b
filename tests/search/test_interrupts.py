import signal
import sys

import pytest

import cinnpy

SPACE = cinnpy.knob_space("line", {"x": range(50)})


class Finalized:
    def __init__(self, action):
        self.action = action

    def __del__(self):
        self.action()


def tune_with_a_finalizer(action, calls):
    def run(config):
        calls.append(config)
        if len(calls) == 3:
            Finalized(action)
        return 1.0 + config["x"]

    return cinnpy.tune_function(run, SPACE, trials=10, model="random")


def test_a_ctrl_c_that_lands_in_a_finalizer_stops_the_search():
    calls, hook = [], sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        tune_with_a_finalizer(lambda: signal.default_int_handler(signal.SIGINT, None), calls)
    assert len(calls) == 3 and sys.unraisablehook is hook


def test_a_finalizers_other_errors_are_reported_as_usual(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)
    assert tune_with_a_finalizer(lambda: 1 / 0, []).trials == 10
    assert [error.exc_type for error in reported] == [ZeroDivisionError]
