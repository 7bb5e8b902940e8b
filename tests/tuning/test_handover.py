"""No kernel that can run here is handed over unchecked."""

import numpy as np
import pytest

import cinnpy
from cinnpy.measure.vendors import VENDORS
from cinnpy.tuning.tasks import model_picks

X = np.ones(4096, "float32")
# Builds whose numbers match the pattern get the edit. The trivial kernel has no factor of 3.
COMPILER = """#!/bin/sh
for a; do case $a in *.c) if grep -q '3\\.0f' "$a"; then
  echo >> {log}
  case $(($(wc -l < {log}))) in {numbers}) sed -i 's/3\\.0f/{edit}/g' "$a";; esac
fi;; esac; done
exec cc "$@"
"""


def triple():
    x = cinnpy.placeholder(X.shape)
    return cinnpy.define("triple", [x], cinnpy.compute(x.shape, lambda i: 3 * x[i]))


def pick(target="cpu:1", **options):
    return cinnpy.tune(triple(), target, 0, model="analytical", **options)


@pytest.fixture
def miscompile(tmp_path, monkeypatch):
    """Sets $CC to a faulty compiler, and returns a function that counts its builds."""

    def install(numbers, edit="5.0f"):
        script, log = tmp_path / "faulty-cc", tmp_path / "builds"
        log.write_text("")
        script.write_text(COMPILER.format(log=log, numbers=numbers, edit=edit))
        script.chmod(0o755)
        monkeypatch.setenv("CC", str(script))
        return lambda: len(log.read_text())

    return install


def test_a_pick_is_compiled_once_and_its_rival_is_checked_when_called(miscompile):
    builds = miscompile("2")
    result = pick()
    assert (result.kernel(X) == 3).all() and builds() == 1 and result.predicted
    with pytest.raises(cinnpy.NoKernelError, match="failed the check: wrong_result"):
        result.contenders["manual"].kernel(X)


def test_a_stored_best_that_now_crashes_gives_way_to_the_next(miscompile):
    database = cinnpy.Database()
    with cinnpy.Tuner(triple(), "cpu:1", model="random", database=database) as tuner:
        tuner.tell(told := tuner.ask(2), [1e-6, 2e-6])
    miscompile("1", edit="(__builtin_trap(), 3.0f)")
    with pytest.warns(UserWarning, match="failed the check.*crash"):
        result = pick(database=database)
    assert (result.candidate, result.seconds) == (told[1], 2e-6) and (result.kernel(X) == 3).all()


def test_the_manual_schedule_comes_last_and_then_an_error(miscompile):
    miscompile("[123]", edit="no such name")
    with pytest.warns(UserWarning, match="build_error"):
        result = pick()
    assert list(result.contenders) == ["manual"] and (result.kernel(X) == 3).all()
    miscompile("*")
    with pytest.raises(cinnpy.NoKernelError, match="4 wrong_result"):
        pick()


def test_a_wrong_library_does_not_win(monkeypatch):
    monkeypatch.setitem(VENDORS, "triple", lambda xp, _, x, out: xp.multiply(x, 5, out=out))
    with pytest.warns(UserWarning, match="wrong_result"):
        (result,) = cinnpy.tune_tasks([cinnpy.Task(triple(), mode="library")], "cpu:1", 0)
    assert (result.winner.kernel(X) == 3).all()


def test_estimates_and_other_devices_need_no_compiler(miscompile, monkeypatch):
    builds = miscompile("*")
    assert model_picks([cinnpy.Task(triple())], "cpu", "analytical")[0].predicted
    assert "3.0f" in pick("mi50").source and builds() == 0
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "3.0f" in pick().source
