"""Builds, checks and times candidates, in workers that may crash or hang."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, Self

from cinnpy.errors import InputError, SetupError
from cinnpy.ir.serial import digest
from cinnpy.measure import trial
from cinnpy.measure.build import BUILD_SECONDS, BuildError, compiler_of
from cinnpy.measure.check import Expected
from cinnpy.measure.control import build_control, control_flops
from cinnpy.measure.kernel import Kernel
from cinnpy.measure.outcome import Measurement
from cinnpy.measure.timing import Timing, typical
from cinnpy.measure.trial import Built, Case
from cinnpy.measure.vendors import VENDORS, Vendor
from cinnpy.measure.workers import LocalPool, Pool, Worker, WorkerLost, call_surely
from cinnpy.space import Candidate, Candidates
from cinnpy.targets import Target, get_target
from cinnpy.workloads import Workload, static_shape
from cinnpy.workloads.reference import terms_per_cell

Shapes = Sequence[tuple[Mapping[str, int], float]]  # Values of the dynamic sizes, with weights.

DRIFT = 1.15  # A control this much slower than usual means that the machine is busy.
DISTURBED = 1.5  # Beside a control this much slower, a candidate is timed once more.
SETUP_TRIES = 3  # One failure may be chance; this many in a row are the set-up's fault.
TRIALS_PER_WORKER = 1000  # Loaded libraries stay mapped, so a worker does not live for ever.
KEPT_BINARIES, KEPT_CASES = 512, 256


class Measurer:
    """Use it in a `with` block. With `ray`, the work goes to that Ray cluster's address."""

    def __init__(
        self, target: Target | str = "cpu", timing: Timing | None = None, ray: str | None = None
    ) -> None:
        self.timing = timing or Timing()
        self._pool = _open_pool(target, ray)
        self.target = self._pool.target
        self.builders = len(self._pool.builders)
        self._builders = _Crew(self._pool.builders)
        self._timers = _Crew([_Timer(worker, self) for worker in self._pool.timers])
        self._built: dict[int, Built] = {}
        self._cases: dict[tuple, Case] = {}
        self.best_seconds: dict[tuple, float] = {}
        try:
            # Processes take a while to start, so the timers do that while the set-up is proved.
            for _ in self._pool.timers:
                self._timers.submit(lambda timer: timer.worker.call(trial.prepare, self.target, []))
            self.control = self._prove_setup()
            self.compiler = self._builders.submit(
                lambda w: w.call(compiler_of, self.target)
            ).result()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for crew in (self._builders, self._timers):
            crew.threads.shutdown(wait=False, cancel_futures=True)
        self._pool.close()

    def measure(
        self, candidates: Sequence[Candidate], shapes: Shapes | None = None
    ) -> Generator[Measurement]:
        """One result for each candidate, in order, as soon as it is known."""
        items = list(Candidates.of(candidates))
        if strangers := [c for c in items if c.sketch.target.key != self.target.key]:
            raise InputError(
                f"a candidate for {strangers[0].sketch.device} cannot run on {self.target.key}"
            )
        builds = [self._builders.submit(lambda worker, c=c: self._build(worker, c)) for c in items]
        trials: list[Future] = []
        try:
            for number, candidate in enumerate(items):
                cases = self._cases_of(candidate.sketch.workload, shapes)
                if not self.target.is_gpu:
                    wait(builds)  # A compiler would take cores from the kernel being timed.
                trials.append(
                    self._timers.submit(lambda t, b=builds[number], c=cases: t.run(b.result(), c))
                )
                # Each device has one trial under way, so little is lost if the run is killed.
                if len(trials) == len(self._pool.timers):
                    yield trials.pop(0).result()
            while trials:
                yield trials.pop(0).result()
        finally:
            for future in (*builds, *trials):
                future.cancel()

    def compare(
        self,
        subjects: Sequence[Candidate | Workload],
        shapes: Shapes | None = None,
        rounds: int = 5,
    ) -> list[Measurement]:
        """Time them in turns on one device. A workload stands for the vendor's library."""
        ours = [s for s in subjects if isinstance(s, Candidate)]
        builds = {
            c: self._builders.submit(lambda worker, c=c: self._build(worker, c)) for c in ours
        }
        entries = [
            (builds[s].result(), self._cases_of(s.sketch.workload, shapes))
            if isinstance(s, Candidate)
            else (VENDORS[s.operator], self._cases_of(s, shapes))
            for s in subjects
        ]

        def in_turns(timer: _Timer) -> list[Measurement]:
            results: list[list[Measurement]] = [[] for _ in entries]
            for _ in range(rounds):
                for earlier, (subject, cases) in zip(results, entries, strict=True):
                    if all(m.ok for m in earlier):
                        earlier.append(timer.run(subject, cases, in_turns=True))
            return [_pooled(each) for each in results]

        return self._timers.submit(in_turns).result()

    def kernel(self, candidate: Candidate) -> Kernel:
        """With the very binary that was checked, if this measurer still holds it."""
        built = self._built.get(candidate.key)
        return Kernel(
            candidate, built.binary if built and isinstance(self._pool, LocalPool) else None
        )

    def peak_gflops(self) -> float:
        return control_flops(self.target) / self._timers.submit(_Timer.calm_control).result() / 1e9

    def _prove_setup(self) -> Any:
        for _ in range(SETUP_TRIES):
            try:
                return self._builders.submit(lambda w: w.call(build_control, self.target)).result()
            except (BuildError, WorkerLost) as error:
                cause = error
        raise SetupError(
            f"the compiler cannot build even a trivial kernel ($CC needs OpenMP): {cause}"
        )

    def _build(self, worker: Worker, candidate: Candidate) -> Built | Measurement:
        if built := self._built.get(candidate.key):
            return built
        sketch = candidate.sketch
        text = (sketch.workload.json, sketch.target.json, sketch.schedule.json)
        try:
            result = call_surely(
                worker, trial.build_candidate, text, candidate.values, timeout=2 * BUILD_SECONDS
            )
        except WorkerLost as lost:
            result = Measurement("build_error", message=str(lost))
        if isinstance(result, Built):
            self._built[candidate.key] = result
            for key in list(self._built)[:-KEPT_BINARIES]:
                self._built.pop(key, None)
            return result
        for _ in range(SETUP_TRIES):
            try:
                worker.call(build_control, self.target)
                return replace(result, compiler=self.compiler)
            except (BuildError, WorkerLost):
                continue
        raise SetupError(f"the compiler has stopped working: {result.message}")

    def _cases_of(self, work: Workload, shapes: Shapes | None) -> list[Case]:
        cases = []
        for given, weight in shapes or [({size.name: size.typical for size in work.sizes}, 1.0)]:
            sizes = {size.name: given[size.name] for size in work.sizes}
            key = (work.key, *sizes.values())
            if key not in self._cases:
                static = work.at(sizes)
                self._cases[key] = Case(static, sizes, weight, Expected.of(static))
                self._cases = dict(list(self._cases.items())[-KEPT_CASES:])
            cases.append(replace(self._cases[key], sizes=sizes, weight=weight))
        return cases


class _Timer:
    """The one worker of one device."""

    def __init__(self, worker: Worker, measurer: Measurer) -> None:
        self.worker, self.measurer = worker, measurer
        self.ready_for: tuple | None = None
        self.controls: list[float] = []
        self.trials = 0

    def run(
        self, subject: Built | Vendor | Measurement, cases: list[Case], in_turns: bool = False
    ) -> Measurement:
        if isinstance(subject, Measurement):
            return subject
        result = self.attempt(subject, cases, in_turns)
        if result.ok and result.control_seconds > DISTURBED * typical(self.controls):
            result = self.attempt(subject, cases, in_turns)
        if not isinstance(subject, Built):
            return result
        if result.ok:
            bests, problem = self.measurer.best_seconds, _problem(cases)
            bests[problem] = min(bests.get(problem, math.inf), result.seconds)
        binary = subject.binary
        return replace(
            result,
            compiler=binary.compiler,
            source_hash=digest(binary.generated.source),
            registers=binary.registers,
            spilled_bytes=binary.spilled_bytes,
        )

    def attempt(self, subject: Built | Vendor, cases: list[Case], in_turns: bool) -> Measurement:
        target, timing, problem = self.measurer.target, self.measurer.timing, _problem(cases)
        control = self.prepare(problem, cases)
        best = math.inf if in_turns else self.measurer.best_seconds.get(problem, math.inf)
        timing = replace(timing, budget=timing.budget / 2) if in_turns else timing
        limit = timing.timeout or _default_timeout(cases, target)
        try:
            result = call_surely(
                self.worker, trial.try_subject, target, subject, cases, timing, best, timeout=limit
            )
        except WorkerLost as lost:
            result = Measurement(lost.outcome, message=str(lost), machine=self.machine)
        self.trials += 1
        # Whatever failed may have damaged the worker's memory, or its CUDA context.
        if not result.ok or self.trials % TRIALS_PER_WORKER == 0:
            self.worker.stop()
            self.ready_for = None
        return replace(result, control_seconds=control)

    def prepare(self, problem: tuple, cases: list[Case]) -> float:
        """A worker lost here was lost to no candidate: try another, then blame the set-up."""
        for _ in range(SETUP_TRIES):
            try:
                if self.ready_for != problem:
                    self.machine = self.worker.call(trial.prepare, self.measurer.target, cases)
                    self.ready_for = problem
                return self.calm_control()
            except (WorkerLost, MemoryError, OSError) as error:
                self.ready_for, cause = None, error
        raise SetupError(
            f"cannot set up {cases[0].workload.name} on {self.measurer.target.key}: {cause}"
        )

    def calm_control(self) -> float:
        """Times are never scaled by the control: kernels suffer differently from a busy machine."""
        calm = DRIFT * typical(self.controls) if self.controls else 0.0
        seconds = self.worker.call(
            trial.time_control,
            self.measurer.target,
            self.measurer.control,
            calm,
            self.measurer.timing.budget,
            timeout=60,
        )
        self.controls = [*self.controls[-63:], seconds]
        return seconds


class _Crew:
    """Hands each job to whichever member is free."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.threads = ThreadPoolExecutor(len(members))
        self.free: SimpleQueue[Any] = SimpleQueue()
        for member in members:
            self.free.put(member)

    def submit(self, job: Callable[..., Any]) -> Future:
        def run() -> Any:
            member = self.free.get()
            try:
                return job(member)
            finally:
                self.free.put(member)

        return self.threads.submit(run)


def _open_pool(target: Target | str, ray: str | None) -> Pool:
    if ray is not None:
        from cinnpy.measure.cluster import RayPool

        return RayPool(target, ray)
    wanted = get_target(target)
    if wanted.kind == "hip":
        raise SetupError("cinnpy generates and exports HIP source, but cannot run it")
    here = get_target("cuda" if wanted.is_gpu else "cpu")
    if wanted.name != here.name:
        raise SetupError(f"the target is {wanted.name}, but this machine has {here.name}")
    return LocalPool(wanted)


def _problem(cases: Sequence[Case]) -> tuple[str, ...]:
    return tuple(case.workload.key for case in cases)


def _default_timeout(cases: Sequence[Case], target: Target) -> float:
    """Ten seconds, and room for a few runs at a five-hundredth of the device's peak."""
    stages = [stage for case in cases for stage in case.workload.stages]
    terms = sum(math.prod(static_shape(s.buffer)) * terms_per_cell(s) for s in stages)
    return 10 + 2000 * terms / (target.gflops * 1e9)


def _pooled(rounds: list[Measurement]) -> Measurement:
    if not rounds[-1].ok:
        return rounds[-1]
    times = [m.seconds for m in rounds]
    method = f"{rounds[-1].method}, median of {len(rounds)} rounds in turns"
    return replace(
        rounds[-1], seconds=statistics.median(times), timings=tuple(times), method=method
    )
