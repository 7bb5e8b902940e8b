"""A rerun after the function has changed, or after its process has died."""

import os
import subprocess
import sys

import pytest

import cinnpy

SPACE = cinnpy.knob_space("line", {"x": range(8)})


def test_a_changed_function_gets_a_new_search(tmp_path):
    cinnpy.tune_function(lambda c: 1 + c["x"], SPACE, 8, database=tmp_path / "db")
    with pytest.warns(UserWarning, match="took 1 s, and now takes 20 s"):
        changed = cinnpy.tune_function(lambda c: 20 - c["x"], SPACE, 8, database=tmp_path / "db")
    assert (changed.config, changed.seconds, changed.new_trials) == ({"x": 7}, 13, 8)
    stored = cinnpy.tune_function(lambda _: 0, SPACE, 0, database=tmp_path / "db")
    assert (stored.config, stored.seconds) == ({"x": 7}, 13)
    data = cinnpy.load_dataset(tmp_path / "db")
    assert len(data) == 17 and data.summary()["best_seconds"].tolist() == [13]


def test_a_function_that_drifts_a_little_keeps_its_records_and_gets_its_new_time(tmp_path):
    cinnpy.tune_function(lambda c: 1 + c["x"], SPACE, 8, database=tmp_path / "db")
    again = cinnpy.tune_function(lambda c: 1.2 + c["x"], SPACE, 8, database=tmp_path / "db")
    assert (again.config, again.seconds, again.new_trials) == ({"x": 0}, 1.2, 0)


def die_at(x, database):
    """Kill a search of another host while it runs this config, which it tries third."""
    code = f"""
import os, platform, cinnpy
platform.node = lambda: "another-host"
class InOrder:
    def propose(self, space, history, count, rng):
        return [dict(x=x) for x in (6, 7, {x})]
run = lambda config: os.kill(os.getpid(), 9) if config["x"] == {x} else 1 + config["x"]
space = cinnpy.knob_space("line", dict(x=range(8)))
cinnpy.tune_function(run, space, 8, database={str(database)!r}, strategy=InOrder())
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9


def test_only_a_config_that_kills_its_process_again_is_a_crash(tmp_path):
    die_at(0, tmp_path / "guilty.db")
    (tmp_path / "innocent.db").write_bytes((tmp_path / "guilty.db").read_bytes())

    def crashes(config):
        return os.abort() if config["x"] == 0 else 1 + config["x"]

    with pytest.warns(UserWarning, match="crashes its process"):
        guilty = cinnpy.tune_function(crashes, SPACE, 8, database=tmp_path / "guilty.db")
    assert (guilty.config, guilty.trials) == ({"x": 1}, 8)
    innocent = cinnpy.tune_function(
        lambda c: 1 + c["x"], SPACE, 8, database=tmp_path / "innocent.db"
    )
    assert (innocent.config, innocent.trials) == ({"x": 0}, 8)
    assert not list(tmp_path.glob("*-lock"))


def test_an_exit_under_isolate_fails_that_config_alone():
    space = cinnpy.knob_space("two", {"x": [0, 1]})
    result = cinnpy.tune_function(lambda c: c["x"] or sys.exit(3), space, timeout=float("inf"))
    assert sorted(result.history.column("outcome")) == ["crash", "ok"]
