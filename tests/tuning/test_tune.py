import json
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import cinnpy
from cinnpy import NoKernelError, Task
from cinnpy.space.space import listed_space
from tests.helpers import QUICK, command, sabotage

MATMUL = "matmul:m=32,n=96,k=8"
SOFTMAX = "softmax:rows=9,cols=200"  # Quicker to build.


def tune(trials, work=MATMUL, **options):
    return cinnpy.tune(
        work, trials=trials, timing=QUICK, settings=cinnpy.SearchSettings(population=64), **options
    )


def searched(path):
    return [r for r in cinnpy.load_dataset(path) if r.origin in ("random", "model")]


def test_three_contenders_each_measured_once_and_a_rerun_resumes(tmp_path):
    first = tune(7, database=tmp_path / "db")
    a, b = np.ones((32, 8), "float32"), np.ones((8, 96), "float32")
    assert list(first.contenders) == ["evolved", "manual", "vendor"]
    for contender in first.contenders.values():
        np.testing.assert_array_equal(contender.kernel(a, b), a @ b)
    assert first.winner.seconds == min(c.seconds for c in first.contenders.values())
    assert first.seconds == min(first.contenders[name].seconds for name in ("evolved", "manual"))

    second = tune(20, database=tmp_path / "db")
    records = searched(tmp_path / "db")
    assert (second.trials, second.new_trials, len({r.candidate.key for r in records})) == (
        20,
        13,
        20,
    )
    origins = Counter(second.history.column("origin"))
    assert (origins["manual"], origins["vendor"]) == (1, 1) and origins["repeat"] >= 2
    evolved = second.contenders["evolved"]
    (found,) = (r for r in records if (r.run, r.trial) == (evolved.run, evolved.trial))
    assert found.candidate.source() == evolved.kernel.source

    assert len(tune(20, database=tmp_path / "db").history) == len(second.history)
    stored = tune(0, database=tmp_path / "db")
    assert stored.seconds > 0 and stored.best.status == "stored" and not stored.predicted


def test_zero_trials_predict_with_no_device():
    result = cinnpy.tune("matmul:m=1024,n=1024,k=1024", "cuda:h100", trials=0)
    assert result.predicted and result.seconds is None and result.predicted_seconds > 0
    assert "__global__" in result.source and "predicted" in repr(result)


def test_a_pick_that_no_trial_follows_gains_nothing_by_being_uncertain():
    class Unsure:
        """It likes one candidate in three, and is most unsure of the others."""

        def update(self, candidates, seconds):
            pass

        def predict(self, candidates):
            return (candidates.keys % 3 == 0) * 1.0

        def uncertainty(self, candidates):
            return (candidates.keys % 3 == 1) * 9.0

    assert cinnpy.tune(MATMUL, trials=0, model=Unsure()).candidate.key % 3 == 0


def test_records_of_an_older_compiler_are_timed_again_before_they_win(tmp_path):
    with cinnpy.Tuner(MATMUL, database=tmp_path / "db", model="random") as tuner:
        tuner.tell(tuner.ask(3), [1e-12] * 3)
    result = tune(4, database=tmp_path / "db")
    assert result.contenders["evolved"].seconds > 1e-8
    assert list(result.history.column("origin")).count("repeat") == 3


def test_a_two_method_class_drives_the_search_from_a_script_with_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(f"""
import cinnpy
class Widest:
    seen = 0
    def update(self, candidates, seconds): self.seen += len(seconds)
    def predict(self, candidates): return [sum(c.knobs.values()) for c in candidates]
model = Widest()
result = cinnpy.tune("{MATMUL}", trials=10, model=model)
print(model.seen, result.trials, list(result.history.column("origin")).count("model"))
""")
    assert (
        subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "10 10 9\n"
    )


def test_a_small_space_is_used_up_and_a_small_budget_is_kept():
    three = listed_space(cinnpy.search_space(MATMUL).sample(3, 0))
    assert cinnpy.tune_tasks([Task(MATMUL, space=three)], trials=100, timing=QUICK)[0].trials == 3
    assert (
        cinnpy.tune(
            SOFTMAX, trials=5, timing=QUICK, settings=cinnpy.SearchSettings(batch=64, population=64)
        ).trials
        == 5
    )


def test_when_everything_is_wrong_nothing_wins(tmp_path, monkeypatch):
    sabotage(tmp_path, monkeypatch, "2")
    with pytest.raises(NoKernelError, match="3 wrong_result"):
        tune(2, database=tmp_path / "db")
    assert len(searched(tmp_path / "db")) == 2


def test_a_compiler_that_lacks_a_type_stops_the_run_and_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc -D_Float16=no_such_type")
    with pytest.raises(cinnpy.SetupError, match="trivial kernel in float16"):
        tune(2, "relu:shape=64,dtype=float16", database=tmp_path / "db", model="random")
    assert not len(cinnpy.load_dataset(tmp_path / "db"))


def test_several_tasks_share_a_budget():
    tasks = [
        Task(SOFTMAX),
        Task("softmax:rows=64,cols=960", 500),
        Task("relu:shape=99", mode="manual"),
        Task("add:shape=99", mode="library"),
        Task(SOFTMAX),
    ]
    options = {"trials": 24, "timing": QUICK, "model": "random"}
    light, heavy, manual, library, twin = cinnpy.tune_tasks(tasks, **options)
    assert (light.trials, heavy.trials, manual.trials) == (8, 16, 0) and twin is light
    assert manual.best.name == "manual" and library.winner.name == "vendor"


def test_round_robin_ignores_the_weights():
    tasks = [Task("relu:shape=999"), Task("relu:shape=9999", 500)]
    options = {"timing": QUICK, "model": "random", "settings": cinnpy.SearchSettings(batch=1)}
    results = cinnpy.tune_tasks(tasks, trials=6, scheduler="round_robin", **options)
    assert [result.trials for result in results] == [3, 3]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_loses_nothing(stop, tmp_path):
    words = command(
        "tune", SOFTMAX, "--trials", 16, "--db", tmp_path / "db", "--model", "random", "--json"
    )
    with subprocess.Popen(
        words,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert run.stderr.readline().startswith("trial 8/16")
        run.send_signal(stop)
        assert "Traceback" not in run.stderr.read()
    kept = len(searched(tmp_path / "db"))
    result = json.loads(subprocess.check_output(words))
    assert 8 <= kept < 16 and (result["trials"], result["new_trials"]) == (16, 16 - kept)
    with cinnpy.Database(tmp_path / "db") as database:
        assert [run.finished is not None for run in database.runs()] == [False, True]


def test_two_processes_share_a_database(tmp_path):
    words = command(
        "tune", SOFTMAX, "--trials", 16, "--db", tmp_path / "db", "--model", "random", "--json"
    )
    runs = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(2)]
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert (
        sum(r["new_trials"] for r in results)
        == len({r.candidate.key for r in searched(tmp_path / "db")})
        == 16
    )
