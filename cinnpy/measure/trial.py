"""What worker processes do. Each call brings all that it needs, so any worker can be replaced."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cinnpy.errors import CinnpyError, ScheduleError
from cinnpy.ir.dtypes import BYTES, numpy_dtype
from cinnpy.ir.nodes import Buffer
from cinnpy.measure.arrays import Arrays, Fenced
from cinnpy.measure.build import MESSAGE_LENGTH, Binary, BuildError, build
from cinnpy.measure.cases import Case
from cinnpy.measure.check import count_equal
from cinnpy.measure.devices import Cpu, Run, Stopwatch, device_for
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.timing import HOPELESS, Timing, repeats_for, take_samples, typical
from cinnpy.measure.vendors import Vendor, call_vendor
from cinnpy.space import Candidate, Sketch
from cinnpy.targets import Target
from cinnpy.targets.host import allow_cores, allowed_cores
from cinnpy.workloads import static_shape

SketchText = tuple[str, str, str]  # The workload, the target and the trace, as JSON.


@dataclass(frozen=True)
class Built:
    """A candidate that has been compiled."""

    binary: Binary
    temporaries: tuple[Buffer, ...]


Subject = Built | Vendor


class WrongResult(Exception):
    """A subject failed the check."""


def build_candidate(sketch: SketchText, values: tuple[int, ...]) -> Built | Measurement:
    """The binary, or the failure that stands in for it."""
    candidate = Candidate(Sketch.from_json(*sketch), values)
    try:
        program = candidate.program
        return Built(build(program, candidate.sketch.target), program.temporaries)
    except ScheduleError as error:
        return Measurement("invalid", message=str(error))
    except BuildError as error:
        return Measurement("build_error", message=str(error))


_arrays = Arrays()
_CORES_AT_START = allowed_cores()


def prepare(target: Target, cases: Sequence[Case], timing: Timing) -> tuple[str, set[tuple]]:
    """Set the arrays up, outside any candidate's time limit.

    Returns the device's name, and the keys of all the cases whose arrays the worker now holds.
    """
    # Left to the system, two threads may wake on one core, and a short kernel then takes a
    # hundred times as long. OpenMP reads this when the first kernel is loaded.
    os.environ.setdefault("OMP_PROC_BIND", "spread" if target.cores > 1 else "false")
    device = device_for(target)
    _arrays.make_room(cases, device.spare_bytes())
    for case in cases:
        _arrays.of(case, device)
    if target.is_gpu:
        _warm_up(device, cases, timing)
    return device.name, _arrays.keys


def _warm_up(device: Cpu, cases: Sequence[Case], timing: Timing) -> None:
    """Take a trial's steps with no candidate. CuPy compiles each at its first use, for seconds."""
    for dtype in BYTES:  # A schedule may bring temporaries of any type.
        Fenced(Buffer("any", (), dtype), {}, device).fault()
    device.first_run(lambda times: None)
    if timing.cache == "cold":
        device.flush_cache()
    for case in cases:
        inputs, outputs = _arrays.of(case, device)
        _changed(inputs, [array.bits for array in inputs])
        for answer, output in zip(case.expected.answers, outputs, strict=True):
            output.bits.fill(0)  # The check would stop early at poison.
            answer.fault(output.bits)


def try_subjects(
    target: Target, subjects: Sequence[Subject], cases: Sequence[Case], timing: Timing, best: float
) -> list[Measurement]:
    """Check each on every case, then time them in turns. The first failure is the result of all.

    Over several shapes, a time is the weighted mean of each shape's.
    """
    device, ours = device_for(target), all(isinstance(s, Built) for s in subjects)
    timed = [case for case in cases if case.weight is not None]
    each = replace(timing, budget=timing.budget / len(timed))
    best = best if len(timed) == 1 else math.inf
    try:
        with nullcontext() if ours else _library_threads(target.cores):
            binds, by_case = _load(device, subjects), []
            # The probes go first, so that nothing is timed that will fail.
            for case in sorted(cases, key=lambda case: case.weight is not None):
                runs = list(_runs(device, subjects, binds, case))
                firsts = [_checked_run(device, case, *run) for run in runs]
                if case.weight is not None:
                    by_case.append(_time(device, [r.run for r in runs], firsts, each, best, ours))
    except CinnpyError:
        raise
    except Exception as error:
        return [_failure(error, device)] * len(subjects)
    results, method = [], timing.describe(device.clock)
    for samples in zip(*by_case, strict=True):
        times = tuple(map(typical, samples))
        seconds = float(np.average(times, weights=np.array([case.weight for case in timed])))
        timings = tuple(samples[0]) if len(timed) == 1 else times
        results.append(Measurement("ok", seconds, timings, method=method, machine=device.name))
    return results


def probe(target: Target, subject: Subject, case: Case) -> Measurement | None:
    """Check one subject on one case, with no timing. Returns its failure, if it has one."""
    device = device_for(target)
    try:
        with nullcontext() if isinstance(subject, Built) else _library_threads(target.cores):
            (run,) = _runs(device, [subject], _load(device, [subject]), case)
            _checked_run(device, case, *run)
    except CinnpyError:
        raise
    except Exception as error:
        return _failure(error, device)
    return None


def _load(device: Cpu, subjects: Sequence[Subject]) -> list[Any]:
    return [device.load(s.binary) if isinstance(s, Built) else None for s in subjects]


def _failure(error: Exception, device: Cpu) -> Measurement:
    """CuPy's errors share no narrower base, and a user's vendor function may raise anything."""
    if isinstance(error, WrongResult):
        return Measurement("wrong_result", message=str(error), machine=device.name)
    message = f"{type(error).__name__}: {error}"[:MESSAGE_LENGTH]
    return Measurement("run_error", message=message, machine=device.name)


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


class _Bound(NamedTuple):
    """A subject, tied to a case's arrays."""

    run: Run
    written: list[Fenced]  # The outputs, then the temporaries.
    watched: list[Fenced]  # The inputs that it might change. Our own kernels take them as const.


def _runs(
    device: Cpu, subjects: Sequence[Subject], binds: Sequence[Any], case: Case
) -> Iterator[_Bound]:
    """Each subject on the case's arrays. Equal temporaries are shared."""
    inputs, outputs = _arrays.of(case, device)
    temporary = cache(lambda buffer: Fenced(buffer, case.sizes, device))
    for subject, bind in zip(subjects, binds, strict=True):
        if isinstance(subject, Built):
            written = [*outputs, *map(temporary, subject.temporaries)]
            arguments = [array.bits for array in (*inputs, *written)]
            yield _Bound(bind(arguments, case.sizes), written, [])
        else:
            typed = [
                array.bits.view(numpy_dtype(array.buffer.dtype)).reshape(static_shape(array.buffer))
                for array in (*inputs, *outputs)
            ]
            run = partial(call_vendor, device.arrays, subject, case.workload, typed)
            yield _Bound(run, outputs, inputs)


def _checked_run(
    device: Cpu, case: Case, run: Run, written: list[Fenced], watched: list[Fenced]
) -> float | None:
    """Run once, and check. A second run could hide what the first missed. Returns its seconds."""
    for array in written:
        array.fill_with_poison()
    before = [array.bits.copy() for array in watched]
    seconds = device.first_run(run)
    outputs = [array.bits for array in written[: len(case.workload.outputs)]]
    faults = [_changed(watched, before), *(array.fault() for array in written)]
    if fault := next(filter(None, faults), None) or case.expected.fault(outputs):
        raise WrongResult(case.describe(fault))
    return seconds


def _changed(inputs: list[Fenced], before: list[Any]) -> str | None:
    for array, bits in zip(inputs, before, strict=True):
        if count_equal(array.bits, bits) < bits.size:
            return f"it wrote to its input {array.buffer.name}"
    return None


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
