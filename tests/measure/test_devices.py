"""The CUDA runner's calls, against a mock of CuPy. `test_on_a_gpu.py` needs the hardware."""

import inspect
import math
import re
import sys
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import cinnpy
from cinnpy.codegen import Generated, Launch
from cinnpy.ir.nodes import ONE, Size
from cinnpy.measure import arrays, calling, control, devices, trial
from cinnpy.measure.build import Binary
from cinnpy.measure.check import Expected
from cinnpy.measure.timer import LIBRARY_START_SECONDS, Timer
from cinnpy.measure.vendors import VENDORS
from tests import cases
from tests.measure import mock_cupy

H100 = replace(cinnpy.get_target("h100"), l2_bytes=1 << 10)  # A small cache is quick to flush.


@pytest.fixture
def machine(monkeypatch):
    """A mock GPU, for the code that a timing worker runs. Nothing is compiled."""
    machine = mock_cupy.Machine()
    monkeypatch.setitem(sys.modules, "cupy", machine.cupy)
    monkeypatch.setattr(devices, "time", SimpleNamespace(perf_counter=lambda: machine.host_clock))
    monkeypatch.setattr(control, "build_cubin", lambda generated, _: Binary(generated, b"", ""))
    machine.device = devices.Gpu(H100)
    monkeypatch.setattr(trial, "device_for", lambda _: machine.device)
    monkeypatch.setattr(trial, "_arrays", trial.Arrays())
    yield machine
    trial._control_stopwatch.cache_clear()


def binary(grid=ONE, shared_bytes=0):
    launch = Launch("kernel", (grid, ONE, ONE), (64, 2, 1), shared_bytes)
    return Binary(Generated("kernel", "", "", False, (launch,)), b"cubin", "")


def case_of(name):
    work = cinnpy.workload(name)
    work = work.at({size.name: size.typical for size in work.sizes})
    return trial.Case(work, {}, 1.0, Expected.of(work))


def try_one(subject, name="relu:shape=8", cache="warm", best=math.inf):
    timing = cinnpy.Timing(cache, budget=0.001)
    return trial.try_subjects(H100, [subject], [case_of(name)], timing, best)[0]


def test_the_mock_refuses_what_cupy_lacks(machine):
    cupy, array = machine.cupy, machine.cupy.zeros(4)
    for owner, name in [
        (cupy, "cuda_stream"),
        (cupy.cuda, "elapsed_time"),
        (cupy.cuda.Stream(), "start_capture"),
        (cupy.cuda.Event(), "query"),
        (array, "ctypes"),
    ]:
        with pytest.raises(AttributeError, match=name):
            getattr(owner, name)
    with pytest.raises(TypeError, match="nonblocking"):
        cupy.cuda.Stream(nonblocking=True)
    with pytest.raises(TypeError, match="where"):  # NumPy has this one.
        cupy.add(array, array, where=True)


def keywords_of(function):
    """Compiled functions may state their arguments only in the docstring's first line."""
    first_line = (function.__doc__ or "").partition("\n")[0]
    names = set(re.findall(r"\w+", first_line))
    with suppress(ValueError):
        names |= set(inspect.signature(function).parameters)
    return names


def compare_names(mock, real):
    for name in (name for name in vars(mock) if not name.startswith("_")):
        ours, theirs = getattr(mock, name), getattr(real, name)
        if isinstance(ours, SimpleNamespace | type):
            compare_names(ours, theirs)
        if callable(ours):
            parameters = inspect.signature(ours).parameters.values()
            keywords = {p.name for p in parameters if p.kind != p.POSITIONAL_ONLY}
            assert keywords - {"self"} <= keywords_of(theirs), name


def test_the_real_cupy_has_every_name_of_the_mock():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    compare_names(mock_cupy.Machine().cupy, cupy)
    assert set(dir(cupy.ndarray)) >= mock_cupy.ARRAY_NAMES


def test_no_device_is_named(machine):
    def no_device():
        raise RuntimeError("cudaErrorNoDevice")

    machine.cupy.cuda.runtime.getDeviceCount = no_device
    with pytest.raises(cinnpy.SetupError, match="no GPU was found: cudaErrorNoDevice"):
        cinnpy.get_target("cuda")


def test_a_launch_avoids_cupys_traps(machine):
    big = binary(grid=(Size("rows") + 3) // 4, shared_bytes=50_000)
    machine.device.load(big)(["x"], {"rows": 9})(2)
    assert machine.shared_limits == {"kernel": 50_000}
    assert machine.launches == [("kernel", (3, 1, 1), (64, 2, 1), ("x", 9), 50_000)] * 2
    assert type(machine.launches[0][3][1]) is np.int32


@pytest.mark.parametrize("replayable", [True, False])
@pytest.mark.parametrize("times", [1, 100])
def test_a_sample_holds_neither_pythons_time_nor_a_graphs_upload(machine, times, replayable):
    run = machine.device.load(binary())([], {})
    stopwatch = machine.device.stopwatch(run, times, replayable)
    assert [stopwatch(), stopwatch()] == pytest.approx([machine.kernel_seconds] * 2)
    assert (len(machine.launches) == times) == replayable  # Python launched a graph's just once.


@pytest.mark.parametrize(("cache", "repeats"), [("warm", 10), ("cold", 1)])
def test_repeats_are_sized_from_the_kernels_own_time(machine, monkeypatch, cache, repeats):
    monkeypatch.setattr(Expected, "fault", lambda *_: None)  # The mock's kernels compute nothing.
    machine.kernel_seconds = 5.1e-5
    result = try_one(trial.Built(binary(), ()), cache=cache)
    assert result.seconds == pytest.approx(5.1e-5)
    checked_and_sized = 2 if cache == "warm" else 1
    assert len(machine.launches) == checked_and_sized + repeats


def test_a_first_run_stands_for_a_slow_kernel_unless_the_host_stalled(machine, monkeypatch):
    monkeypatch.setattr(Expected, "fault", lambda *_: None)
    machine.kernel_seconds = 0.1
    slow = try_one(trial.Built(binary(), ()), best=1e-5)
    assert slow.timings == pytest.approx([0.1], rel=1e-3) and len(machine.launches) == 1

    class StallsAtFirst(list):
        def append(self, launch):
            machine.host_clock += 0 if self else 0.1
            super().append(launch)

    machine.kernel_seconds, machine.launches = 1e-5, StallsAtFirst()
    assert try_one(trial.Built(binary(), ()), best=1e-5).seconds == pytest.approx(1e-5)


@pytest.mark.parametrize("name", [n for n in cases.AWKWARD if n.partition(":")[0] in VENDORS])
def test_each_vendor_entry_keeps_to_cupys_names(name, machine):
    case = case_of(name)
    assert trial.probe(H100, VENDORS[case.workload.operator], case) is None


@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_cupy_has_nothing_left_to_compile_within_a_candidates_limit(machine, cache):
    x = cinnpy.placeholder((8,), "float16")
    outputs = [
        cinnpy.compute((8,), lambda i: x[i], name="same"),
        cinnpy.compute((8,), lambda i: x[i], name="wide", dtype="float64"),
    ]
    work = cinnpy.define("two_types", [x], outputs)
    case, timing = case_of(work), cinnpy.Timing(cache, budget=0.001)
    trial.prepare(H100, [case], timing)
    ready = set(machine.compiled)

    def right_kernel(xp, _, x, *outputs):
        for output in outputs:
            np.asarray(output)[:] = np.asarray(x)
        machine.queue(1e-3)

    assert trial.try_subjects(H100, [right_kernel], [case], timing, math.inf)[0].ok
    assert machine.compiled == ready


def test_only_a_library_gets_time_to_start(machine):
    limits = []

    def call(function, *arguments, timeout=None):
        if function is trial.try_subjects:
            limits.append(timeout)
        return function(*arguments)

    timer = Timer(SimpleNamespace(call=call, stop=lambda: None), H100, binary())
    for subject in (trial.Built(binary(), ()), lambda *_: None):
        timer.alone(subject, [case_of("relu:shape=8")], cinnpy.Timing(budget=0.001, timeout=3))
    assert limits == [3, 3 + LIBRARY_START_SECONDS]


class CompileException(Exception):
    """CuPy's is a direct child of Exception too, and its OutOfMemoryError is a MemoryError."""


CUPYS_ERRORS = [MemoryError, CompileException, ImportError]


def failing_with(error):
    def fail(*_):
        raise error("the cause")

    return fail


@pytest.mark.parametrize("error", CUPYS_ERRORS)
def test_any_error_in_a_trial_is_that_trials_outcome(machine, error):
    result = try_one(failing_with(error))
    assert (result.outcome, result.message) == ("run_error", f"{error.__name__}: the cause")


@pytest.mark.parametrize("error", CUPYS_ERRORS)
def test_an_error_before_the_trial_is_blamed_on_the_set_up_after_three_workers(machine, error):
    machine.cupy.empty = failing_with(error)
    stops = []
    worker = SimpleNamespace(call=lambda f, *given: f(*given), stop=lambda: stops.append(1))
    with pytest.raises(cinnpy.SetupError, match=f"relu.*{error.__name__}: the cause"):
        Timer(worker, H100, binary()).alone(
            trial.Built(binary(), ()), [case_of("relu:shape=8")], cinnpy.Timing()
        )
    assert len(stops) == 3


def test_the_spin_kernel_compiles():
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    assert b".text.spin" in control.build_spin(H100).image


def test_workloads_that_take_turns_get_their_inputs_once(machine, monkeypatch):
    made, make = [], arrays.make_inputs
    monkeypatch.setattr(arrays, "make_inputs", lambda *given: made.append(1) or make(*given))
    monkeypatch.setattr(Expected, "fault", lambda *_: None)
    monkeypatch.setattr("cinnpy.measure.timer.TRIALS_PER_WORKER", 2)  # It is for CPUs alone.
    calls = []

    def call(function, *arguments, timeout=None):
        calls.append(function)
        return function(*arguments)

    timer = Timer(SimpleNamespace(call=call), H100, binary())
    turns = [case_of(f"relu:shape={cells}") for cells in (8, 9, 10)]
    for case in turns * 3:
        assert timer.alone(trial.Built(binary(), ()), [case], cinnpy.Timing(budget=0.001)).ok
    assert len(made) == calls.count(trial.prepare) == 3

    monkeypatch.setattr(machine.device, "spare_bytes", lambda: 2 * 4 * 10)  # The newest fits.
    assert trial.prepare(H100, turns[:1], cinnpy.Timing())[1] == {turns[0].key, turns[2].key}


@pytest.mark.parametrize("tensor_at", ["input", "out"])
def test_pytorchs_stream_is_made_to_wait_for_a_kernel_with_out(machine, monkeypatch, tensor_at):
    """PyTorch makes its current stream wait for an array that it takes through DLPack."""

    class Tensor:
        def __init__(self, array):
            self.array = array

        def __dlpack_device__(self):
            return calling.DLPACK_CUDA, 0

    waits = []
    torch = SimpleNamespace(
        Tensor=Tensor, from_dlpack=lambda _: waits.append(len(machine.launches))
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(calling, "as_array", lambda given, _: getattr(given, "array", given))
    monkeypatch.setattr(calling, "announce_write", lambda _: None)
    monkeypatch.setattr(calling, "_may_write_to", lambda *_: True)
    work, x, y = cinnpy.workload("relu:shape=8"), *(machine.cupy.zeros(8, "f") for _ in range(2))
    x, y = (Tensor(x), y) if tensor_at == "input" else (x, Tensor(y))
    calling.call(work, machine.device, work.outputs, machine.device.load(binary()), [x], y)
    assert waits == [1]  # After the launch.
