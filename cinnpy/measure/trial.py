"""What worker processes do. Each call brings all that it needs, so any worker can be replaced."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cinnpy.errors import CinnpyError
from cinnpy.ir.dtypes import BYTES, numpy_dtype
from cinnpy.ir.nodes import Buffer
from cinnpy.measure.build import MESSAGE_LENGTH, Binary, BuildError, build
from cinnpy.measure.check import Expected, bits_of, make_inputs, poison
from cinnpy.measure.devices import Cpu, Run, Stopwatch, device_for
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.timing import HOPELESS, Timing, repeats_for, take_samples, typical
from cinnpy.measure.vendors import Vendor, call_vendor
from cinnpy.space import Candidate, Sketch
from cinnpy.targets import Target
from cinnpy.targets.host import allow_cores, allowed_cores
from cinnpy.workloads import Workload, static_shape

SketchText = tuple[str, str, str]  # The workload, the target and the trace, as JSON.


@dataclass(frozen=True)
class Case:
    """One shape to check and time a candidate at. A static workload has just one."""

    workload: Workload  # With the sizes filled in.
    sizes: Mapping[str, int]
    weight: float
    expected: Expected


@dataclass(frozen=True)
class Built:
    binary: Binary
    temporaries: tuple[Buffer, ...]


Subject = Built | Vendor
Written = list[tuple[Buffer, Any]]  # Outputs, then temporaries, each with its array.


def build_candidate(sketch: SketchText, values: tuple[int, ...]) -> Built | Measurement:
    candidate = Candidate(Sketch.from_json(*sketch), values)
    program = candidate.program
    try:
        return Built(build(program, candidate.sketch.target), program.temporaries)
    except BuildError as error:
        return Measurement("build_error", message=str(error))


class Arrays:
    """The inputs and outputs on the device, kept from one candidate to the next."""

    def __init__(self) -> None:
        self._held: dict[str, list[Any]] = {}

    def keep_only(self, cases: Sequence[Case]) -> None:
        keys = {case.workload.key for case in cases}
        self._held = {key: arrays for key, arrays in self._held.items() if key in keys}

    def of(self, case: Case, device: Cpu) -> list[Any]:
        work = case.workload
        if work.key not in self._held:
            arrays = [allocate(b, {}, device) for b in (*work.inputs, *work.outputs)]
            for array, values in zip(arrays, make_inputs(work, case.expected.signed), strict=False):
                array[...] = device.arrays.asarray(values.reshape(-1).view(array.dtype))
            self._held[work.key] = arrays
        return self._held[work.key]


_arrays = Arrays()
_CORES_AT_START = allowed_cores()


def allocate(buffer: Buffer, sizes: Mapping[str, int], device: Cpu) -> Any:
    return device.empty(math.prod(static_shape(buffer, sizes)), bits_of(buffer.dtype))


def prepare(target: Target, cases: Sequence[Case], timing: Timing) -> str:
    """Set the arrays up, outside any candidate's time limit. Returns the device's name."""
    # Left to the system, two threads may wake on one core, and a short kernel then takes a
    # hundred times as long. OpenMP reads this when the first kernel is loaded.
    os.environ.setdefault("OMP_PROC_BIND", "spread" if target.cores > 1 else "false")
    device = device_for(target)
    _arrays.keep_only(cases)
    for case in cases:
        _arrays.of(case, device)
    if target.is_gpu:
        _warm_up(device, cases, timing)
    return device.name


def _warm_up(device: Cpu, cases: Sequence[Case], timing: Timing) -> None:
    """Take a trial's steps with no candidate. CuPy compiles each at its first use, for seconds."""
    for dtype in BYTES:  # A schedule may bring temporaries of any type.
        _fill_with_poison(device.empty(1, bits_of(dtype)), dtype)
    device.first_run(lambda times: None)
    if timing.cache == "cold":
        device.flush_cache()
    for case in cases:
        outputs = _arrays.of(case, device)[len(case.workload.inputs) :]
        for answer, bits in zip(case.expected.answers, outputs, strict=True):
            _fill_with_poison(bits, answer.buffer.dtype)
            bits.fill(0)  # The check would stop early at poison.
            answer.fault(bits)


def _fill_with_poison(bits: Any, dtype: str) -> None:
    bits.fill(bits.dtype.type(poison(dtype)))


def try_subjects(
    target: Target, subjects: Sequence[Subject], cases: Sequence[Case], timing: Timing, best: float
) -> list[Measurement]:
    """Check each, then time them in turns. The first failure is the result of them all.

    Over several shapes, a time is the weighted mean of each shape's.
    """
    device, ours = device_for(target), all(isinstance(s, Built) for s in subjects)
    try:
        with nullcontext() if ours else _library_threads(target.cores):
            binds = [device.load(s.binary) if isinstance(s, Built) else s for s in subjects]
            by_case = []
            for case in cases:
                runs, firsts = [], []
                for run, written in _runs(device, subjects, binds, case):
                    runs.append(run)
                    firsts.append(_poisoned_run(device, run, written))
                    outputs = [bits for _, bits in written[: len(case.workload.outputs)]]
                    if fault := case.expected.fault(outputs):
                        failure = Measurement("wrong_result", message=fault, machine=device.name)
                        return [failure] * len(subjects)
                each = replace(timing, budget=timing.budget / len(cases))
                limit = best if len(cases) == 1 else math.inf
                by_case.append(_time(device, runs, firsts, each, limit, ours))
    except CinnpyError:
        raise
    except Exception as error:
        # CuPy's errors share no narrower base, and a user's vendor function may raise anything.
        message = f"{type(error).__name__}: {error}"[:MESSAGE_LENGTH]
        return [Measurement("run_error", message=message, machine=device.name)] * len(subjects)
    results, method = [], timing.describe(device.clock)
    for samples in zip(*by_case, strict=True):
        times = tuple(map(typical, samples))
        seconds = float(np.average(times, weights=[case.weight for case in cases]))
        timings = tuple(samples[0]) if len(cases) == 1 else times
        results.append(Measurement("ok", seconds, timings, method=method, machine=device.name))
    return results


@contextmanager
def _library_threads(count: int) -> Iterator[None]:
    """OpenMP has pinned this thread to one core, and threads that a library starts would follow."""
    pinned = allowed_cores()
    allow_cores(_CORES_AT_START)
    try:
        with threadpool_limits(count, "blas"):
            yield
    finally:
        allow_cores(pinned)


def _runs(
    device: Cpu, subjects: Sequence[Subject], binds: Sequence[Any], case: Case
) -> Iterator[tuple[Run, Written]]:
    """Each subject on the case's arrays, and what it writes. Equal temporaries are shared."""
    work, arrays = case.workload, _arrays.of(case, device)
    outputs = list(zip(work.outputs, arrays[len(work.inputs) :], strict=True))
    temporary = cache(lambda buffer: allocate(buffer, case.sizes, device))
    for subject, bind in zip(subjects, binds, strict=True):
        if isinstance(subject, Built):
            own = {buffer: temporary(buffer) for buffer in subject.temporaries}
            yield bind([*arrays, *own.values()], case.sizes), [*outputs, *own.items()]
        else:
            buffers = zip((*work.inputs, *work.outputs), arrays, strict=True)
            typed = [
                bits.view(numpy_dtype(b.dtype)).reshape(static_shape(b)) for b, bits in buffers
            ]
            yield partial(call_vendor, device.arrays, subject, work, typed), outputs


def _poisoned_run(device: Cpu, run: Run, written: Written) -> float | None:
    """The run that is checked. It is the only one so far: a second could hide what it missed."""
    for buffer, bits in written:
        _fill_with_poison(bits, buffer.dtype)
    return device.first_run(run)


def _time(
    device: Cpu,
    runs: list[Run],
    firsts: list[float | None],
    timing: Timing,
    best: float,
    ours: bool,
) -> list[list[float]]:
    """The samples of each run. `firsts` has the times of their checked runs."""
    samples: dict[int, list[float]] = {}
    if ours and timing.cache == "warm":
        # So long a run gains nothing from warming up, and its first time will do.
        known = {n: first for n, first in enumerate(firsts) if first is not None}
        slow = max(HOPELESS * min([best, *known.values()]), 2 * timing.budget)
        samples = {n: [first] for n, first in known.items() if first > slow}
    if rest := [n for n in range(len(runs)) if n not in samples]:
        stopwatches = [_stopwatch(device, runs[n], firsts[n], timing, ours) for n in rest]
        samples.update(zip(rest, take_samples(stopwatches, timing.budget, best), strict=True))
    return [samples[n] for n in range(len(runs))]


def _stopwatch(device: Cpu, run: Run, first: float | None, timing: Timing, ours: bool) -> Stopwatch:
    """One call after each flush if the cache is cold, else as many calls as fill a sample."""
    if timing.cache == "cold":
        return partial(_cold, device, device.stopwatch(run, 1, ours))
    once = first
    if once is None or once <= timing.budget / 4:
        # The first run also paid for loading the code, starting threads and touching pages.
        once = device.stopwatch(run, 1, ours)()
    return device.stopwatch(run, repeats_for(once), ours)


def _cold(device: Cpu, stopwatch: Stopwatch) -> float:
    device.flush_cache()
    return stopwatch()


def time_control(target: Target, control: Binary, calm: float, patience: float) -> float:
    """Runs on, for a little, until the time falls to `calm`. A core that slept would cool down."""
    stopwatch, start = _control_stopwatch(target, control), time.perf_counter()
    while (seconds := typical([stopwatch() for _ in range(5)])) > calm:
        if time.perf_counter() - start > patience:
            break
    return seconds


@cache
def _control_stopwatch(target: Target, control: Binary) -> Stopwatch:
    device = device_for(target)
    return device.stopwatch(device.load(control)([device.empty(1, np.dtype("float32"))], {}), 1)
