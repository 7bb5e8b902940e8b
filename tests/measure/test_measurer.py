import os
import tempfile
from collections import Counter
from functools import partial
from weakref import ref

import numpy as np
import psutil
import pytest

import cinnpy
from cinnpy.ir.serial import digest
from cinnpy.measure import timing
from cinnpy.measure.build import build
from cinnpy.measure.devices import device_for
from cinnpy.measure.vendors import VENDORS
from cinnpy.targets.host import allowed_cores
from tests import cases
from tests.helpers import QUICK, sabotage


def workers():
    return {
        p.pid
        for p in psutil.Process().children(recursive=True)
        if p.status() != "zombie" and "resource_tracker" not in str(p.cmdline())
    }


def test_100_candidates_with_faults_get_their_true_outcomes_and_leave_nothing(
    tmp_path, monkeypatch
):
    truth, before = sabotage(tmp_path, monkeypatch, "number % 40"), workers()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    result = cinnpy.tune(
        "softmax:rows=9,cols=200",
        trials=100,
        model="random",
        timing=cinnpy.Timing(budget=0.001, timeout=2),
    )
    records, faults = [r for r in result.history if r.origin == "random"], truth()
    assert len({r.candidate.key for r in records}) == len(records) == 100
    assert [r.measurement.outcome for r in records] == [
        faults[digest(r.candidate.source())] for r in records
    ]
    assert Counter(r.measurement.outcome for r in records)["ok"] < 98
    assert faults[digest(result.source)] == "ok"
    assert workers() == before and not list(scratch.iterdir())


def test_good_crashing_endless_wrong_unbuildable_good(tmp_path, monkeypatch, capfd):
    sabotage(tmp_path, monkeypatch, "$(sed -n 's/.*x: float32.\\([0-9]*\\).*/\\1/p' $file) - 10")
    candidates = [
        cinnpy.search_space(f"relu:shape={n}").sample(1, 0)[0] for n in (9, 10, 11, 12, 13, 14)
    ]
    with cinnpy.Measurer("cpu", cinnpy.Timing(budget=0.001, timeout=2)) as measurer:
        results = list(measurer.measure(candidates))
    assert [r.outcome for r in results] == [
        "ok",
        "crash",
        "timeout",
        "wrong_result",
        "build_error",
        "ok",
    ]
    assert "SIGILL" in results[1].message or "SIGTRAP" in results[1].message
    assert results[-1].seconds in results[-1].timings and results[-1].control_seconds > 0
    assert np.isnan([r.seconds for r in results[1:-1]]).all()
    assert "Fatal" not in capfd.readouterr().err


def test_a_measurer_from_before_a_fork_says_so(measurer, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(cinnpy.SetupError, match="before a fork"):
        measurer.peak_gflops()


def test_a_bound_kernel_keeps_its_arrays_alive():
    candidate = cinnpy.search_space("relu:shape=8").sample(1, 0)[0]
    target, arrays = candidate.sketch.target, [np.ones(8, "float32"), np.zeros(8, "float32")]
    run, output = (
        device_for(target).load(build(candidate.program, target))(arrays, {}),
        ref(arrays[1]),
    )
    del arrays
    assert output() is not None
    run(1)
    assert output().sum() == 8


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("no-such-cc", "cannot run the compiler 'no-such-cc'"), ("false", "trivial kernel")],
)
def test_a_broken_set_up_stops_the_run(compiler, cause, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(cinnpy.SetupError, match=cause):
        cinnpy.tune("relu:shape=8", trials=4)


@pytest.mark.parametrize("name", [n for n in cases.AWKWARD if n.partition(":")[0] in VENDORS])
def test_each_vendor_entry_gives_the_reference(name, measurer):
    assert measurer.compare([cinnpy.workload(name)], rounds=1)[0].message == ""


@pytest.mark.parametrize(
    "name",
    [
        *(f"{operator}:rows=61,cols=131" for operator in ("softmax", "layer_norm", "swiglu")),
        "matmul_bias_relu:m=61,n=37,k=90",
        "conv2d_bias_relu:n=1,c=9,h=9,w=14,f=5,kh=3,kw=3",
    ],
)
def test_a_vendor_entry_in_float16_is_as_exact_as_the_definition(name, measurer):
    work = cinnpy.workload(f"{name},dtype=float16")
    assert measurer.compare([work], rounds=1)[0].message == ""


def test_a_library_is_not_held_to_the_core_that_openmp_pinned(monkeypatch):
    cores = allowed_cores()

    def relu_if_free(xp, _, x, out):
        xp.maximum(x, 0 if allowed_cores() == cores else 9, out=out)

    monkeypatch.setenv("OMP_PROC_BIND", "spread")
    monkeypatch.setitem(VENDORS, "relu", relu_if_free)
    with cinnpy.Measurer("cpu", QUICK) as measurer:
        assert measurer.compare([cinnpy.workload("relu:shape=8")], rounds=1)[0].ok


class Clock:
    """Stands in for time, so that the policy is tested and not the machine."""

    def __init__(self, monkeypatch, kernel, flush=0.0):
        self.now, self.kernel, self.flush = 0.0, iter(kernel), flush
        monkeypatch.setattr(timing.time, "perf_counter", lambda: self.now)

    def sample(self):
        seconds = next(self.kernel)
        self.now += seconds + self.flush
        return seconds


def test_sampling_adapts(monkeypatch):
    def count(kernel, best=np.inf, flush=0.0):
        return len(timing.take_samples([Clock(monkeypatch, kernel, flush).sample], 0.06, best)[0])

    noisy = 1e-3 * np.random.default_rng(0).uniform(1, 2, 500)
    assert count([1e-3] * 500) < 25 < count(noisy)
    assert count([1e-2] * 500, best=1e-3) == 2
    assert count(noisy / 1000, flush=0.01) <= 7  # Flushing counts against the budget.


def test_kernels_that_take_turns_meet_the_same_slow_spell(monkeypatch):
    clock = Clock(monkeypatch, [])

    def kernel(seconds):
        clock.now += (taken := seconds * (1.5 if clock.now < 0.06 else 1))
        return taken

    samplers = [partial(kernel, seconds) for seconds in (1e-3, 1.1e-3, 5e-3)]
    first, second, hopeless = timing.take_samples(samplers, 0.06, np.inf)
    assert timing.typical(second) / timing.typical(first) == pytest.approx(1.1)
    assert len(first) == len(second) > len(hopeless) == 2


def test_a_record_states_its_cache_mode_and_modes_do_not_mix(tmp_path):
    cold = cinnpy.tune(
        "relu:shape=64", trials=1, database=tmp_path / "db", timing=cinnpy.Timing("cold", 0.001)
    )
    assert all("cold cache" in record.measurement.method for record in cold.history)
    with pytest.raises(cinnpy.InputError, match="timed with a cold cache"):
        cinnpy.tune("relu:shape=64", trials=2, database=tmp_path / "db", timing=QUICK)


def test_a_kernel_takes_any_memory_order_and_refuses_the_rest():
    kernel = cinnpy.Kernel(cinnpy.search_space("matmul:m=1..9,n=6,k=4").sample(1, 0)[0])
    a, b = (
        np.arange(24, dtype="float32").reshape(3, 8)[::-1, ::2],
        np.asfortranarray(np.ones((4, 6), "float32")),
    )
    np.testing.assert_array_equal(kernel(a, b), a @ b)
    for arguments, cause in [
        ((a,), "takes 2 arrays"),
        ((a.astype(float), b), "a must be an array of dtype float32, not float64"),
        ((a, b.T), r"b: float32\[4, 6\] cannot take an array of shape \(6, 4\)"),
        ((np.ones((10, 4), "float32"), b), "m must be from 1 to 9"),
        ((a.tolist(), b), "not list"),
    ]:
        with pytest.raises(cinnpy.InputError, match=cause):
            kernel(*arguments)
