"""What worker processes do. Each call brings all that it needs, so any worker can be replaced."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cinnpy.errors import CinnpyError
from cinnpy.ir.dtypes import numpy_dtype
from cinnpy.ir.nodes import Buffer
from cinnpy.measure.build import Binary, BuildError, build
from cinnpy.measure.check import Expected, bits_of, make_inputs, poison
from cinnpy.measure.devices import Cpu, Run, device_for
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.timing import HOPELESS, Timing, repeats_for, take_samples, typical
from cinnpy.measure.vendors import Vendor, call_vendor
from cinnpy.space import Candidate, Sketch
from cinnpy.targets import Target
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


def allocate(buffer: Buffer, sizes: Mapping[str, int], device: Cpu) -> Any:
    return device.empty(math.prod(static_shape(buffer, sizes)), bits_of(buffer.dtype))


def prepare(target: Target, cases: Sequence[Case]) -> str:
    """Set the arrays up, outside any candidate's time limit. Returns the device's name."""
    # Left to the system, two threads may wake on one core, and a short kernel then takes a
    # hundred times as long. OpenMP reads this when the first kernel is loaded.
    os.environ.setdefault("OMP_PROC_BIND", "spread" if target.cores > 1 else "false")
    device = device_for(target)
    _arrays.keep_only(cases)
    for case in cases:
        _arrays.of(case, device)
    return device.name


def try_subject(
    target: Target, subject: Built | Vendor, cases: Sequence[Case], timing: Timing, best: float
) -> Measurement:
    """Check, then time. Over several shapes, the time is the weighted mean of each shape's."""
    device, total = device_for(target), sum(case.weight for case in cases)
    samples: list[float] = []
    try:
        runs = _runs(device, subject, cases)
        # Only a library needs telling; looking for its thread pools is too slow to do always.
        with (
            nullcontext() if isinstance(subject, Built) else threadpool_limits(target.cores, "blas")
        ):
            firsts = []
            for case, (run, arrays) in zip(cases, runs, strict=True):
                firsts.append(_poisoned_run(device, case, run, arrays, subject))
                start = len(case.workload.inputs)
                if fault := case.expected.fault(arrays[start : start + len(case.workload.outputs)]):
                    return Measurement("wrong_result", message=fault, machine=device.name)
            times = []
            for (run, _), first in zip(runs, firsts, strict=True):
                limit = best if len(cases) == 1 else math.inf
                samples = _time(
                    device,
                    run,
                    first,
                    timing,
                    timing.budget / len(cases),
                    limit,
                    isinstance(subject, Built),
                )
                times.append(typical(samples))
    except (RuntimeError, OSError, TypeError, ValueError) as error:
        if isinstance(error, CinnpyError):
            raise
        return Measurement(
            "run_error", message=f"{type(error).__name__}: {error}", machine=device.name
        )
    seconds = sum(case.weight * each for case, each in zip(cases, times, strict=True)) / total
    timings = tuple(samples if len(cases) == 1 else times)
    return Measurement(
        "ok", seconds, timings, method=timing.describe(device.clock), machine=device.name
    )


def _runs(
    device: Cpu, subject: Built | Vendor, cases: Sequence[Case]
) -> list[tuple[Run, list[Any]]]:
    runs: list[tuple[Run, list[Any]]] = []
    bind = device.load(subject.binary) if isinstance(subject, Built) else None
    for case in cases:
        arrays, work = list(_arrays.of(case, device)), case.workload
        if isinstance(subject, Built) and bind:
            arrays += [allocate(buffer, case.sizes, device) for buffer in subject.temporaries]
            runs.append((bind(arrays, case.sizes), arrays))
        elif callable(subject):
            buffers = zip((*work.inputs, *work.outputs), arrays, strict=True)
            typed = [
                bits.view(numpy_dtype(b.dtype)).reshape(static_shape(b)) for b, bits in buffers
            ]
            runs.append((partial(call_vendor, device.arrays, subject, work, typed), arrays))
    return runs


def _poisoned_run(
    device: Cpu, case: Case, run: Run, arrays: list[Any], subject: Built | Vendor
) -> float:
    written = (*case.workload.outputs, *(subject.temporaries if isinstance(subject, Built) else ()))
    for buffer, bits in zip(written, arrays[len(case.workload.inputs) :], strict=True):
        bits.fill(bits.dtype.type(poison(buffer.dtype)))
    return device.stopwatch(run, 1, replayable=False)()


def _time(
    device: Cpu, run: Run, first: float, timing: Timing, budget: float, best: float, ours: bool
) -> list[float]:
    if timing.cache == "cold":
        return take_samples(partial(_cold, device, device.stopwatch(run, 1, ours)), budget, best)
    if ours and first > max(HOPELESS * best, 2 * budget):
        return [first]  # So long a run gains nothing from warming up.
    # The first run also paid for loading the code, starting threads and touching pages.
    once = first if first > budget / 4 else device.stopwatch(run, 1, ours)()
    return take_samples(device.stopwatch(run, repeats_for(once), ours), budget, best)


def _cold(device: Cpu, stopwatch: Callable[[], float]) -> float:
    device.flush_cache()
    return stopwatch()


def time_control(target: Target, control: Binary, calm: float, patience: float) -> float:
    """Waits a little for the time to fall to `calm`, by running on: a core that sleeps cools
    down.
    """
    stopwatch, start = _control_stopwatch(target, control), time.perf_counter()
    while (seconds := typical([stopwatch() for _ in range(5)])) > calm:
        if time.perf_counter() - start > patience:
            break
    return seconds


@cache
def _control_stopwatch(target: Target, control: Binary) -> Callable[[], float]:
    device = device_for(target)
    cell = device.empty(1, np.dtype("float32"))
    bound = device.load(control)([cell], {})
    return device.stopwatch(lambda times: (cell, bound(times)), 1)
